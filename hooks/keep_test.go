package hooks_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

var (
	samplesNoRoot = sdktrace.ParentBased(sdktrace.NeverSample())
	keepsFailures = hooks.WithKeepFailures(10)
	noRetries     = consumer.WithMaxReconsumeTimes(0)
)

// A decisionSampler is a user's own, which is not parent-based.
type decisionSampler func(sdktrace.SamplingParameters) sdktrace.SamplingDecision

func (decisionSampler) Description() string { return "the user's own" }

func (f decisionSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	return sdktrace.SamplingResult{Decision: f(p)}
}

func alwaysDecides(d sdktrace.SamplingDecision) decisionSampler {
	return func(sdktrace.SamplingParameters) sdktrace.SamplingDecision { return d }
}

// deadLetterFiveOf100 returns the trace ids that the handler logged for those five.
func deadLetterFiveOf100(h *harness.Harness) (logged []string) {
	traces := make(chan string, 100)
	p := tracedProducer(h)
	for i := range 100 {
		h.Send(h.Context(), p, h.Message("TAGS", map[bool]string{true: "poison"}[i%20 == 7]))
	}
	tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if msgs[0].GetTags() == "poison" {
			traces <- harness.IDOf(ctx)[:32]
			return consumer.ConsumeRetryLater, nil
		}
		traces <- ""
		return consumer.ConsumeSuccess, nil
	}, noRetries)
	for range 100 {
		if id := harness.Next(h, traces); id != "" {
			logged = append(logged, id)
		}
	}
	require.NoError(h, h.Hooks().Drain(h.Context()))
	return logged
}

func assertKeepsFiveOf100(h *harness.Harness) {
	logged := deadLetterFiveOf100(h)
	var exported []string
	for _, span := range h.Spans("process", 5) {
		span.Has(h, "r.kept", "failure", "r.dead_letter", map[bool]string{true: "true"}[h.Way != byWrapper])
		exported = append(exported, span.Trace())
	}
	assert.ElementsMatch(h, logged, exported)
	assert.Len(h, h.Exported(), 5, "successes stay unsampled")
}

func TestFiveDeadLettersOf100AreKept(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		ratio := 1e-9 // with so many runs, one in a million would now and then sample a trace
		if s.Way == harness.Option && s.Pipeline == harness.StartPipeline && s.Export == nil {
			ratio = 1e-6
		}
		assertKeepsFiveOf100(s.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(ratio))).New(t, keepsFailures))
	}, threeWays...)
}

func TestStartKeepsFailuresWithEverySampler(t *testing.T) {
	t.Parallel()
	for name, sampler := range map[string]sdktrace.Sampler{
		"ratio":               sdktrace.TraceIDRatioBased(1e-9),
		"ratio of zero":       sdktrace.TraceIDRatioBased(0),
		"parent-based off":    samplesNoRoot,
		"distrusts parents":   sdktrace.ParentBased(sdktrace.NeverSample(), sdktrace.WithRemoteParentSampled(sdktrace.NeverSample())),
		"the user's, drops":   alwaysDecides(sdktrace.Drop),
		"the user's, records": alwaysDecides(sdktrace.RecordOnly),
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				s := harness.Setup{Way: way, Pipeline: harness.StartPipeline, Sampler: sampler}
				assertKeepsFiveOf100(s.New(t))
				assertKeepsFiveOf100(withSecondProcessor(s).New(t))
			})
		})
	}
}

func TestStartKeepsFailuresWithEverySamplerVariable(t *testing.T) {
	t.Setenv("OTEL_TRACES_SAMPLER_ARG", "0.000000001")
	for _, sampler := range []string{"traceidratio", "parentbased_traceidratio", "parentbased_always_off", "always_off"} {
		t.Run(sampler, func(t *testing.T) {
			t.Setenv("OTEL_TRACES_SAMPLER", sampler)
			s := harness.Setup{Way: harness.Option, Pipeline: harness.StartPipeline}
			for _, h := range []*harness.Harness{s.New(t), withSecondProcessor(s).New(t)} {
				if sampler != "always_off" {
					assertKeepsFiveOf100(h)
					continue
				}
				assert.Len(t, deadLetterFiveOf100(h), 5)
				assert.Empty(t, h.Exported())
			}
		})
	}
}

