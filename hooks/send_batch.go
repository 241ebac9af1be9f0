package hooks

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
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
	s.startBatch(ctx, topic, message.DecodeBatch(body), nil, true)
}

// startMessages traces a batch that has yet to be encoded. It encodes it, which
// is cheaper than a copy of each message, unless copies is set.
func (c *client) startMessages(ctx context.Context, msgs []*primitive.Message, copies bool) *send {
	s, topic := c.newSend(), ""
	parts := make([]message.Part, len(msgs))
	for i, msg := range msgs {
		parts[i] = message.Part{Flag: msg.Flag, Body: msg.Body, Properties: msg.GetProperties()}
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
// or vanish, by broker. msgs is nil if the batch has been encoded.
func (s *send) startBatch(ctx context.Context, topic string, parts []message.Part, msgs []*primitive.Message, encode bool) {
	c, size := s.client, 0
	s.creates = slices.Grow(s.creates, len(parts))[:len(parts)]
	traced, metered := 0, c.metrics.measuresSends(ctx)
	for i := range parts {
		size += parts[i].Size()
		var msg *primitive.Message // only if something reads it
		createTopic := topic
		if msgs != nil {
			msg, createTopic = msgs[i], c.WithoutNamespace(msgs[i].Topic)
		} else if c.filter != nil || c.attributes != nil {
			msg = parts[i].Message(topic)
		}
		if c.traces(msg) {
			s.creates[i].init(c, operation.Create, createTopic, metered)
			s.creates[i].readCustomAttributes(msg)
			traced++
		}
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
	for i := range parts {
		var msg *primitive.Message
		if msgs != nil {
			msg = msgs[i]
		}
		s.outgoing.ReadPart(msg, parts[i].Properties)
		room -= s.startCreate(ctx, &s.creates[i], parts[i].Body, max(room/(len(parts)-i), min(room, essentialBytes)))
		if s.inPlace {
			s.outgoing.Mark()
		}
		if encode {
			s.body = parts[i].AppendTo(s.body)
		} else {
			s.addCopy(msg, parts[i].Body)
		}
	}
}

// startCreate starts the span of the message in s.outgoing, if it is traced. It
// returns the bytes of room that the message's id and context take.
func (s *send) startCreate(ctx context.Context, create *operationSpan, body []byte, room int) (growth int) {
	properties, sc := s.outgoing.Properties, s.client.sendContextOf(ctx, &s.outgoing)
	if create.client == nil {
		return s.inject(sc.parent, &sc, room)
	}
	if !message.HasSpan(sc.parent) {
		sc.parent = trace.ContextWithSpan(sc.parent, s.span.span) // so that the batch is one trace
	}
	if properties[message.KeyID] == "" {
		id := message.NewID()
		if size := message.Size(message.KeyID, id); size <= min(room, message.MaxProperties-properties.Size()) {
			properties[message.KeyID], growth = id, size
		}
	}
	create.readMessage(properties.Get, body, false)
	create.Message.ID, create.Links = properties[message.KeyID], sc.links
	create.start(sc.parent)
	s.span.Links = append(s.span.Links, operation.Link{SpanContext: create.SpanContext, MessageID: create.Message.ID})
	return growth + s.inject(create.ctx, &sc, room-growth)
}

// endBatch ends the batch's span first, so that a failure shows even if the queue has
// no room for the rest. Each message's span then gets the batch's outcome.
func (s *send) endBatch(offsetIDs string, records operation.Records, event *keep.Event) {
	started, outcome := s.span.SpanContext.SpanID(), s.span.Outcome
	s.span.end(0, event)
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
		create.Location, create.Outcome, create.Duration = location, outcome, s.span.Start.Add(s.span.Duration).Sub(create.Start)
		create.follow(started, s.span.SpanContext)
		create.end(records, event)
	}
}
