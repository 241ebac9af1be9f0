package hooks

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// WrapProducer traces a producer that other code has made, or a mock, as
// [Hooks.NewProducer] would. The producer gets copies of the messages, which carry
// the context. Its group, id and namespace show only if the client itself made it.
// One that is traced already is traced once.
func (h *Hooks) WrapProducer(p rocketmq.Producer) rocketmq.Producer {
	if _, traced := p.(interface{ isTraced() }); traced || p == nil {
		return p
	}
	if options, ok := clientcompat.OptionsOf(p); ok {
		c := h.newProducerClient(options, 0)
		return newTracedProducer(p, c, c.callsUserCode)
	}
	c := h.newClient(clientcompat.Settings{})
	c.callsUserCode = true
	return newTracedProducer(p, c, true)
}

func (*tracedProducer) isTraced() {}

// A wrappedSend tells the hooks within a wrapped producer that a send has its span.
type wrappedSend struct {
	first *primitive.Message
	batch bool
	// over is set before any callback runs, whose context has this value too.
	over atomic.Bool
}

type wrappedSendKey struct{}

func (s *send) markWrapped(ctx context.Context) context.Context {
	if len(s.wire) == 0 {
		return ctx
	}
	s.wrapped = &wrappedSend{first: s.wire[0], batch: len(s.wire) > 1}
	return context.WithValue(ctx, wrappedSendKey{}, s.wrapped)
}

func isWrappedSend(ctx context.Context, msg *primitive.Message) bool {
	w, ok := ctx.Value(wrappedSendKey{}).(*wrappedSend)
	// An interceptor sees a batch only once the client has encoded it.
	return ok && (msg == w.first || msg.Batch && w.batch && !w.over.Load())
}

// WrapHandler traces a push consumer's handler, where you cannot give the consumer
// [Hooks.ConsumerOption]; in a unit test it needs no consumer at all. It cannot read
// the consumer's settings, so its spans have no client id and mark no dead letter.
// A handler that is traced already is traced once.
func (h *Hooks) WrapHandler(
	handler func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error),
) func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	type consumerKey struct {
		group   string
		orderly bool
	}
	var clients sync.Map // consumerKey to *client
	return func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if len(msgs) == 0 || msgs[0] == nil || handlerContextOf(ctx, &msgs[0].Message) != nil {
			return handler(ctx, msgs...)
		}
		var key consumerKey
		if call, ok := primitive.GetConsumerCtx(ctx); ok {
			key.group = call.ConsumerGroup
		}
		_, key.orderly = primitive.GetOrderlyCtx(ctx)
		c, ok := clients.Load(key)
		if !ok {
			c, _ = clients.LoadOrStore(key, h.newClient(clientcompat.Settings{Group: key.group, Orderly: key.orderly}))
		}
		return c.(*client).process(ctx, msgs, func(ctx context.Context) (consumer.ConsumeResult, error) { return handler(ctx, msgs...) })
	}
}
