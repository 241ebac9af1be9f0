// Package harness gives a test a cluster, a collector, a pipeline that exports to
// it, and real clients that are traced in a chosen way.
package harness

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A Way is how a client is traced.
type Way string

// The ways.
const (
	Untraced    Way = "untraced"
	Option      Way = "option"
	Constructor Way = "constructor"
	Both        Way = "both"
)

func (w Way) hasOption() bool { return w == Option || w == Both }

// Constructs reports whether the hooks' constructors make the clients.
func (w Way) Constructs() bool { return w == Constructor || w == Both }

// Each runs test in parallel for each of ways, or for option and constructor.
func Each(t *testing.T, test func(*testing.T, Way), ways ...Way) {
	t.Parallel()
	if len(ways) == 0 {
		ways = []Way{Option, Constructor}
	}
	for _, way := range ways {
		t.Run(string(way), func(t *testing.T) {
			t.Parallel()
			test(t, way)
		})
	}
}

// A Harness has a topic and a consumer group of its own. The test's end stops all
// that it started.
type Harness struct {
	testing.TB
	Cluster      *cluster.Cluster
	Collector    *collector.Collector
	Tel          *otelmq.Telemetry     // only on StartPipeline
	Processor    *otelmq.SpanProcessor // only on ProcessorPipeline
	Way          Way
	Pipeline     Pipeline
	Topic, Group string

	// Topics cost a real broker much, so these wait for a consumer that needs them.
	firstGroup        string
	createGroupTopics func()

	// Where there is no Tel.
	hooks    *hooks.Hooks
	provider *sdktrace.TracerProvider
}

// New returns a harness with [otelmq.Start], on the real cluster if there is one, or
// else an embedded one. [Setup.New] gives the other pipelines.
func New(t testing.TB, way Way, opts ...otelmq.Option) *Harness {
	return On(t, cluster.New(t), way, opts...)
}

// On is [New] on cluster.
func On(t testing.TB, cluster *cluster.Cluster, way Way, opts ...otelmq.Option) *Harness {
	t.Helper()
	return Setup{Way: way, Pipeline: StartPipeline, Cluster: cluster, Export: opts}.New(t)
}

// Collector starts a collector.
func Collector(t testing.TB) *collector.Collector {
	t.Helper()
	sink, err := collector.Start()
	require.NoError(t, err)
	t.Cleanup(sink.Close)
	return sink
}

// Start starts a handle. Give it an endpoint, or it will use the default one.
func Start(t testing.TB, opts ...otelmq.Option) *otelmq.Telemetry {
	t.Helper()
	tel, err := otelmq.Start(t.Context(), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tel.Shutdown(t.Context()) }) // cancelled by then, so nothing waits
	return tel
}

type client interface {
	Start() error
	Shutdown() error
}

// Run starts a client that was just constructed, and stops it with the test.
func Run(t testing.TB, c client, err error) {
	t.Helper()
	require.NoError(t, err)
	require.NoError(t, c.Start())
	t.Cleanup(func() { _ = c.Shutdown() })
}

// ProducerOptions returns the options of a producer that shares nothing. Ours
// comes first, so that every test shows that it sees the later ones.
func (h *Harness) ProducerOptions(more ...producer.Option) (opts []producer.Option) {
	if h.Way.hasOption() {
		opts = append(opts, h.Hooks().ProducerOption())
	}
	return append(append(opts, producer.WithNameServer(h.Cluster.NameServers),
		producer.WithGroupName(h.ProducerGroup()), producer.WithInstanceName(cluster.Name("producer"))), more...)
}

// ProducerGroup returns the group of the harness's producers.
func (h *Harness) ProducerGroup() string { return "p" + h.Group }

// ConsumerOptions is ProducerOptions for a consumer.
func (h *Harness) ConsumerOptions(more ...consumer.Option) (opts []consumer.Option) {
	if h.Group == h.firstGroup || h.Topic == "%DLQ%"+h.firstGroup {
		h.createGroupTopics()
	}
	if h.Way.hasOption() {
		opts = append(opts, h.Hooks().ConsumerOption())
	}
	return append(append(opts, consumer.WithNameServer(h.Cluster.NameServers), consumer.WithGroupName(h.Group),
		consumer.WithInstance(cluster.Name("consumer")), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset)), more...)
}

