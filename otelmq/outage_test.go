package otelmq_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestCollectorDownAtStartAndRestarted(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		t.Parallel()
		sink := harness.Collector(t)
		sink.Close()
		p := by.startOn(t, sink)
		p.stalls("refused", "check that a collector listens there")
		assert.Equal(t, otelmq.Stats{Ended: 1, Pending: 1}, p.Stats())
		revive(t, sink)
		harness.Until(t, "the span, with no Flush", func() bool { return p.Stats().Exported == 1 })

		sink.Respond(always(collector.Answer{Hang: true}))
		endSpans(p.TracerProvider(), 10)
		require.Error(t, p.Flush(cancelled()))
		harness.Until(t, "a request to cut off", func() bool { return len(sink.Requests()) == 2 })
		sink.Close()
		sink.Respond(nil)
		revive(t, sink)
		require.NoError(t, p.export(10))
		assert.Equal(t, otelmq.Stats{Ended: 21, Exported: 21}, p.Stats())
		assert.Len(t, sink.Spans(), 21)
	})
}

func TestExportThatTimesOutIsSentAgain(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_TIMEOUT=200")
	eachTransport(t, func(t *testing.T, by transport) {
		p := by.start(t)
		// The collector stores the span, but says so too late.
		release := make(chan struct{})
		p.sink.Respond(func(collector.Request) collector.Answer {
			<-release
			return collector.Answer{}
		})
		p.stalls()
		harness.Until(t, "a second try", func() bool { return len(p.sink.Requests()) > 1 })
		close(release)
		require.NoError(t, p.Flush(patiently(t)))
		assert.Equal(t, otelmq.Stats{Ended: 1, Exported: 1}, p.Stats())
		harness.Until(t, "the span to arrive twice", func() bool { return len(p.sink.Spans()) > 1 })
	})
}

func TestSlowCollectorLosesNothing(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		t.Parallel()
		p := by.start(t)
		p.sink.Respond(always(collector.Answer{Delay: 200 * time.Millisecond}))
		endSpans(p.TracerProvider(), 20, padding(40<<10))
		require.NoError(t, p.Shutdown(patiently(t)))
		assert.Len(t, p.sink.Spans(), 20)
	})
}

func TestHungCollectorHoldsUpNoOther(t *testing.T) {
	alone(t, func() {
		hung, healthy := byGRPC.start(t), byGRPC.start(t)
		hung.sink.Respond(always(collector.Answer{Hang: true}))
		for range 300 {
			endSpans(hung.TracerProvider(), 1, noise(64<<10))
		}
		require.NotZero(t, hung.Stats().Dropped)
		require.NoError(t, healthy.export(100))
		assert.Len(t, healthy.sink.Spans(), 100)
	})
}

// noise is an attribute that cannot be compressed.
func noise(bytes int) attribute.KeyValue {
	b := make([]byte, bytes)
	_, _ = rand.Read(b)
	return attribute.ByteSlice("noise", b)
}

func TestHeapIsBoundedWithEveryRequestInFlight(t *testing.T) {
	eachTransport(t, func(t *testing.T, by transport) {
		alone(t, func() {
			// The server keeps nothing, as it shares the heap.
			var hangs atomic.Bool
			var hung atomic.Int32
			var paused sync.RWMutex
			setOTEL(t, "EXPORTER_OTLP_TIMEOUT=0")
			p := pipelineTo(t, serveHTTP2(t, func(w http.ResponseWriter, r *http.Request) {
				paused.RLock()
				defer paused.RUnlock()
				if hangs.Load() {
					hung.Add(1)
					<-t.Context().Done() // with the request unread, the client must keep its copy
				} else if _, _ = io.Copy(io.Discard, r.Body); by.name == byGRPC.name {
					acceptGRPC(w)
				}
			}), by.option)
			idle := liveHeapMiB()
			end := func(n int) {
				for range n {
					endSpans(p.TracerProvider(), 1, noise(4<<10), attribute.ByteSlice("zeros", make([]byte, 28<<10)))
				}
			}
			// A backlog teaches the lane to send many requests at once.
			for range 4 {
				paused.Lock()
				end(300)
				paused.Unlock()
				require.NoError(t, p.Flush(patiently(t)))
			}
			hangs.Store(true)
			end(400)
			harness.Until(t, "many requests in flight", func() bool { return hung.Load() >= 8 })
			for range 20 {
				end(200)
				runtime.GC() // which gives the lane time to compress
			}
			grown := min(liveHeapMiB(), liveHeapMiB()) - idle // a reading also counts what compression throws away meanwhile
			t.Logf("the heap grew by %.1f MiB, with %d requests in flight; %+v", grown, hung.Load(), p.Stats())
			assert.NotZero(t, p.Stats().Dropped)
			assert.Less(t, grown, 32.0)
			require.Error(t, p.Shutdown(cancelled()))
		})
	})
}

