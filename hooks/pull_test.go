package hooks_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestPollAndAck(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message(), h.Message())
		c, caller := h.Pull(consumer.WithPullBatchSize(2), consumer.WithConsumeMessageBatchMaxSize(2)), h.Caller()
		request := poll(caller, t, c)
		require.Len(t, request.GetMsgList(), 2)
		c.ACK(caller, request, consumer.ConsumeSuccess)
		_, err := c.Poll(caller, 10*time.Millisecond)
		require.ErrorIs(t, err, consumer.ErrNoNewMsg)

		// The option sees no Poll, so there the ACK stands for the delivery.
		shared := []harness.Span{h.Span("ack")}
		shared[0].Has(t, "m.operation.type", "settle", "r.consume_result", "CONSUME_SUCCESS")
		if s.Way.Constructs() {
			shared = append(h.Spans("receive", 1), shared...)
		}
		creates := h.Spans("create", 2)
		for _, span := range shared {
			assert.Equal(t, harness.IDOf(caller), span.Parent())
			assert.Equal(t, tracepb.Span_SPAN_KIND_CLIENT, span.GetKind())
			assert.Equal(t, []string{creates[0].ID(), creates[1].ID()}, span.Linked())
			span.Has(t, "m.batch.message_count", "2", "m.consumer.group.name", h.Group)
		}
		for i, deliver := range h.Spans("deliver", 2) {
			assert.Equal(t, creates[i].ID(), deliver.Parent())
			assert.Equal(t, []string{shared[0].ID()}, deliver.Linked())
			deliver.Has(t, "m.message.id", request.GetMsgList()[i].MsgId)
		}
		assert.Len(t, h.Exported(), 5+len(shared))
	}, harness.Option, harness.Constructor, harness.Both)
}

func TestAFailedAck(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message())
		c := h.Pull(consumer.WithMaxReconsumeTimes(1))
		for range 2 {
			c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeRetryLater)
		}
		assert.Equal(t, []string{"RECONSUME_LATER", "RECONSUME_LATER dead_letter"}, outcomes(h.Spans("ack", 2)))
		assert.Equal(t, []string{"RECONSUME_LATER", "RECONSUME_LATER #1 dead_letter"}, outcomes(h.Spans("deliver", 2)))
		h.Spans("deliver", 2)[1].Has(t, "m.destination.name", h.Topic)
		assert.Equal(t, h.Span("send").ID(), carried(&harness.Next(t, deadLetters(h).Consume()).Message))
	})
}

func TestAPolledDuplicate(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, c, msg := h.Producer(), h.Pull(), h.Message()
		for range 2 {
			h.Send(t.Context(), p, msg)
			c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeSuccess)
		}
		assert.Equal(t, []string{"ok", "ok duplicate"}, outcomes(h.Spans("deliver", 2)))
	})
}

func TestPullAndPullFrom(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		queue := queueOf(h, h.Send(t.Context(), h.Producer(), h.Message()))
		c, caller := h.Pull(), h.Caller()
		harness.Until(t, "a pull of the topic's queue, not the retry queue", func() bool {
			result, err := c.Pull(caller, 1)
			return err == nil && len(result.GetMessageExts()) == 1
		})
		_, err := c.PullFrom(caller, queue, 0, 1)
		require.NoError(t, err)

		seen := map[harness.Way]int{harness.Option: 1, harness.Constructor: 2}[s.Way]
		for i, receive := range h.Spans("receive", seen) {
			deliver := h.Spans("deliver", seen)[i]
			assert.Equal(t, []string{harness.IDOf(caller), h.Span("send").ID()}, []string{receive.Parent(), deliver.Parent()})
			deliver.Has(t, "r.consume_result", "", "r.duplicate", "")
		}
	})
}

func TestAFailedPull(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		_, err := h.Pull().PullFrom(t.Context(), nil, 0, 1)
		require.Error(t, err)
		span := h.Span("receive")
		assert.Equal(t, []string{"_OTHER", err.Error()}, []string{span.Failure(), span.GetStatus().GetMessage()})
	}, harness.Constructor)
}

