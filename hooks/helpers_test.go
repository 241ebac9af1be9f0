package hooks_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// Two contexts that a message may carry, as harness.IDOf spells them.
const (
	idA = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331"
	idB = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7"
)

func traceparent(id string) string { return "00-" + id + "-01" }

// carried returns the context on a message, as harness.IDOf spells it.
func carried(msg *primitive.Message) string {
	value := msg.GetProperty("traceparent")
	return strings.TrimPrefix(value[:max(0, len(value)-3)], "00-")
}

func withBaggage(ctx context.Context, t testing.TB, members string) context.Context {
	bag, err := baggage.Parse(members)
	require.NoError(t, err)
	return baggage.ContextWithBaggage(ctx, bag)
}

// withSendFault returns a harness whose broker treats every send as fault says.
func withSendFault(t *testing.T, s harness.Setup, fault broker.Fault) *harness.Harness {
	h := s.On(cluster.Embedded(t)).New(t)
	fault.Request = broker.Send
	h.Cluster.Fake.Inject(fault)
	return h
}

func untraced(h *harness.Harness) *harness.Harness {
	return h.With(func(h *harness.Harness) { h.Way = harness.Untraced })
}

// deadLetters returns a harness for another group that reads h's dead letters.
func deadLetters(h *harness.Harness) *harness.Harness {
	return h.With(func(o *harness.Harness) { o.Topic, o.Group = "%DLQ%"+h.Group, h.Cluster.Group(h) })
}

type callbackCall struct {
	ctx    context.Context
	result *primitive.SendResult
	err    error
}

// sendAsync returns the callback's calls.
func sendAsync(ctx context.Context, t testing.TB, p rocketmq.Producer, msgs ...*primitive.Message) <-chan callbackCall {
	t.Helper()
	calls := make(chan callbackCall, 4)
	require.NoError(t, p.SendAsync(ctx, func(ctx context.Context, result *primitive.SendResult, err error) {
		calls <- callbackCall{ctx, result, err}
	}, msgs...))
	return calls
}

// sendModes send, and return once the broker has the messages, if they can tell.
var sendModes = map[string]func(context.Context, *harness.Harness, rocketmq.Producer, ...*primitive.Message){
	"sync": func(ctx context.Context, h *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		h.Send(ctx, p, msgs...)
	},
	"async": func(ctx context.Context, h *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		require.NoError(h, harness.Next(h, sendAsync(ctx, h, p, msgs...)).err)
	},
	"one-way": func(ctx context.Context, h *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		require.NoError(h, p.SendOneWay(ctx, msgs...))
	},
}

// eachSendMode runs test for every send mode, way of tracing and pipeline.
func eachSendMode(t *testing.T, test func(h *harness.Harness, send func(context.Context, ...*primitive.Message))) {
	t.Parallel()
	for name, send := range sendModes {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				p := h.Producer()
				test(h, func(ctx context.Context, msgs ...*primitive.Message) { send(ctx, h, p, msgs...) })
			})
		})
	}
}

// startReplier starts a consumer that replies to each request.
func startReplier(h *harness.Harness) {
	replier := h.Producer()
	h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		reply, err := consumer.CreateReplyMessage(msgs[0], nil)
		require.NoError(h, err)
		reply.Body = []byte("reply")
		// The broker refuses a reply until the requester's first heartbeat.
		for _, err = replier.SendSync(ctx, reply); err != nil && h.Context().Err() == nil; _, err = replier.SendSync(ctx, reply) {
			time.Sleep(100 * time.Millisecond)
		}
		return consumer.ConsumeSuccess, nil
	})
}

func poll(ctx context.Context, t testing.TB, c rocketmq.PullConsumer) *consumer.ConsumeRequest {
	t.Helper()
	request, err := c.Poll(ctx, harness.Patience)
	require.NoError(t, err)
	return request
}

func queueOf(h *harness.Harness, result *primitive.SendResult) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: h.Topic, BrokerName: result.MessageQueue.BrokerName}
}

// byID indexes spans by their message's id.
func byID(spans []harness.Span) map[string]harness.Span {
	index := map[string]harness.Span{}
	for _, s := range spans {
		index[s.Attr("messaging.message.id")] = s
	}
	return index
}
