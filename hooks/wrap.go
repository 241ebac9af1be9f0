package hooks

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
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
// The code in between may replace the context, or copy the message, so it is
// found by either.
type wrappedSend struct {
	first *primitive.Message
	span  trace.SpanContext // the one that it carries
	batch bool
	// over is set before any callback runs, whose context has this value too.
	over atomic.Bool
}

type wrappedSendKey struct{}

var wrappedMessages sync.Map // the first of each wrapped send that is not over

func (s *send) markWrapped(ctx context.Context) context.Context {
	if len(s.wire) == 0 {
		return ctx
	}
	s.wrapped = &wrappedSend{first: s.wire[0], span: s.span.SpanContext, batch: len(s.wire) > 1}
	wrappedMessages.Store(s.wire[0], nil)
	return context.WithValue(ctx, wrappedSendKey{}, s.wrapped)
}

func (w *wrappedSend) end() {
	w.over.Store(true)
	wrappedMessages.Delete(w.first)
}

func (h *Hooks) isWrappedSend(ctx context.Context, msg *primitive.Message) bool {
	if w, ok := ctx.Value(wrappedSendKey{}).(*wrappedSend); ok && !w.over.Load() {
		// An interceptor sees a batch only once the client has encoded it.
		return msg == w.first || msg.Batch && w.batch ||
			w.span.IsValid() && trace.SpanContextFromContext(h.extract(context.Background(), new(message.Reader), msg)).SpanID() == w.span.SpanID()
	}
	_, ok := wrappedMessages.Load(msg)
	return ok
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
		growStack(false)
		traced := func(msg *primitive.MessageExt) bool { return msg != nil && handlerContextOf(ctx, &msg.Message) != nil }
		if slices.ContainsFunc(msgs, traced) {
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
