package message

import (
	"maps"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// A Copy is sent in place of the user's message, which so never has our context.
type Copy struct {
	Message primitive.Message

	original   *primitive.Message
	exposed    bool
	body       []byte // the copy's, as it was made
	sent       Properties
	replaced   Properties        // the user's context, which is not among sent
	properties map[string]string // the copy's, as it was made
}

// Copy makes c a copy of msg with the properties to send. It reuses c's memory.
func (o *Outgoing) Copy(c *Copy, msg *primitive.Message, body []byte) {
	c.Message = primitive.Message{
		Topic: msg.Topic, Body: body, CompressedBody: msg.CompressedBody, Flag: msg.Flag,
		TransactionId: msg.TransactionId, Batch: msg.Batch, Compress: msg.Compress, Queue: msg.Queue,
	}
	c.original, c.body, c.sent, c.replaced = msg, body, o.AppendWire(c.sent[:0]), o.replaced()
	if c.properties == nil {
		c.properties = make(map[string]string, len(c.sent)+1)
	}
	c.Message.WithProperties(c.sent.addTo(c.properties))
}

func (o *Outgoing) replaced() (replaced Properties) {
	for _, p := range o.Properties {
		if o.replaces(p.Key) {
			replaced = append(replaced, p)
		}
	}
	return replaced
}

// Reset forgets the message. Call it only if nothing can have kept the copy.
func (c *Copy) Reset() {
	clear(c.sent)
	clear(c.properties)
	*c = Copy{sent: c.sent[:0], properties: c.properties}
}

// WriteBack makes on the original each change that the client or an interceptor
// made to the copy, as they would have done without us. It writes nothing else.
func (c *Copy) WriteBack() {
	from, to := &c.Message, c.original
	if c.exposed {
		exposedCopies.Delete(from)
	}
	update(&to.Topic, from.Topic)
	update(&to.Flag, from.Flag)
	update(&to.TransactionId, from.TransactionId)
	update(&to.Batch, from.Batch)
	update(&to.Compress, from.Compress)
	update(&to.Queue, from.Queue)
	if !sameBytes(from.CompressedBody, to.CompressedBody) {
		to.CompressedBody = from.CompressedBody
	}
	if !sameBytes(from.Body, c.body) {
		to.Body = from.Body
	}

	field, lock := clientcompat.Properties(from)
	lock.RLock()
	defer lock.RUnlock()
	// The usual change goes first, which spares the search for others.
	if id := c.properties[KeyID]; id != "" && c.sent.index(KeyID) < 0 {
		c.sent = append(c.sent, Property{KeyID, id})
		apply(to, change{Property: Property{KeyID, id}})
	}
	apply(to, c.sent.changesTo(c.properties)...)
	if !sameMap(*field, c.properties) {
		to.WithProperties(c.withUserContext(*field))
	}
}

// withUserContext returns m or, if m has our context, a map with the user's in its place.
func (c *Copy) withUserContext(m map[string]string) map[string]string {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(m)), isMarked) {
		return m
	}
	m = maps.Clone(m)
	maps.DeleteFunc(m, func(key, _ string) bool { return isMarked(key) })
	return c.replaced.addTo(m)
}

func update[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

func sameBytes(a, b []byte) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }
