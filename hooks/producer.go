package hooks

import (
	"context"
	"slices"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// NewProducer is [rocketmq.NewProducer], traced. Unlike [Hooks.ProducerOption]
// it ends an async send's span on the broker's answer, traces requests until
// their reply, and shows the sends that the client refuses outright.
func (h *Hooks) NewProducer(opts ...producer.Option) (rocketmq.Producer, error) {
	var options clientcompat.Options
	inner, err := rocketmq.NewProducer(h.producerOptions(opts, func(o clientcompat.Options) { options = o })...)
	if err != nil {
		return nil, explain(err)
	}
	p := tracedProducer{inner, h.newProducerClient(options), onCopy}
	if len(*options.Interceptors()) > 0 { // which should get the caller's own message
		p.how = onSharedLoan
	}
	return withRequestAsync(p, inner.RequestAsync), nil
}

// producerOptions returns opts and a last one, which takes out ProducerOption,
// sets the client's identity, and calls then.
func (h *Hooks) producerOptions(opts []producer.Option, then func(clientcompat.Options)) []producer.Option {
	return append(slices.Clip(opts), clientcompat.Option(producer.WithInterceptor(), func(options clientcompat.Options) {
		without(options.Interceptors(), new(producerHook).intercept)
		h.isolate(options)
		then(options)
	}))
}

type tracedProducer struct {
	rocketmq.Producer
	client *client
	how    handling
}

func (p *tracedProducer) Start() error { return explain(p.Producer.Start()) }

// start returns the messages to give to the client in place of msgs.
func (p *tracedProducer) start(ctx context.Context, msgs []*primitive.Message) (sending, []*primitive.Message) {
	c := p.client
	switch {
	case slices.Contains(msgs, nil):
		return c.startBatch(ctx, "", nil, func() {}), msgs
	case len(msgs) != 1:
		return c.startMessages(ctx, msgs)
	case msgs[0].Batch:
		twin := clone(new(primitive.Message), msgs[0], msgs[0].GetProperties())
		b := c.startEnvelope(ctx, c.Local(twin.Topic), twin)
		b.restore = func() { copyBack(msgs[0], twin, "") }
		return b, []*primitive.Message{twin}
	default:
		s := c.startSend(ctx, opSend, c.Local(msgs[0].Topic), msgs[0], p.how)
		return s, s.wire[:]
	}
}

// during calls send, and ends s if that panics.
func during(s sending, send func()) {
	watch(send, func(f failure) { s.end(answer{fail: f}) })
}

func (p *tracedProducer) SendSync(ctx context.Context, msgs ...*primitive.Message) (result *primitive.SendResult, err error) {
	s, wire := p.start(ctx, msgs)
	during(s, func() { result, err = p.Producer.SendSync(ctx, wire...) })
	s.end(answerOf(result, err))
	return result, err
}

func (p *tracedProducer) SendOneWay(ctx context.Context, msgs ...*primitive.Message) (err error) {
	s, wire := p.start(ctx, msgs)
	during(s, func() { err = p.Producer.SendOneWay(ctx, wire...) })
	s.end(answerOf(nil, err))
	return err
}

func (p *tracedProducer) SendAsync(
	ctx context.Context, callback func(context.Context, *primitive.SendResult, error), msgs ...*primitive.Message,
) (err error) {
	s, wire := p.start(ctx, msgs)
	answered := func(ctx context.Context, result *primitive.SendResult, err error) {
		s.end(answerOf(result, err))
		callback(ctx, result, err)
	}
	during(s, func() { err = p.Producer.SendAsync(ctx, answered, wire...) })
	s.release()
	if err != nil {
		s.end(answerOf(nil, err))
	}
	return err
}

func (p *tracedProducer) Request(ctx context.Context, ttl time.Duration, msg *primitive.Message) (reply *primitive.Message, err error) {
	if msg == nil {
		return p.Producer.Request(ctx, ttl, msg)
	}
	s := p.client.startSend(ctx, opRequest, p.client.Local(msg.Topic), msg, inPlace)
	during(s, func() { reply, err = p.Producer.Request(ctx, ttl, msg) })
	s.endRequest(reply, err)
	return reply, err
}

func (s *single) endRequest(reply *primitive.Message, err error) {
	if reply != nil && s.recording {
		if sc := trace.SpanContextFromContext(s.extract(context.Background(), reply)); sc.IsValid() {
			s.span.AddLink(linkTo(sc, reply.GetProperty(propertyID)))
		}
	}
	s.end(answer{fail: failureOf(err), sent: err != nil && unanswered(err)})
}

// RequestAsync's callback has a type that is internal to the client, so it is
// inferred from the client's own method.
type replyCallback interface {
	~func(context.Context, *primitive.Message, error)
}

type requester[C replyCallback] struct {
	tracedProducer
	requestAsync func(context.Context, time.Duration, C, *primitive.Message) error
}

func withRequestAsync[C replyCallback](
	p tracedProducer, requestAsync func(context.Context, time.Duration, C, *primitive.Message) error,
) *requester[C] {
	return &requester[C]{p, requestAsync}
}

func (p *requester[C]) RequestAsync(ctx context.Context, ttl time.Duration, callback C, msg *primitive.Message) (err error) {
	if msg == nil {
		return p.requestAsync(ctx, ttl, callback, msg)
	}
	s := p.client.startSend(ctx, opRequest, p.client.Local(msg.Topic), msg, inPlace)
	// The client reports a missing reply only after ten minutes.
	sent := make(chan struct{})
	timeout := time.AfterFunc(ttl, func() {
		<-sent // until then, the message must keep its context
		s.endRequest(nil, errNoReply)
	})
	defer close(sent)
	answered := func(ctx context.Context, reply *primitive.Message, err error) {
		// With neither, the client is tidying up before it returns an error.
		if reply != nil || err != nil {
			timeout.Stop()
			s.endRequest(reply, err)
		}
		if callback != nil {
			callback(trace.ContextWithSpanContext(ctx, trace.SpanContextFromContext(s.ctx)), reply, err)
		}
	}
	during(s, func() { err = p.requestAsync(ctx, ttl, answered, msg) })
	s.release()
	if err != nil {
		timeout.Stop()
		s.endRequest(nil, err)
	}
	return err
}
