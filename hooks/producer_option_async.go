package hooks

import (
	"context"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// An inPlaceSend is an async or one-way send with the option. For those the client
// ignores the message that an interceptor passes on, and sends the user's own.
type inPlaceSend struct {
	*send // nil within a wrapped producer, whose copy has its context
	producerCall
	seenBody []byte
}

type inPlaceSendKey struct{ hook *producerHook }

func (p *producerHook) sendInPlace(ctx context.Context, call producerCall, req any, next primitive.Invoker) (err error) {
	s, kind := &inPlaceSend{producerCall: call, seenBody: call.message.Body}, operation.Send
	switch call.method {
	case "Request":
		return p.refuseRequest(ctx, call.message)
	case "RequestAsync":
		kind = operation.Request
		message.WriteThrough(call.message, message.RequestKeys...)
	}
	if p.hooks.isWrappedSend(ctx, call.message) {
		return p.passOn(ctx, s, req, next)
	}
	s.send = p.client.newSend()
	s.inPlace = true
	s.start(ctx, kind, call.message)
	s.callClient(func() { err = p.passOn(ctx, s, req, next) })
	o := sendOutcomeOf(nil, err)
	o.unfinished = !call.oneWay
	if s.end(o) && !p.hasInnermost {
		s.recycle()
	}
	return err
}

// passOn leaves the message alone until no interceptor is left that could replace the
// message's map, send it again or wait.
func (p *producerHook) passOn(ctx context.Context, s *inPlaceSend, req any, next primitive.Invoker) error {
	if !p.hasInnermost {
		return p.putAndSend(ctx, s, next)
	}
	p.mu.Lock()
	p.underWay = append(p.underWay, s)
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.underWay = slices.DeleteFunc(p.underWay, func(other *inPlaceSend) bool { return other == s })
	}()
	return next(context.WithValue(ctx, inPlaceSendKey{p}, s), req, nil)
}

func (p *producerHook) interceptInnermost(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msg, _ := req.(*primitive.Message)
	if reply != nil || msg == nil {
		return next(ctx, req, reply)
	}
	s, ok := ctx.Value(inPlaceSendKey{p}).(*inPlaceSend)
	if !ok {
		s = p.sendOf(msg) // an interceptor has replaced the context
	}
	return p.putAndSend(ctx, s, next)
}

// sendOf returns the one send of msg. If it cannot tell which, it returns one
// that puts no context on the message, rather than another caller's.
func (p *producerHook) sendOf(msg *primitive.Message) *inPlaceSend {
	p.mu.Lock()
	defer p.mu.Unlock()
	sends := slices.DeleteFunc(slices.Clone(p.underWay), func(s *inPlaceSend) bool { return s.message != msg })
	if len(sends) == 1 {
		return sends[0]
	}
	return &inPlaceSend{send: new(send), message: msg}
}

func (p *producerHook) putAndSend(ctx context.Context, s *inPlaceSend, next primitive.Invoker) error {
	// The client sends a request after its interceptors have returned. To send it
	// within them as well would deliver it twice.
	request := s.method == "RequestAsync"
	if s.send != nil {
		message.TakeTurn(s.message)
		defer message.EndTurn(s.message)
		// After an async send the message is the callback's, unless an outer send still has it.
		if takeOff := s.putContext(request); s.oneWay || message.IsExposedCopy(s.message) && !request {
			defer takeOff()
		}
	}
	if request {
		return nil
	}
	return next(ctx, s.message, nil)
}

func (s *inPlaceSend) putContext(request bool) (takeOff func()) {
	msg, body := s.message, s.message.Body
	if !msg.Batch {
		id, takeOff := s.outgoing.PutOn(msg, request)
		s.inPlaceID.Store(&id)
		return takeOff
	}
	if s.body != nil {
		msg.Body = message.RebaseBatch(s.body, s.seenBody, body)
	}
	return func() { msg.Body = body }
}
