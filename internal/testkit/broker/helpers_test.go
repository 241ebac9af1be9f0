package broker_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

const (
	patience = 30 * time.Second
	tick     = 10 * time.Millisecond
)

// A fixture is one test's cluster, topic and consumer group.
type fixture struct {
	*testing.T
	cluster      *cluster.Cluster
	topic, group string
}

func newFixture(t *testing.T, cluster *cluster.Cluster) fixture {
	return fixture{t, cluster, cluster.Topic(t), cluster.Group(t)}
}

func (f fixture) message(properties ...string) *primitive.Message {
	msg := primitive.NewMessage(f.topic, []byte("body"))
	for pair := range slices.Chunk(properties, 2) {
		msg.WithProperty(pair[0], pair[1])
	}
	return msg
}

type client interface {
	Start() error
	Shutdown() error
}

func (f fixture) start(c client) {
	require.NoError(f, c.Start())
	f.Cleanup(func() { require.NoError(f, c.Shutdown()) })
}

func (f fixture) producerOptions() []producer.Option {
	return []producer.Option{
		producer.WithNameServer(f.cluster.NameServers),
		producer.WithInstanceName(cluster.Name("producer")),
		producer.WithGroupName(cluster.Name("producers")),
		producer.WithRetry(0),
	}
}

func (f fixture) producer(opts ...producer.Option) rocketmq.Producer {
	p, err := rocketmq.NewProducer(append(f.producerOptions(), opts...)...)
	require.NoError(f, err)
	f.start(p)
	return p
}

func (f fixture) send(msgs ...*primitive.Message) *primitive.SendResult {
	result, err := f.producer().SendSync(f.Context(), msgs...)
	require.NoError(f, err)
	require.Equal(f, primitive.SendOK, result.Status)
	return result
}

func (f fixture) consumerOptions() []consumer.Option {
	return []consumer.Option{
		consumer.WithNameServer(f.cluster.NameServers),
		consumer.WithInstance(cluster.Name("consumer")),
		consumer.WithGroupName(f.group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}
}

func (f fixture) pullConsumer(opts ...consumer.Option) rocketmq.PullConsumer {
	c, err := rocketmq.NewPullConsumer(append(f.consumerOptions(), opts...)...)
	require.NoError(f, err)
	require.NoError(f, c.Subscribe(f.topic, consumer.MessageSelector{}))
	f.start(c)
	return c
}

// A delivery is a copy of a consumed message, which the client goes on to change.
type delivery struct {
	topic, id, offsetID, body string
	reconsumeTimes            int32
	properties                map[string]string
}

func deliveryOf(m *primitive.MessageExt) delivery {
	return delivery{m.Topic, m.MsgId, m.OffsetMsgId, string(m.Body), m.ReconsumeTimes, m.GetProperties()}
}

// consume starts a push consumer that gives the same result for every message.
func (f fixture) consume(result consumer.ConsumeResult, opts ...consumer.Option) <-chan delivery {
	c, err := rocketmq.NewPushConsumer(append(f.consumerOptions(), opts...)...)
	require.NoError(f, err)
	deliveries := make(chan delivery, 100)
	require.NoError(f, c.Subscribe(f.topic, consumer.MessageSelector{},
		func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			deliveries <- deliveryOf(msgs[0])
			return result, nil
		}))
	f.start(c)
	return deliveries
}

func (f fixture) first() delivery {
	f.Helper()
	return next(f, f.consume(consumer.ConsumeSuccess))
}

func (f fixture) deadLetter() delivery {
	f.Helper()
	f.topic, f.group = "%DLQ%"+f.group, f.cluster.Group(f)
	return f.first()
}

func next[V any](t testing.TB, values <-chan V) V {
	t.Helper()
	select {
	case v := <-values:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

// requireKeys checks the names of all properties but those that the consumer adds.
// It accepts anything from RocketMQ 4, which is not the embedded broker's model.
func (f fixture) requireKeys(properties map[string]string, want ...[]string) {
	f.Helper()
	if f.isRocketMQ4() {
		return
	}
	got := slices.DeleteFunc(slices.Sorted(maps.Keys(properties)), func(key string) bool {
		return key == "MIN_OFFSET" || key == "MAX_OFFSET" || key == "CONSUME_START_TIME"
	})
	require.Equal(f, slices.Sorted(slices.Values(slices.Concat(want...))), got)
}

func (f fixture) isRocketMQ4() bool { return f.cluster.Version != "" && f.cluster.Version < "5" }

func (f fixture) skipRocketMQ4() {
	if f.isRocketMQ4() {
		f.Skip("RocketMQ 4 differs here")
	}
}
