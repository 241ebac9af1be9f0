package hooks

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/carry"
	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/record"
)

// NewTransactionProducer is [rocketmq.NewTransactionProducer], traced. The half
// message, the local transaction and each check-back are spans of one trace.
// The listener gets no context from the client; propagation.Extract finds the
// trace on its message.
func (h *Hooks) NewTransactionProducer(
	listener primitive.TransactionListener, opts ...producer.Option,
) (rocketmq.TransactionProducer, error) {
	p := new(transactionProducer)
	var options clientcompat.Options
	inner, err := rocketmq.NewTransactionProducer(tracedListener{listener, p}, h.producerOptions(opts, func(o clientcompat.Options) {
		options = o
		*o.Interceptors() = slices.Insert(*o.Interceptors(), 0, p.intercept)
	})...)
	if err != nil {
		return nil, explain(err)
	}
	p.TransactionProducer, p.client = inner, h.newProducerClient(options)
	return p, nil
}

type transactionProducer struct {
	rocketmq.TransactionProducer
	client *client
	// The message is all that the client passes to its interceptor and listener.
	open sync.Map // *primitive.Message to *single
}

func (p *transactionProducer) Start() error { return explain(p.TransactionProducer.Start()) }

func (p *transactionProducer) SendMessageInTransaction(
	ctx context.Context, msg *primitive.Message,
) (result *primitive.TransactionSendResult, err error) {
	s := p.client.startSend(ctx, opSend, p.client.Local(msg.Topic), msg, inPlace)
	s.keep = true
	s.facts.kind, s.facts.delayLevel, s.facts.deliverAt = typeTransaction, 0, 0
	p.open.Store(msg, s)
	defer func() {
		p.open.Delete(msg)
		carry.Apply(msg, s.undo)
	}()
	during(s, func() { result, err = p.TransactionProducer.SendMessageInTransaction(ctx, msg) })
	s.end(answerOf(nil, err)) // if the client refused it before its interceptors
	return result, err
}

func (p *transactionProducer) sendOf(msg *primitive.Message) *single {
	s, _ := p.open.Load(msg)
	half, _ := s.(*single)
	return half
}

// intercept ends the half message's span before the local transaction begins.
func (p *transactionProducer) intercept(ctx context.Context, req, reply any, next primitive.Invoker) error {
	err := next(ctx, req, reply)
	msg, _ := req.(*primitive.Message)
	result, _ := reply.(*primitive.SendResult)
	if s := p.sendOf(msg); s != nil {
		s.end(interceptedAnswer(ctx, result, err))
	}
	return err
}

type tracedListener struct {
	inner    primitive.TransactionListener
	producer *transactionProducer
}

func (l tracedListener) ExecuteLocalTransaction(msg *primitive.Message) primitive.LocalTransactionState {
	s := l.producer.sendOf(msg)
	if s == nil || s.span == nil {
		return l.inner.ExecuteLocalTransaction(msg)
	}
	c := l.producer.client
	a := c.begin(s.ctx, c.siteOf(opExecute, s.site.topic))
	return c.decide(&a, &s.facts, false, func() primitive.LocalTransactionState { return l.inner.ExecuteLocalTransaction(msg) })
}

func (l tracedListener) CheckLocalTransaction(msg *primitive.MessageExt) primitive.LocalTransactionState {
	c := l.producer.client
	if !c.traces(&msg.Message) {
		return l.inner.CheckLocalTransaction(msg)
	}
	a := c.begin(c.extract(context.Background(), &msg.Message), c.siteOf(opCheck, c.Local(msg.Topic)))
	var f facts
	c.readStored(&f, &a, msg)
	f.hasOffset = false // it is one in the topic of half messages
	return c.decide(&a, &f, true, func() primitive.LocalTransactionState { return l.inner.CheckLocalTransaction(msg) })
}

// decide runs one of the listener's methods. A rollback is an answer like any
// other, not a failure.
func (c *client) decide(a *activity, f *facts, check bool, ask func() primitive.LocalTransactionState) (state primitive.LocalTransactionState) {
	watch(func() { state = ask() }, func(fail failure) { c.endSpan(a, f, fail) })
	if a.recorder != nil {
		e := c.event(record.EndTransaction, a, f)
		e.State, e.FromCheck = state, check
		a.recorder.Record(e)
	}
	c.endSpan(a, f, failure{}, keyState.String(stateName(state)))
	return state
}
