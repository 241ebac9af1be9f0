package hooks_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/goleak"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const stuckAfter = 50 * time.Millisecond

// A blockedHandler succeeds once it is released, which the test's end does too.
type blockedHandler struct {
	entered  chan context.Context
	released chan struct{}
	release  func()
}

func newBlockedHandler(t testing.TB) *blockedHandler {
	b := &blockedHandler{entered: make(chan context.Context, 128), released: make(chan struct{})}
	b.release = sync.OnceFunc(func() { close(b.released) })
	context.AfterFunc(t.Context(), b.release)
	return b
}

func (b *blockedHandler) handle(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	b.entered <- ctx
	<-b.released
	return consumer.ConsumeSuccess, nil
}

// stuckSpans waits for at least n, and returns them shortest first.
func stuckSpans(h *harness.Harness, n int) (spans []harness.Span) {
	harness.Until(h, "stuck spans", func() bool {
		spans = slices.DeleteFunc(h.Exported(), func(s harness.Span) bool { return s.GetName() != "stuck "+h.Topic })
		return len(spans) >= n
	})
	slices.SortFunc(spans, func(a, b harness.Span) int { return int(a.Duration() - b.Duration()) })
	return spans
}

// withRecords returns s with a trace topic, and a function that returns the fields of
// the records of one kind. Call that when the operations have ended.
func withRecords(t *testing.T, s harness.Setup) (_ harness.Setup, records func(h *harness.Harness, kind string) [][]string) {
	s.Cluster = cluster.New(t)
	topic := s.Cluster.Topic(t)
	s.Export = append(s.Export, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: s.Cluster.NameServers, TraceTopic: topic}))
	return s, func(h *harness.Harness, kind string) (found [][]string) {
		h.Exported()
		reader := untraced(h).With(func(o *harness.Harness) { o.Topic, o.Group = topic, cluster.Name("reader") })
		// Once this message and each before it have come, there is nothing more to wait for.
		last := reader.Send(t.Context(), reader.Producer(), reader.Message()).QueueOffset
		for messages, n := reader.Consume(), int64(0); n <= last; {
			msg := harness.Next(t, messages)
			if msg.QueueOffset > last {
				continue
			}
			n++
			for record := range strings.SplitSeq(string(msg.Body), "\x02") {
				if fields := strings.Split(record, "\x01"); fields[0] == kind {
					found = append(found, fields)
				}
			}
		}
		return found
	}
}

func TestStuckSpanNamesTheMessage(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, handler := s.New(t, hooks.WithStuckAfter(stuckAfter)), newBlockedHandler(t)
		sent := h.Send(t.Context(), tracedProducer(h), h.Message("KEYS", "order-1"))
		tracedPush(h, handler.handle)
		running := harness.IDOf(harness.Next(t, handler.entered))

		spans, age := stuckSpans(h, 3), stuckAfter
		h.Spans("process", 0)
		for _, stuck := range spans {
			assert.Equal(t, running, stuck.Parent())
			assert.Equal(t, h.Span("send").Trace(), stuck.Trace())
			stuck.Has(t, "r.message.key", "order-1", "m.message.id", sent.MsgID, "m.destination.partition.id", "0", "r.queue_offset", "0",
				"m.consumer.group.name", h.Group, "r.kept", "", "r.consume_result", "", "error.type", "")
			assert.GreaterOrEqual(t, stuck.Duration(), age)
			age *= 2
		}
		handler.release()
		process := h.Span("process")
		assert.Equal(t, running, process.ID())
		process.Has(t, "r.consume_result", "CONSUME_SUCCESS", "error.type", "")
	}, threeWays...)
}

func TestEachMessageOfAStuckBatchShowsIt(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithStuckAfter(stuckAfter), keepsFailures, hooks.WithAttributes(func(msg *primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("order", msg.GetKeys())}
		}))
		handler := newBlockedHandler(t)
		storeWithParents(h, traceparent(idA), unsampledParent(idB))
		tracedPush(h, handler.handle, inBatches)
		byTrace := map[string]harness.Span{}
		harness.Until(t, "both traces", func() bool {
			for _, stuck := range stuckSpans(h, 2) {
				byTrace[stuck.Trace()] = stuck
			}
			return len(byTrace) == 2
		})
		byTrace[idA[:32]].Has(t, "r.message.key", "key-0", "r.queue_offset", "0", "r.kept", "", "order", "key-0")
		byTrace[idB[:32]].Has(t, "r.message.key", "key-1", "r.queue_offset", "1", "r.kept", "stuck")
		handler.release()
		assert.Equal(t, h.Span("deliver").ID(), byTrace[idA[:32]].Parent())
	}, threeWays...)
}

