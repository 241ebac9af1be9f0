package hooks

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/isolate"
	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// NewTransactionProducer is [rocketmq.NewTransactionProducer], traced. The half
// message, the local transaction and each check-back are spans of one trace.
// The client gives the listener no context; [Hooks.Extract] does.
func (h *Hooks) NewTransactionProducer(
	listener primitive.TransactionListener, opts ...producer.Option,
) (rocketmq.TransactionProducer, error) {
	p := &transactionProducer{listener: listener}
	var options clientcompat.Options
	inner, err := rocketmq.NewTransactionProducer(tracedListener{p}, h.producerOptions(opts, func(o clientcompat.Options) {
		options = o
		*o.Interceptors() = slices.Insert(*o.Interceptors(), 0, p.intercept)
	})...)
	if err != nil {
		return nil, isolate.Explain(err)
	}
	p.TransactionProducer, p.client = inner, h.newProducerClient(options, 1)
	p.hasInterceptors = len(*options.Interceptors()) > 1
	return p, nil
}

type transactionProducer struct {
	rocketmq.TransactionProducer
	client          *client
	listener        primitive.TransactionListener
	hasInterceptors bool // of the user's, which come after ours
	// The message is all that the client passes to its listener.
	open sync.Map // *primitive.Message to *transaction
}

type transaction struct {
	intercepted bool
	execute     listenerCall    // prepared, if the half message is traced
	half        context.Context // holds the half message's span
	restore     func()          // takes our context off the message
}

type transactionKey struct{}

func (p *transactionProducer) Start() error { return isolate.Explain(p.TransactionProducer.Start()) }

func (p *transactionProducer) SendMessageInTransaction(
	ctx context.Context, msg *primitive.Message,
) (*primitive.TransactionSendResult, error) {
	t := &transaction{restore: func() {}}
	defer func() {
		p.open.CompareAndDelete(msg, t)
		t.restore()
	}()
	result, err := p.TransactionProducer.SendMessageInTransaction(context.WithValue(ctx, transactionKey{}, t), msg)
	if !t.intercepted { // the client refused it outright
		p.client.newSend().start(ctx, operation.Send, msg).end(sendOutcomeOf(nil, err))
	}
	return result, err
}

// intercept traces the half message, whose span ends before the local transaction begins.
func (p *transactionProducer) intercept(ctx context.Context, req, reply any, next primitive.Invoker) (err error) {
	t, ok := ctx.Value(transactionKey{}).(*transaction)
	if !ok {
		return next(ctx, req, reply)
	}
	msg := req.(*primitive.Message)
	message.WriteThrough(msg, message.HalfKeys...)
	s := p.client.startCopy(ctx, operation.Send, msg)
	execute := &t.execute.span
	if t.intercepted = true; s.span.span != nil {
		execute.init(p.client, operation.ExecuteTransaction, s.span.Topic, s.span.metered)
		t.half, execute.Message, execute.Custom = s.span.ctx, s.span.Message, s.span.Custom
	}
	s.callClient(func() { err = next(ctx, s.wire[0], reply) })
	o := sendOutcomeOf(reply.(*primitive.SendResult), err)
	o.readBroker(ctx, p.hasInterceptors)
	execute.Location, t.restore = o.location(), s.endHalfMessage(msg, o)
	execute.Location.HasOffset = false
	p.open.Store(msg, t)
	return err
}

// endHalfMessage ends the send. If the listener is to be asked, it puts the
// context on the user's message, where the listener looks for it.
func (s *send) endHalfMessage(msg *primitive.Message, o sendOutcome) (restore func()) {
	// The client does not ask its listener about a message that may not be safe.
	o.rolledBack = o.result != nil && o.failure.Type != ""
	if s.end(o) {
		defer s.recycle()
	}
	if o.failure.Type != "" {
		return func() {}
	}
	message.TakeTurn(msg)
	defer message.EndTurn(msg)
	_, restore = s.outgoing.PutOn(msg, true)
	return restore
}

type tracedListener struct{ producer *transactionProducer }

func (l tracedListener) ExecuteLocalTransaction(msg *primitive.Message) primitive.LocalTransactionState {
	p := l.producer
	open, _ := p.open.LoadAndDelete(msg)
	t, ok := open.(*transaction)
	if !ok || t.half == nil {
		return p.listener.ExecuteLocalTransaction(msg)
	}
	t.execute.span.Message.ID = msg.GetProperty(message.KeyID)
	return t.execute.run(t.half, msg, func() primitive.LocalTransactionState { return p.listener.ExecuteLocalTransaction(msg) })
}

func (l tracedListener) CheckLocalTransaction(msg *primitive.MessageExt) primitive.LocalTransactionState {
	p, c := l.producer, l.producer.client
	if !c.traces(&msg.Message) {
		return p.listener.CheckLocalTransaction(msg)
	}
	call, reader := new(listenerCall), new(message.Reader)
	ctx := c.extract(context.Background(), reader, &msg.Message)
	call.span.init(c, operation.CheckTransaction, c.WithoutNamespace(msg.Topic), c.metrics.measuresSends(ctx))
	call.span.readStored(msg)
	call.span.Location.HasOffset = false // it is one in the topic of half messages
	return call.run(ctx, &msg.Message, func() primitive.LocalTransactionState { return p.listener.CheckLocalTransaction(msg) })
}

// A listenerCall is one call of either of a listener's methods.
type listenerCall struct {
	running inflight.Operation
	span    operationSpan
}

// run asks the listener. A rollback is an answer like any other, not a failure.
func (l *listenerCall) run(
	ctx context.Context, msg *primitive.Message, ask func() primitive.LocalTransactionState,
) (state primitive.LocalTransactionState) {
	h := l.span.client.Hooks
	l.span.exposed = true
	l.span.start(ctx)
	h.contexts.Store(msg, l.span.ctx)
	defer h.contexts.Delete(msg)
	l.span.begin(&l.running, l)
	guard(l, func() { state = ask() })
	l.end(operation.Outcome{TransactionState: transactionStateOf(state)}, operation.EndTransaction)
	return state
}

func (l *listenerCall) end(o operation.Outcome, records operation.Records) {
	if l.running.Claim() {
		l.span.Outcome = o
		l.span.end(records, new(keep.Event))
		l.running.Done()
	}
}

func (l *listenerCall) fail(o operation.Outcome) { l.end(o, 0) }

func (l *listenerCall) Interrupt() {
	l.span.Outcome.Failure = interrupted
	l.span.end(0, &keep.Event{Final: true})
}

func transactionStateOf(state primitive.LocalTransactionState) operation.TransactionState {
	switch state {
	case primitive.CommitMessageState:
		return operation.Commit
	case primitive.RollbackMessageState:
		return operation.Rollback
	default: // the client's versions spell this constant differently
		return operation.Undecided
	}
}
