package hooks

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/isolate"
	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// NewPullConsumer is [rocketmq.NewPullConsumer], traced. To continue a pulled
// message's trace in your own spans, use [Hooks.Extract].
func (h *Hooks) NewPullConsumer(opts ...consumer.Option) (rocketmq.PullConsumer, error) {
	var options clientcompat.Options
	inner, name, err := newConsumer(h, rocketmq.NewPullConsumer, opts, func(o clientcompat.Options) {
		options = o
		o.RemoveInterceptors(new(consumerHook).intercept)
	})
	if err != nil {
		return nil, err
	}
	return &pullConsumer{PullConsumer: inner, name: name, client: h.newClient(options.Settings())}, nil
}

type pullConsumer struct {
	rocketmq.PullConsumer
	name   *isolate.Name
	client *client
	topic  atomic.Pointer[string] // names the span of a pull that brought nothing
}

func (c *pullConsumer) Start() error { return c.name.ReleaseIfFailed(c.PullConsumer.Start()) }

func (c *pullConsumer) Shutdown() error {
	defer c.name.Release()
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
		c.traceReceived(ctx, start, request.GetMsgList(), true)
	} else if !consumer.IsNoNewMsgError(err) {
		c.traceFailed(ctx, start, nil, err)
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
		c.traceReceived(ctx, start, result.GetMessageExts(), false)
	} else {
		c.traceFailed(ctx, start, queue, err)
	}
	return result, err
}

// traceReceived makes its span after the fact, because an empty pull gets none.
func (c *pullConsumer) traceReceived(ctx context.Context, start time.Time, msgs []*primitive.MessageExt, awaitsAck bool) {
	if k := c.client.newConsume(ctx, operation.Receive, msgs); k != nil {
		k.batch.Start, k.awaitsAck = start, awaitsAck
		k.startSpans()
		k.measureArrivals()
		k.batch.recordDuration(c.client.metrics.operationDuration, operation.Failure{})
		k.end(consumeOutcome{})
	}
}

func (c *pullConsumer) traceFailed(ctx context.Context, start time.Time, queue *primitive.MessageQueue, err error) {
	topic := ""
	if queue != nil {
		topic = queue.Topic
	} else if subscribed := c.topic.Load(); subscribed != nil {
		topic = *subscribed
	}
	var s operationSpan
	s.init(c.client, operation.Receive, c.client.WithoutNamespace(topic), c.client.metrics.measuresConsumes(ctx))
	s.Start, s.Outcome.Failure = start, failureOf(err)
	s.start(ctx)
	s.recordDuration(c.client.metrics.operationDuration, s.Outcome.Failure)
	s.end(0, new(keep.Event))
}

func (c *pullConsumer) ACK(ctx context.Context, request *consumer.ConsumeRequest, result consumer.ConsumeResult) {
	var k *consume
	if request != nil {
		k = c.client.newConsume(ctx, operation.Ack, request.GetMsgList())
	}
	if k == nil {
		c.PullConsumer.ACK(ctx, request, result)
		return
	}
	k.delivers = false
	k.startSpans()
	o := c.client.classifyConsume(context.Background(), false, result, nil)
	if queue := request.GetPQ(); queue == nil || queue.IsDroppd() {
		o.limited = false // the client ignores this ACK
	}
	guard(k, func() { c.PullConsumer.ACK(ctx, request, result) })
	k.batch.recordDuration(c.client.metrics.operationDuration, o.failure)
	k.end(o)
}

// traceInterceptedPull traces what a pull consumer shows the option. An ACK is
// the only sight of a polled message, so it delivers them too.
func (c *client) traceInterceptedPull(ctx context.Context, msgs []*primitive.MessageExt) {
	kind, o := operation.Receive, consumeOutcome{}
	if pull, ok := primitive.GetConsumerCtx(ctx); ok && pull.Properties[primitive.PropCtxType] != "" {
		result := consumer.ConsumeRetryLater
		if pull.Success {
			result = consumer.ConsumeSuccess
		}
		kind, o = operation.Ack, c.classifyConsume(context.Background(), false, result, nil)
	}
	if k := c.newConsume(ctx, kind, msgs); k != nil {
		k.startSpans()
		k.measureArrivals()
		k.end(o)
	}
}
