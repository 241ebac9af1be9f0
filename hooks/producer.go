package hooks

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/isolate"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// NewProducer is [rocketmq.NewProducer], traced. Unlike [Hooks.ProducerOption]
// it ends an async send's span on the broker's answer, traces requests until
// their reply, and shows the sends that the client refuses outright.
func (h *Hooks) NewProducer(opts ...producer.Option) (rocketmq.Producer, error) {
	var options clientcompat.Options
	inner, err := rocketmq.NewProducer(h.producerOptions(opts, func(o clientcompat.Options) { options = o })...)
	if err != nil {
		return nil, isolate.Explain(err)
	}
	return newTracedProducer(inner, h.newProducerClient(options, 0), false), nil
}

// producerOptions returns opts and a last one, which takes out ProducerOption,
// sets the client's instance name, and calls then.
func (h *Hooks) producerOptions(opts []producer.Option, then func(clientcompat.Options)) []producer.Option {
	return append(slices.Clip(opts), clientcompat.ProducerOption(func(options clientcompat.Options) {
		removeProducerOption(options)
		h.isolate(options)
		then(options)
	}))
}

func (h *Hooks) newProducerClient(options clientcompat.Options, ourInterceptors int) *client {
	c := h.newClient(options.Settings())
	c.callsUserCode = options.CallsUserCode(ourInterceptors)
	return c
}

// A tracedProducer gives the producer within it copies of the user's messages.
type tracedProducer struct {
	rocketmq.Producer
	client *client
	// opaque says that the producer within may be anything: a mock, or one that is traced already.
	opaque bool
}

func newTracedProducer(inner rocketmq.Producer, c *client, opaque bool) rocketmq.Producer {
	return withRequestAsync(tracedProducer{inner, c, opaque}, inner.RequestAsync)
}

func (p *tracedProducer) Start() error { return isolate.Explain(p.Producer.Start()) }

// start returns the context in which to send s.wire, or no send if it is not ours to trace.
func (p *tracedProducer) start(ctx context.Context, kind operation.Kind, msgs ...*primitive.Message) (_ context.Context, s *send) {
	if slices.Contains(msgs, nil) || len(msgs) > 0 && p.client.isWrappedSend(ctx, msgs[0]) {
		return ctx, nil
	}
	if len(msgs) == 1 {
		s = p.client.startCopy(ctx, kind, msgs[0])
	} else {
		s = p.client.startMessages(ctx, msgs, p.opaque)
	}
	if p.opaque {
		ctx = s.markWrapped(ctx)
	}
	return ctx, s
}

func (p *tracedProducer) SendSync(ctx context.Context, msgs ...*primitive.Message) (result *primitive.SendResult, err error) {
	ctx, s := p.start(ctx, operation.Send, msgs...)
	if s == nil {
		return p.Producer.SendSync(ctx, msgs...)
	}
	s.callClient(func() { result, err = p.Producer.SendSync(ctx, s.wire...) })
	s.endAndRecycle(sendOutcomeOf(result, err))
	return result, err
}

func (p *tracedProducer) SendOneWay(ctx context.Context, msgs ...*primitive.Message) (err error) {
	ctx, s := p.start(ctx, operation.Send, msgs...)
	if s == nil {
		return p.Producer.SendOneWay(ctx, msgs...)
	}
	s.callClient(func() { err = p.Producer.SendOneWay(ctx, s.wire...) })
	s.endAndRecycle(sendOutcomeOf(nil, err))
	return err
}

func (p *tracedProducer) SendAsync(
	ctx context.Context, callback func(context.Context, *primitive.SendResult, error), msgs ...*primitive.Message,
) (err error) {
	ctx, s := p.start(ctx, operation.Send, msgs...)
	if s == nil {
		return p.Producer.SendAsync(ctx, callback, msgs...)
	}
	var called atomic.Bool // the client may call back twice, and s may be another send's by then
	s.holders.Store(2)
	answered := func(ctx context.Context, result *primitive.SendResult, err error) {
		if !called.Swap(true) {
			s.writeBack()
			if s.end(sendOutcomeOf(result, err)) {
				s.release()
			}
		}
		if callback != nil {
			callback(ctx, result, err)
		}
	}
	s.callClient(func() { err = p.Producer.SendAsync(ctx, answered, s.wire...) })
	if err != nil {
		s.end(sendOutcomeOf(nil, err))
	} else {
		s.release()
	}
	return err
}
