package hooks_test

import (
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestPollAndAck(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		r.Send(t.Context(), r.Producer(), r.Message(), r.Message())
		c, caller := r.Pull(consumer.WithPullBatchSize(2), consumer.WithConsumeMessageBatchMaxSize(2)), r.Caller()
		request := poll(caller, t, c)
		require.Len(t, request.GetMsgList(), 2)
		c.ACK(caller, request, consumer.ConsumeSuccess)
		_, err := c.Poll(caller, 10*time.Millisecond)
		require.ErrorIs(t, err, consumer.ErrNoNewMsg)

		// The option sees no Poll, so there the ACK stands for the delivery.
		shared := []harness.Span{r.Span("ack")}
		shared[0].Has(t, "m.operation.type", "settle", "r.consume_result", "CONSUME_SUCCESS")
		if way.Constructs() {
			shared = append(r.Spans("receive", 1), shared...)
		}
		creates := r.Spans("create", 2)
		for _, span := range shared {
			assert.Equal(t, harness.IDOf(caller), span.Parent())
			assert.Equal(t, tracepb.Span_SPAN_KIND_CLIENT, span.GetKind())
			assert.Equal(t, []string{creates[0].ID(), creates[1].ID()}, span.Linked())
			span.Has(t, "m.batch.message_count", "2", "m.consumer.group.name", r.Group)
		}
		for i, deliver := range r.Spans("deliver", 2) {
			assert.Equal(t, creates[i].ID(), deliver.Parent())
			assert.Equal(t, []string{shared[0].ID()}, deliver.Linked())
			deliver.Has(t, "m.message.id", request.GetMsgList()[i].MsgId)
		}
		assert.Len(t, r.Exported(), 5+len(shared))
	}, harness.Option, harness.Constructor, harness.Both)
}

func TestAFailedAck(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		r.Send(t.Context(), r.Producer(), r.Message())
		c := r.Pull(consumer.WithMaxReconsumeTimes(1))
		for range 2 {
			c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeRetryLater)
		}
		assert.Equal(t, []string{"RECONSUME_LATER", "RECONSUME_LATER dead_letter"}, outcomes(r.Spans("ack", 2)))
		r.Spans("deliver", 2)[1].Has(t, "r.reconsume_times", "1", "m.destination.name", r.Topic)
		assert.Equal(t, r.Span("send").ID(), carried(&harness.Next(t, deadLetters(r).Consume()).Message))
	})
}

func TestAPolledDuplicate(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		p, c, msg := r.Producer(), r.Pull(), r.Message()
		for range 2 {
			r.Send(t.Context(), p, msg)
			c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeSuccess)
		}
		assert.Equal(t, []string{"ok", "ok duplicate"}, outcomes(r.Spans("deliver", 2)))
	})
}

func TestPullAndPullFrom(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		queue := queueOf(r, r.Send(t.Context(), r.Producer(), r.Message()))
		c, caller := r.Pull(), r.Caller()
		harness.Until(t, "a pull of the topic's queue, not the retry queue", func() bool {
			result, err := c.Pull(caller, 1)
			return err == nil && len(result.GetMessageExts()) == 1
		})
		_, err := c.PullFrom(caller, queue, 0, 1)
		require.NoError(t, err)

		seen := map[harness.Way]int{harness.Option: 1, harness.Constructor: 2}[way]
		for i, receive := range r.Spans("receive", seen) {
			deliver := r.Spans("deliver", seen)[i]
			assert.Equal(t, []string{harness.IDOf(caller), r.Span("send").ID()}, []string{receive.Parent(), deliver.Parent()})
			deliver.Has(t, "r.consume_result", "", "r.duplicate", "")
		}
	})
}

func TestAFailedPull(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Constructor)
	_, err := r.Pull().PullFrom(t.Context(), nil, 0, 1)
	require.Error(t, err)
	span := r.Span("receive")
	assert.Equal(t, []string{"_OTHER", err.Error()}, []string{span.Failure(), span.GetStatus().GetMessage()})
}
