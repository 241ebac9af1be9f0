package hooks_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// bornAnHourAgo ages the messages with these keys, before the hooks see them.
func bornAnHourAgo(keys ...string) consumer.Option {
	return harness.Outermost(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
		for _, msg := range req.([]*primitive.MessageExt) {
			if slices.Contains(keys, msg.GetKeys()) {
				msg.BornTimestamp -= time.Hour.Milliseconds()
			}
		}
		return next(ctx, req, reply)
	})
}

func byKey(spans []harness.Span) map[string]harness.Span {
	found := map[string]harness.Span{}
	for _, span := range spans {
		found[span.Attrs()["r.message.key"]] = span
	}
	return found
}

func TestALateMessageStartsANewTrace(t *testing.T) {
	for operation, opts := range map[string][]consumer.Option{"process": nil, "deliver": {consumer.WithConsumeMessageBatchMaxSize(3)}} {
		t.Run(operation, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := s.WithSampler(samplesNoRoot).New(t, hooks.WithNewTraceAfter(10*time.Minute))
				storeWithParents(h, traceparent(idA), traceparent(idB), unsampledParent(idA))
				contexts := make(chan context.Context, 3)
				h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
					for _, msg := range msgs {
						contexts <- h.Hooks().Extract(ctx, &msg.Message)
					}
					return consumer.ConsumeSuccess, nil
				}, append(slices.Clip(opts), bornAnHourAgo("key-1", "key-2"))...)
				handled := map[string]context.Context{}
				for range 3 {
					ctx := harness.Next(t, contexts)
					handled[baggage.FromContext(ctx).Member("n").Value()] = ctx
				}
				require.NoError(t, h.Hooks().Drain(t.Context()))

				spans := byKey(h.Spans(operation, 2))
				assert.Equal(t, idA, spans["key-0"].Parent())
				late := spans["key-1"]
				assert.Equal(t, []string{"", idB, harness.IDOf(handled["1"])}, []string{late.Parent(), late.Linked()[0], late.ID()})
				assert.NotEqual(t, traceOf(idB), late.Trace())
				assert.NotEqual(t, traceOf(idA), traceOf(harness.IDOf(handled["2"])))
				assert.False(t, trace.SpanContextFromContext(handled["2"]).IsSampled())
			}, harness.Option)
		})
	}
}

func TestALateDeadLetterIsKeptInATraceOfItsOwn(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, keepsFailures, hooks.WithNewTraceAfter(time.Nanosecond))
		storeWithParents(h, unsampledParent(idA))
		c := h.Pull(consumer.WithMaxReconsumeTimes(1))
		for range 2 {
			c.ACK(h.Caller(), poll(h.Caller(), t, c), consumer.ConsumeRetryLater)
		}
		spans := h.Spans("deliver", 2)
		assert.Equal(t, []string{"RECONSUME_LATER", "RECONSUME_LATER #1 dead_letter"}, outcomes(spans))
		for _, span := range spans {
			assert.Equal(t, []string{"", idA}, []string{span.Parent(), span.Linked()[0]})
			assert.NotEqual(t, traceOf(idA), span.Trace())
		}
	}, harness.Constructor)
}

func TestAMessageThatReschedulesItselfMakesShortTraces(t *testing.T) {
	t.Parallel()
	const rounds = 3
	h := harness.New(t, harness.Option, otelmq.WithHooks(hooks.WithNewTraceAfter(time.Nanosecond)))
	p := h.Producer()
	h.Send(t.Context(), p, h.Message())
	var calls atomic.Int32
	h.Push(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if calls.Add(1) < rounds {
			h.Send(ctx, p, h.Message().WithDelayTimeLevel(1))
		}
		return consumer.ConsumeSuccess, nil
	})
	for i, process := range h.Spans("process", rounds) {
		send := h.Spans("send", rounds)[i]
		assert.Equal(t, []string{send.ID()}, process.Linked())
		assert.NotEqual(t, send.Trace(), process.Trace())
	}
}
