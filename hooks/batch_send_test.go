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
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestBatch(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		caller := h.Caller()
		send(caller, h.Message("KEYS", "a"), h.Message("KEYS", "b"), h.Message("KEYS", "c", "UNIQ_KEY", "mine"))
		deliveries := h.Consume()

		batch, creates := h.Span("send"), byID(h.Spans("create", 3))
		assert.Equal(h, tracepb.Span_SPAN_KIND_CLIENT, batch.GetKind())
		assert.Equal(h, harness.IDOf(caller), batch.Parent())
		batch.Has(h, "m.batch.message_count", "3", "m.message.id", "")
		require.Contains(h, creates, "mine")
		for range 3 {
			got := harness.Next(h, deliveries)
			create := creates[got.MsgId]
			require.NotNil(h, create.Span.Span, "no span has the id %s", got.MsgId)
			assert.Equal(h, create.ID(), carried(&got.Message))
			assert.Equal(h, harness.IDOf(caller), create.Parent())
			assert.Contains(h, batch.Linked(), create.ID())
			create.Has(h, "r.message.key", got.GetKeys())
			if batch.Attr("messaging.rocketmq.send_result") != "" {
				create.Has(h, "r.queue_offset", strconv.FormatInt(got.QueueOffset, 10))
			}
		}
	})
}

func TestBatchWithoutACaller(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message(), h.Message(), h.Message("traceparent", traceparent(idA)))
		batch, creates := h.Span("send"), h.Spans("create", 3)
		assert.Equal(t, []string{batch.ID(), batch.ID(), idA}, []string{creates[0].Parent(), creates[1].Parent(), creates[2].Parent()})
	})
}

func TestABatchedMessageKeepsItsIDOnARetry(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message(), h.Message())
		h.Push(failing(1))
		creates := byID(h.Spans("create", 2))
		for _, process := range h.Spans("process", 4) {
			assert.Equal(t, creates[process.Attr("messaging.message.id")].ID(), process.Parent())
		}
	})
}

func TestARefusedBatchFailsEachMessage(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 13})
		_, err := h.Producer().SendSync(t.Context(), h.Message(), h.Message())
		require.Error(t, err)
		for _, span := range append(h.Spans("create", 2), h.Span("send")) {
			assert.Equal(t, "broker_13", span.Failure())
		}
	})
}

func TestBatchesThatShareOneMap(t *testing.T) {
	const senders, size = 4, 5
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, shared := h.Producer(), map[string]string{"k": "v"}
		var wg sync.WaitGroup
		for range senders {
			wg.Go(func() {
				msgs := make([]*primitive.Message, size)
				for i := range msgs {
					msgs[i] = h.Message()
					msgs[i].WithProperties(shared)
				}
				_, err := p.SendSync(t.Context(), msgs...)
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.Equal(t, map[string]string{"k": "v"}, shared)

		creates, deliveries := byID(h.Spans("create", senders*size)), h.Consume()
		require.Len(t, creates, senders*size)
		for range creates {
			got := harness.Next(t, deliveries)
			assert.Equal(t, creates[got.MsgId].ID(), carried(&got.Message))
		}
	})
}

func TestABatchThatTheUserEncoded(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		body := producer.MarshalMessageBatch(h.Message(), h.Message())
		envelope := &primitive.Message{Topic: h.Topic, Batch: true, Body: body}
		h.Send(t.Context(), h.Producer(), envelope)
		assert.Equal(t, body, envelope.Body)
		got := harness.Next(t, h.Consume())
		assert.Equal(t, byID(h.Spans("create", 2))[got.MsgId].ID(), carried(&got.Message))
	})
}

func TestALargeBatchLinksToEveryMessage(t *testing.T) {
	alone(t, func(t *testing.T) {
		harness.EachWay(t, func(t *testing.T, s harness.Setup) {
			h := s.New(t)
			msgs := make([]*primitive.Message, 1000)
			for i := range msgs {
				msgs[i] = h.Message()
			}
			h.Send(t.Context(), h.Producer(), msgs...)
			assert.Len(t, byID(h.Spans("create", 1000)), 1000)
			links := 1000
			if s.Pipeline != harness.StartPipeline {
				links = sdktrace.DefaultLinkCountLimit
			}
			assert.Len(t, h.Span("send").Linked(), links)
			assert.EqualValues(t, 1000-links, h.Span("send").GetDroppedLinksCount())
		}, harness.Option)
	})
}
