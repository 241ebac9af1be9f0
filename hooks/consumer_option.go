package hooks

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// ConsumerOption traces a consumer, wherever it stands among the options. A push
// handler's context holds its span.
//
// Of a pull consumer the client shows an option only ACK and a successful Pull,
// and neither's duration. [Hooks.NewPullConsumer] sees everything.
func (h *Hooks) ConsumerOption() consumer.Option {
	return clientcompat.Option(consumer.WithInterceptor(), h.interceptConsumer)
}

func (h *Hooks) interceptConsumer(options clientcompat.Options) {
	hook := &consumerHook{sync.OnceValue(func() *client { return h.newConsumerClient(options) })}
	chain := options.Interceptors()
	without(chain, hook.intercept)
	// Outermost, to see the result that the client acts on.
	*chain = slices.Insert(*chain, 0, hook.intercept)
}

type consumerHook struct {
	// load waits for the first message, by when the later options have been applied.
	load func() *client
}

func (hook *consumerHook) intercept(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msgs, _ := req.([]*primitive.MessageExt)
	if len(msgs) == 0 {
		return next(ctx, req, reply)
	}
	c := hook.load()
	holder, pushed := reply.(*consumer.ConsumeResultHolder)
	if !pushed {
		c.notePull(ctx, msgs)
		return next(ctx, req, reply)
	}
	growStack(-1)
	handle := func(ctx context.Context) (consumer.ConsumeResult, error) {
		err := next(ctx, req, reply)
		return holder.ConsumeResult, err
	}
	if len(msgs) == 1 {
		return c.processOne(ctx, msgs[0], handle)
	}
	return c.processMany(ctx, msgs, handle)
}

// growStack makes room for a span's calls while the stack is shallow. The client
// gives each message a new goroutine, and to let that grow step by step, deep in
// the SDK, copies it twice. The frame is reserved but never touched.
//
//go:noinline
func growStack(i int) byte {
	if i < 0 {
		return 0
	}
	var frame [5 << 10]byte
	return frame[i]
}

// notePull traces what a pull consumer shows its interceptors. An ACK is the
// only sight of a polled message, so it delivers them too.
func (c *client) notePull(ctx context.Context, msgs []*primitive.MessageExt) {
	op, v := opReceive, verdict{}
	if pull, ok := primitive.GetConsumerCtx(ctx); ok && pull.Properties[primitive.PropCtxType] != "" {
		result := consumer.ConsumeRetryLater
		if pull.Success {
			result = consumer.ConsumeSuccess
		}
		op, v = opAck, c.judge(context.Background(), false, result, nil)
	}
	if g := c.startGroup(ctx, op, msgs, true); g != nil {
		g.end(&v, true)
	}
}
