package tracetopic

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/record"
	"github.com/rocketmqotel/rocketmq-otel/internal/scratch"
)

// A Recorder queues each event's records for the cluster that its client uses,
// or else for the first.
type Recorder struct{ routes []*route }

type route struct {
	*Cluster
	queue  *bounded.Handle
	region atomic.Pointer[string] // the latest, for events that do not know theirs
}

// Add gives the recorder one more cluster. Call it before any event can come.
func (r *Recorder) Add(cluster *Cluster, queue *bounded.Handle) {
	if len(r.routes) > 0 && len(cluster.addresses) == 0 {
		otel.Handle(fmt.Errorf("rocketmq-otel: no client can be matched to %s, which found no name server, so their trace "+
			"records go to %s; give the config NamesrvAddrs, or restart once its Resolver answers", cluster, r.routes[0]))
	}
	r.routes = append(r.routes, &route{Cluster: cluster, queue: queue})
}

// Record implements [record.Recorder].
func (r *Recorder) Record(e record.Event) {
	// Records of reading records would never end, and without an id none is found.
	to := r.routeOf(e.Client.NameServers)
	if e.ID == "" || e.Topic == to.topic || to.cloud && strings.HasPrefix(e.Topic, to.topic) {
		return
	}
	suffix := to.suffix(e.Region)
	e.Region = cmp.Or(e.Region, suffix)
	scratch.Lend(func(b []byte) []byte {
		b = appendItem(b, &e)
		to.queue.Put(suffix, b, bounded.Normal)
		return b
	})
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