func TestUnsampledStuckSpansAreKeptWithinTheLimit(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		var sampler = samplesNoRoot
		if s.Pipeline == harness.StartPipeline {
			sampler = sdktrace.TraceIDRatioBased(1e-9)
		}
		// One span at once, and the next in a quarter of an hour.
		h := withMetrics(t, s.WithSampler(sampler), hooks.WithStuckAfter(stuckAfter), hooks.WithKeepFailures(0.001))
		handler := newBlockedHandler(t)
		h.Send(t.Context(), tracedProducer(h.Harness), h.Message("KEYS", "order-1"))
		tracedPush(h.Harness, handler.handle)
		running := harness.IDOf(harness.Next(t, handler.entered))
		harness.Until(t, "a span to be left out", func() bool { return h.counts()["failures.omitted G T stuck"] > 0 })
		stuck := h.Span("stuck")
		stuck.Has(t, "r.kept", "stuck", "r.message.key", "order-1")
		assert.Equal(t, running, stuck.Parent())
		assert.GreaterOrEqual(t, stuck.Duration(), stuckAfter)

		handler.release()
		require.NoError(t, h.Hooks().Drain(t.Context()))
		h.Spans("process", 0)
	}, threeWays...)
}

func TestStuckHandlerWritesSubBeforeOnce(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		if s.Pipeline == harness.SDKPipeline {
			return // which writes no records
		}
		s, records := withRecords(t, s)
		h, handler := s.New(t, hooks.WithStuckAfter(stuckAfter)), newBlockedHandler(t)
		h.Send(t.Context(), tracedProducer(h), h.Message())
		tracedPush(h, handler.handle)
		stuckSpans(h, 3)
		before := records(h, "SubBefore")
		require.Len(t, before, 1)
		assert.Empty(t, records(h, "SubAfter"))

		handler.release()
		require.NoError(t, h.Hooks().Drain(t.Context()))
		assert.Equal(t, before, records(h, "SubBefore"))
		after := records(h, "SubAfter")
		require.Len(t, after, 1)
		assert.Equal(t, before[0][4], after[0][1], "the request id joins the two")
	}, threeWays...)
}

func TestStuckSpansComeAtDoublingAges(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		opts []hooks.Option
		want string
	}{
		"by default": {nil, "map[early:[1m0s 2m0s 4m0s 8m0s] late:[1m0s 2m0s]]"},
		"set":        {[]hooks.Option{hooks.WithStuckAfter(3 * time.Minute)}, "map[early:[3m0s 6m0s] late:[3m0s]]"},
		"off":        {[]hooks.Option{hooks.WithStuckAfter(0)}, "map[]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, recorder := recordedHooks(test.opts...)
				var wg sync.WaitGroup
				run := func(key string, after, lasting time.Duration) {
					wg.Go(func() {
						time.Sleep(after) // on the test's own clock
						callHandler(h, key, func(context.Context) { time.Sleep(lasting) })
					})
				}
				run("quick", 0, 59*time.Second)
				run("early", 10*time.Second, 10*time.Minute)
				run("late", 270*time.Second, 200*time.Second)
				wg.Wait()
				time.Sleep(time.Hour)

				ages := map[string][]time.Duration{}
				for _, span := range recorder.Ended() {
					if key := recordedAttributes(span)["messaging.rocketmq.message.key"]; span.Name() == "stuck orders" {
						ages[key] = append(ages[key], span.EndTime().Sub(span.StartTime()))
					}
				}
				assert.Equal(t, test.want, fmt.Sprint(ages))
			})
		})
	}
}

