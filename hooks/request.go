package hooks

import (
	"context"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

func (p *tracedProducer) Request(ctx context.Context, ttl time.Duration, msg *primitive.Message) (reply *primitive.Message, err error) {
	ctx, s := p.start(ctx, operation.Request, msg)
	if s == nil {
		return p.Producer.Request(ctx, ttl, msg)
	}
	s.callClient(func() { reply, err = p.Producer.Request(ctx, ttl, s.wire[0]) })
	s.endRequest(reply, err)
	return reply, err
}

func (s *send) endRequest(reply *primitive.Message, err error) {
	o := sendOutcomeOf(nil, err)
	if o.sent = err != nil && clientcompat.IsNoReply(err); err == nil && reply != nil {
		if sc := trace.SpanContextFromContext(s.client.extract(context.Background(), new(message.Reader), reply)); sc.IsValid() {
			o.reply = []operation.Link{{SpanContext: sc, MessageID: reply.GetProperty(message.KeyID)}}
		}
	}
	s.end(o)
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
	ctx, s := p.start(ctx, operation.Request, msg)
	if s == nil {
		return p.requestAsync(ctx, ttl, callback, msg)
	}
	// The client reports a missing reply only after ten minutes.
	returned := make(chan struct{})
	defer close(returned)
	timeout := time.AfterFunc(ttl, func() {
		<-returned // the call itself may yet fail
		s.endRequest(nil, clientcompat.ErrNoReply)
	})
	answered := func(ctx context.Context, reply *primitive.Message, err error) {
		s.writeBack()
		// With neither, the client is tidying up before it returns an error.
		if reply != nil || err != nil {
			timeout.Stop()
			s.endRequest(reply, err)
		}
		if callback != nil {
			callback(trace.ContextWithSpanContext(ctx, s.carried), reply, err)
		}
	}
	s.callClient(func() { err = p.requestAsync(ctx, ttl, answered, s.wire[0]) })
	if err != nil {
		timeout.Stop()
		s.endRequest(nil, err)
	}
	return err
}