func TestKeepingIsOffWithNewAndAtZero(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		var opts []hooks.Option
		if s.Pipeline == harness.StartPipeline {
			opts = append(opts, hooks.WithKeepFailures(0))
		}
		h := s.WithSampler(samplesNoRoot).New(t, opts...)
		assert.Len(t, deadLetterFiveOf100(h), 5)
		assert.Empty(t, h.Exported())
	}, harness.Option)
}

func TestWhatKeepingNeedsOfTheUsersSampler(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		s := harness.Setup{Way: way, Pipeline: harness.SDKPipeline}
		assertKeepsFiveOf100(s.WithSampler(decisionSampler(func(p sdktrace.SamplingParameters) sdktrace.SamplingDecision {
			if slices.ContainsFunc(p.Attributes, func(kv attribute.KeyValue) bool { return kv.Key == "messaging.rocketmq.kept" }) {
				return sdktrace.RecordAndSample
			}
			return sdktrace.Drop
		})).New(t, keepsFailures))

		reports, refused := harness.Listen(t), withMetrics(t, s.WithSampler(sdktrace.TraceIDRatioBased(1e-9)), keepsFailures)
		deadLetterFiveOf100(refused.Harness)
		assert.Empty(t, refused.Exported())
		assert.Equal(t, 5, refused.counts()["failures.omitted G T process"])
		reports.Wait("left out", "needs a parent-based one")
	})
}

func TestKeptSpanEqualsASampledOne(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		const work = 30 * time.Millisecond
		h := s.New(t, keepsFailures, hooks.WithAttributes(func(msg *primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("tenant", msg.GetProperty("tenant"))}
		}))
		type call struct {
			logged   string
			from, to time.Time
		}
		calls := make(chan call, 2)
		tracedPush(h, func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			from := time.Now()
			time.Sleep(work)
			calls <- call{harness.IDOf(ctx), from, time.Now()}
			return consumer.ConsumeRetryLater, errors.New("no stock")
		}, noRetries)
		p := untraced(h).Producer()
		h.Send(t.Context(), p, h.Message("traceparent", traceparent(idA), "KEYS", "a b", "TAGS", "paid", "tenant", "t"))
		harness.Next(t, calls)
		sampled, sentAt := h.Span("process"), time.Now()
		sent := h.Send(t.Context(), p, h.Message("traceparent", unsampledParent(idB), "KEYS", "a b", "TAGS", "paid", "tenant", "t"))
		handled, kept := harness.Next(t, calls), h.Spans("process", 2)[1]

		want := sampled.Attrs()
		want["r.kept"], want["m.message.id"], want["r.queue_offset"] = "failure", sent.MsgID, "1"
		want["r.time_in_queue_ms"] = cmp.Or(kept.Attrs()["r.time_in_queue_ms"], "a number")
		assert.Equal(t, want, kept.Attrs())
		assert.Equal(t, "no stock", kept.GetStatus().GetMessage())
		require.Len(t, kept.GetEvents(), 1)
		assert.Equal(t, fmt.Sprint(sampled.GetEvents()[0].GetAttributes()), fmt.Sprint(kept.GetEvents()[0].GetAttributes()))
		assert.Equal(t, idB, kept.Parent())
		assert.Equal(t, []string{idB}, kept.Linked())
		if assert.Equal(t, handled.logged[:32], kept.Trace()); s.Pipeline == harness.StartPipeline && s.Export == nil {
			assert.Equal(t, handled.logged, kept.ID())
		}
		start, end := time.Unix(0, int64(kept.GetStartTimeUnixNano())), time.Unix(0, int64(kept.GetEndTimeUnixNano()))
		assert.WithinRange(t, start, sentAt, handled.from)
		assert.WithinRange(t, end, handled.to.Add(-time.Millisecond), time.Now())
		assert.LessOrEqual(t, kept.GetEvents()[0].GetTimeUnixNano(), kept.GetEndTimeUnixNano(), "an event lies within its span")
	}, threeWays...)
}

