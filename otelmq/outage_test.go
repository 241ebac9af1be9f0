package otelmq_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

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
		endSpans(hung.TracerProvider(), 300, padding(64<<10))
		require.NotZero(t, hung.Stats().Dropped)
		require.NoError(t, healthy.export(100))
		assert.Len(t, healthy.sink.Spans(), 100)
	})
}

func TestMillionSpansAgainstAHungCollector(t *testing.T) {
	alone(t, func() {
		const spans = 1_000_000
		sink, reports := harness.Collector(t), harness.Listen(t)
		sink.Respond(always(collector.Answer{Hang: true}))
		p, err := otelmq.NewSpanProcessor(t.Context(), otelmq.WithEndpoint(sink.GRPCURL()))
		require.NoError(t, err)
		// One span ends over and over, because the SDK's part would take a minute
		// under the race detector. So does checking a string's UTF-8.
		span := tracetest.SpanStub{
			Name: "span", SpanContext: trace.SpanContext{}.WithTraceFlags(trace.FlagsSampled),
			Attributes: []attribute.KeyValue{attribute.ByteSlice("padding", make([]byte, 1<<10))},
		}.Snapshot()

		before := liveHeapMiB()
		for range spans {
			p.OnEnd(span)
		}
		grown, s := liveHeapMiB()-before, p.Stats()
		t.Logf("the heap grew by %.1f MiB; %+v", grown, s)
		assert.Less(t, grown, 48.0)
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
		endSpans(p.TracerProvider(), 20, padding(10<<10))
		assert.Equal(t, otelmq.Stats{Ended: 20, Dropped: 12, Pending: 8}, p.Stats())

		byGRPC.start(t, otelmq.WithQueueSize(1<<20))
		endSpans(p.TracerProvider(), 20, padding(10<<10))
		assert.Equal(t, otelmq.Stats{Ended: 40, Dropped: 12, Pending: 28}, p.Stats(), "the largest size wins")
	})
}
