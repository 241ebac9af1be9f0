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

func requestAsync(ctx context.Context, t testing.TB, p rocketmq.Producer, ttl time.Duration, msg *primitive.Message) <-chan *primitive.Message {
	t.Helper()
	replies := make(chan *primitive.Message, 4)
	require.NoError(t, p.RequestAsync(ctx, ttl, func(_ context.Context, reply *primitive.Message, _ error) { replies <- reply }, msg))
	return replies
}

func TestRequest(t *testing.T) {
	for _, async := range []bool{false, true} {
		t.Run(map[bool]string{false: "sync", true: "async"}[async], func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				r := harness.New(t, way)
				answer(r)
				p, caller, msg := r.Producer(), r.Caller(), r.Message()
				var reply *primitive.Message
				if async {
					reply = harness.Next(t, requestAsync(caller, t, p, harness.Patience, msg))
				} else {
					var err error
					reply, err = p.Request(caller, harness.Patience, msg)
					require.NoError(t, err)
				}
				require.Equal(t, "reply", string(reply.Body))

				request, process := r.Span("request"), r.Span("process")
				spans := r.Exported()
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
	t.Parallel()
	r := harness.New(t, harness.Constructor)
	p := r.Producer()
	_, err := p.Request(t.Context(), ttl, r.Message())
	require.Error(t, err)
	requestAsync(t.Context(), t, p, ttl, r.Message())
	for _, span := range r.Spans("request", 2) {
		assert.Equal(t, "timeout", span.Failure())
		assert.GreaterOrEqual(t, span.Duration(), ttl)
	}
}

func TestARefusedAsyncRequest(t *testing.T) {
	t.Parallel()
	r := faulty(t, harness.Constructor, broker.Fault{Code: 13})
	assert.Nil(t, harness.Next(t, requestAsync(t.Context(), t, r.Producer(), harness.Patience, r.Message())))
	assert.Equal(t, "broker_13", r.Span("request").Failure())
}

func TestRequestWithTheOptionSendsNothing(t *testing.T) {
	t.Parallel()
	r := harness.On(t, cluster.Embedded(t), harness.Option)
	msg := r.Message()
	_, err := r.Producer().Request(t.Context(), time.Second, msg)
	require.ErrorContains(t, err, "NewProducer")
	assert.Equal(t, "needs_constructor", r.Span("request").Failure())
	assert.Zero(t, r.Cluster.Fake.Requests(broker.Send, r.Topic))
	assert.Empty(t, carried(msg))
}

func TestRequestAsyncWithTheOptionSendsOnce(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Option)
	answer(r)
	p, msg := r.Producer(), r.Message()
	require.NotNil(t, harness.Next(t, requestAsync(r.Caller(), t, p, harness.Patience, msg)))
	request, process := r.Span("request"), r.Span("process")
	assert.Equal(t, request.ID(), process.Parent())
	request.Has(t, "m.message.id", process.Attr("messaging.message.id"), "error.type", "")

	// Forwarded, it has all a request's properties, but is an ordinary send.
	result := harness.Next(t, sendAsync(t.Context(), t, p, msg)).result
	assert.EqualValues(t, 1, result.QueueOffset, "one message before it")
	assert.Empty(t, r.Span("send").Parent())
}
