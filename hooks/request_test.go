package hooks_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// outlastAnswers makes the test's end wait for the broker's answers to p's requests,
// which no caller sees. The client's v2.1.2 crashes if it shuts down before one.
func outlastAnswers(t testing.TB, p rocketmq.Producer) {
	t.Cleanup(func() {
		_, _ = p.SendSync(context.WithoutCancel(t.Context()), primitive.NewMessage("unread", []byte("last")))
	})
}

func requestAsync(ctx context.Context, t testing.TB, p rocketmq.Producer, ttl time.Duration, msg *primitive.Message) <-chan *primitive.Message {
	t.Helper()
	replies := make(chan *primitive.Message, 4)
	outlastAnswers(t, p)
	require.NoError(t, p.RequestAsync(context.WithoutCancel(ctx), ttl, func(_ context.Context, reply *primitive.Message, _ error) { replies <- reply }, msg))
	return replies
}

func TestRequest(t *testing.T) {
	t.Parallel()
	for _, async := range []bool{false, true} {
		t.Run(map[bool]string{false: "sync", true: "async"}[async], func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				startReplier(h)
				p, caller, msg := h.Producer(), h.Caller(), h.Message()
				var reply *primitive.Message
				if async {
					reply = harness.Next(t, requestAsync(caller, t, p, harness.Patience, msg))
				} else {
					var err error
					reply, err = p.Request(caller, harness.Patience, msg)
					require.NoError(t, err)
				}
				require.Equal(t, "reply", string(reply.Body))

				request, process := h.Span("request"), h.Span("process")
				spans := h.Exported()
				replied := spans[slices.IndexFunc(spans, func(s harness.Span) bool { return s.ID() == carried(reply) })]
				assert.Equal(t, "send (reply)", replied.GetName())
				assert.Equal(t, []string{harness.IDOf(caller), request.ID(), process.ID()},
					[]string{request.Parent(), process.Parent(), replied.Parent()})
				assert.Equal(t, []string{replied.ID()}, request.Linked())
				assert.Greater(t, request.GetEndTimeUnixNano(), replied.GetStartTimeUnixNano())
				for _, span := range []harness.Span{request, process, replied} {
					span.Has(t, "m.message.conversation_id", msg.GetProperty("CORRELATION_ID"), "error.type", "")
				}
				assert.Empty(t, carried(msg))
			}, harness.Constructor, harness.Both)
		})
	}
}

func TestAnUnansweredRequest(t *testing.T) {
	const ttl = 200 * time.Millisecond
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p := h.Producer()
		_, err := p.Request(context.WithoutCancel(t.Context()), ttl, h.Message())
		require.Error(t, err)
		requestAsync(t.Context(), t, p, ttl, h.Message())
		for _, span := range h.Spans("request", 2) {
			assert.Equal(t, "timeout", span.Failure())
			assert.GreaterOrEqual(t, span.Duration(), ttl)
		}
	}, harness.Constructor)
}

func TestARefusedAsyncRequest(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 13})
		assert.Nil(t, harness.Next(t, requestAsync(t.Context(), t, h.Producer(), harness.Patience, h.Message())))
		assert.Equal(t, "broker_13", h.Span("request").Failure())
	}, harness.Constructor)
}

func TestRequestWithTheOptionSendsNothing(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.On(cluster.Embedded(t)).New(t)
		msg := h.Message()
		_, err := h.Producer().Request(t.Context(), time.Second, msg)
		require.ErrorContains(t, err, "NewProducer")
		assert.Equal(t, "needs_constructor", h.Span("request").Failure())
		assert.Zero(t, h.Cluster.Fake.Requests(broker.Send, h.Topic))
		assert.Empty(t, carried(msg))
	}, harness.Option)
}

func TestRequestAsyncWithTheOptionSendsOnce(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		startReplier(h)
		p, msg := h.Producer(), h.Message()
		require.NotNil(t, harness.Next(t, requestAsync(h.Caller(), t, p, harness.Patience, msg)))
		request, process := h.Span("request"), h.Span("process")
		assert.Equal(t, request.ID(), process.Parent())
		request.Has(t, "m.message.id", process.Attr("messaging.message.id"), "error.type", "")

		// Forwarded, it has all a request's properties, but is an ordinary send.
		result := harness.Next(t, sendAsync(t.Context(), t, p, msg)).result
		assert.EqualValues(t, 1, result.QueueOffset, "one message before it")
		assert.Empty(t, h.Span("send").Parent())
	}, harness.Option)
}

func TestARefusedRequestClaimsNoSend(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 13})
		p := h.Producer()
		outlastAnswers(t, p)
		_, err := p.Request(context.WithoutCancel(t.Context()), 500*time.Millisecond, h.Message())
		require.ErrorContains(t, err, "OK", "the caller gets the client's own error")
		span := h.Span("request")
		span.Has(t, "error.type", "timeout", "r.send_result", "")
		assert.Regexp(t, "no reply.*unknown", span.GetStatus().GetMessage())
		assert.NotContains(t, span.GetStatus().GetMessage(), "OK")
	}, harness.Constructor)
}

func TestRequestsAreRecognisedBehindOtherInterceptors(t *testing.T) {
	t.Parallel()
	for name, interceptors := range map[string][]primitive.Interceptor{
		"seventy":           slices.Repeat([]primitive.Interceptor{before(func(*primitive.Message) {})}, 70),
		"another goroutine": {onAnotherGoroutine},
		"another context": {func(_ context.Context, req, reply any, next primitive.Invoker) error {
			return next(context.Background(), req, reply)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.On(cluster.Embedded(t)).New(t)
				p, refused, sent := producerBehind(h, interceptors...), h.Message(), h.Message()
				_, err := p.Request(t.Context(), time.Second, refused)
				require.ErrorContains(t, err, "NewProducer")
				assert.Equal(t, "needs_constructor", h.Span("request").Failure())

				requestAsync(t.Context(), t, p, harness.Patience, sent)
				assert.Equal(t, h.Spans("request", 2)[1].ID(), carried(&stored(h, 1)[0].Message))

				// These have all a request's properties, and are ordinary sends.
				for _, msg := range []*primitive.Message{refused, sent} {
					require.NoError(t, harness.Next(t, sendAsync(t.Context(), t, p, msg)).err)
				}
				h.Spans("send", 2)
				assert.Equal(t, 3, h.Cluster.Fake.Requests(broker.Send, h.Topic))
			}, harness.Option)
		})
	}
}

func TestARequestStaysOneWhenTheUserRefillsItsMap(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, msg, properties := h.Producer(), h.Message(), map[string]string{}
		msg.WithProperties(properties)
		for range 2 {
			requestAsync(t.Context(), t, p, harness.Patience, msg)
			// The client reads the message again on the broker's answer, which no caller sees.
			_, lock := fieldsOf(msg)
			lock.Lock()
			clear(properties)
			lock.Unlock()
		}
		for _, got := range stored(h, 2) {
			for _, key := range []string{"CORRELATION_ID", "REPLY_TO_CLIENT", "TTL"} {
				assert.NotEmpty(t, got.GetProperty(key), key)
			}
		}
	})
}
