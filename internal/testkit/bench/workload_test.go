//go:build unix

package bench

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

var background = context.Background()

func (j *job) workload(c *contender) workload {
	if j.Mode == "" {
		return j.hooksAlone(c)
	}
	var consumed atomic.Int64
	p := c.producer(j)
	check(p.Start())
	j.consume(c, p, &consumed)
	return workload{j.sender(c, p), func(n int) {
		for consumed.Load() < int64(n) {
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(20 * time.Millisecond) // for the last handlers' spans to end
	}}
}

func (j *job) sender(c *contender, p rocketmq.Producer) func([]*primitive.Message) {
	switch j.Mode {
	case "async":
		return func(msgs []*primitive.Message) {
			done := make(chan error)
			check(p.SendAsync(background, func(_ context.Context, _ *primitive.SendResult, err error) { done <- err }, msgs...))
			check(<-done)
		}
	case "one-way":
		return func(msgs []*primitive.Message) {
			check(p.SendOneWay(background, msgs...))
			time.Sleep(time.Millisecond) // or the broker would shed them
		}
	case "transaction":
		tp := must(pick(c, rocketmq.NewTransactionProducer, c.constructors.NewTransactionProducer)(
			harness.Deciding(primitive.CommitMessageState, primitive.CommitMessageState),
			c.forProducer(j, producer.WithGroupName("t"+j.Group), producer.WithInstanceName("t"+j.Group))...))
		check(tp.Start())
		return func(msgs []*primitive.Message) { must(tp.SendMessageInTransaction(background, msgs[0])) }
	case "request":
		return func(msgs []*primitive.Message) { must(p.Request(background, time.Minute, msgs[0])) }
	default:
		return func(msgs []*primitive.Message) { must(p.SendSync(background, msgs...)) }
	}
}

func (j *job) consume(c *contender, replier rocketmq.Producer, consumed *atomic.Int64) {
	if j.Mode == "poll" {
		pull := must(pick(c, rocketmq.NewPullConsumer, c.constructors.NewPullConsumer)(
			c.forConsumer(j, consumer.WithConsumeMessageBatchMaxSize(32))...))
		check(pull.Subscribe(j.Topic, consumer.MessageSelector{}))
		check(pull.Start())
		go func() {
			for {
				request := must(pull.Poll(background, time.Hour))
				pull.ACK(background, request, consumer.ConsumeSuccess)
				consumed.Add(int64(len(request.GetMsgList())))
			}
		}()
		return
	}
	push := c.pushConsumer(j, consumer.WithConsumeMessageBatchMaxSize(min(j.Batch, 32)), consumer.WithConsumerOrder(j.Mode == "orderly"),
		consumer.WithConsumerModel(map[bool]consumer.MessageModel{true: consumer.BroadCasting, false: consumer.Clustering}[j.Mode == "broadcast"]))
	check(push.Subscribe(j.Topic, consumer.MessageSelector{}, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if j.Mode == "request" {
			reply := must(consumer.CreateReplyMessage(msgs[0], nil))
			reply.Body = []byte("reply")
			must(replier.SendSync(ctx, reply))
		}
		consumed.Add(int64(len(msgs)))
		return consumer.ConsumeSuccess, nil
	}))
	check(push.Start())
}

// chain returns a client's interceptors as one, by way of an option for it.
func chain[O ~func(*T), T any](like O, construct func(O)) primitive.Interceptor {
	interceptors := []primitive.Interceptor{func(ctx context.Context, req, reply any, next primitive.Invoker) error { return next(ctx, req, reply) }}
	construct(clientcompat.Option(like, func(o clientcompat.Options) {
		if len(*o.Interceptors()) > 0 {
			interceptors = *o.Interceptors()
		}
	}))
	return primitive.ChainInterceptors(interceptors...)
}

// hooksAlone calls the interceptors of clients that never start, with what the
// client would give them, and does as little else as it can.
func (j *job) hooksAlone(c *contender) workload {
	const broker, offsetID = "192.0.2.7:10911", "C000020700002A9F0000000000001234"
	send := chain(producer.WithInterceptor(), func(o producer.Option) { c.producer(j, o) })
	process := chain(consumer.WithInterceptor(), func(o consumer.Option) { c.pushConsumer(j, o) })
	queue := &primitive.MessageQueue{QueueId: 3}
	sendCtx := primitive.WithProducerCtx(primitive.WithMethod(background, primitive.SendSync),
		&primitive.ProducerCtx{ProducerGroup: "p" + j.Group, BrokerAddr: broker})
	processCtx := primitive.WithConcurrentlyCtx(primitive.WithMethod(primitive.WithConsumerCtx(background,
		&primitive.ConsumeMessageContext{ConsumerGroup: j.Group}), primitive.ConsumerPush), primitive.NewConsumeConcurrentlyContext())
	stored := time.Now().UnixMilli()
	handle := func(context.Context, any, any) error { return nil }

	var offsets atomic.Int64
	arrive := func(msg *primitive.Message, parent string) *primitive.MessageExt {
		offset := offsets.Add(1)
		ext := &primitive.MessageExt{
			MsgId: "C0000201303900000000000" + strconv.FormatInt(1e8+offset, 10), QueueOffset: offset,
			StoreHost: broker, StoreTimestamp: stored,
		}
		ext.Topic, ext.Body, ext.Queue = msg.Topic, msg.Body, queue
		ext.WithProperties(map[string]string{"TAGS": msg.GetTags(), "KEYS": msg.GetKeys(), "traceparent": parent})
		return ext
	}
	return workload{drain: func(int) {}, step: func(msgs []*primitive.Message) {
		request, arrived := msgs[0], make([]*primitive.MessageExt, 0, len(msgs))
		if len(msgs) > 1 {
			request = &primitive.Message{Topic: request.Topic, Batch: true, Body: producer.MarshalMessageBatch(msgs...)}
		}
		check(send(sendCtx, request, new(primitive.SendResult), func(_ context.Context, req, reply any) error {
			wire := req.(*primitive.Message)
			parent := wire.GetProperty("traceparent")
			if wire.Batch { // to decode it would cost the harness more than the hooks
				parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
			}
			for _, msg := range msgs {
				arrived = append(arrived, arrive(msg, parent))
			}
			wire.WithProperty("UNIQ_KEY", arrived[0].MsgId)
			*reply.(*primitive.SendResult) = primitive.SendResult{
				MsgID: arrived[0].MsgId, OffsetMsgID: offsetID, MessageQueue: queue, QueueOffset: arrived[0].QueueOffset,
			}
			return nil
		}))
		check(process(processCtx, arrived, new(consumer.ConsumeResultHolder), handle))
	}}
}
