//go:build unix

package bench

import (
	"context"
	"reflect"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// chain returns a client's interceptors as one, by way of a last option that reads them.
// The first argument gives the type of the options, which is private.
func chain[O ~func(*T), T any](_ O, construct func(O)) (all primitive.Interceptor) {
	construct(func(options *T) {
		all = primitive.ChainInterceptors(reflect.ValueOf(options).Elem().FieldByName("Interceptors").Interface().([]primitive.Interceptor)...)
	})
	if all == nil {
		return func(ctx context.Context, req, reply any, next primitive.Invoker) error { return next(ctx, req, reply) }
	}
	return all
}

// loop calls the interceptors of clients that never start, with what the
// client would give them, and does as little else as it can.
func (s *service) loop() sendFunc {
	const broker, offsetID = "192.0.2.7:10911", "C000020700002A9F0000000000001234"
	send := chain(producer.WithInterceptor(), func(o producer.Option) { s.newProducer(o) })
	process := chain(consumer.WithInterceptor(), func(o consumer.Option) { s.newPushConsumer(o) })
	queue := &primitive.MessageQueue{QueueId: 3}
	sendCtx := primitive.WithProducerCtx(primitive.WithMethod(background, primitive.SendSync),
		&primitive.ProducerCtx{ProducerGroup: "p" + s.Group, BrokerAddr: broker})
	processCtx := primitive.WithConcurrentlyCtx(primitive.WithMethod(primitive.WithConsumerCtx(background,
		&primitive.ConsumeMessageContext{ConsumerGroup: s.Group}), primitive.ConsumerPush), primitive.NewConsumeConcurrentlyContext())
	stored := time.Now().UnixMilli()
	handle := func(context.Context, any, any) error { return nil }

	var offsets atomic.Int64
	arrive := func(msg *primitive.Message) *primitive.MessageExt {
		offset := offsets.Add(1)
		ext := &primitive.MessageExt{
			MsgId: "C0000201303900000000000" + strconv.FormatInt(1e8+offset, 10), QueueOffset: offset,
			StoreHost: broker, StoreTimestamp: stored,
		}
		ext.Topic, ext.Body, ext.Queue = msg.Topic, msg.Body, queue
		ext.WithProperties(map[string]string{"TAGS": msg.GetTags(), "KEYS": msg.GetKeys(), "traceparent": msg.GetProperty("traceparent")})
		return ext
	}
	return func(_ context.Context, msgs []*primitive.Message) {
		var arrived *primitive.MessageExt
		check(send(sendCtx, msgs[0], new(primitive.SendResult), func(_ context.Context, req, reply any) error {
			msg := req.(*primitive.Message)
			arrived = arrive(msg)
			msg.WithProperty(primitive.PropertyUniqueClientMessageIdKeyIndex, arrived.MsgId)
			*reply.(*primitive.SendResult) = primitive.SendResult{
				MsgID: arrived.MsgId, OffsetMsgID: offsetID, MessageQueue: queue, QueueOffset: arrived.QueueOffset,
			}
			return nil
		}))
		check(process(processCtx, []*primitive.MessageExt{arrived}, new(consumer.ConsumeResultHolder), handle))
		s.consumed.Add(1)
	}
}
