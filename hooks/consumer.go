package hooks

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// NewPushConsumer is [rocketmq.NewPushConsumer], traced. It makes the same spans
// as [Hooks.ConsumerOption], and also honours [WithIsolatedClients].
func (h *Hooks) NewPushConsumer(opts ...consumer.Option) (rocketmq.PushConsumer, error) {
	inner, name, err := newConsumer(h, rocketmq.NewPushConsumer, opts, h.interceptConsumer)
	if err != nil {
		return nil, err
	}
	return &pushConsumer{inner, name}, nil
}

// NewPullConsumer is [rocketmq.NewPullConsumer], traced. To continue a pulled
// message's trace in your own spans, use propagation.Extract.
func (h *Hooks) NewPullConsumer(opts ...consumer.Option) (rocketmq.PullConsumer, error) {
	var options clientcompat.Options
	inner, name, err := newConsumer(h, rocketmq.NewPullConsumer, opts, func(o clientcompat.Options) {
		options = o
		without(o.Interceptors(), new(consumerHook).intercept)
	})
	if err != nil {
		return nil, err
	}
	return &pullConsumer{PullConsumer: inner, name: name, client: h.newConsumerClient(options)}, nil
}

// newConsumer calls construct with opts and a last one, which sets the client's
// identity and calls then.
func newConsumer[C interface{ Start() error }](
	h *Hooks, construct func(...consumer.Option) (C, error), opts []consumer.Option, then func(clientcompat.Options),
) (inner C, name *lease, err error) {
	inner, err = construct(append(slices.Clip(opts), clientcompat.Option(consumer.WithInterceptor(), func(o clientcompat.Options) {
		name = h.isolate(o)
		then(o)
	}))...)
	return inner, name, name.unless(err)
}

type pushConsumer struct {
	rocketmq.PushConsumer
	name *lease
}

func (c *pushConsumer) Start() error { return c.name.unless(c.PushConsumer.Start()) }

func (c *pushConsumer) Shutdown() error {
	defer c.name.release()
	return c.PushConsumer.Shutdown()
}

type pullConsumer struct {
	rocketmq.PullConsumer
	name   *lease
	client *client
	topic  atomic.Pointer[string] // names the span of a pull that brought nothing
}

func (c *pullConsumer) Start() error { return c.name.unless(c.PullConsumer.Start()) }

func (c *pullConsumer) Shutdown() error {
	defer c.name.release()
	return c.PullConsumer.Shutdown()
}

func (c *pullConsumer) Subscribe(topic string, selector consumer.MessageSelector) error {
	c.topic.Store(&topic)
	return c.PullConsumer.Subscribe(topic, selector)
}

func (c *pullConsumer) Poll(ctx context.Context, timeout time.Duration) (*consumer.ConsumeRequest, error) {
	start := time.Now()
	request, err := c.PullConsumer.Poll(ctx, timeout)
	if request != nil {
		c.received(ctx, start, request.GetMsgList(), false)
	} else if !consumer.IsNoNewMsgError(err) {
		c.failed(ctx, start, nil, err)
	}
	return request, err
}

func (c *pullConsumer) Pull(ctx context.Context, numbers int) (*primitive.PullResult, error) {
	return c.pull(ctx, nil, func() (*primitive.PullResult, error) { return c.PullConsumer.Pull(ctx, numbers) })
}

func (c *pullConsumer) PullFrom(ctx context.Context, queue *primitive.MessageQueue, offset int64, numbers int) (*primitive.PullResult, error) {
	return c.pull(ctx, queue, func() (*primitive.PullResult, error) { return c.PullConsumer.PullFrom(ctx, queue, offset, numbers) })
}

func (c *pullConsumer) pull(
	ctx context.Context, queue *primitive.MessageQueue, pull func() (*primitive.PullResult, error),
) (*primitive.PullResult, error) {
	start := time.Now()
	result, err := pull()
	if result != nil {
		c.received(ctx, start, result.GetMessageExts(), true)
	} else {
		c.failed(ctx, start, queue, err)
	}
	return result, err
}

// received makes its span after the fact, because an empty pull gets none.
// settled says that no ACK will follow.
func (c *pullConsumer) received(ctx context.Context, start time.Time, msgs []*primitive.MessageExt, settled bool) {
	if g := c.client.startGroup(ctx, opReceive, msgs, true, trace.WithTimestamp(start)); g != nil {
		g.start = start
		g.time(g.metrics.operationDuration, failure{})
		g.end(&verdict{}, settled)
	}
}

func (c *pullConsumer) failed(ctx context.Context, start time.Time, queue *primitive.MessageQueue, err error) {
	topic := ""
	if queue != nil {
		topic = queue.Topic
	} else if subscribed := c.topic.Load(); subscribed != nil {
		topic = *subscribed
	}
	a := c.client.begin(ctx, c.client.siteOf(opReceive, c.client.Local(topic)), trace.WithTimestamp(start))
	a.start = start
	fail := failureOf(err)
	a.time(c.client.metrics.operationDuration, fail)
	c.client.endSpan(&a, nil, fail)
}

func (c *pullConsumer) ACK(ctx context.Context, request *consumer.ConsumeRequest, result consumer.ConsumeResult) {
	var g *group
	if request != nil {
		g = c.client.startGroup(ctx, opAck, request.GetMsgList(), false)
	}
	if g == nil {
		c.PullConsumer.ACK(ctx, request, result)
		return
	}
	watch(func() { c.PullConsumer.ACK(ctx, request, result) }, func(fail failure) { g.end(&verdict{fail: fail}, false) })
	v := c.client.judge(context.Background(), false, result, nil)
	g.time(g.metrics.operationDuration, v.fail)
	g.end(&v, true)
}
