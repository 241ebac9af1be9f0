package otelmq_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.uber.org/goleak"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

var ourFrames = regexp.MustCompile(`rocketmq-otel/(otelmq|hooks|internal/(bounded|report|otlpexport))\.|opentelemetry\.io/otel|NewHTTP2Client`)

// requireOurGoroutines waits until n goroutines run or were started by the
// library, OpenTelemetry, or a gRPC connection.
func requireOurGoroutines(t *testing.T, n int) {
	t.Helper()
	harness.Until(t, fmt.Sprint(n, " goroutines of ours"), func() bool {
		stacks := make([]byte, 16<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		others := func(stack []byte) bool { return !ourFrames.Match(stack) }
		return len(slices.DeleteFunc(bytes.Split(stacks, []byte("\n\n")), others)) == n
	})
}

// A lane has its worker, and gRPC's reader and writer.
const goroutinesOfALane = 3

func TestClientsAndHandlesAddNoGoroutine(t *testing.T) {
	alone(t, func() {
		r := harness.On(t, cluster.Embedded(t), harness.Option)
		r.Send(t.Context(), r.Producer(), r.Message())
		r.Spans("send", 1)
		requireOurGoroutines(t, goroutinesOfALane)

		for range 49 {
			r.Send(t.Context(), r.Producer(), r.Message())
		}
		for range 3 {
			r.With(func(r *harness.Harness) { r.Group = r.Cluster.Group(t) }).Consume()
		}
		clients := map[string]bool{}
		for _, span := range slices.Concat(r.Spans("send", 50), r.Spans("process", 150)) {
			clients[span.Attr("messaging.client.id")] = true
		}
		assert.Len(t, clients, 53)

		for range 20 {
			require.NoError(t, byGRPC.startOn(t, r.Collector).export(1))
		}
		requireOurGoroutines(t, goroutinesOfALane)
		assert.Len(t, r.Collector.Spans(), 220)
		for _, request := range r.Collector.Requests() {
			assert.Equal(t, r.Collector.Requests()[0].Peer, request.Peer)
		}
	})
}

func TestHundredClientsComeAndGo(t *testing.T) {
	alone(t, func() {
		r := harness.On(t, cluster.Embedded(t), harness.Constructor)
		for range 100 {
			p := r.Producer()
			r.Send(t.Context(), p, r.Message())
			require.NoError(t, p.Shutdown())
		}
		r.Spans("send", 100)
		requireOurGoroutines(t, goroutinesOfALane)
		require.NoError(t, r.Tel.Shutdown(patiently(t)))
		require.NoError(t, r.Tel.Shutdown(patiently(t)))
		requireOurGoroutines(t, 0)
	})
}

func TestTwoClustersShareOneDispatcher(t *testing.T) {
	t.Parallel()
	first := harness.New(t, harness.Option)
	second := first.With(func(r *harness.Harness) {
		r.Cluster = cluster.Second(t)
		r.Topic = r.Cluster.Topic(t)
	})
	for _, r := range []*harness.Harness{first, second} {
		r.Send(t.Context(), r.Producer(), r.Message())
		span := r.Span("send")
		assert.Equal(t, r.Cluster.BrokerAddr, span.Attr("server.address")+":"+span.Attr("server.port"))
	}
	requests := first.Collector.Requests()
	require.Len(t, requests, 2)
	assert.Equal(t, requests[0].Peer, requests[1].Peer)
}

func TestClosingTheFirstClientLeavesTheOthersTraced(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		var sends []func()
		var closeFirst func() error
		want := map[string]int{}
		for i := range 3 {
			group := cluster.Name("senders")
			p := r.Producer(producer.WithGroupName(group))
			sends = append(sends, func() { r.Send(t.Context(), p, r.Message()); want[group]++ })
			if i == 0 {
				closeFirst = p.Shutdown
			}
		}
		sends[0]()
		require.NoError(t, closeFirst())
		sends[1]()
		sends[2]()
		for range 2 {
			r.With(func(r *harness.Harness) { r.Group = r.Cluster.Group(t); want[r.Group] = 3 }).Consume()
		}
		got := map[string]int{}
		for _, span := range slices.Concat(r.Spans("send", 3), r.Spans("process", 6)) {
			got[span.Attrs()["r.producer_group"]+span.Attrs()["m.consumer.group.name"]]++
		}
		assert.Equal(t, want, got)
	})
}

func TestShutdownSendsTheLastSpanAndClientsGoOn(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r, reports := harness.New(t, way), harness.Listen(t)
		p := r.Producer()
		r.Send(t.Context(), p, r.Message())
		require.NoError(t, r.Tel.Shutdown(patiently(t)))
		assert.Len(t, r.Collector.Spans(), 1)

		late := r.Send(t.Context(), p, r.Message())
		deliveries := r.Consume()
		assert.Contains(t, []string{harness.Next(t, deliveries).MsgId, harness.Next(t, deliveries).MsgId}, late.MsgID)
		harness.Until(t, "the late spans", func() bool { return r.Tel.Stats().Ended == 4 })
		assert.Equal(t, otelmq.Stats{Ended: 4, Exported: 1, Dropped: 3}, r.Tel.Stats())
		reports.Wait(r.Collector.GRPCURL()+" ", "dropped", "after Shutdown")
		assert.ErrorContains(t, r.Tel.Flush(patiently(t)), "3 dropped")
	})
}