func TestFailedSendsAreKept(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, keepsFailures)
		p, ctx := tracedProducer(h), h.Caller()
		oversized := func() *primitive.Message { return h.Message("KEYS", "order-1", "k", strings.Repeat("v", 33_000)) }
		h.Send(ctx, p, h.Message())
		_, err := p.SendSync(ctx, oversized())
		require.Error(t, err)
		_, err = p.SendSync(t.Context(), oversized())
		require.Error(t, err)

		sends := h.Spans("send", 2)
		assert.Equal(t, harness.IDOf(ctx), sends[0].Parent())
		if s.Pipeline == harness.StartPipeline {
			assert.Empty(t, sends[1].Parent())
		}
		if h.Way != harness.Option {
			require.Error(t, harness.Next(t, sendAsync(ctx, t, p, oversized())).err)
			sends = h.Spans("send", 3)
		}
		for _, send := range sends {
			send.Has(t, "r.kept", "failure", "error.type", "broker_13", "r.message.key", "order-1", "r.producer_group", h.ProducerGroup())
		}
	}, threeWays...)
}

func TestDuplicateIsKeptAndTheWireIsUnchanged(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, keepsFailures)
		next := h.With(func(o *harness.Harness) { o.Topic, o.Group = h.Cluster.Topic(t), h.Cluster.Group(t) })
		p, forwarded, msg := tracedProducer(h), untraced(next).Consume(), h.Message()
		tracedPush(h, func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			_, err := p.SendSync(ctx, next.Message())
			return consumer.ConsumeSuccess, err
		})
		for range 2 {
			h.Send(t.Context(), p, msg)
			assert.Regexp(t, "-0[02]$", harness.Next(t, forwarded).GetProperty("traceparent"), "unsampled")
		}
		require.NoError(t, h.Hooks().Drain(t.Context()))
		h.Span("process").Has(t, "r.kept", "duplicate", "r.duplicate", "true", "error.type", "")
		assert.Len(t, h.Exported(), 1)
	}, threeWays...)
}

func TestFailedBatchIsKeptInEachMessagesTrace(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, keepsFailures)
		storeWithParents(h, unsampledParent(idA), unsampledParent(idB))
		logged := make(chan string, 2)
		h.Push(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			logged <- harness.IDOf(ctx)[:32]
			return consumer.ConsumeRetryLater, nil
		}, inBatches, noRetries)
		process := h.Span("process")
		assert.Equal(t, harness.Next(t, logged), process.Trace())
		assert.Equal(t, []string{idA, idB}, process.Linked())
		for i, deliver := range h.Spans("deliver", 2) {
			deliver.Has(t, "r.kept", "failure", "r.dead_letter", "true")
			assert.Equal(t, []string{idA, idB}[i], deliver.Parent())
			assert.Equal(t, []string{process.ID()}, deliver.Linked(), "the link leads to the exported batch")
		}
	})
}

func TestRefusedAckIsKept(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, keepsFailures)
		storeWithParents(h, unsampledParent(idA))
		c := h.Pull()
		c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeRetryLater)
		h.Span("ack").Has(t, "r.kept", "failure", "r.dead_letter", "true")
		deliver := h.Span("deliver")
		deliver.Has(t, "r.kept", "failure", "r.dead_letter", "true", "r.message.key", "key-0", "error.type", "RECONSUME_LATER")
		assert.Equal(t, idA, deliver.Parent())
	})
}

