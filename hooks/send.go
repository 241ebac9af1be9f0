package hooks

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A send is one request to a broker, with one message or a batch.
type send struct {
	running inflight.Operation
	client  *client
	span    operationSpan   // the message's, or the batch's
	creates []operationSpan // those of a batch's messages

	carried trace.SpanContext // a request's, for its callback, while span may be ending

	outgoing message.Outgoing
	body     []byte // of an encoded batch, with each message's context

	// The client gets copies, unless it will send only the user's own message.
	inPlace      bool
	inPlaceID    atomic.Pointer[string]
	wire         []*primitive.Message
	copies       []message.Copy
	encoded      []*primitive.Message // the user's, where wire is a batch that we encoded
	encodedTopic string
	writtenBack  sync.Once
	holders      atomic.Int32
	wrapped      *wrappedSend
}

var sends = sync.Pool{New: func() any { return new(send) }}

func (c *client) newSend() *send {
	s := sends.Get().(*send)
	s.client = c
	return s
}

// recycle may follow an end that returned true, if no callback has s.
func (s *send) recycle() {
	if s.client.callsUserCode {
		s.wire, s.copies = nil, nil
	}
	s.outgoing.Reset()
	*s = send{outgoing: s.outgoing, creates: emptied(s.creates), wire: emptied(s.wire), copies: emptied(s.copies), encoded: emptied(s.encoded)}
	sends.Put(s)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// release recycles an async send once both its call and its callback are done with it.
func (s *send) release() {
	if s.holders.Add(-1) == 0 {
		s.recycle()
	}
}

// start starts the span of one message, and chooses the context that it will carry.
func (s *send) start(ctx context.Context, kind operation.Kind, msg *primitive.Message) *send {
	c, out := s.client, &s.outgoing
	topic := c.WithoutNamespace(msg.Topic)
	if msg.Batch {
		s.startEncodedBatch(ctx, topic, msg.Body)
		out.Read(msg)
		return s
	}
	out.Read(msg)
	sc := c.sendContextOf(ctx, out)
	s.span.ctx = sc.parent
	if c.traces(msg) {
		if kind == operation.Send && out.Properties[primitive.PropertyMsgType] == "reply" {
			kind = operation.Reply
		}
		s.span.init(c, kind, topic, c.metrics.measuresSends(ctx))
		s.span.readMessage(out.Properties.Get, msg.Body, true)
		s.span.readCustomAttributes(msg)
		s.span.Message.ID, s.span.Links = out.Properties[message.KeyID], sc.links
		s.span.start(sc.parent)
	}
	if kind == operation.Request {
		s.carried = trace.SpanContextFromContext(s.span.ctx)
	}
	s.inject(s.span.ctx, &sc, message.MaxProperties)
	return s
}

// startCopy starts a send of one message, whose copy becomes s.wire.
func (c *client) startCopy(ctx context.Context, kind operation.Kind, msg *primitive.Message) *send {
	s, body := c.newSend().start(ctx, kind, msg), msg.Body
	if s.body != nil {
		body = s.body
	}
	s.addCopy(msg, body)
	return s
}

func (s *send) addCopy(msg *primitive.Message, body []byte) {
	s.copies = append(s.copies, message.Copy{})
	c := &s.copies[len(s.copies)-1]
	s.outgoing.Copy(c, msg, body, s.client.callsUserCode)
	s.wire = append(s.wire, &c.Message)
}

// callClient calls the client with s.wire. Nothing more may be set on the spans.
func (s *send) callClient(f func()) {
	s.span.begin(&s.running, s)
	defer s.writeBack()
	guard(s, f)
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
