package message

import (
	"maps"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A Copy is sent in place of the user's message, which so never has our context.
type Copy struct {
	Message primitive.Message

	original *primitive.Message
	kept     *userMap // the original's, if it has a map of ours
	body     []byte   // the copy's, as it was made
	hadID    bool

	// These are set if the user's code can see the copy.
	properties Properties // the copy's first map
	sent       Properties // what was in it
	context    []change
}

// Copies that the user's interceptors or selector can see, and so send themselves.
var exposedCopies sync.Map // *primitive.Message to its *Copy

// IsExposedCopy reports whether msg is a copy that an outer send has yet to send.
func IsExposedCopy(msg *primitive.Message) bool {
	_, ok := exposedCopies.Load(msg)
	return ok
}

// Copy makes c a copy of msg, which takes over o.Properties. exposed says that the
// user's code may read or change it, and not only the client.
func (o *Outgoing) Copy(c *Copy, msg *primitive.Message, body []byte, exposed bool) {
	c.Message = primitive.Message{
		Topic: msg.Topic, Body: body, CompressedBody: msg.CompressedBody, Flag: msg.Flag,
		TransactionId: msg.TransactionId, Batch: msg.Batch, Compress: msg.Compress, Queue: msg.Queue,
	}
	c.Message.WithProperties(o.Properties)
	c.original, c.kept, c.body, c.hadID = msg, o.kept, body, o.Properties[KeyID] != ""
	if exposed {
		c.properties, c.sent, c.context = o.Properties, maps.Clone(o.Properties), slices.Clone(o.changes)
		exposedCopies.Store(&c.Message, c)
	}
}

// WriteBack makes on the original each change that the client or an interceptor
// made to the copy, as they would have done without us. It writes nothing else.
func (c *Copy) WriteBack() {
	from, to := &c.Message, c.original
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

	if c.sent != nil {
		c.writeBackExposed()
		return
	}
	if id := from.GetProperty(KeyID); id != "" && !c.hadID {
		c.write(change{key: KeyID, after: id})
	}
	if from.GetProperty(primitive.PropertyCorrelationID) != "" { // which the client sets for a request
		for _, key := range RequestKeys {
			if value := from.GetProperty(key); value != to.GetProperty(key) {
				c.write(change{key: key, after: value})
			}
		}
	}
}

// writeBackExposed also finds out whether an interceptor gave the copy another map,
// as one does to keep the id out of a shared one.
func (c *Copy) writeBackExposed() {
	exposedCopies.Delete(&c.Message)
	final, want := Properties(c.Message.GetProperties()), Properties(c.Message.GetProperties())
	for _, ours := range c.context { // which leaves the first map only if the copy still has that
		c.Message.RemoveProperty(ours.key)
		delete(want, ours.key)
	}
	// The first map is then ours alone, even if an interceptor has left its send running.
	c.Message.WithProperties(maps.Clone(final))
	if maps.Equal(c.properties, want) {
		c.write(c.sent.changesTo(final)...)
		return
	}
	c.write(c.sent.changesTo(c.properties)...) // what came before the other map
	final.undo(c.context)
	c.original.WithProperties(final)
}

func (c *Copy) write(changes ...change) {
	if apply(c.original, changes...); c.kept != nil {
		c.kept.write(changes...)
	}
}

func update[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

func sameBytes(a, b []byte) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }
