package hooks_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

var inOrder = consumer.WithConsumerOrder(true)

// retryUntil runs an orderly consumer that calls work at each attempt, and returns when
// the attempt with that count has succeeded.
func retryUntil(h *harness.Harness, last int32, work func(context.Context), opts ...consumer.Option) {
	succeeded := make(chan struct{}, 1)
	tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if work(ctx); msgs[0].ReconsumeTimes < last {
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		succeeded <- struct{}{}
		return consumer.ConsumeSuccess, nil
	}, append(opts, inOrder)...)
	harness.Next(h, succeeded)
	require.NoError(h, h.Hooks().Drain(h.Context()))
}

// childSpan returns work that makes a span on h's provider.
func childSpan(h *harness.Harness) func(context.Context) {
	tracer := h.TracerProvider().Tracer("test")
	return func(ctx context.Context) {
		_, span := tracer.Start(ctx, "query")
		span.End()
	}
}

// attemptsUpTo99 are the counts of the attempts that are traced, of the first hundred.
var attemptsUpTo99 = []int{
	0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
	32, 40, 48, 56, 64, 80, 96, 99,
}

func attemptsOf(spans []harness.Span) (counts []int) {
	for _, span := range spans {
		n, _ := strconv.Atoi(span.Attrs()["r.reconsume_times"])
		counts = append(counts, n)
	}
	return counts
}

func TestRetryStormStaysSmall(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		const attempts = 20_000
		h := withMetrics(t, s)
		h.Send(t.Context(), h.Producer(), h.Message())
		retryUntil(h.Harness, attempts-1, childSpan(h.Harness))

		spans := h.Exported()
		t.Logf("%d attempts gave %d spans", attempts, len(spans))
		assert.LessOrEqual(t, len(spans), 200)
		last := spans[len(spans)-1]
		last.Has(t, "r.consume_result", "CONSUME_SUCCESS", "r.reconsume_times", "19999", "r.kept", "last_attempt")
		assert.Equal(t, h.Span("send").ID(), last.Parent())
		assert.Subset(t, h.counts(), map[string]int{
			"consumed.messages G T process": attempts, "redeliveries G T process": attempts - 1, "process.duration G T process": 1,
			"process.duration SUSPEND_CURRENT_QUEUE_A_MOMENT G T process": attempts - 1,
		})
	}, harness.Option)
}

func TestWhichAttemptsAreTraced(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		var records func(*harness.Harness, string) [][]string
		if s.Pipeline != harness.SDKPipeline {
			s, records = withRecords(t, s)
		}
		h := s.New(t)
		storeWithParents(h, traceparent(idA))
		retryUntil(h, 99, childSpan(h))

		processes := h.Spans("process", len(attemptsUpTo99))
		assert.Equal(t, attemptsUpTo99, attemptsOf(processes))
		for i, child := range h.Named("query", len(processes)-1) {
			assert.Equal(t, processes[i].ID(), child.Parent())
			processes[i].Has(t, "r.kept", "")
		}
		if records == nil {
			return
		}
		var recorded []int
		for _, fields := range records(h, "SubBefore") {
			n, _ := strconv.Atoi(fields[6])
			recorded = append(recorded, n)
		}
		assert.ElementsMatch(t, attemptsUpTo99, recorded)
		assert.Len(t, records(h, "SubAfter"), len(attemptsUpTo99))
	}, threeWays...)
}

func TestStartThinsChildSpansWithEverySampler(t *testing.T) {
	t.Parallel()
	for name, sampler := range map[string]sdktrace.Sampler{
		"always on": sdktrace.AlwaysSample(), "ratio": sdktrace.TraceIDRatioBased(0.999999), "the user's": alwaysDecides(sdktrace.RecordAndSample),
	} {
		direct := harness.Setup{Way: harness.Option, Pipeline: harness.StartPipeline, Sampler: sampler}
		for path, s := range map[string]harness.Setup{"direct": direct, "with a processor": withSecondProcessor(direct)} {
			t.Run(name+", "+path, func(t *testing.T) {
				t.Parallel()
				h := s.New(t)
				next := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) })
				p, tracer := next.Producer(), h.TracerProvider().Tracer("test")
				storeWithParents(h, traceparent(idA))
				retryUntil(h, 99, func(ctx context.Context) {
					ctx, span := tracer.Start(ctx, "query")
					defer span.End()
					_, err := p.SendSync(ctx, next.Message())
					assert.NoError(t, err)
				})
				h.Spans("process", len(attemptsUpTo99))
				h.Named("query", len(attemptsUpTo99)-1)
				next.Spans("send", len(attemptsUpTo99)-1)
			})
		}
	}
}

