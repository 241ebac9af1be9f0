package hooks

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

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
	polled sync.Map               // weak.Pointer[consumer.ConsumeRequest] to its *consume, until its ACK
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
		c.awaitAck(request, c.startReceived(ctx, start, request.GetMsgList()))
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
	if result == nil {
		c.traceFailed(ctx, start, queue, err)
	} else if k := c.startReceived(ctx, start, result.GetMessageExts()); k != nil {
		k.end(consumeOutcome{})
	}
	return result, err
}

// startReceived starts its spans after the fact, because an empty pull gets none.
func (c *pullConsumer) startReceived(ctx context.Context, start time.Time, msgs []*primitive.MessageExt) *consume {
	k := c.client.newConsume(ctx, operation.Receive, msgs)
	if k != nil {
		k.batch.Start = start
		k.startSpans()
		k.measureArrivals()
		k.batch.recordDuration(c.client.metrics.operationDuration, operation.Failure{})
	}
	return k
}

var neverAcked = operation.Failure{Type: operation.Interrupted, Description: "the program let go of the request without an ACK"}

// awaitAck ends the receive span. The messages' own spans run as a handler's do, until
// the request has its ACK or is collected as garbage.
func (c *pullConsumer) awaitAck(request *consumer.ConsumeRequest, k *consume) {
	if k == nil {
		return
	}
	k.batch.end(0, new(keep.Event))
	k.batch.span = nil
	for i := range k.deliveries {
		c.client.contexts.Store(k.deliveries[i].source, k.deliveries[i].ctx)
	}
	k.deliveries[0].begin(&k.running, k)
	key := weak.Make(request)
	c.polled.Store(key, k)
	runtime.AddCleanup(request, func(key weak.Pointer[consumer.ConsumeRequest]) {
		if k := c.takePolled(key); k != nil {
			k.end(consumeOutcome{failure: neverAcked})
		}
	}, key)
}

func (c *pullConsumer) takePolled(request weak.Pointer[consumer.ConsumeRequest]) *consume {
	polled, _ := c.polled.LoadAndDelete(request)
	k, ok := polled.(*consume)
	for i := 0; ok && i < len(k.deliveries); i++ {
		c.client.contexts.Delete(k.deliveries[i].source)
	}
	return k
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
	k := c.takePolled(weak.Make(request))
	if k == nil {
		c.PullConsumer.ACK(ctx, request, result)
		return
	}
	start, o := time.Now(), c.client.classifyConsume(context.Background(), false, result, nil)
	o.limited = o.limited && !request.GetPQ().IsDroppd() // or else the client ignores this ACK
	guard(k, func() { c.PullConsumer.ACK(ctx, request, result) })
	if k.running.Claim() { // the ack's span then takes the place of the receive's
		received := k.batch
		k.batch = operationSpan{}
		k.batch.init(c.client, operation.Ack, received.Topic, received.metered)
		k.batch.Start, k.batch.BatchCount, k.batch.Location, k.batch.Links = start, received.BatchCount, received.Location, received.Links
		k.batch.start(ctx)
		k.batch.recordDuration(c.client.metrics.operationDuration, o.failure)
		k.endClaimed(&o)
	}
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