func pick[F any](h *Harness, plain, traced F) F {
	if h.Way.Constructs() {
		return traced
	}
	return plain
}

// Producer starts a producer.
func (h *Harness) Producer(opts ...producer.Option) rocketmq.Producer {
	h.Helper()
	p, err := pick(h, rocketmq.NewProducer, h.Hooks().NewProducer)(h.ProducerOptions(opts...)...)
	Run(h, p, err)
	return p
}

// A Listener is a transaction listener made of two functions.
type Listener struct {
	Execute func(*primitive.Message) primitive.LocalTransactionState
	Check   func(*primitive.MessageExt) primitive.LocalTransactionState
}

// ExecuteLocalTransaction calls Execute.
func (l Listener) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return l.Execute(m)
}

// CheckLocalTransaction calls Check.
func (l Listener) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	return l.Check(m)
}

// Undecided is the state that the client's versions spell differently.
const Undecided = primitive.RollbackMessageState + 1

// Deciding returns a listener that always gives these answers.
func Deciding(execute, check primitive.LocalTransactionState) Listener {
	return Listener{
		func(*primitive.Message) primitive.LocalTransactionState { return execute },
		func(*primitive.MessageExt) primitive.LocalTransactionState { return check },
	}
}

// TransactionProducer starts a transaction producer.
func (h *Harness) TransactionProducer(l Listener, opts ...producer.Option) rocketmq.TransactionProducer {
	h.Helper()
	p, err := pick(h, rocketmq.NewTransactionProducer, h.Hooks().NewTransactionProducer)(l, h.ProducerOptions(opts...)...)
	Run(h, p, err)
	return p
}

// A Handler is a push consumer's function.
type Handler = func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error)

// Returning returns a handler that always gives result.
func Returning(result consumer.ConsumeResult) Handler {
	return func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) { return result, nil }
}

// Push starts a push consumer of the harness's topic.
func (h *Harness) Push(handler Handler, opts ...consumer.Option) rocketmq.PushConsumer {
	h.Helper()
	c, err := pick(h, rocketmq.NewPushConsumer, h.Hooks().NewPushConsumer)(h.ConsumerOptions(opts...)...)
	require.NoError(h, err)
	Run(h, c, c.Subscribe(h.Topic, consumer.MessageSelector{}, handler))
	return c
}

// A Delivery is a message as a handler got it.
type Delivery struct {
	*primitive.MessageExt
	Ctx context.Context
}

// Consume starts a push consumer that accepts each message, and passes it on.
func (h *Harness) Consume(opts ...consumer.Option) <-chan Delivery {
	h.Helper()
	deliveries := make(chan Delivery, 4096)
	h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			deliveries <- Delivery{msg, ctx}
		}
		return consumer.ConsumeSuccess, nil
	}, opts...)
	return deliveries
}

// Pull starts a pull consumer of the harness's topic.
func (h *Harness) Pull(opts ...consumer.Option) rocketmq.PullConsumer {
	h.Helper()
	c, err := pick(h, rocketmq.NewPullConsumer, h.Hooks().NewPullConsumer)(h.ConsumerOptions(opts...)...)
	require.NoError(h, err)
	Run(h, c, c.Subscribe(h.Topic, consumer.MessageSelector{}))
	return c
}

// Message returns a message for the harness's topic, with properties in pairs.
func (h *Harness) Message(properties ...string) *primitive.Message {
	msg := primitive.NewMessage(h.Topic, []byte("body"))
	for i := 0; i < len(properties); i += 2 {
		msg.WithProperty(properties[i], properties[i+1])
	}
	return msg
}

// Send sends synchronously, and requires success.
func (h *Harness) Send(ctx context.Context, p rocketmq.Producer, msgs ...*primitive.Message) *primitive.SendResult {
	h.Helper()
	result, err := p.SendSync(ctx, msgs...)
	require.NoError(h, err)
	return result
}

// With returns a copy of the harness that change has altered, such as to another topic.
func (h *Harness) With(change func(*Harness)) *Harness {
	other := *h
	change(&other)
	return &other
}
