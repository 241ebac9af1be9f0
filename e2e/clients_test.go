package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func startTelemetry(t *testing.T, otlp *collector.Collector, opts ...otelmq.Option) *otelmq.Telemetry {
	t.Helper()
	tel, err := otelmq.Start(t.Context(), append(opts, otelmq.WithEndpoint(otlp.GRPCURL()))...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, tel.Shutdown(context.Background())) })
	return tel
}

// producerOptions and consumerOptions put opts after the name server and unique names.

func producerOptions(c *cluster.Cluster, opts ...producer.Option) []producer.Option {
	name := cluster.Name("producer")
	return append([]producer.Option{producer.WithNameServer(c.NameServers), producer.WithGroupName(name),
		producer.WithInstanceName(name), producer.WithSendMsgTimeout(waitLimit)}, opts...)
}

func consumerOptions(c *cluster.Cluster, opts ...consumer.Option) []consumer.Option {
	name := cluster.Name("consumer")
	return append([]consumer.Option{consumer.WithNameServer(c.NameServers), consumer.WithGroupName(name),
		consumer.WithInstance(name), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset)}, opts...)
}

// start runs a producer or a consumer until the test ends.
func start(t *testing.T, client interface {
	Start() error
	Shutdown() error
}) {
	t.Helper()
	require.NoError(t, client.Start())
	t.Cleanup(func() { assert.NoError(t, client.Shutdown()) })
}

func startProducer(t *testing.T, c *cluster.Cluster, opts ...producer.Option) rocketmq.Producer {
	t.Helper()
	p, err := rocketmq.NewProducer(producerOptions(c, opts...)...)
	require.NoError(t, err)
	start(t, p)
	return p
}

// newMessage takes properties as a name, a value, a name, and so on.
func newMessage(topic string, properties ...string) *primitive.Message {
	msg := primitive.NewMessage(topic, []byte("hello"))
	for i := 0; i < len(properties); i += 2 {
		msg.WithProperty(properties[i], properties[i+1])
	}
	return msg
}

func send(ctx context.Context, t *testing.T, p rocketmq.Producer, msgs ...*primitive.Message) {
	t.Helper()
	_, err := p.SendSync(ctx, msgs...)
	require.NoError(t, err)
}

func withBaggage(t *testing.T, header string) context.Context {
	t.Helper()
	bag, err := baggage.Parse(header)
	require.NoError(t, err)
	return baggage.ContextWithBaggage(t.Context(), bag)
}

// A handlerCall is what a push handler was given.
type handlerCall struct {
	messages []*primitive.MessageExt
	baggage  string
}

// consume starts a push consumer whose handler always returns result.
func consume(t *testing.T, c *cluster.Cluster, topic string, result consumer.ConsumeResult, opts ...consumer.Option) <-chan handlerCall {
	t.Helper()
	push, err := rocketmq.NewPushConsumer(consumerOptions(c, opts...)...)
	require.NoError(t, err)
	return subscribe(t, push, topic, result)
}

func subscribe(t *testing.T, push rocketmq.PushConsumer, topic string, result consumer.ConsumeResult) <-chan handlerCall {
	t.Helper()
	calls := make(chan handlerCall, 1000)
	require.NoError(t, push.Subscribe(topic, consumer.MessageSelector{},
		func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			calls <- handlerCall{messages: msgs, baggage: baggage.FromContext(ctx).String()}
			return result, nil
		}))
	start(t, push)
	return calls
}

func receive(t *testing.T, calls <-chan handlerCall) (call handlerCall) {
	t.Helper()
	select {
	case call = <-calls:
	case <-time.After(waitLimit):
		require.Fail(t, "no message arrived")
	}
	return call
}