func TestARetryThatSucceedsIsKept(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, keepsFailures)
		storeWithParents(h, unsampledParent(idA))
		tracedPush(h, failing(1))
		spans := h.Spans("process", 2)
		assert.Equal(t, []string{"RECONSUME_LATER", "ok #1"}, outcomes(spans))
		spans[1].Has(t, "r.kept", "recovered", "r.consume_result", "CONSUME_SUCCESS")
		assert.Equal(t, idA, spans[1].Parent())
	}, harness.Option, byWrapper)
}

func TestRecoveriesNeverCrowdOutFailures(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h, recorder := recordedHooks(hooks.WithKeepFailures(2))
		keptOf100 := func(topic string, handler harness.Handler) int {
			defer recorder.Reset()
			for range 100 {
				msg := handMadeMessage()
				msg.Topic, msg.MsgId, msg.ReconsumeTimes = topic, primitive.CreateUniqID(), 1
				msg.WithProperty("traceparent", unsampledParent(idA))
				_, _ = h.WrapHandler(handler)(t.Context(), msg)
			}
			return len(recorder.Ended())
		}
		assert.Zero(t, keptOf100("%DLQ%points", failing(1)), "to read a dead letter is no recovery")
		assert.Equal(t, 20, keptOf100("orders", failing(1)))
		assert.Equal(t, 20, keptOf100("orders", failing(2)))
		require.NoError(t, h.Drain(t.Context()))
	})
}

func TestKeepingHasABurstOfTenSeconds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h, recorder := recordedHooks(hooks.WithKeepFailures(2))
		keptOf100 := func(recorder *tracetest.SpanRecorder) int {
			defer recorder.Reset()
			for range 100 {
				msg := handMadeMessage()
				msg.WithProperty("traceparent", unsampledParent(idA))
				_, _ = h.WrapHandler(failing(1))(t.Context(), msg)
			}
			return len(recorder.Ended())
		}
		assert.Equal(t, 20, keptOf100(recorder))
		assert.Zero(t, keptOf100(recorder))
		time.Sleep(3 * time.Second) // on the test's own clock
		assert.Equal(t, 6, keptOf100(recorder))
		time.Sleep(time.Hour)
		assert.Equal(t, 20, keptOf100(recorder))
		require.NoError(t, h.Drain(t.Context()))
	})
}

func TestRetriesNeverCrowdOutDeadLetters(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		const burst, retried = 3, 40
		reports, h := harness.Listen(t), withMetrics(t, s.WithSampler(samplesNoRoot), hooks.WithKeepFailures(burst/10.0))
		p, calls := h.Producer(), make(chan struct{}, 3*retried)
		h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			defer func() { calls <- struct{}{} }()
			next, _ := primitive.GetConcurrentlyCtx(ctx)
			next.DelayLevelWhenNextConsume, _ = strconv.Atoi(msgs[0].GetTags())
			return failing(1)(ctx, msgs...)
		})
		for range retried {
			h.Send(t.Context(), p, h.Message("TAGS", "1"))
		}
		for range 2 * retried {
			harness.Next(t, calls)
		}
		for range burst {
			h.Send(t.Context(), p, h.Message("TAGS", "-1"))
			harness.Next(t, calls)
		}
		require.NoError(t, h.Hooks().Drain(t.Context()))

		spans := slices.DeleteFunc(h.Exported(), func(s harness.Span) bool { return s.Attrs()["r.kept"] == "recovered" })
		omitted := h.counts()["failures.omitted G T process"]
		assert.Positive(t, omitted)
		assert.Equal(t, retried+burst, len(spans)+omitted, "each failure is exported or counted")
		assert.Len(t, slices.DeleteFunc(spans, func(s harness.Span) bool { return s.Attrs()["r.dead_letter"] == "" }), burst)
		reports.Wait("left out", "WithKeepFailures allows")
	})
}

