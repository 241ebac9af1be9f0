//go:build unix

package bench

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"
)

// A mode is how messages are sent or consumed. Its other side is as in syncSend.
type mode string

const (
	syncSend    mode = "" // to a concurrent push consumer
	async       mode = "async"
	oneWay      mode = "one-way"
	transaction mode = "transaction"
	request     mode = "request"
	orderly     mode = "orderly"
	broadcast   mode = "broadcast"
	poll        mode = "poll"
	loop        mode = "loop" // no broker
)

// A load is what a service does in a round. Zero means the usual.
type load struct {
	Name                          string
	Mode                          mode
	Messages, Senders, Body       int
	SendBatch, ConsumeBatch       int
	Topics                        int
	Properties, HandlerAttributes int
	Baggage                       string
}

func (l load) messages() int { return cmp.Or(l.Messages, 4000) }

type sendFunc func(context.Context, []*primitive.Message)

// A service is the program in a child: it sends messages, and consumes them.
type service struct {
	*job
	*tracing
	send     sendFunc
	sent     int
	consumed atomic.Int64
}

func startService(j *job) *service {
	s := &service{job: j, tracing: startTracing(j)}
	if j.Load.Mode == loop {
		s.send = s.loop()
		return s
	}
	p := s.newProducer()
	check(p.Start())
	if j.Load.Mode == poll {
		s.startPolling()
	} else {
		s.startPushConsumer(p)
	}
	s.send = s.sender(p)
	return s
}

// round returns once its messages are consumed and their spans exported.
func (s *service) round() {
	l := s.Load
	ctx, batch, body := background, max(l.SendBatch, 1), make([]byte, cmp.Or(l.Body, 256))
	if l.Baggage != "" {
		ctx = baggage.ContextWithBaggage(ctx, must(baggage.Parse(l.Baggage)))
	}
	properties := numbered("property-", l.Properties)
	var next atomic.Int64
	var senders sync.WaitGroup
	for range cmp.Or(l.Senders, 16) {
		senders.Go(func() {
			for i := int(next.Add(1) - 1); i < l.messages()/batch; i = int(next.Add(1) - 1) {
				msgs := make([]*primitive.Message, batch)
				for k := range msgs {
					msgs[k] = primitive.NewMessage(s.Topics[i%len(s.Topics)], body).WithTag("paid")
					msgs[k].WithProperty(primitive.PropertyKeys, "order-"+strconv.Itoa(s.sent+i*batch+k))
					for _, name := range properties {
						msgs[k].WithProperty(name, "a value of some length")
					}
				}
				s.send(ctx, msgs)
			}
		})
	}
	senders.Wait()
	s.sent += l.messages()
	for deadline := time.Now().Add(time.Minute); s.consumed.Load() < int64(s.sent); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic(fmt.Sprintf("consumed only %d of %d messages", s.consumed.Load(), s.sent))
		}
	}
	s.flush()
}

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}

type committer struct{}

func (committer) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func (committer) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func (s *service) sender(p rocketmq.Producer) sendFunc {
	switch s.Load.Mode {
	case async:
		return func(ctx context.Context, msgs []*primitive.Message) {
			done := make(chan error, 1)
			check(p.SendAsync(ctx, func(_ context.Context, _ *primitive.SendResult, err error) { done <- err }, msgs...))
			check(<-done)
		}
	case oneWay:
		return func(ctx context.Context, msgs []*primitive.Message) { check(p.SendOneWay(ctx, msgs...)) }
	case transaction:
		tp := must(pick(s, rocketmq.NewTransactionProducer, s.hooks.NewTransactionProducer)(committer{},
			s.forProducer(producer.WithGroupName("t"+s.Group), producer.WithInstanceName("t"+s.Group))...))
		check(tp.Start())
		return func(ctx context.Context, msgs []*primitive.Message) { must(tp.SendMessageInTransaction(ctx, msgs[0])) }
	case request:
		return func(ctx context.Context, msgs []*primitive.Message) { must(p.Request(ctx, time.Minute, msgs[0])) }
	default:
		return func(ctx context.Context, msgs []*primitive.Message) { must(p.SendSync(ctx, msgs...)) }
	}
}

func (s *service) startPolling() {
	c := must(pick(s, rocketmq.NewPullConsumer, s.hooks.NewPullConsumer)(s.forConsumer()...))
	check(c.Subscribe(s.Topics[0], consumer.MessageSelector{}))
	check(c.Start())
	go func() {
		for {
			polled := must(c.Poll(background, time.Hour))
			c.ACK(background, polled, consumer.ConsumeSuccess)
			s.consumed.Add(int64(len(polled.GetMsgList())))
		}
	}()
}

func (s *service) startPushConsumer(replier rocketmq.Producer) {
	var attributes []attribute.KeyValue
	for _, key := range numbered("order.field", s.Load.HandlerAttributes) {
		attributes = append(attributes, attribute.String(key, "a value"))
	}
	handler := func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if attributes != nil {
			trace.SpanFromContext(ctx).SetAttributes(attributes...)
		}
		if s.Load.Mode == request {
			reply := must(consumer.CreateReplyMessage(msgs[0], nil))
			reply.Body = []byte("reply")
			must(replier.SendSync(ctx, reply))
		}
		s.consumed.Add(int64(len(msgs)))
		return consumer.ConsumeSuccess, nil
	}
	if s.Contender.Way == wrapper {
		handler = s.hooks.WrapHandler(handler)
	}
	model := consumer.Clustering
	if s.Load.Mode == broadcast {
		model = consumer.BroadCasting
	}
	c := s.newPushConsumer(consumer.WithConsumerOrder(s.Load.Mode == orderly), consumer.WithConsumerModel(model))
	for _, topic := range s.Topics {
		check(c.Subscribe(topic, consumer.MessageSelector{}, handler))
	}
	check(c.Start())
}

func (s *service) forProducer(more ...producer.Option) []producer.Option {
	return append([]producer.Option{producer.WithNameServer(s.NameServers), producer.WithGroupName("p" + s.Group), s.producerOption}, more...)
}

func (s *service) forConsumer(more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNameServer(s.NameServers), consumer.WithGroupName(s.Group), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithPullBatchSize(32), consumer.WithConsumeMessageBatchMaxSize(max(s.Load.ConsumeBatch, 1)), s.consumerOption,
	}, more...)
}

// pick returns the client's constructor or the library's.
func pick[F any](s *service, plain, traced F) F {
	if s.Contender.Way == constructor {
		return traced
	}
	return plain
}

func (s *service) newProducer(more ...producer.Option) rocketmq.Producer {
	p := must(pick(s, rocketmq.NewProducer, s.hooks.NewProducer)(s.forProducer(more...)...))
	if s.Contender.Way == wrapper {
		return s.hooks.WrapProducer(p)
	}
	return p
}

func (s *service) newPushConsumer(more ...consumer.Option) rocketmq.PushConsumer {
	return must(pick(s, rocketmq.NewPushConsumer, s.hooks.NewPushConsumer)(s.forConsumer(more...)...))
}
