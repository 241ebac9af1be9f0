package guide

import (
	"context"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

// BatchHandler is from guides/messages.md, as is the rest of this file.
func BatchHandler(h *hooks.Hooks, credit func(context.Context, *primitive.MessageExt)) Handler {
	return func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			credit(h.Extract(ctx, &msg.Message), msg)
		}
		return consumer.ConsumeSuccess, nil
	}
}

// Outbox stores a message's context and sends it later.
func Outbox(ctx context.Context, h *hooks.Hooks, p rocketmq.Producer, msg, stored *primitive.Message) error {
	h.Inject(ctx, msg)
	properties := msg.MarshallProperties() // store this beside the body

	stored.UnmarshalProperties([]byte(properties)) // later, in the relay
	_, err := p.SendSync(ctx, stored)
	return err
}

// A Listener has the first half of a transaction listener.
type Listener struct {
	hooks     *hooks.Hooks
	saveOrder func(context.Context, *primitive.Message) primitive.LocalTransactionState
}

// ExecuteLocalTransaction saves the order under the listener's span.
func (l Listener) ExecuteLocalTransaction(msg *primitive.Message) primitive.LocalTransactionState {
	return l.saveOrder(l.hooks.Extract(context.Background(), msg), msg)
}