// This fills the process's queue, so it runs beside no other test.
func TestDeadLettersOutliveAnOutage(t *testing.T) {
	direct := harness.Setup{Way: harness.Option, Pipeline: harness.StartPipeline}
	for name, s := range map[string]harness.Setup{
		"start":                  direct,
		"start with a processor": withSecondProcessor(direct),
		"processor":              {Way: harness.Constructor, Pipeline: harness.ProcessorPipeline},
	} {
		t.Run(name, func(t *testing.T) {
			s.Export = append(s.Export, otelmq.WithQueueSize(2<<20))
			h := s.On(cluster.Embedded(t)).New(t, keepsFailures)
			stats := h.Processor.Stats
			if h.Tel != nil {
				stats = h.Tel.Stats
			}
			outage := make(chan struct{})
			endOutage := sync.OnceFunc(func() { close(outage) })
			defer endOutage()
			h.Collector.Respond(func(collector.Request) collector.Answer {
				<-outage
				return collector.Answer{}
			})
			overflow := func() {
				for _, size := range []int{64 << 10, 1 << 10, 0} {
					padding := trace.WithAttributes(attribute.String("padding", strings.Repeat("x", size)))
					for dropped := stats().Dropped; stats().Dropped < dropped+10; {
						_, span := h.TracerProvider().Tracer("test").Start(t.Context(), "other", padding)
						span.End()
					}
				}
			}
			h.Push(failing(1), noRetries)
			p, dead := untraced(h).Producer(), untraced(deadLetters(h)).Consume()
			for _, parent := range []string{traceparent(idA), unsampledParent(idB)} {
				overflow()
				h.Send(t.Context(), p, h.Message("traceparent", parent))
				harness.Next(t, dead)
			}
			overflow()
			endOutage()

			require.Error(t, h.Flush(t.Context()), "which tells of the dropped spans")
			for i, span := range h.Spans("process", 2) {
				span.Has(t, "r.dead_letter", "true")
				assert.Equal(t, []string{idA, idB}[i], span.Parent())
			}
		})
	}
}

func TestAFailedBatchCostsOneToken(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, hooks.WithKeepFailures(0.2)) // two at once
		p, msgs := h.Producer(refusing(errors.New("no"))), make([]*primitive.Message, 128)
		for i := range msgs {
			msgs[i] = h.Message()
		}
		require.Error(t, p.SendOneWay(t.Context(), msgs...))
		require.Error(t, p.SendOneWay(t.Context(), h.Message()))
		batch := h.Spans("send", 2)[0]
		assert.Equal(t, batch.GetSpanId(), h.Collector.Spans()[0].GetSpanId(), "the send comes first")
		for _, create := range h.Spans("create", len(msgs)) {
			require.Equal(t, batch.ID(), create.Parent())
		}
	})
}

func TestAKeptSpanHasNoSamplingThreshold(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, keepsFailures)
		handle := func(parent string, attempt int32) (state string) {
			msg := &primitive.MessageExt{Topic: h.Topic, ReconsumeTimes: attempt}
			msg.WithProperties(map[string]string{"traceparent": parent, "tracestate": "ot=th:fd70a;rv:6e6d1a75832a2f,v=1"})
			_, _ = h.Hooks().WrapHandler(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
				state = trace.SpanContextFromContext(ctx).TraceState().String()
				return consumer.ConsumeRetryLater, nil
			})(t.Context(), msg)
			return state
		}
		handle(unsampledParent(idA), 0)
		handle(traceparent(idB), 0)
		spans := h.Spans("process", 2)
		assert.Equal(t, "ot=rv:6e6d1a75832a2f,v=1", spans[0].GetTraceState())
		assert.Contains(t, spans[1].GetTraceState(), "th:fd70a", "a sampled span keeps it")
		assert.Equal(t, "ot=rv:6e6d1a75832a2f,v=1", handle(traceparent(idB), 33), "under a thinned attempt")
	}, byWrapper)
}
