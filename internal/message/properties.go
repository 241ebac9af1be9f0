// Package message reads a message's properties, and puts a trace context on it
// without changing how the client, the broker or the program treats it.
//
// Wherever the client will send a copy, the context goes on a [Copy]. Elsewhere
// [Outgoing.PutOn] puts it on the user's own message, with a mark that tells it
// from theirs.
package message

import (
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// MaxProperties is the size up to which we add to a message's properties. The
// broker's limit is 32,767 bytes, and it needs room of its own to retry, delay
// or check back a message: without that room it loses the message.
const MaxProperties = 32767 - 2048

// KeyID is the property that holds a message's id.
const KeyID = primitive.PropertyUniqueClientMessageIdKeyIndex

// Properties is a message's properties at one moment.
type Properties map[string]string

// Get returns a property's value, or "".
func (p Properties) Get(key string) string { return p[key] }

// Size is what the properties take on the wire.
func (p Properties) Size() (size int) {
	for key, value := range p {
		size += Size(key, value)
	}
	return size
}

// Size is what one property takes on the wire.
func Size(key, value string) int { return len(key) + len(value) + 2 }

// Legal reports whether a property is free of the two separators, which would
// cut its value short or make another property of the rest.
func Legal(key, value string) bool {
	legal := func(s string) bool { return strings.IndexByte(s, 1) < 0 && strings.IndexByte(s, 2) < 0 }
	return legal(key) && legal(value)
}

// spelling returns key, unless the properties have it only in another letter case.
func (p Properties) spelling(key string) string {
	if _, ok := p[key]; !ok {
		for other := range p {
			if len(other) == len(key) && strings.EqualFold(other, key) {
				return other
			}
		}
	}
	return key
}

// set takes "" to remove the property, as the client sends none that is empty.
func (p Properties) set(key, value string) {
	if p[key] = value; value == "" {
		delete(p, key)
	}
}

// A change is one property's value before and after. An absent one is empty.
type change struct{ key, before, after string }

// changesTo returns what turns p into next.
func (p Properties) changesTo(next Properties) (changes []change) {
	for key, value := range p {
		if next[key] != value {
			changes = append(changes, change{key, value, next[key]})
		}
	}
	for key, value := range next {
		if p[key] == "" && value != "" {
			changes = append(changes, change{key, "", value})
		}
	}
	return changes
}

// undo reverses those of the changes that still stand.
func (p Properties) undo(changes []change) {
	for _, c := range changes {
		if p[c.key] == c.after {
			p.set(c.key, c.before)
		}
	}
}

func apply(msg *primitive.Message, changes ...change) {
	for _, c := range changes {
		if msg.WithProperty(c.key, c.after); c.after == "" {
			msg.RemoveProperty(c.key)
		}
	}
}
