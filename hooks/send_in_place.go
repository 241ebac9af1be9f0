package hooks

import (
	"context"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// An inPlaceSend is an async or one-way send with the option. For those the client
// ignores the message that an interceptor passes on, and sends the user's own.
type inPlaceSend struct {
	*send   // nil within a wrapped producer, whose copy has its context
	message *primitive.Message
	oneWay  bool
	// request says that the client sends the message after its interceptors have
	// returned. To send it within them as well would deliver it twice.
	request bool
}

type inPlaceSendKey struct{ hook *producerHook }

func (p *producerHook) sendInPlace(ctx context.Context, msg *primitive.Message, next primitive.Invoker) (err error) {
	s, kind := &inPlaceSend{message: msg, oneWay: clientcompat.IsOneWay(ctx)}, operation.Send
	switch p.requestMethod(ctx, msg) {
	case "Request":
		return p.refuseRequest(ctx, msg)
	case "RequestAsync":
		s.request, kind = true, operation.Request
	}
	if isWrappedSend(ctx, msg) {
		return p.passOn(ctx, s, next)
	}
	s.send = p.client.startSend(ctx, kind, msg)
	if !s.oneWay && p.hasInnermost {
		s.span.source = nil // an interceptor can fail the call after the callback has reused the message
	}
	s.track()
	s.call(func() { err = p.passOn(ctx, s, next) })
	o := sendOutcomeOf(nil, err)
	o.unfinished = !s.oneWay
	if s.end(o) && !p.hasInnermost {
		s.recycle()
	}
	return err
}

// passOn leaves the swap until no interceptor is left that could replace the
// message's map, send it again or wait.
func (p *producerHook) passOn(ctx context.Context, s *inPlaceSend, next primitive.Invoker) error {
	if !p.hasInnermost {
		return p.swapAndSend(ctx, s, next)
	}
	p.mu.Lock()
	p.underWay = append(p.underWay, s)
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.underWay = slices.DeleteFunc(p.underWay, func(other *inPlaceSend) bool { return other == s })
	}()
	return next(context.WithValue(ctx, inPlaceSendKey{p}, s), s.message, nil)
}

func (p *producerHook) swapInnermost(ctx context.Context, req, reply any, next primitive.Invoker) error {
	if reply == nil {
		if s, ok := ctx.Value(inPlaceSendKey{p}).(*inPlaceSend); ok {
			return p.swapAndSend(ctx, s, next)
		}
		if s := p.onlySendOf(req); s != nil { // an interceptor has replaced the context
			return p.swapAndSend(ctx, s, next)
		}
	}
	return next(ctx, req, reply)
}

func (p *producerHook) onlySendOf(msg any) (only *inPlaceSend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.underWay {
		if s.message == msg {
			if only != nil {
				return nil
			}
			only = s
		}
	}
	return only
}

func (p *producerHook) swapAndSend(ctx context.Context, s *inPlaceSend, next primitive.Invoker) error {
	if s.send != nil {
		nested := !message.TakeTurn(s.message, p.customSelector)
		if !nested {
			defer message.EndTurn(s.message)
		}
		id, restore := s.outgoing.Swap(s.message, s.body)
		s.swappedID.Store(&id)
		// After an async send the message is the callback's, unless an outer send still has it.
		if s.oneWay || (nested || message.IsExposedCopy(s.message)) && !s.request {
			defer restore()
		}
	}
	if s.request {
		return nil
	}
	return next(ctx, s.message, nil)
}