func TestAFailedAckAfterShutdownIsNoDeadLetter(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := withMetrics(t, s)
		h.Send(t.Context(), h.Producer(), h.Message())
		c := h.Pull()
		request := poll(t.Context(), t, c)
		require.NoError(t, c.Shutdown())
		c.ACK(t.Context(), request, consumer.ConsumeRetryLater)
		for _, span := range h.Exported() {
			span.Has(t, "r.dead_letter", "")
		}
		assert.Zero(t, h.counts()["dead_letters G T ack"])
		assert.Zero(t, afterShutdown(h.Harness).ReconsumeTimes, "the group gets it again")
	})
}

func TestAPolledMessageRunsUntilItsAck(t *testing.T) {
	for name, opts := range map[string][]hooks.Option{"in its trace": nil, "links only": {hooks.WithLinksOnly()}} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := withMetrics(t, s, append(slices.Clip(opts), hooks.WithStuckAfter(stuckAfter))...)
				storeWithParents(h.Harness, traceparent(idA))
				c := h.Pull()
				request := poll(h.Caller(), t, c)
				msg := &request.GetMsgList()[0].Message
				ctx := h.Hooks().Extract(t.Context(), msg)
				trace.SpanFromContext(ctx).SetAttributes(attribute.String("shelf", "7"))

				h.Span("receive")
				assert.Equal(t, harness.IDOf(ctx), stuckSpans(h.Harness, 1)[0].Parent())
				h.Spans("deliver", 0)
				assert.Equal(t, 1, h.counts()["process.active G T receive"])

				c.ACK(t.Context(), request, consumer.ConsumeSuccess)
				deliver := h.Span("deliver")
				assert.Equal(t, harness.IDOf(ctx), deliver.ID())
				assert.Equal(t, opts == nil, deliver.Parent() == idA)
				assert.GreaterOrEqual(t, deliver.Duration(), stuckAfter)
				deliver.Has(t, "r.consume_result", "CONSUME_SUCCESS", "shelf", "7")
				assert.Contains(t, deliver.Attrs(), "r.time_in_queue_ms")
				assert.Zero(t, h.counts()["process.active G T receive"])
				assert.Equal(t, idA, harness.IDOf(h.Hooks().Extract(t.Context(), msg)))
			}, harness.Constructor)
		})
	}
}

func TestDrainInterruptsAPolledMessage(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.WithSampler(samplesNoRoot).New(t, keepsFailures)
		storeWithParents(h, unsampledParent(idA))
		c := h.Pull()
		request := poll(t.Context(), t, c)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.Error(t, h.Hooks().Drain(ctx))

		c.ACK(t.Context(), request, consumer.ConsumeRetryLater)
		h.Span("deliver").Has(t, "error.type", "interrupted", "r.kept", "failure", "r.message.key", "key-0")
		harness.Next(t, untraced(deadLetters(h)).Consume()) // the ACK still reaches the client
	}, harness.Constructor)
}

func TestARequestWithoutAnAckIsLetGo(t *testing.T) {
	t.Parallel()
	h := metered(t, harness.Constructor)
	storeWithParents(h.Harness, traceparent(idA))
	msg := &poll(t.Context(), t, h.Pull()).GetMsgList()[0].Message
	harness.Until(t, "the request to be collected", func() bool {
		runtime.GC()
		return h.counts()["process.active G T receive"] == 0
	})
	deliver := h.Span("deliver")
	assert.Equal(t, "interrupted", deliver.Failure())
	assert.Contains(t, deliver.GetStatus().GetMessage(), "without an ACK")
	assert.Equal(t, idA, harness.IDOf(h.Hooks().Extract(t.Context(), msg)), "nothing is held for it")
	require.NoError(t, h.Hooks().Drain(t.Context()))
}