func TestUsualSpansOutliveAnOutageCompressed(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		alone(t, func() {
			const spans = 10_000 // of 7 MiB
			sink := harness.Collector(t)
			sink.Close()
			p := by.startOn(t, sink, otelmq.WithQueueSize(2<<20))
			tracers := []trace.Tracer{p.TracerProvider().Tracer("even"), p.TracerProvider().Tracer("odd")}
			for i := range spans {
				if endUsualSpan(tracers[i%2], i); i%100 == 0 {
					harness.Until(t, "compression to keep up", func() bool {
						used, budget := bounded.Usage()
						return used < budget*3/4
					})
				}
			}
			revive(t, sink)
			require.NoError(t, p.Flush(patiently(t)))
			assert.Equal(t, otelmq.Stats{Ended: spans, Exported: spans}, p.Stats())
			scopes := map[string]string{}
			for _, span := range sink.Spans() {
				scopes[span.Attr("messaging.rocketmq.message.keys")] += span.Scope.GetScope().GetName()
			}
			for i := range spans {
				require.Equal(t, []string{"even", "odd"}[i%2], scopes[fmt.Sprintf("[order-%d]", 1_000_000+i)])
			}
		})
	})
}

func TestOverflowIsCountedAndReported(t *testing.T) {
	alone(t, func() {
		const spans = 30_000
		p := byGRPC.start(t)
		reports := p.reports
		p.sink.Respond(always(collector.Answer{Hang: true}))
		for range spans {
			endSpans(p.TracerProvider(), 1, noise(1<<10))
		}
		require.Error(t, p.Flush(cancelled()))
		s := p.Stats()
		assert.Greater(t, s.Pending, uint64(12_000))
		assert.Equal(t, otelmq.Stats{Ended: spans, Dropped: spans - s.Pending, Pending: s.Pending}, s)

		require.Error(t, p.Shutdown(within(t, 200*time.Millisecond)))
		assert.Equal(t, otelmq.Stats{Ended: spans, Dropped: s.Dropped, Failed: s.Pending}, p.Stats())
		reports.Wait(fmt.Sprint("abandoned ", s.Pending, " spans"))
		told := uint64(0)
		for _, report := range reports.With("the queue is full", "WithQueueSize") {
			var n uint64
			_, err := fmt.Sscanf(report, "rocketmq-otel: dropped %d spans", &n)
			require.NoError(t, err)
			told += n
		}
		assert.Equal(t, s.Dropped, told)
		assert.LessOrEqual(t, len(reports.With()), 6)
	})
}

func TestGiantSpanCostsAtMostItself(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		alone(t, func() {
			p := by.start(t)
			endSpans(p.TracerProvider(), 512, padding(16<<10))
			endSpans(p.TracerProvider(), 1, padding(5<<20))
			err, failed := p.export(1), uint64(0)
			if by.name == byGRPC.name { // only gRPC's server has a limit
				failed = 1
				p.reported("lost 1 spans", "request limit")
			}
			assert.Equal(t, failed > 0, err != nil, "%v", err)
			assert.Equal(t, otelmq.Stats{Ended: 514, Exported: 514 - failed, Failed: failed}, p.Stats())
			assert.Len(t, p.sink.Spans(), 514-int(failed))
		})
	})
}

func TestWithQueueSize(t *testing.T) {
	alone(t, func() {
		p := byGRPC.start(t, otelmq.WithQueueSize(100<<10))
		p.sink.Respond(always(collector.Answer{Hang: true}))
		endSpans(p.TracerProvider(), 20, noise(10<<10))
		assert.Equal(t, otelmq.Stats{Ended: 20, Dropped: 12, Pending: 8}, p.Stats())

		byGRPC.start(t, otelmq.WithQueueSize(1<<20))
		endSpans(p.TracerProvider(), 20, noise(10<<10))
		assert.Equal(t, otelmq.Stats{Ended: 40, Dropped: 12, Pending: 28}, p.Stats(), "the largest size wins")
	})
}