func TestShutdownLeavesNoGoroutine(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		alone(t, func() {
			sink := harness.Collector(t)
			before := goleak.IgnoreCurrent()
			noneLeft := func() bool { return goleak.Find(before) == nil }

			p := by.startOn(t, sink)
			require.NoError(t, p.export(1))
			require.NoError(t, p.Shutdown(patiently(t)))
			harness.Until(t, "an idle connection to close", noneLeft)

			sink.Respond(always(collector.Answer{Hang: true}))
			p = by.startOn(t, sink)
			endSpans(p.TracerProvider(), 2)
			require.Error(t, p.Flush(cancelled()))
			harness.Until(t, "the request", func() bool { return len(sink.Requests()) == 2 })
			assert.ErrorIs(t, p.Shutdown(within(t, 200*time.Millisecond)), context.DeadlineExceeded)
			assert.Equal(t, otelmq.Stats{Ended: 2, Failed: 2}, p.Stats())
			harness.Until(t, "a hung connection to close", noneLeft)
		})
	})
}

// A silentServer never answers, and needs no socket, so time can be fake.
type silentServer struct{}

func (silentServer) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestFlushAndShutdownKeepTheirDeadlines(t *testing.T) {
	endpoint := harness.Collector(t).HTTPURL()
	for _, limit := range []time.Duration{200 * time.Millisecond, 5 * time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			p := pipelineTo(t, endpoint, otelmq.WithHTTP(otlptracehttp.WithHTTPClient(&http.Client{Transport: silentServer{}})))
			endSpans(p.TracerProvider(), 1)
			for _, do := range []func(context.Context) error{p.Flush, p.Shutdown} {
				start, ctx := time.Now(), context.Background()
				if limit != 5*time.Second { // the default
					ctx = within(t, limit)
				}
				assert.ErrorContains(t, do(ctx), "1 not sent")
				assert.WithinRange(t, time.Now(), start.Add(limit/2), start.Add(limit))
			}
			assert.Equal(t, otelmq.Stats{Ended: 1, Failed: 1}, p.Stats())
		})
	}
}

func TestShutdownKeepsTimeToExportAHandlerThatNeverReturns(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ transport, p *pipeline) {
		p.sink.Respond(always(collector.Answer{Delay: 100 * time.Millisecond}))
		handler := p.WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			<-t.Context().Done()
			return consumer.ConsumeSuccess, nil
		})
		go func() {
			_, _ = handler(context.Background(), &primitive.MessageExt{Topic: "orders"})
		}()
		synctest.Wait()
		start := time.Now()
		require.NoError(t, p.Shutdown(within(t, 2*time.Second)))
		assert.WithinRange(t, time.Now(), start.Add(time.Second), start.Add(2*time.Second))
		require.Len(t, p.sink.Spans(), 1)
		assert.Equal(t, "interrupted", harness.Span{Span: p.sink.Spans()[0]}.Failure())
	})
}

func TestOneHandlesShutdownLeavesTheOthersRunning(t *testing.T) {
	t.Parallel()
	first := byGRPC.start(t)
	second := byGRPC.startOn(t, first.sink, otelmq.WithServiceName("second"))
	first.sink.Respond(always(collector.Answer{Status: byGRPC.busy}))
	endSpans(second.TracerProvider(), 1)
	first.stalls()
	require.ErrorIs(t, first.Shutdown(cancelled()), context.Canceled)
	assert.Equal(t, otelmq.Stats{Ended: 1, Failed: 1}, first.Stats())

	tries := len(first.sink.Requests())
	harness.Until(t, "a try that began after Shutdown", func() bool { return len(first.sink.Requests()) > tries+1 })
	first.sink.Respond(nil)
	require.NoError(t, second.export(1))
	require.Len(t, first.sink.Spans(), 2)
	for _, span := range first.sink.Spans() {
		assert.Equal(t, "second", span.Service)
	}
}

func TestAnyOrderOfStartFlushAndShutdown(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	var exported atomic.Uint64
	var wg sync.WaitGroup
	for seed := range uint64(24) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			var metrics otelmq.Option
			if seed%4 == 0 {
				metrics = otelmq.WithMetrics()
			}
			p := byGRPC.startOn(t, sink, metrics)
			var calls sync.WaitGroup
			for range 8 {
				do := []func(context.Context) error{p.Flush, p.Flush, p.Shutdown}[random.IntN(3)]
				calls.Go(func() {
					endSpans(p.TracerProvider(), 5)
					_ = do(patiently(t)) // fails if a span came too late
					s := p.Stats()
					assert.Equal(t, s.Ended, s.Exported+s.Dropped+s.Failed+s.Pending)
				})
			}
			calls.Wait()
			assert.NoError(t, p.Shutdown(patiently(t)))
			s := p.Stats()
			assert.Equal(t, otelmq.Stats{Ended: 40, Exported: 40 - s.Dropped, Dropped: s.Dropped}, s)
			exported.Add(s.Exported)
		})
	}
	wg.Wait()
	assert.EqualValues(t, exported.Load(), len(sink.Spans()))
}

func TestShutdownWaitsAMomentForARunningSpan(t *testing.T) {
	endpoint := harness.Collector(t).HTTPURL()
	synctest.Test(t, func(t *testing.T) {
		p := pipelineTo(t, endpoint, otelmq.WithHTTP(otlptracehttp.WithHTTPClient(&http.Client{Transport: silentServer{}})))
		for _, lasts := range []time.Duration{200 * time.Millisecond, 300 * time.Millisecond} {
			_, span := p.TracerProvider().Tracer("test").Start(t.Context(), "handler")
			time.AfterFunc(lasts, func() { span.End() })
		}
		require.Error(t, p.Shutdown(t.Context()))
		assert.Equal(t, otelmq.Stats{Ended: 2, Failed: 1, Dropped: 1}, p.Stats(), "only the first was in time for the queue")
	})
}
