package hooks

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

const (
	// essentialBytes holds an id and a context without baggage. When a batch is
	// near its limit, that goes to as many messages as possible.
	essentialBytes = 256
	// usualGrowth is what an id and a traceparent take.
	usualGrowth = 112
)

// startEncodedBatch traces a batch that the client, or the user, has encoded already.
func (s *send) startEncodedBatch(ctx context.Context, topic string, body []byte) {
	parts := message.DecodeBatch(body)
	var msgs []*primitive.Message
	if s.client.filter != nil || s.client.attributes != nil {
		for i := range parts {
			msgs = append(msgs, parts[i].Message(topic))
		}
	}
	s.startBatch(ctx, topic, parts, msgs, true)
}

// startMessages traces a batch that has yet to be encoded. It encodes it, which
// is cheaper than a copy of each message, unless copies is set.
func (c *client) startMessages(ctx context.Context, msgs []*primitive.Message, copies bool) *send {
	s, topic := c.newSend(), ""
	parts, properties := make([]message.Part, len(msgs)), make(message.Properties, 0, 2*len(msgs))
	for i, msg := range msgs {
		s.outgoing.Read(msg)
		properties = append(properties, s.outgoing.Properties...)
		parts[i] = message.Part{Flag: msg.Flag, Body: msg.Body, Properties: properties[len(properties)-len(s.outgoing.Properties):]}
		topic = msgs[0].Topic
		copies = copies || msg.Topic != topic // so that the client refuses them
	}
	encode := !copies && len(msgs) > 0
	if !encode {
		s.copies = slices.Grow(s.copies, len(msgs)) // s.wire will point into it
	}
	s.startBatch(ctx, c.WithoutNamespace(topic), parts, msgs, encode)
	if encode {
		s.wire = append(s.wire, &primitive.Message{Topic: topic, Queue: msgs[0].Queue, Body: s.body, Batch: true})
		s.encoded, s.encodedTopic = append(s.encoded, msgs...), topic
	}
	return s
}

// startBatch gives each part an id and a context of its own, in s.body or in a
// copy. Neither may go on the batch itself, whose properties override the parts'
// or vanish, by broker. msgs is empty if nothing needs the parts as messages.
func (s *send) startBatch(ctx context.Context, topic string, parts []message.Part, msgs []*primitive.Message, encode bool) {
	c, size := s.client, 0
	s.creates = slices.Grow(s.creates, len(parts))[:len(parts)]
	traced, metered := 0, c.metrics.measuresSends(ctx)
	for i := range parts {
		size += parts[i].Size()
		switch {
		case len(msgs) == 0:
			s.creates[i].init(c, operation.Create, topic, metered)
		case c.traces(msgs[i]):
			s.creates[i].init(c, operation.Create, c.WithoutNamespace(msgs[i].Topic), metered)
			s.creates[i].source = msgs[i]
		default:
			continue
		}
		traced++
	}
	if traced > 0 || len(parts) == 0 {
		s.span.init(c, operation.SendBatch, topic, metered)
		s.span.BatchCount = len(parts)
		s.span.start(ctx)
		s.span.Links = make([]operation.Link, 0, traced)
	}
	if encode && len(parts) > 0 {
		s.body = make([]byte, 0, size+usualGrowth*len(parts))
	}

	room := message.MaxBatchBytes - size
	var wire message.Properties
	for i, part := range parts {
		s.outgoing.Reset()
		s.outgoing.Properties = append(s.outgoing.Properties, part.Properties...)
		room -= s.startCreate(ctx, &s.creates[i], part.Body, max(room/(len(parts)-i), min(room, essentialBytes)))
		if encode {
			wire = s.outgoing.AppendWire(wire[:0])
			part.Properties = wire
			s.body = part.AppendTo(s.body)
		} else {
			s.addCopy(msgs[i], part.Body)
		}
	}
	s.outgoing.Reset()
}

// startCreate starts the span of the message in s.outgoing, if it is traced. It
// returns the bytes of room that the message's id and context take.
func (s *send) startCreate(ctx context.Context, create *operationSpan, body []byte, room int) (growth int) {
	c, out := s.client, &s.outgoing
	sc := c.sendContextOf(ctx, out)
	if own := trace.SpanContextFromContext(sc.own); own.IsValid() && out.RemoveLeftContext(own.SpanID()) {
		sc = c.sendContextOf(ctx, out)
	}
	if create.client == nil {
		return c.inject(sc.parent, &sc, out, room)
	}
	if !message.HasSpan(sc.parent) {
		sc.parent = trace.ContextWithSpan(sc.parent, s.span.span) // so that the batch is one trace
	}
	create.readMessage(out.Properties, body, false)
	if create.Message.ID == "" {
		id := message.Property{Key: message.KeyID, Value: message.NewID()}
		if id.Size() <= min(room, message.MaxProperties-create.Message.PropertiesBytes) {
			out.Properties, create.Message.ID, growth = append(out.Properties, id), id.Value, id.Size()
		}
	}
	create.Links = sc.links
	create.start(sc.parent)
	s.span.Links = append(s.span.Links, operation.Link{SpanContext: create.SpanContext, MessageID: create.Message.ID})
	return growth + c.inject(create.ctx, &sc, out, room-growth)
}

// endCreates gives each message's span the batch's outcome, and returns their number.
func (s *send) endCreates(offsetIDs string, records operation.Records) (ended int) {
	for i := range s.creates {
		create, location := &s.creates[i], s.span.Location
		location.OffsetID, offsetIDs, _ = strings.Cut(offsetIDs, ",")
		location.Offset += int64(i)
		if create.span == nil {
			continue
		}
		if create.Message.ID == "" {
			create.Message.ID = location.OffsetID // which is then what its consumer sees
		}
		create.Location, create.Outcome = location, s.span.Outcome
		create.end(records)
		ended++
	}
	return ended
}