func TestFailedSendsOfThinnedAttemptsAreThinned(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, keepsFailures)
		p := h.Hooks().WrapProducer(syncProducer{send: func(context.Context, ...*primitive.Message) (*primitive.SendResult, error) {
			return nil, errors.New("the next broker is down")
		}})
		storeWithParents(h, traceparent(idA))
		retryUntil(h, 99, func(ctx context.Context) { _, _ = p.SendSync(ctx, h.Message()) })
		h.Spans("send", len(attemptsUpTo99)-1)
	}, harness.Option)
}

func TestBatchAttemptsAreThinned(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		storeWithParents(h, traceparent(idA), traceparent(idB))
		retryUntil(h, 99, childSpan(h), inBatches)
		processes := h.Spans("process", len(attemptsUpTo99))
		processes[len(processes)-1].Has(t, "r.consume_result", "CONSUME_SUCCESS", "r.kept", "last_attempt")
		h.Named("query", len(processes)-1)
		delivers := h.Spans("deliver", 2*len(processes))
		assert.Equal(t, attemptsUpTo99, attemptsOf(slices.DeleteFunc(delivers, func(s harness.Span) bool { return s.Parent() != idB })))
	})
}

func TestAttemptThatDeadLettersIsTraced(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, keepsFailures)
		storeWithParents(h, traceparent(idA), unsampledParent(idB))
		h.Push(harness.Returning(consumer.SuspendCurrentQueueAMoment), inOrder, consumer.WithMaxReconsumeTimes(98))
		dead := untraced(deadLetters(h)).Consume()
		harness.Next(t, dead)
		harness.Next(t, dead)

		n := len(attemptsUpTo99)
		spans := h.Spans("process", 2*n)
		assert.Equal(t, slices.Concat(attemptsUpTo99, attemptsUpTo99), attemptsOf(spans))
		spans[n-1].Has(t, "r.dead_letter", "true", "r.kept", "last_attempt")
		spans[2*n-1].Has(t, "r.dead_letter", "true", "r.kept", "failure")
	})
}

func TestThinnedAttemptShowsWhenStuckAndInterrupted(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, blocked := s.New(t, hooks.WithStuckAfter(stuckAfter)), newBlockedHandler(t)
		storeWithParents(h, traceparent(idA))
		h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if msgs[0].ReconsumeTimes < 99 {
				return consumer.SuspendCurrentQueueAMoment, nil
			}
			return blocked.handle(ctx, msgs...)
		}, inOrder)
		assert.Equal(t, idA[:32], harness.IDOf(harness.Next(t, blocked.entered))[:32], "its log lines lead to the trace")
		harness.Until(t, "that attempt's stuck span", func() bool {
			return slices.ContainsFunc(stuckSpans(h, 1), func(s harness.Span) bool { return s.Attrs()["r.reconsume_times"] == "99" && s.Parent() == idA })
		})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.Error(t, h.Hooks().Drain(ctx))

		last := h.Spans("process", len(attemptsUpTo99))[len(attemptsUpTo99)-1]
		last.Has(t, "error.type", "interrupted", "r.reconsume_times", "99")
		assert.GreaterOrEqual(t, last.Duration(), stuckAfter)
	}, harness.Option)
}

// rareEvents returns the value of each series of dead letters, duplicates and redeliveries.
func rareEvents(h meteredHarness) (values [3][]int64) {
	metrics := h.collect()
	for i, name := range []string{"dead_letters", "duplicates", "redeliveries"} {
		sum, _ := metrics["messaging.rocketmq."+name].Data.(metricdata.Sum[int64])
		for _, point := range sum.DataPoints {
			values[i] = append(values[i], point.Value)
		}
	}
	return values
}

func TestCountersOfRareEventsStartAtZero(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := withMetrics(t, s.WithSampler(sdktrace.NeverSample()))
		p, first, calls := h.Producer(), h.Message(), make(chan struct{}, 4)
		h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			calls <- struct{}{}
			return failing(int32(len(msgs[0].GetTags())))(ctx, msgs...)
		}, consumer.WithMaxReconsumeTimes(1))
		h.Send(t.Context(), p, first)
		harness.Next(t, calls)
		assert.Equal(t, [3][]int64{{0}, {0}, {0}}, rareEvents(h))

		h.Send(t.Context(), p, first)
		h.Send(t.Context(), p, h.Message("TAGS", "poison"))
		for range 3 {
			harness.Next(t, calls)
		}
		require.NoError(t, h.Hooks().Drain(t.Context()))
		assert.Equal(t, [3][]int64{{1}, {1}, {1}}, rareEvents(h), "the same series go up")
	})
}

func TestPullConsumersDeadLettersStartAtZero(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := metered(t, way)
		p, c := untraced(h.Harness).Producer(), h.Pull()
		for want, result := range []consumer.ConsumeResult{consumer.ConsumeSuccess, consumer.ConsumeRetryLater} {
			h.Send(t.Context(), p, h.Message())
			c.ACK(t.Context(), poll(t.Context(), t, c), result)
			assert.Equal(t, [3][]int64{{int64(want)}, {0}, {0}}, rareEvents(h))
		}
	})
}
