package hooks

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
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
			*chain = slices.Insert(*chain, 0, p.detectRequest)
		}
		*chain = append(*chain, p.intercept)
	})
}

func removeProducerOption(options clientcompat.Options) {
	options.RemoveInterceptors(new(producerHook).intercept, new(producerHook).detectRequest)
}

// A producerHook is the option's interceptor. Beside others of the user's it has
// two more parts: detectRequest before them all, and swapInnermost after them.
type producerHook struct {
	hooks   *Hooks
	options clientcompat.Options

	// The first send sets these, by when the later options have been applied.
	loaded         sync.Once
	client         *client
	customSelector bool
	hasInnermost   bool

	mu       sync.Mutex
	underWay []*inPlaceSend // between intercept and swapInnermost
}

func (p *producerHook) load() {
	p.loaded.Do(func() {
		p.client, p.customSelector = p.hooks.newProducerClient(p.options, 1), p.options.HasCustomSelector()
		p.hasInnermost = p.options.AppendInterceptor(p.intercept, p.swapInnermost)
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
		return p.sendInPlace(ctx, msg, next)
	case isWrappedSend(ctx, msg):
		return next(ctx, req, reply)
	}
	s := p.client.startSend(ctx, operation.Send, msg)
	s.useCopy(msg)
	s.track()
	s.call(func() { err = next(ctx, s.wire[0], reply) })

	o := interceptedOutcome(ctx, result, err)
	if s.outgoing.Properties.Get(primitive.PropertyTransactionPrepared) != "" && clientcompat.InTransaction() {
		s.endHalfMessage(msg, o) // and leave its context there, as an option cannot see the listener return
	} else if s.end(o) {
		s.recycle()
	}
	return err
}

func interceptedOutcome(ctx context.Context, result *primitive.SendResult, err error) sendOutcome {
	o := sendOutcomeOf(result, err)
	if call, ok := primitive.GetProducerCtx(ctx); ok {
		o.broker = call.BrokerAddr
	}
	return o
}

type needsConstructorError struct{}

func (needsConstructorError) ErrorType() string { return "needs_constructor" }

func (needsConstructorError) Error() string {
	return "rocketmq-otel: nothing was sent, because the client cannot return a reply to Request once it has an " +
		"interceptor, which ProducerOption is; make this producer with the hooks' NewProducer"
}

// requestMethod returns "Request" or "RequestAsync" if one of them is sending msg.
func (p *producerHook) requestMethod(ctx context.Context, msg *primitive.Message) string {
	if msg.GetProperty(primitive.PropertyCorrelationID) == "" {
		return ""
	}
	if method, ok := ctx.Value(requestMethodKey{p}).(string); ok {
		return method
	}
	return clientcompat.CallingMethod()
}

type requestMethodKey struct{ hook *producerHook }

// detectRequest looks at the stack before another interceptor can leave it.
func (p *producerHook) detectRequest(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msg, _ := req.(*primitive.Message)
	if reply != nil || msg == nil || msg.GetProperty(primitive.PropertyCorrelationID) == "" {
		return next(ctx, req, reply)
	}
	method := clientcompat.CallingMethod()
	if method == "Request" {
		p.load()
		return p.refuseRequest(ctx, msg)
	}
	return next(context.WithValue(ctx, requestMethodKey{p}, method), req, reply)
}

func (p *producerHook) refuseRequest(ctx context.Context, msg *primitive.Message) error {
	if !isWrappedSend(ctx, msg) {
		p.client.startSend(ctx, operation.Request, msg).end(sendOutcomeOf(nil, needsConstructorError{}))
	}
	return needsConstructorError{}
}
