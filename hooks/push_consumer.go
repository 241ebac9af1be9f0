package hooks

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/isolate"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// ConsumerOption traces a consumer, wherever it stands among the options. A push
// handler's context holds its span.
//
// Of a pull consumer the client shows an option only ACK and a successful Pull,
// and neither's duration. [Hooks.NewPullConsumer] sees everything.
func (h *Hooks) ConsumerOption() consumer.Option {
	return clientcompat.ConsumerOption(h.interceptConsumer)
}

// NewPushConsumer is [rocketmq.NewPushConsumer], traced. It makes the same spans
// as [Hooks.ConsumerOption], and also honours [WithIsolatedClients].
func (h *Hooks) NewPushConsumer(opts ...consumer.Option) (rocketmq.PushConsumer, error) {
	inner, name, err := newConsumer(h, rocketmq.NewPushConsumer, opts, h.interceptConsumer)
	if err != nil {
		return nil, err
	}
	return &pushConsumer{inner, name}, nil
}

type pushConsumer struct {
	rocketmq.PushConsumer
	name *isolate.Name
}

func (c *pushConsumer) Start() error { return c.name.ReleaseIfFailed(c.PushConsumer.Start()) }

func (c *pushConsumer) Shutdown() error {
	defer c.name.Release()
	return c.PushConsumer.Shutdown()
}

func (h *Hooks) interceptConsumer(options clientcompat.Options) {
	hook := &consumerHook{hooks: h, options: options}
	options.RemoveInterceptors(hook.intercept)
	// Outermost, to see the result that the client acts on.
	*options.Interceptors() = slices.Insert(*options.Interceptors(), 0, hook.intercept)
}

type consumerHook struct {
	hooks   *Hooks
	options clientcompat.Options
	loaded  sync.Once
	client  *client
}

// load waits for the first message, by when the later options have been applied.
func (hook *consumerHook) load(ctx context.Context, pushed bool) *client {
	hook.loaded.Do(func() {
		hook.client = hook.hooks.newClient(hook.options.Settings())
		if call, ok := primitive.GetConsumerCtx(ctx); ok && pushed {
			hook.client.state = hook.options.ConsumerState(call.ConsumerGroup)
		}
	})
	return hook.client
}

func (hook *consumerHook) intercept(ctx context.Context, req, reply any, next primitive.Invoker) error {
	growStack(false)
	return hook.consume(ctx, req, reply, next)
}

func (hook *consumerHook) consume(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msgs, _ := req.([]*primitive.MessageExt)
	if len(msgs) == 0 {
		return next(ctx, req, reply)
	}
	holder, pushed := reply.(*consumer.ConsumeResultHolder)
	c := hook.load(ctx, pushed)
	if !pushed {
		c.traceInterceptedPull(ctx, msgs)
		return next(ctx, req, reply)
	}
	_, err := c.process(ctx, msgs, func(ctx context.Context) (consumer.ConsumeResult, error) {
		err := next(ctx, req, reply)
		return holder.ConsumeResult, err
	})
	return err
}

var timedOut = operation.Failure{
	Type: operation.ConsumeTimeout, Description: "the handler outlasted the consumer's ConsumeTimeout, so the client may have sent the message back",
}

// process traces one call of a push consumer's handler.
func (c *client) process(
	ctx context.Context, msgs []*primitive.MessageExt, handle func(context.Context) (consumer.ConsumeResult, error),
) (result consumer.ConsumeResult, err error) {
	k := c.newConsume(ctx, operation.Process, msgs)
	if k == nil {
		if len(msgs) == 1 && msgs[0] != nil {
			ctx = c.extract(ctx, new(message.Reader), &msgs[0].Message)
		}
		return handle(ctx)
	}
	if k.shouldThin() {
		k.thin()
	} else {
		k.startSpans()
	}
	k.measureArrivals()
	handlerCtx, started := k.handlerContext(msgs), k.span.Start
	handlerCtx.id = k.span.begin(&k.running, k)
	guard(k, func() { result, err = handle(handlerCtx) })
	o := c.classifyConsume(ctx, c.Orderly, result, err)
	if !c.Orderly && c.ConsumeTimeout > 0 && time.Since(started) > c.ConsumeTimeout {
		o.failure = timedOut
	}
	k.end(o)
	return result, err
}

func (k *consume) handlerContext(msgs []*primitive.MessageExt) *handlerContext {
	if !k.isBatch() {
		return &handlerContext{Context: k.span.ctx, only: &msgs[0].Message}
	}
	batch := make([]messageContext, len(k.deliveries))
	for i := range k.deliveries {
		batch[i] = messageContext{k.deliveries[i].source, k.deliveries[i].ctx}
	}
	return &handlerContext{Context: k.span.ctx, batch: batch}
}

// growStack makes room for a span's calls while the stack is shallow. The client
// gives each message a new goroutine, and to let that grow step by step, deep in
// the SDK, copies it twice. Call it from a small frame; its own is never touched.
//
//go:noinline
func growStack(touch bool) {
	if touch {
		var frame [5 << 10]byte
		runtime.KeepAlive(&frame)
	}
}
