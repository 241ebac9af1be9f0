// Package message reads a message's properties, and puts a trace context on it
// without changing how the client, the broker or the program treats it.
//
// Messages share maps, and some of the client's readers take no lock. So a
// context goes into a new map: that of a [Copy] wherever the client will send
// one, or else one that [Outgoing.Swap] puts on the user's message.
package message

import (
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// MaxProperties is the size up to which we add to a message's properties. The
// broker's limit is 32,767 bytes, and it needs room of its own to retry, delay
// or check back a message: without that room it loses the message.
const MaxProperties = 32767 - 2048

// KeyID is the property that holds a message's id.
const KeyID = primitive.PropertyUniqueClientMessageIdKeyIndex

// A Property is one of a message's.
type Property struct{ Key, Value string }

// Size is what the property takes on the wire.
func (p Property) Size() int { return len(p.Key) + len(p.Value) + 2 }

// Legal reports whether the property is free of the two separators, which would
// cut its value short or make another property of the rest.
func (p Property) Legal() bool {
	legal := func(s string) bool { return strings.IndexByte(s, 1) < 0 && strings.IndexByte(s, 2) < 0 }
	return legal(p.Key) && legal(p.Value)
}

// Properties is a message's properties at one moment.
type Properties []Property

// Append appends msg's properties to p.
func (p Properties) Append(msg *primitive.Message) Properties {
	field, lock := clientcompat.Properties(msg)
	lock.RLock()
	defer lock.RUnlock()
	return p.appendMap(*field)
}

func (p Properties) appendMap(m map[string]string) Properties {
	if p == nil {
		p = make(Properties, 0, len(m))
	}
	for key, value := range m {
		p = append(p, Property{key, value})
	}
	return p
}

// Get returns a property's value, or "".
func (p Properties) Get(key string) string {
	if i := p.index(key); i >= 0 {
		return p[i].Value
	}
	return ""
}

func (p Properties) index(key string) int {
	for i := range p {
		if p[i].Key == key {
			return i
		}
	}
	return -1
}

// indexFold prefers the key as it is spelled to one in another letter case.
func (p Properties) indexFold(key string) int {
	found := -1
	for i := range p {
		if p[i].Key == key {
			return i
		}
		if equalFold(p[i].Key, key) {
			found = i
		}
	}
	return found
}

func equalFold(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

func (p Properties) with(key, value string) Properties {
	if i := p.index(key); i >= 0 {
		p[i].Value = value
		return p
	}
	return append(p, Property{key, value})
}

func (p Properties) keys() []string {
	keys := make([]string, len(p))
	for i := range p {
		keys[i] = p[i].Key
	}
	return keys
}

// Size is what the properties take on the wire.
func (p Properties) Size() (size int) {
	for i := range p {
		size += p[i].Size()
	}
	return size
}

func (p Properties) toMap() map[string]string { return p.addTo(make(map[string]string, len(p)+1)) }

func (p Properties) addTo(m map[string]string) map[string]string {
	for i := range p {
		m[p[i].Key] = p[i].Value
	}
	return m
}

// FromBroker reports whether the message has been through a broker: these are
// what it gains in a pull, a consume, a check-back or as a reply.
func (p Properties) FromBroker() bool {
	return p.Get(primitive.PropertyMaxOffset) != "" || p.Get(primitive.PropertyConsumeStartTime) != "" ||
		p.Get(primitive.PropertyTranscationCheckTimes) != "" || p.Get(primitive.PropertyReplyMessageArriveTime) != ""
}

// A change sets or removes one property.
type change struct {
	Property
	removed bool
}

// changesTo returns what turns p into m.
func (p Properties) changesTo(m map[string]string) (changes []change) {
	kept := 0
	for _, old := range p {
		value, ok := m[old.Key]
		if ok {
			kept++
		}
		if !ok || value != old.Value {
			changes = append(changes, change{Property{plain(old.Key), value}, !ok})
		}
	}
	if kept < len(m) {
		before := p.toMap()
		for key, value := range m {
			if _, ok := before[key]; !ok {
				changes = append(changes, change{Property: Property{key, value}})
			}
		}
	}
	return changes
}

func (c change) applyTo(m map[string]string) {
	if c.removed {
		delete(m, c.Key)
	} else {
		m[c.Key] = c.Value
	}
}

// changed leaves p as it is.
func (p Properties) changed(c change) Properties {
	p = slices.DeleteFunc(slices.Clone(p), func(old Property) bool { return old.Key == c.Key })
	if c.removed {
		return p
	}
	return append(p, c.Property)
}

// cloneKeys gives each key a new address, in one allocation.
func (p Properties) cloneKeys() {
	var keys strings.Builder
	size := 0
	for i := range p {
		size += len(p[i].Key)
	}
	keys.Grow(size)
	for i := range p {
		keys.WriteString(p[i].Key)
		p[i].Key = keys.String()[keys.Len()-len(p[i].Key):]
	}
}
