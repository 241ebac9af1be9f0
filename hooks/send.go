package hooks

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A send is one request to a broker, with one message or a batch.
type send struct {
	runningOperation
	client  *client
	span    operationSpan   // the message's, or the batch's
	creates []operationSpan // those of a batch's messages

	carried trace.SpanContext // a request's, for its callback, while span may be ending

	outgoing message.Outgoing
	body     []byte // of an encoded batch, with each message's context

	// The client gets either copies, or the user's message after a swap.
	wire         []*primitive.Message
	copies       []message.Copy
	encoded      []*primitive.Message // the user's, where wire is a batch that we encoded
	encodedTopic string
	writtenBack  sync.Once
	swappedID    atomic.Pointer[string]
	holders      atomic.Int32
	wrapped      *wrappedSend
}

var sends = sync.Pool{New: func() any { return new(send) }}

func (c *client) newSend() *send {
	s := sends.Get().(*send)
	s.client, s.owner = c, s
	return s
}

// recycle may follow an end that returned true, if no callback has s.
func (s *send) recycle() {
	if s.client.callsUserCode {
		s.wire, s.copies = nil, nil
	}
	for i := range s.copies {
		s.copies[i].Reset()
	}
	clear(s.wire)
	clear(s.encoded)
	clear(s.creates)
	s.outgoing.Reset()
	outgoing, creates, wire, encoded, copies := s.outgoing, s.creates[:0], s.wire[:0], s.encoded[:0], s.copies[:0]
	*s = send{}
	s.outgoing, s.creates, s.wire, s.encoded, s.copies = outgoing, creates, wire, encoded, copies
	sends.Put(s)
}

// release recycles an async send once both its call and its callback are done with it.
func (s *send) release() {
	if s.holders.Add(-1) == 0 {
		s.recycle()
	}
}

// startSend starts the span of one message, and chooses the context that it will carry.
func (c *client) startSend(ctx context.Context, kind operation.Kind, msg *primitive.Message) *send {
	s, topic := c.newSend(), c.WithoutNamespace(msg.Topic)
	body := s.outgoing.Read(msg)
	if msg.Batch {
		s.startEncodedBatch(ctx, topic, body)
		return s
	}
	sc := c.sendContextOf(ctx, &s.outgoing)
	s.span.ctx = sc.parent
	if c.traces(msg) {
		if kind == operation.Send && s.outgoing.Properties.Get(primitive.PropertyMsgType) == "reply" {
			kind = operation.Reply
		}
		s.span.init(c, kind, topic, c.metrics.measuresSends(ctx))
		s.span.readMessage(s.outgoing.Properties, body, true)
		s.span.source, s.span.Links = msg, sc.links
		if s.span.start(sc.parent); s.span.SpanContext.SpanID() != s.span.Parent.SpanID() {
			s.outgoing.SpanID = s.span.SpanContext.SpanID()
		}
	}
	if kind == operation.Request {
		s.carried = trace.SpanContextFromContext(s.span.ctx)
	}
	c.inject(s.span.ctx, &sc, &s.outgoing, message.MaxProperties)
	return s
}

// track comes once nothing more is set on the spans, as Drain may then end them.
func (s *send) track() {
	if s.span.observed() {
		s.client.running.add(&s.runningOperation)
	}
}

// releaseSources is for a send that may end after the user has reused its
// messages. A failure that is kept then could no longer show them to WithAttributes.
func (s *send) releaseSources() {
	release := func(span *operationSpan) {
		if span.span != nil && s.client.keepFailures > 0 {
			span.readCustomAttributes()
		}
		span.source = nil
	}
	release(&s.span)
	for i := range s.creates {
		release(&s.creates[i])
	}
}

// useCopy makes s.wire a copy of the message that s was started with.
func (s *send) useCopy(msg *primitive.Message) {
	body := msg.Body
	if s.body != nil {
		body = s.body
	}
	if s.addCopy(msg, body); s.client.callsUserCode {
		s.copies[0].Expose()
	}
	if s.span.source != nil {
		s.span.source = s.wire[0] // which the user cannot have reused by the time a reply comes
	}
}

func (s *send) addCopy(msg *primitive.Message, body []byte) {
	if n := len(s.copies); n < cap(s.copies) {
		s.copies = s.copies[:n+1] // and reuse its memory
	} else {
		s.copies = append(s.copies, message.Copy{})
	}
	c := &s.copies[len(s.copies)-1]
	s.outgoing.Copy(c, msg, body)
	s.wire = append(s.wire, &c.Message)
}