func TestMetricsOfRunningHandlers(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h, handler := withMetrics(t, s.WithSampler(sdktrace.NeverSample())), newBlockedHandler(t)
		read := func() (int64, time.Duration) {
			metrics := h.collect()
			active := metrics["messaging.rocketmq.process.active"].Data.(metricdata.Sum[int64])
			oldest := metrics["messaging.rocketmq.process.oldest_age"].Data.(metricdata.Gauge[float64])
			require.Len(t, active.DataPoints, 1)
			require.Len(t, oldest.DataPoints, 1)
			assert.False(t, active.IsMonotonic)
			for _, labels := range []attribute.Set{active.DataPoints[0].Attributes, oldest.DataPoints[0].Attributes} {
				assert.Subset(t, labels.ToSlice(), []attribute.KeyValue{
					attribute.String("messaging.destination.name", h.Topic), attribute.String("messaging.consumer.group.name", h.Group),
				})
			}
			return active.DataPoints[0].Value, time.Duration(oldest.DataPoints[0].Value * float64(time.Second))
		}
		tracedPush(h.Harness, handler.handle)
		p, beforeFirst := untraced(h.Harness).Producer(), time.Now()
		h.Send(t.Context(), p, h.Message())
		harness.Next(t, handler.entered)
		afterFirst := time.Now()
		h.Send(t.Context(), p, h.Message())
		harness.Next(t, handler.entered)

		atLeast := time.Since(afterFirst)
		active, oldest := read()
		assert.EqualValues(t, 2, active)
		assert.GreaterOrEqual(t, oldest, atLeast)
		assert.LessOrEqual(t, oldest, time.Since(beforeFirst))

		handler.release()
		require.NoError(t, h.Hooks().Drain(t.Context()))
		active, oldest = read()
		assert.Zero(t, active)
		assert.Zero(t, oldest)
	}, threeWays...)
}

func TestWatchingHandlersLeavesNoGoroutineOrTimer(t *testing.T) {
	inOwnProcess(t, func() {
		const handlers = 100
		h, _ := recordedHooks(hooks.WithStuckAfter(time.Hour))
		blocked := newBlockedHandler(t)
		handler, existing := h.WrapHandler(blocked.handle), goleak.IgnoreCurrent()
		var wg sync.WaitGroup
		for range handlers {
			wg.Go(func() { _, _ = handler(t.Context(), handMadeMessage()) })
			harness.Next(t, blocked.entered)
		}
		goleak.VerifyNone(t, existing, goleak.IgnoreAnyFunction("github.com/rocketmqotel/rocketmq-otel/hooks_test.(*blockedHandler).handle"))
		blocked.release()
		wg.Wait()
		goleak.VerifyNone(t, existing)

		// A timer that was still set would hold the hooks for its hour.
		unused := weak.Make(h)
		harness.Until(t, "the hooks to be collected", func() bool {
			runtime.GC()
			return unused.Value() == nil
		})
	})
}

func TestAMaskIsOnEverySpanOfAnUnsampledMessage(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, keepsFailures, hooks.WithStuckAfter(stuckAfter), hooks.WithAttributes(func(*primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("messaging.rocketmq.message.key", "*"), attribute.String("messaging.rocketmq.message.keys", "*")}
		}))
		storeWithParents(h, unsampledParent(idA))
		h.Push(newBlockedHandler(t).handle)
		stuckSpans(h, 1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.Error(t, h.Hooks().Drain(ctx))
		h.Span("process").Has(t, "error.type", "interrupted")
		for _, span := range h.Exported() {
			span.Has(t, "r.message.key", "*")
			assert.NotContains(t, span.String(), "key-0")
		}
	}, harness.Option)
}

func TestGaugesCoverEveryHooksOfAGroupAndTopic(t *testing.T) {
	t.Parallel()
	reader, blocked := sdkmetric.NewManualReader(), newBlockedHandler(t)
	meters := hooks.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	msg := &primitive.MessageExt{Topic: cluster.Name("topic")}
	hanging, idle := hooks.New(meters).WrapHandler(blocked.handle), hooks.New(meters).WrapHandler(accept)
	go func() { _, _ = hanging(t.Context(), msg) }()
	harness.Next(t, blocked.entered)
	_, _ = idle(t.Context(), msg)

	metrics := meteredHarness{&harness.Harness{TB: t}, reader}.collect()
	assert.EqualValues(t, 1, metrics["messaging.rocketmq.process.active"].Data.(metricdata.Sum[int64]).DataPoints[0].Value)
	assert.Positive(t, metrics["messaging.rocketmq.process.oldest_age"].Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
	runtime.KeepAlive(idle)
}
