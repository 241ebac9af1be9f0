//go:build soak

package otelmq_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const (
	soakRounds, roundMessages = 10, 20_000
	soakSenders               = 16

	// Compressed, the long outage's spans fit a queue of this size, and the overflow round's do not.
	soakQueueSize                  = 2 << 20
	longOutage, longOutageMessages = 30 * time.Second, 7_500

	longOutageRound, overflowRound = 3, 6
)

// A soak's records are allocated at once, so that they do not show as growth.
type soak struct {
	*harness.Harness
	t        *testing.T
	sent     atomic.Int64
	consumed atomic.Int64 // distinct messages
	calls    atomic.Int64
	seen     []atomic.Bool

	mu      sync.Mutex
	spanIDs []uint64
}

func TestSoak(t *testing.T) {
	const messages = soakRounds * roundMessages
	s := &soak{Harness: harness.New(t, harness.Constructor, otelmq.WithQueueSize(soakQueueSize)), t: t, seen: make([]atomic.Bool, messages), spanIDs: make([]uint64, 0, 3*messages)}
	s.Topic = cluster.Name("soak")
	s.Cluster.CreateTopic(t, s.Topic, 4)
	s.Collector.Respond(func(collector.Request) collector.Answer {
		s.collect()
		return collector.Answer{}
	})

	start := time.Now()
	var heaps []float64
	for round := range soakRounds {
		s.round(round)
		heaps = append(heaps, liveHeapMiB())
		t.Logf("round %d at %3.0f s: heap %.1f MiB, %d goroutines, %+v",
			round, time.Since(start).Seconds(), heaps[round], runtime.NumGoroutine(), s.Tel.Stats())
	}
	require.NoError(t, s.Tel.Shutdown(patiently(t)))
	requireOurGoroutines(t, 0) // the rest are what the client leaves after its Shutdown

	stats, arrivals := s.Tel.Stats(), len(s.spanIDs)
	slices.Sort(s.spanIDs)
	distinct := uint64(len(slices.Compact(s.spanIDs)))
	t.Logf("%d messages consumed in %d calls; %d spans arrived, %d of them distinct", s.consumed.Load(), s.calls.Load(), arrivals, distinct)
	assert.EqualValues(t, messages, s.consumed.Load())
	ended := uint64(messages + s.calls.Load())
	assert.Equal(t, otelmq.Stats{Ended: ended, Exported: distinct, Dropped: ended - distinct}, stats)
	assert.Less(t, slices.Max(heaps)-heaps[0], 8.0, "the heap's growth in MiB")
}

// round sends its share of the messages with new clients, and kills the collector once.
func (s *soak) round(round int) {
	// Not the harness's clients, which the test would keep until its end.
	p, err := s.Tel.NewProducer(s.ProducerOptions(producer.WithSendMsgTimeout(harness.Patience))...)
	require.NoError(s, err)
	require.NoError(s, p.Start())
	c, err := s.Tel.NewPushConsumer(s.ConsumerOptions()...)
	require.NoError(s, err)
	require.NoError(s, c.Subscribe(s.Topic, consumer.MessageSelector{}, s.consume))
	require.NoError(s, c.Start())

	// send spreads n messages over at least d, and waits until they are consumed.
	send := func(n int, d time.Duration) {
		start, turns := time.Now(), make(chan int64)
		var wg sync.WaitGroup
		for range soakSenders {
			wg.Go(func() {
				for serial := range turns {
					body := binary.BigEndian.AppendUint32(nil, uint32(serial))
					_, err := p.SendSync(context.Background(), primitive.NewMessage(s.Topic, body).WithKeys([]string{fmt.Sprint("order-", serial)}))
					assert.NoError(s, err)
				}
			})
		}
		for i := range n {
			time.Sleep(time.Until(start.Add(d * time.Duration(i+1) / time.Duration(n))))
			turns <- s.sent.Add(1) - 1
		}
		close(turns)
		wg.Wait()
		harness.Until(s, "every message", func() bool { return s.consumed.Load() == s.sent.Load() })
	}

	before, during, lasting := 10_000, 3_000, time.Duration(0)
	switch round {
	case longOutageRound:
		during, lasting = longOutageMessages, longOutage
	case overflowRound:
		before, during = 1_000, 18_000
	}
	send(before, 0)
	s.Collector.Close()
	send(during, lasting)
	if round == longOutageRound || round == overflowRound {
		s.Logf("at the outage's end: heap %.1f MiB, %+v", liveHeapMiB(), s.Tel.Stats())
	}
	revive(s.t, s.Collector)
	err = s.Tel.Flush(patiently(s.t))
	if round == overflowRound {
		require.ErrorContains(s, err, "dropped")
	} else {
		require.NoError(s, err)
	}
	send(roundMessages-before-during, 0)

	require.NoError(s, p.Shutdown())
	require.NoError(s, c.Shutdown())
	harness.Until(s, "the last spans", func() bool { return s.Tel.Stats().Ended == uint64(s.sent.Load()+s.calls.Load()) })
	require.NoError(s, s.Tel.Flush(patiently(s.t)))
	s.collect()
}

func (s *soak) consume(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	s.calls.Add(1)
	if !s.seen[binary.BigEndian.Uint32(msgs[0].Body)].Swap(true) {
		s.consumed.Add(1)
	}
	return consumer.ConsumeSuccess, nil
}

// collect keeps only the ids of what the collector has received.
func (s *soak) collect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, span := range s.Collector.Take() {
		s.spanIDs = append(s.spanIDs, binary.BigEndian.Uint64(span.GetSpanId()))
	}
}
