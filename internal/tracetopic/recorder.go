package tracetopic

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// A Recorder queues each operation's records for the cluster that its client uses,
// or else for the first.
type Recorder struct{ routes []*route }

type route struct {
	*Cluster
	queue  *bounded.Handle
	region atomic.Pointer[string] // the latest, for operations that do not know theirs
}

// Add gives the recorder one more cluster. Call it before any operation can come.
func (r *Recorder) Add(cluster *Cluster, queue *bounded.Handle) {
	if len(r.routes) > 0 && len(cluster.addresses) == 0 {
		report.Handle(fmt.Errorf("rocketmq-otel: no client can be matched to %s, which found no name server, so their trace "+
			"records go to %s; give the config NamesrvAddrs, or restart once its Resolver answers", cluster, r.routes[0]))
	}
	r.routes = append(r.routes, &route{Cluster: cluster, queue: queue})
}

// Record queues op's records. It encodes them in buffer, which it returns.
func (r *Recorder) Record(buffer []byte, op *operation.Operation, priority bounded.Priority) []byte {
	// Records of reading records would never end, and without an id none is found.
	to := r.routeOf(op.Client.NameServers)
	if op.Message.ID == "" || op.Topic == to.topic || to.cloud && strings.HasPrefix(op.Topic, to.topic) {
		return buffer
	}
	suffix := to.suffix(op.Location.Region)
	buffer = appendItem(buffer[:0], op, cmp.Or(op.Location.Region, suffix, defaultRegion), to.cloud)
	to.queue.Put(suffix, buffer, priority)
	return buffer
}

func (r *Recorder) routeOf(nameServers []string) *route {
	if len(r.routes) > 1 {
		for _, to := range r.routes {
			if slices.ContainsFunc(nameServers, func(s string) bool { return slices.Contains(to.addresses, s) }) {
				return to
			}
		}
	}
	return r.routes[0]
}

// suffix returns what follows the trace topic's name.
func (to *route) suffix(region string) string {
	if !to.cloud {
		return ""
	}
	latest := to.region.Load()
	if latest != nil && (region == "" || region == *latest) {
		return *latest
	}
	known := cmp.Or(region, defaultRegion)
	to.region.Store(&known)
	return known
}
