package hooks_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// failing returns a handler that fails each message that many times.
func failing(times int32) harness.Handler {
	return func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if msgs[0].ReconsumeTimes < times {
			return consumer.ConsumeRetryLater, errors.New("not yet")
		}
		return consumer.ConsumeSuccess, nil
	}
}

// outcomes describes each span by its error, its retry count and its marks.
func outcomes(spans []harness.Span) (all []string) {
	for _, span := range spans {
		attrs := span.Attrs()
		outcome := span.Failure()
		if outcome == "" {
			outcome = "ok"
		}
		if n := attrs["r.reconsume_times"]; n != "" {
			outcome += " #" + n
		}
		for _, mark := range []string{"dead_letter", "duplicate"} {
			if attrs["r."+mark] == "true" {
				outcome += " " + mark
			}
		}
		all = append(all, outcome)
	}
	return all
}

func TestRetriesStayInTheTrace(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message())
		h.Push(failing(2))
		spans := h.Spans("process", 3)
		assert.Equal(t, []string{"RECONSUME_LATER", "RECONSUME_LATER #1", "ok #2"}, outcomes(spans))
		assert.Equal(t, "not yet", spans[0].GetStatus().GetMessage())
		for _, span := range spans {
			assert.Equal(t, h.Span("send").ID(), span.Parent())
			span.Has(t, "m.destination.name", h.Topic, "r.message.type", "", "r.message.delay_time_level", "")
		}
	})
}

func TestWhatAResultMeans(t *testing.T) {
	t.Parallel()
	const suspend = "SUSPEND_CURRENT_QUEUE_A_MOMENT"
	orderly, once := consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(0)
	for name, test := range map[string]struct {
		handler harness.Handler
		opts    []consumer.Option
		want    []string
		dead    bool
	}{
		"retry limit": {
			harness.Returning(consumer.ConsumeRetryLater), []consumer.Option{consumer.WithMaxReconsumeTimes(1)},
			[]string{"RECONSUME_LATER", "RECONSUME_LATER #1 dead_letter"}, true,
		},
		"given up": {
			func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
				next, _ := primitive.GetConcurrentlyCtx(ctx)
				next.DelayLevelWhenNextConsume = -1
				return consumer.ConsumeRetryLater, nil
			}, nil, []string{"RECONSUME_LATER dead_letter"}, true,
		},
		"concurrent commit": {harness.Returning(consumer.Commit), []consumer.Option{once}, []string{"COMMIT dead_letter"}, true},
		"broadcast": {
			harness.Returning(consumer.ConsumeRetryLater), []consumer.Option{once, consumer.WithConsumerModel(consumer.BroadCasting)},
			[]string{"RECONSUME_LATER"}, false,
		},
		"orderly commit": {harness.Returning(consumer.Commit), []consumer.Option{orderly, consumer.WithAutoCommit(false)}, []string{"ok"}, false},
		"ignored commit": {harness.Returning(consumer.Commit), []consumer.Option{orderly}, []string{"COMMIT"}, false},
		"orderly, and slower than ConsumeTimeout": {
			harness.Returning(consumer.ConsumeSuccess), []consumer.Option{orderly, consumer.WithConsumeTimeout(time.Millisecond)}, []string{"ok"}, false,
		},
		"orderly retry later": {harness.Returning(consumer.ConsumeRetryLater), []consumer.Option{orderly, once}, []string{"RECONSUME_LATER"}, false},
		"orderly suspend": {
			harness.Returning(consumer.SuspendCurrentQueueAMoment), []consumer.Option{orderly, once},
			[]string{suspend, suspend + " #1 dead_letter"}, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				const work = 50 * time.Millisecond
				h := s.New(t)
				h.Send(t.Context(), h.Producer(), h.Message())
				h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
					time.Sleep(work)
					return test.handler(ctx, msgs...)
				}, test.opts...)
				if test.dead {
					dead := deadLetters(h)
					dead.Consume()
					assert.Equal(t, h.Span("send").ID(), dead.Span("process").Parent())
				}
				spans := h.Spans("process", len(test.want))
				assert.Equal(t, test.want, outcomes(spans))
				assert.GreaterOrEqual(t, spans[0].Duration(), work)
				spans[0].Has(t, "r.consumption_model", map[string]string{"broadcast": "broadcasting"}[name])
			}, harness.Option)
		})
	}
}

func TestASuccessWithAnErrorIsASuccess(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message())
		h.Push(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			return consumer.ConsumeSuccess, (*strconv.NumError)(nil) // whose Error method panics
		})
		span := h.Span("process")
		assert.Empty(t, span.Failure())
		require.Len(t, span.GetEvents(), 1)
		assert.Equal(t, "exception", span.GetEvents()[0].GetName())
	}, harness.Option)
}

