//go:build unix

package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

// An arena runs jobs in child processes, and prints a Markdown table.
type arena struct {
	*testing.B
	receiver *receiver
	cluster  *cluster.Cluster
}

func newArena(b *testing.B, columns ...string) *arena {
	a := &arena{b, startReceiver(b), cluster.New(b)}
	fmt.Printf("\n| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)))
	return a
}

func (a *arena) row(format string, args ...any) { fmt.Printf("| "+format+" |\n", args...) }

// try runs j, and reports whether every span and record arrived.
func (a *arena) try(j job) (r result, complete bool) {
	j.GRPC, j.HTTP, j.NameServers = a.receiver.grpc, a.receiver.http, a.cluster.NameServers
	j.Topic, j.Group = "orders", "points"
	if j.Mode != "" {
		j.Topic, j.Group = cluster.Name("orders"), a.cluster.Group(a)
		a.cluster.CreateTopic(a, j.Topic, 4)
	}
	if j.Contender == withTrace || j.Contender == recordsOnly {
		j.TraceTopic = a.cluster.Topic(a)
	}
	ctx, cancel := context.WithTimeout(a.Context(), 3*time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0])
	child.Env = append(os.Environ(), jobVariable+"="+string(must(json.Marshal(j))))
	var stderr bytes.Buffer
	child.Stderr = &stderr
	a.receiver.spans.Store(0)
	a.receiver.attributes.Store(0)
	output, err := child.Output()
	require.NoError(a, err, "%+v: %s", j, &stderr)
	require.NoError(a, json.Unmarshal(output, &r))

	arrived := int(a.receiver.spans.Load())
	if (j.Mode == "" || j.Mode == "sync") && j.Batch == 0 && j.IdleClients == 0 {
		require.EqualValues(a, 15*arrived, a.receiver.attributes.Load(), "every contender sets the same attributes: %+v", j)
	}
	switch {
	case j.TraceTopic != "":
		return r, a.records(j.TraceTopic) == 3*r.Messages
	case j.Contender == untraced, j.Unsampled:
		return r, arrived == 0
	default:
		return r, arrived >= max(r.Spans, 2*r.Messages)
	}
}

func (a *arena) records(topic string) (n int) {
	c := must(rocketmq.NewPullConsumer(consumer.WithNameServer(a.cluster.NameServers),
		consumer.WithGroupName(cluster.Name("counter")), consumer.WithInstance(cluster.Name("counter"))))
	check(c.Subscribe(topic, consumer.MessageSelector{}))
	check(c.Start())
	defer c.Shutdown()
	queue := &primitive.MessageQueue{Topic: topic, BrokerName: "broker-a"}
	for offset, end := int64(0), int64(1); offset < end; {
		pulled := must(c.PullFrom(background, queue, offset, 32))
		for _, msg := range pulled.GetMessages() {
			n += bytes.Count(msg.Body, []byte{2})
		}
		offset, end = pulled.NextBeginOffset, pulled.MaxOffset
	}
	return n
}

// race runs the contenders in turn, that many times over, and returns each
// one's median run. Only WithTrace may lose anything.
func (a *arena) race(rounds int, j job, contenders ...string) map[string]result {
	runs := map[string][]result{}
	for range rounds {
		for _, j.Contender = range contenders {
			r, complete := a.try(j)
			if !complete && j.Contender == withTrace {
				a.Log("WithTrace lost records")
			} else {
				require.True(a, complete, "not everything arrived: %+v", j)
			}
			runs[j.Contender] = append(runs[j.Contender], r)
		}
	}
	medians := map[string]result{}
	for name, all := range runs {
		slices.SortFunc(all, func(x, y result) int { return cmp.Compare(x.CPU, y.CPU) })
		medians[name] = all[len(all)/2]
	}
	return medians
}

// added is race, less what the untraced program costs.
func (a *arena) added(rounds int, j job, contenders ...string) map[string]result {
	results := a.race(rounds, j, append([]string{untraced}, contenders...)...)
	base := results[untraced]
	for _, name := range contenders {
		r := results[name]
		r.CPU, r.Allocations, r.P50, r.P99 = r.CPU-base.CPU, r.Allocations-base.Allocations, r.P50-base.P50, r.P99-base.P99
		results[name] = r
	}
	return results
}
