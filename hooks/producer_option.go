package hooks

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// ProducerOption traces a producer's sends, wherever it stands among the options.
//
// The client tells an option neither the result of an async send nor anything
// of a transaction's listener. With any interceptor it cannot return a reply, so
// Request sends nothing and returns an error. [Hooks.NewProducer] and
// [Hooks.NewTransactionProducer] have none of these limits.
func (h *Hooks) ProducerOption() producer.Option {
	return clientcompat.ProducerOption(func(options clientcompat.Options) {
		// Asked now too, because WithTrace fails an async send before we see it.
		warnOfBuiltInTrace(options.Settings())
		if !clientcompat.CanInterceptSends() {
			return
		}
		removeProducerOption(options)
		p, chain := &producerHook{hooks: h, options: options}, options.Interceptors()
		if len(*chain) > 0 {
			*chain = slices.Insert(*chain, 0, p.interceptOutermost)
		}
		*chain = append(*chain, p.intercept)
	})
}

func removeProducerOption(options clientcompat.Options) {
	options.RemoveInterceptors(new(producerHook).intercept, new(producerHook).interceptOutermost)
}

// A producerHook is the option's interceptor. Beside others of the user's it has
// two more parts: interceptOutermost before them all, and interceptInnermost after them.
type producerHook struct {
	hooks   *Hooks
	options clientcompat.Options

	// The first send sets these, by when the later options have been applied.
	loaded       sync.Once
	client       *client
	hasInnermost bool

	mu       sync.Mutex
	underWay []*inPlaceSend // between intercept and interceptInnermost
}

func (p *producerHook) load() {
	p.loaded.Do(func() {
		p.client = p.hooks.newProducerClient(p.options, 1)
		p.hasInnermost = p.options.AppendInterceptor(p.intercept, p.interceptInnermost)
	})
}

func (p *producerHook) intercept(ctx context.Context, req, reply any, next primitive.Invoker) (err error) {
	p.load()
	msg, _ := req.(*primitive.Message)
	result, _ := reply.(*primitive.SendResult)
	switch {
	case msg == nil:
		return next(ctx, req, reply)
	case result == nil:
		return p.sendInPlace(ctx, p.callOf(ctx, msg, nil), req, next)
	case p.hooks.isWrappedSend(ctx, msg):
		return next(ctx, req, reply)
	}
	call := p.callOf(ctx, msg, reply)
	half := call.method == "SendMessageInTransaction"
	if half {
		message.WriteThrough(call.message, message.HalfKeys...)
	}
	s := p.client.startCopy(ctx, operation.Send, msg)
	s.callClient(func() { err = next(ctx, s.wire[0], reply) })
	o := sendOutcomeOf(result, err)
	o.readBroker(ctx, p.hasInnermost)
	if half {
		s.endHalfMessage(call.message, o) // and leave its context there, as an option cannot see the listener return
		return err
	}
	s.endAndRecycle(o)
	return err
}

// readBroker takes the address that a sync send has last tried. Not so after a
// failure of a later interceptor, which may have given up on a send that still runs.
func (o *sendOutcome) readBroker(ctx context.Context, laterInterceptors bool) {
	if call, ok := primitive.GetProducerCtx(ctx); ok && (o.result != nil || !laterInterceptors) {
		o.broker = call.BrokerAddr
	}
}

type needsConstructorError struct{}

func (needsConstructorError) ErrorType() string { return "needs_constructor" }

func (needsConstructorError) Error() string {
	return "rocketmq-otel: nothing was sent, because the client cannot return a reply to Request once it has an " +
		"interceptor, which ProducerOption is; make this producer with the hooks' NewProducer"
}

// A producerCall is what only the outermost interceptor can know for sure: another
// may pass on a different message or context, or go on in another goroutine.
type producerCall struct {
	message *primitive.Message
	method  string // the producer's, if it may be Request, RequestAsync or SendMessageInTransaction
	oneWay  bool
}

type producerCallKey struct{ hook *producerHook }

func (p *producerHook) callOf(ctx context.Context, msg *primitive.Message, reply any) producerCall {
	if call, ok := ctx.Value(producerCallKey{p}).(producerCall); ok {
		return call
	}
	return readCall(ctx, msg, reply)
}

func readCall(ctx context.Context, msg *primitive.Message, reply any) producerCall {
	call := producerCall{message: msg}
	if call.oneWay = reply == nil && clientcompat.IsOneWay(ctx); reply != nil && msg.GetProperty(primitive.PropertyTransactionPrepared) != "" {
		call.method = clientcompat.CalledBy("SendMessageInTransaction")
	} else if reply == nil && msg.GetProperty(primitive.PropertyCorrelationID) != "" {
		call.method = clientcompat.CalledBy("Request", "RequestAsync", "SendAsync", "SendOneWay")
	}
	return call
}

func (p *producerHook) interceptOutermost(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msg, _ := req.(*primitive.Message)
	if msg == nil {
		return next(ctx, req, reply)
	}
	call := readCall(ctx, msg, reply)
	if call.method == "Request" {
		p.load()
		return p.refuseRequest(ctx, msg)
	}
	return next(context.WithValue(ctx, producerCallKey{p}, call), req, reply)
}

func (p *producerHook) refuseRequest(ctx context.Context, msg *primitive.Message) error {
	if !p.hooks.isWrappedSend(ctx, msg) {
		p.client.newSend().start(ctx, operation.Request, msg).end(sendOutcomeOf(nil, needsConstructorError{}))
	}
	return needsConstructorError{}
}
