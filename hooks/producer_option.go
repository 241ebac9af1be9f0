package hooks

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

var errRequestWithOption = errors.New("rocketmq-otel: nothing was sent, because the client cannot return a reply " +
	"to Request once it has an interceptor, which ProducerOption is; make this producer with the hooks' NewProducer")

// ProducerOption traces a producer's sends, wherever it stands among the options.
//
// The client tells an option neither the result of an async send nor anything
// of a transaction's listener. With any interceptor it cannot return a reply, so
// Request sends nothing and returns an error. [Hooks.NewProducer] and
// [Hooks.NewTransactionProducer] have none of these limits.
func (h *Hooks) ProducerOption() producer.Option {
	return clientcompat.Option(producer.WithInterceptor(), func(options clientcompat.Options) {
		// Asked now too, because WithTrace fails an async send before we see it.
		warnOfBuiltInTrace(new(options.Client()))
		hook := &producerHook{sync.OnceValues(func() (*client, bool) {
			return h.newProducerClient(options), len(*options.Interceptors()) > 1
		})}
		chain := options.Interceptors()
		without(chain, hook.intercept)
		*chain = append(*chain, hook.intercept)
	})
}

type producerHook struct {
	// load waits for the first send, by when the later options have been applied.
	load func() (c *client, otherInterceptors bool)
}

func (p *producerHook) intercept(ctx context.Context, req, reply any, next primitive.Invoker) (err error) {
	msg, ok := req.(*primitive.Message)
	if !ok || msg == nil {
		return next(ctx, req, reply)
	}
	c, others := p.load()
	topic := c.Local(msg.Topic)
	result, _ := reply.(*primitive.SendResult)

	// The client tells a request from other async sends only by who calls us.
	if result == nil && msg.GetProperty(primitive.PropertyCorrelationID) != "" {
		switch callingMethod() {
		case "Request":
			c.startSend(ctx, opRequest, topic, msg, inPlace).end(answerOf(nil, errRequestWithOption))
			return errRequestWithOption
		case "RequestAsync":
			c.stampRequest(ctx, topic, msg)
			return nil
		}
	}

	var s sending
	var half *single
	if msg.Batch {
		s = c.startEnvelope(ctx, topic, msg)
	} else {
		how := onCopy
		switch {
		case result != nil && isHalf(msg):
			how = inPlace
		case others: // which should get the caller's own message
			how = onSharedLoan
		case result == nil: // only a sync send uses the message that we pass on
			how = onLoan
		}
		one := c.startSend(ctx, opSend, topic, msg, how)
		if s, req = one, one.wire[0]; how == inPlace {
			half = one
		}
	}
	during(s, func() { err = next(ctx, req, reply) })

	ans := interceptedAnswer(ctx, result, err)
	if half != nil && ans.fail.kind == "" {
		half.leaveContext() // for the listener
	}
	s.end(ans)
	return err
}

func interceptedAnswer(ctx context.Context, result *primitive.SendResult, err error) answer {
	ans := answerOf(result, err)
	if result == nil {
		// Not GetMethod, which panics if another interceptor has replaced the context.
		const method primitive.CtxKey = 0
		ans.early = ctx.Value(method) != primitive.SendOneway
	} else if send, ok := primitive.GetProducerCtx(ctx); ok {
		ans.broker = send.BrokerAddr
	}
	return ans
}

// stampRequest prepares a message that the client sends after its interceptors
// have returned. To send it here as well would deliver it twice.
func (c *client) stampRequest(ctx context.Context, topic string, msg *primitive.Message) {
	s := c.startSend(ctx, opRequest, topic, msg, inPlace)
	if msg.GetProperty(propertyID) == "" {
		msg.WithProperty(propertyID, primitive.CreateUniqID()) // as the client is about to
	}
	s.leaveContext()
	s.end(answer{early: true})
}

// callingMethod names the producer's method that is nearest on the stack.
func callingMethod() string {
	var callers [128]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if _, method, ok := strings.Cut(frame.Function, "/producer.(*defaultProducer)."); ok || !more {
			return method
		}
	}
}
