package hooks

import (
	"context"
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
