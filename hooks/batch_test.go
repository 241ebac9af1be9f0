package hooks_test

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestBatch(t *testing.T) {
	eachSendMode(t, func(r *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		caller := r.Caller()
		send(caller, r.Message("KEYS", "a"), r.Message("KEYS", "b"), r.Message("KEYS", "c", "UNIQ_KEY", "mine"))
		deliveries := r.Consume()

		batch, creates := r.Span("send"), byID(r.Spans("create", 3))
		assert.Equal(r, tracepb.Span_SPAN_KIND_CLIENT, batch.GetKind())
		assert.Equal(r, harness.IDOf(caller), batch.Parent())
		batch.Has(r, "m.batch.message_count", "3", "m.message.id", "")
		require.Contains(r, creates, "mine")
		for range 3 {
			got := harness.Next(r, deliveries)
			create := creates[got.MsgId]
			require.NotNil(r, create.Span.Span, "no span has the id %s", got.MsgId)
			assert.Equal(r, create.ID(), carried(&got.Message))
			assert.Equal(r, harness.IDOf(caller), create.Parent())
			assert.Contains(r, batch.Linked(), create.ID())
			create.Has(r, "r.message.key", got.GetKeys())
			if batch.Attr("messaging.rocketmq.send_result") != "" {
				create.Has(r, "r.queue_offset", strconv.FormatInt(got.QueueOffset, 10))
			}
		}
	})
}

func TestBatchWithoutACaller(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		r.Send(t.Context(), r.Producer(), r.Message(), r.Message(), r.Message("traceparent", traceparent(idA)))
		batch, creates := r.Span("send"), r.Spans("create", 3)
		assert.Equal(t, []string{batch.ID(), batch.ID(), idA}, []string{creates[0].Parent(), creates[1].Parent(), creates[2].Parent()})
	})
}

func TestABatchedMessageKeepsItsIDOnARetry(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		r.Send(t.Context(), r.Producer(), r.Message(), r.Message())
		r.Push(failing(1))
		creates := byID(r.Spans("create", 2))
		for _, process := range r.Spans("process", 4) {
			assert.Equal(t, creates[process.Attr("messaging.message.id")].ID(), process.Parent())
		}
	})
}

func TestARefusedBatchFailsEachMessage(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := faulty(t, way, broker.Fault{Code: 13})
		_, err := r.Producer().SendSync(t.Context(), r.Message(), r.Message())
		require.Error(t, err)
		for _, span := range append(r.Spans("create", 2), r.Span("send")) {
			assert.Equal(t, "broker_13", span.Failure())
		}
	})
}

func TestBatchesThatShareOneMap(t *testing.T) {
	const senders, size = 4, 5
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		p, shared := r.Producer(), map[string]string{"k": "v"}
		var wg sync.WaitGroup
		for range senders {
			wg.Go(func() {
				msgs := make([]*primitive.Message, size)
				for i := range msgs {
					msgs[i] = r.Message()
					msgs[i].WithProperties(shared)
				}
				_, err := p.SendSync(t.Context(), msgs...)
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.Equal(t, map[string]string{"k": "v"}, shared)

		creates, deliveries := byID(r.Spans("create", senders*size)), r.Consume()
		require.Len(t, creates, senders*size)
		for range creates {
			got := harness.Next(t, deliveries)
			assert.Equal(t, creates[got.MsgId].ID(), carried(&got.Message))
		}
	})
}

func TestABatchThatTheUserEncoded(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		body := producer.MarshalMessageBatch(r.Message(), r.Message())
		envelope := &primitive.Message{Topic: r.Topic, Batch: true, Body: body}
		r.Send(t.Context(), r.Producer(), envelope)
		assert.Equal(t, body, envelope.Body)
		got := harness.Next(t, r.Consume())
		assert.Equal(t, byID(r.Spans("create", 2))[got.MsgId].ID(), carried(&got.Message))
	})
}

func TestALargeBatchLinksToEveryMessage(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Option)
	msgs := make([]*primitive.Message, 1000)
	for i := range msgs {
		msgs[i] = r.Message()
	}
	r.Send(t.Context(), r.Producer(), msgs...)
	assert.Len(t, byID(r.Spans("create", 1000)), 1000)
	assert.Len(t, r.Span("send").Linked(), 1000)
}