// writeBack leaves the user's messages as the client alone would have. It must
// come before the user has them again: in a callback, or when the call returns.
func (s *send) writeBack() {
	s.writtenBack.Do(func() {
		if s.wrapped != nil {
			s.wrapped.end()
		}
		for i := range s.copies {
			s.copies[i].WriteBack()
		}
		for _, msg := range s.encoded {
			if namespace := s.client.Namespace; namespace != "" && s.wire[0].Topic != s.encodedTopic {
				msg.Topic = namespace + "%" + msg.Topic
			}
		}
	})
}

// callClient calls the client with s.wire.
func (s *send) callClient(f func()) {
	defer s.writeBack()
	s.call(f)
}

// A sendOutcome is how a send ended. With neither result nor failure it claims nothing.
type sendOutcome struct {
	result     *primitive.SendResult
	failure    operation.Failure
	broker     string // the address that was tried, if the client tells
	sent       bool   // despite the failure, which came later
	unfinished bool   // the client goes on without us, so the duration is unknown
	rolledBack bool
	reply      []operation.Link
}

func sendOutcomeOf(result *primitive.SendResult, err error) sendOutcome {
	if err != nil || result == nil || sendResultName(result.Status) == "" {
		return sendOutcome{failure: failureOf(err)}
	}
	o := sendOutcome{result: result}
	if result.Status != primitive.SendOK {
		o.failure = operation.Failure{
			Type: sendResultName(result.Status), Description: "the broker took the message, but may not have stored it safely",
		}
	}
	return o
}

// location returns where the message went, or the first of a batch.
func (o *sendOutcome) location() operation.Location {
	if o.result == nil {
		return operation.Location{Broker: o.broker}
	}
	l := locationOf(o.broker, o.result.MessageQueue)
	l.OffsetID, _, _ = strings.Cut(o.result.OffsetMsgID, ",")
	l.Region, l.Offset, l.HasOffset = o.result.RegionID, o.result.QueueOffset, true
	return l
}

// Results are spelled as in RocketMQ's Java client and its tools.
func sendResultName(status primitive.SendStatus) string {
	switch status {
	case primitive.SendOK:
		return "SEND_OK"
	case primitive.SendFlushDiskTimeout:
		return "FLUSH_DISK_TIMEOUT"
	case primitive.SendFlushSlaveTimeout:
		return "FLUSH_SLAVE_TIMEOUT"
	case primitive.SendSlaveNotAvailable:
		return "SLAVE_NOT_AVAILABLE"
	default:
		return ""
	}
}

// end ends the spans, and reports whether this call was the first to.
func (s *send) end(o sendOutcome) bool {
	if !s.claim() {
		return false
	}
	s.finish(&o)
	s.remove()
	return true
}

func (s *send) abort(failure operation.Failure) {
	if failure.Type == operation.Interrupted {
		s.span.source = nil // which another goroutine is sending
		for i := range s.creates {
			s.creates[i].source = nil
		}
	}
	s.finish(&sendOutcome{failure: failure})
}

func (s *send) finish(o *sendOutcome) {
	span := &s.span
	if span.span == nil {
		return
	}
	span.Outcome.Failure, span.Outcome.Sent, span.Location = o.failure, o.sent, o.location()
	offsetIDs := ""
	if o.result != nil {
		span.Outcome.Result, offsetIDs = sendResultName(o.result.Status), o.result.OffsetMsgID
	}
	records, messages := operation.Pub, 1
	if o.failure.Type == operation.Interrupted {
		records = 0 // a record has no way to say that the outcome is unknown
	}
	if span.Kind == operation.SendBatch {
		messages, records = s.endCreates(offsetIDs, records), 0
	} else {
		s.readSentMessage(o.result)
		span.Links = append(span.Links, o.reply...)
	}
	if o.rolledBack {
		span.Outcome.TransactionState, records = operation.Rollback, records|operation.EndTransaction
	}
	span.count(s.client.metrics.sent, messages, o.failure)
	if !o.unfinished || o.failure.Type != "" {
		span.recordDuration(s.client.metrics.operationDuration, o.failure)
	}
	span.end(records)
}

// readSentMessage takes the ids that the client added, without touching the user's message.
func (s *send) readSentMessage(result *primitive.SendResult) {
	m := &s.span.Message
	switch swapped := s.swappedID.Load(); {
	case result != nil && result.MsgID != "":
		m.ID = result.MsgID
	case swapped != nil:
		m.ID = *swapped
	case len(s.wire) > 0:
		m.ID = s.wire[0].GetProperty(message.KeyID)
	}
	if s.span.Kind == operation.Request && len(s.wire) > 0 {
		m.CorrelationID = s.wire[0].GetProperty(primitive.PropertyCorrelationID)
	}
	// The offset of a message that is held back is one in a system topic.
	if m.Type == operation.TypeDelay || m.Type == operation.TypeTransaction {
		s.span.Location.HasOffset = false
	}
}