func TestAHandlerPanics(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message())
		boom := errors.New("boom")
		var reached atomic.Bool
		c := h.Push(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) { panic(boom) },
			harness.Outermost(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
				defer func() {
					reached.Store(recover() == any(boom))
					panic(boom)
				}()
				return next(ctx, req, reply)
			}))
		span := h.Span("process")
		assert.Equal(t, []string{"panic", "panic: boom"}, []string{span.Failure(), span.GetStatus().GetMessage()})
		span.Has(t, "r.consume_result", "")
		assert.Contains(t, stackOf(t, span), "TestAHandlerPanics")
		harness.Until(t, "the same panic to reach the client", reached.Load)

		require.NoError(t, c.Shutdown())
		offset, err := h.Pull().CurrentOffset(&primitive.MessageQueue{Topic: h.Topic, BrokerName: "broker-a"})
		require.NoError(t, err)
		assert.LessOrEqual(t, offset, int64(0), "nothing was acknowledged")
	}, harness.Option)
}

func stackOf(t *testing.T, span harness.Span) (stack string) {
	require.Len(t, span.GetEvents(), 1)
	for _, kv := range span.GetEvents()[0].GetAttributes() {
		if kv.GetKey() == "exception.stacktrace" {
			stack = kv.GetValue().GetStringValue()
		}
	}
	return stack
}

func panicAtDepth(depth int) {
	if depth == 0 {
		panic("boom")
	}
	func() { panicAtDepth(depth - 1) }()
}

func TestADeepStackIsCutAndKeepsItsTop(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Option)
	msg := handMadeMessage()
	msg.Topic = h.Topic
	assert.PanicsWithValue(t, "boom", func() {
		_, _ = h.Hooks().WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			panicAtDepth(10_000)
			return consumer.ConsumeSuccess, nil
		})(t.Context(), msg)
	})
	stack := stackOf(t, h.Span("process"))
	assert.Len(t, stack, 8<<10)
	assert.Regexp(t, `\npanic\(.*\n.*\n.*panicAtDepth`, stack)
}

func TestAHandlerOutlastsConsumeTimeout(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		s, records := withRecords(t, s.WithSampler(samplesNoRoot))
		h, handler := withMetrics(t, s, keepsFailures), newBlockedHandler(t)
		storeWithParents(h.Harness, unsampledParent(idA))
		h.Push(handler.handle, consumer.WithConsumeTimeout(200*time.Millisecond), noRetries)
		assert.Equal(t, "key-0", harness.Next(t, untraced(deadLetters(h.Harness)).Consume()).GetKeys(), "the client gives it up")
		handler.release()

		span := h.Span("process")
		assert.Equal(t, "consume_timeout", span.Failure())
		span.Has(t, "r.consume_result", "CONSUME_SUCCESS", "r.kept", "failure")
		assert.Equal(t, 1, h.counts()["process.duration consume_timeout G T process"])
		if s.Pipeline == harness.StartPipeline {
			after := records(h.Harness, "SubAfter")[0]
			assert.Equal(t, []string{"false", strconv.Itoa(primitive.TimeoutReturn.Ordinal())}, []string{after[4], after[6]})
		}
	}, harness.Option)
}

func TestOnlyConsumeTimeoutRetriesAPanic(t *testing.T) {
	t.Parallel()
	const timeout = 300 * time.Millisecond
	h := harness.New(t, harness.Option)
	h.Send(t.Context(), h.Producer(), h.Message())
	h.Push(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) { panic("boom") },
		consumer.WithConsumeTimeout(timeout), noRetries)
	dead := harness.Next(t, untraced(deadLetters(h)).Consume())
	assert.Greater(t, time.Duration(dead.StoreTimestamp-dead.BornTimestamp)*time.Millisecond, timeout)
	assert.Equal(t, []string{"panic"}, outcomes(h.Spans("process", 1)))
}

func TestAnIgnoredCommitCommitsNothing(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Option)
	h.Send(t.Context(), h.Producer(), h.Message())
	c := h.Push(harness.Returning(consumer.Commit), consumer.WithConsumerOrder(true))
	assert.Contains(t, h.Span("process").GetStatus().GetMessage(), "return ConsumeSuccess")
	require.NoError(t, c.Shutdown())
	assert.Zero(t, afterShutdown(h).ReconsumeTimes, "the group gets it again")
}

