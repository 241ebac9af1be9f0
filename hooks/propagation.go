package hooks

import (
	"context"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
)

// Inject replaces the context on msg by that of ctx, with the hooks' propagator.
// Use it for a message that is stored now and sent later, as in an outbox.
func (h *Hooks) Inject(ctx context.Context, msg *primitive.Message) {
	h.reportOmitted(message.Inject(ctx, h.codec(), msg))
}

// Extract returns the context in which to work on msg. In a push handler, given
// the handler's context, that is under the message's own span and has its baggage,
// also where the handler got several messages. So it is between Poll and ACK.
// In a transaction listener it is under the listener's span. Anywhere else it is what the message carries.
func (h *Hooks) Extract(ctx context.Context, msg *primitive.Message) context.Context {
	own := handlerContextOf(ctx, msg)
	if stored, ok := h.contexts.Load(msg); ok {
		own = stored.(context.Context)
	}
	if own == nil {
		return h.extract(ctx, new(message.Reader), msg)
	}
	return baggage.ContextWithBaggage(trace.ContextWithSpan(ctx, trace.SpanFromContext(own)), baggage.FromContext(own))
}

func (h *Hooks) extract(ctx context.Context, reader *message.Reader, msg *primitive.Message) context.Context {
	ctx = reader.Extract(ctx, h.codec(), msg)
	h.reportOmitted(reader.Omitted)
	return ctx
}

// A handlerContext is what a push handler gets. It knows the messages of the call.
type handlerContext struct {
	context.Context
	id    inflight.ID
	only  *primitive.Message
	batch []messageContext
}

type messageContext struct {
	message *primitive.Message
	ctx     context.Context
}

type handlerContextKey struct{}

func (c *handlerContext) Value(key any) any {
	switch key {
	case handlerContextKey{}:
		return c
	case inflight.ContextKey{}:
		return c.id
	default:
		return c.Context.Value(key)
	}
}

// handlerContextOf returns nil unless ctx comes from a traced call with msg.
func handlerContextOf(ctx context.Context, msg *primitive.Message) context.Context {
	c, ok := ctx.Value(handlerContextKey{}).(*handlerContext)
	if !ok {
		return nil
	}
	if c.only == msg {
		return c.Context
	}
	if i := slices.IndexFunc(c.batch, func(m messageContext) bool { return m.message == msg }); i >= 0 {
		return c.batch[i].ctx
	}
	return nil
}
