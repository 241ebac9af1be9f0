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

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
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

func hooked(t *testing.T, way harness.Way, opts ...hooks.Option) *harness.Harness {
	return harness.New(t, way, otelmq.WithHooks(opts...))
}

// faulty returns a harness whose broker treats every send as fault says.
func faulty(t *testing.T, way harness.Way, fault broker.Fault) *harness.Harness {
	r := harness.On(t, cluster.Embedded(t), way)
	fault.Request = broker.Send
	r.Cluster.Fake.Inject(fault)
	return r
}

func untraced(r *harness.Harness) *harness.Harness {
	return r.With(func(r *harness.Harness) { r.Way = harness.Untraced })
}

// deadLetters returns a harness for another group that reads r's dead letters.
func deadLetters(r *harness.Harness) *harness.Harness {
	return r.With(func(o *harness.Harness) { o.Topic, o.Group = "%DLQ%"+r.Group, r.Cluster.Group(r) })
}

type sent struct {
	ctx    context.Context
	result *primitive.SendResult
	err    error
}

// sendAsync returns the callback's calls.
func sendAsync(ctx context.Context, t testing.TB, p rocketmq.Producer, msgs ...*primitive.Message) <-chan sent {
	t.Helper()
	calls := make(chan sent, 4)
	require.NoError(t, p.SendAsync(ctx, func(ctx context.Context, result *primitive.SendResult, err error) {
		calls <- sent{ctx, result, err}
	}, msgs...))
	return calls
}

// sendModes send, and return once the broker has the messages, if they can tell.
var sendModes = map[string]func(context.Context, *harness.Harness, rocketmq.Producer, ...*primitive.Message){
	"sync": func(ctx context.Context, r *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		r.Send(ctx, p, msgs...)
	},
	"async": func(ctx context.Context, r *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		require.NoError(r, harness.Next(r, sendAsync(ctx, r, p, msgs...)).err)
	},
	"one-way": func(ctx context.Context, r *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		require.NoError(r, p.SendOneWay(ctx, msgs...))
	},
}

// eachSendMode runs test for every way of tracing and of sending.
func eachSendMode(t *testing.T, test func(r *harness.Harness, send func(context.Context, ...*primitive.Message))) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		for name, send := range sendModes {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := harness.New(t, way)
				p := r.Producer()
				test(r, func(ctx context.Context, msgs ...*primitive.Message) { send(ctx, r, p, msgs...) })
			})
		}
	})
}

// answer starts a consumer that replies to each request.
func answer(r *harness.Harness) {
	replier := r.Producer()
	r.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		reply, err := consumer.CreateReplyMessage(msgs[0], nil)
		require.NoError(r, err)
		reply.Body = []byte("reply")
		// The broker refuses a reply until the requester's first heartbeat.
		for _, err = replier.SendSync(ctx, reply); err != nil && r.Context().Err() == nil; _, err = replier.SendSync(ctx, reply) {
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

func queueOf(r *harness.Harness, result *primitive.SendResult) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: r.Topic, BrokerName: result.MessageQueue.BrokerName}
}

// byID indexes spans by their message's id.
func byID(spans []harness.Span) map[string]harness.Span {
	index := map[string]harness.Span{}
	for _, s := range spans {
		index[s.Attr("messaging.message.id")] = s
	}
	return index
}