func TestSeveralMessagesInOneCall(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p := untraced(h).Producer()
		for _, parent := range []string{traceparent(idA), traceparent(idB), "", "malformed"} {
			h.Send(t.Context(), p, h.Message("traceparent", parent))
		}
		handled := make(chan string, 1)
		h.Push(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			handled <- harness.IDOf(ctx)
			return consumer.ConsumeRetryLater, nil
		}, consumer.WithConsumeMessageBatchMaxSize(4), consumer.WithMaxReconsumeTimes(0))

		process := h.Span("process")
		assert.Equal(t, process.ID(), harness.Next(t, handled))
		assert.Empty(t, process.Parent())
		assert.Equal(t, []string{idA, idB}, process.Linked())
		process.Has(t, "m.batch.message_count", "4", "m.message.id", "", "error.type", "RECONSUME_LATER")
		for i, deliver := range h.Spans("deliver", 4) {
			assert.Equal(t, []string{idA, idB, process.ID(), process.ID()}[i], deliver.Parent())
			assert.Equal(t, [][]string{{process.ID()}, {process.ID()}, nil, nil}[i], deliver.Linked())
			deliver.Has(t, "r.queue_offset", strconv.Itoa(i), "m.consumer.group.name", h.Group,
				"error.type", "RECONSUME_LATER", "r.dead_letter", "true")
		}
	})
}

func TestDuplicates(t *testing.T) {
	broadcast := consumer.WithConsumerModel(consumer.BroadCasting)
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, msg := h.Producer(), h.Message()
		h.Send(t.Context(), p, msg)
		first := h.Consume()
		harness.Next(t, first)
		h.Span("process")

		// None of these has had the message before.
		elsewhere := h.With(func(o *harness.Harness) { o.Cluster = cluster.Embedded(t) })
		elsewhere.Send(t.Context(), elsewhere.Producer(), h.Message("UNIQ_KEY", msg.GetProperty("UNIQ_KEY")))
		elsewhere.Consume()
		h.With(func(o *harness.Harness) { o.Group = h.Cluster.Group(t) }).Consume()
		listeners := h.With(func(o *harness.Harness) { o.Group = h.Cluster.Group(t) })
		listeners.Consume(broadcast)
		listeners.Consume(broadcast)
		assert.Equal(t, []string{"ok", "ok", "ok", "ok", "ok"}, outcomes(h.Spans("process", 5)))

		h.Send(t.Context(), p, msg)
		assert.Equal(t, msg.GetProperty("UNIQ_KEY"), harness.Next(t, first).MsgId, "it is still delivered")
		for _, outcome := range outcomes(h.Spans("process", 9)[5:]) {
			assert.Equal(t, "ok duplicate", outcome)
		}
	}, harness.Option)
}

// failLate starts a consumer whose handler gets its last attempt, and fails it once release is called.
func failLate(h *harness.Harness, opts ...consumer.Option) (c rocketmq.PushConsumer, release func()) {
	entered, released := make(chan struct{}, 1), make(chan struct{})
	c = h.Push(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		entered <- struct{}{}
		<-released
		return consumer.ConsumeRetryLater, nil
	}, append(opts, consumer.WithMaxReconsumeTimes(0))...)
	harness.Next(h, entered)
	return c, func() { close(released) }
}

func TestAFailureAfterShutdownIsNoDeadLetter(t *testing.T) {
	t.Parallel()
	for operation, n := range map[string]int{"process": 1, "deliver": 2} {
		t.Run(operation, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := withMetrics(t, s)
				h.Send(t.Context(), h.Producer(), []*primitive.Message{h.Message(), h.Message()}[:n]...)
				c, release := failLate(h.Harness, consumer.WithConsumeMessageBatchMaxSize(n))
				require.NoError(t, c.Shutdown())
				release()
				assert.Equal(t, slices.Repeat([]string{"RECONSUME_LATER"}, n), outcomes(h.Spans(operation, n)))
				assert.Zero(t, h.counts()["dead_letters G T process"])
				assert.Zero(t, afterShutdown(h.Harness).ReconsumeTimes, "the group gets it again")
			})
		})
	}
}

func TestAFailureAfterARebalanceIsNoDeadLetter(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message())
		var groupSize atomic.Int64
		_, release := failLate(h, consumer.WithStrategy(func(_, _ string, queues []*primitive.MessageQueue, all []string) []*primitive.MessageQueue {
			if groupSize.Store(int64(len(all))); len(all) > 1 {
				return nil
			}
			return queues
		}))
		// The rebalance for the third member shows that the one for the second is over.
		for size := int64(2); size <= 3; size++ {
			untraced(h).Consume()
			harness.Until(t, "a rebalance", func() bool { return groupSize.Load() == size })
		}
		release()
		assert.Equal(t, []string{"RECONSUME_LATER"}, outcomes(h.Spans("process", 1)))
	})
}
