package message

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// A swap is a map of ours on a user's message. It may stay there, so it holds what
// the next send needs to see the message as it would be without us.
type swap struct {
	ours            map[string]string
	sent            Properties // its keys have addresses of their own; see setSince
	added, replaced Properties
	users           map[string]string // which the user may still change
	usersBefore     Properties
	body, usersBody []byte // of an encoded batch
	spanID          trace.SpanID
}

// RemoveLeftContext is Read for a message of a batch that the client has encoded,
// which leaves only its span's id to tell a context that we left on it. It reports
// whether the context was one.
func (o *Outgoing) RemoveLeftContext(spanID trace.SpanID) bool {
	if !anySwaps.Load() || o.Properties.FromBroker() {
		return false
	}
	swaps.Lock()
	key := swaps.bySpan[spanID]
	s := swaps.byMessage[key]
	swaps.Unlock()
	if s == nil { // the properties are a copy, and their message has been sent again or is gone
		if left, id := leftSpan(spanID); left.Load() != id {
			return false
		}
		o.Properties = slices.DeleteFunc(o.Properties, func(p Property) bool { return o.replaces(p.Key) })
		o.stale = nil
		return true
	}
	if msg := key.Value(); msg != nil {
		_, lock := clientcompat.Properties(msg)
		lock.RLock()
		defer lock.RUnlock()
	}
	current := o.Properties.toMap()
	for _, p := range s.added {
		if current[p.Key] == p.Value {
			current[p.Key] = p.Value // with its marked key
		}
	}
	o.stale = nil
	o.read(current, s)
	return true
}

// Read takes msg's properties, and returns its body, as they would be without us.
func (o *Outgoing) Read(msg *primitive.Message) (body []byte) {
	field, lock := clientcompat.Properties(msg)
	lock.RLock()
	s := swapOf(msg, *field)
	o.read(*field, s)
	body, changes := s.originalBody(msg), s.clientChanges()
	lock.RUnlock()
	apply(msg, changes...)
	return body
}

// clientChanges returns what the client has just set for a transaction or a
// request. Without our map in the way, it would have set that in the user's.
func (s *swap) clientChanges() (changes []change) {
	if s == nil || s.ours[primitive.PropertyTransactionPrepared]+s.ours[primitive.PropertyCorrelationID] == "" {
		return nil
	}
	set := s.setSince()
	for _, key := range []string{
		primitive.PropertyTransactionPrepared, primitive.PropertyProducerGroup,
		primitive.PropertyCorrelationID, primitive.PropertyMessageReplyToClient, primitive.PropertyMessageTTL,
	} {
		if set[key] {
			changes = append(changes, change{Property: Property{key, s.ours[key]}})
		}
	}
	return changes
}

func (s *swap) originalBody(msg *primitive.Message) []byte {
	if s != nil && s.body != nil && sameBytes(s.body, msg.Body) {
		return s.usersBody
	}
	return msg.Body
}

func (o *Outgoing) read(current map[string]string, s *swap) {
	o.Properties = slices.DeleteFunc(o.Properties[:0].appendMap(current), func(p Property) bool { return isMarked(p.Key) })
	if s == nil {
		return
	}
	m, untouched := o.Properties.toMap(), true
	for _, p := range s.added {
		if current[p.Key] != p.Value {
			untouched = false
		} else if !isMarked(p.Key) { // a field that its propagator does not list
			delete(m, p.Key)
		}
	}
	for _, p := range s.replaced {
		if _, set := m[p.Key]; !set && (untouched || current[p.Key] != "") {
			m[p.Key] = p.Value
		}
	}
	if changes := s.usersBefore.changesTo(s.users); len(changes) > 0 {
		set := s.setSince()
		for _, c := range changes {
			if !set[c.Key] {
				c.applyTo(m)
			}
		}
	}
	o.Properties = o.Properties[:0].appendMap(m)
}

// setSince returns the keys that were set through the message since the swap, even
// to the value that they had. They outrank changes to the user's map: the client
// sets some just before a send, whatever the user has cleared.
func (s *swap) setSince() map[string]bool {
	set, sent := map[string]bool{}, map[*byte]bool{}
	for _, p := range s.sent {
		sent[unsafe.StringData(p.Key)] = true
	}
	for key := range s.ours {
		set[key] = !sent[unsafe.StringData(key)]
	}
	return set
}

// apply makes changes that the client, or the user's own code, would have made to msg.
func apply(msg *primitive.Message, changes ...change) {
	if len(changes) == 0 {
		return
	}
	field, lock := clientcompat.Properties(msg)
	lock.Lock()
	defer lock.Unlock()
	applyLocked(field, swapOf(msg, *field), changes...)
}

func applyLocked(field *map[string]string, s *swap, changes ...change) {
	if *field == nil {
		*field = map[string]string{}
	}
	for _, c := range changes {
		if s != nil {
			c.applyTo(s.users)
			c.Key = strings.Clone(c.Key)
			s.usersBefore, s.sent = s.usersBefore.changed(c), s.sent.changed(c)
		}
		c.applyTo(*field)
	}
}

// Swap gives msg a new map with the properties to send, and body if that is not
// nil. It returns the message's id, and a function that undoes the swap. The
// caller must have the message's turn; see [TakeTurn].
func (o *Outgoing) Swap(msg *primitive.Message, body []byte) (id string, restore func()) {
	field, lock := clientcompat.Properties(msg)
	lock.Lock()
	defer lock.Unlock()
	earlier := swapOf(msg, *field)
	o.read(*field, earlier) // again, as an interceptor or another goroutine may have changed it

	// The client is about to add an id. Afterwards the message may be the callback's.
	var newID []change
	if id = o.Properties.Get(KeyID); id == "" && !msg.Batch {
		id = primitive.CreateUniqID()
		o.Properties, newID = o.Properties.with(KeyID, id), []change{{Property: Property{KeyID, id}}}
	}
	applyLocked(field, earlier, newID...)
	if earlier == nil && body == nil && len(o.added)+len(o.stale) == 0 && len(o.Properties) == len(*field) {
		return id, func() {}
	}

	sent, before, bodyBefore := o.AppendWire(make(Properties, 0, len(o.Properties)+len(o.added))), *field, msg.Body
	sent[:len(sent)-len(o.added)].cloneKeys()
	s := &swap{ours: sent.toMap(), sent: sent, added: slices.Clone(o.added), replaced: o.replaced(), users: before, spanID: o.SpanID}
	if earlier != nil {
		s.users = earlier.users
	}
	s.usersBefore = make(Properties, 0, len(s.users)).appendMap(s.users)
	if body != nil {
		s.body, s.usersBody, msg.Body = body, earlier.originalBody(msg), body
	}
	clientcompat.StoreProperties(field, s.ours)
	setSwap(msg, s)

	return id, func() {
		lock.Lock()
		defer lock.Unlock()
		if body != nil && sameBytes(msg.Body, body) {
			msg.Body = bodyBefore
		}
		if sameMap(*field, s.ours) {
			clientcompat.StoreProperties(field, before)
			setSwap(msg, earlier)
			applyLocked(field, earlier, sent.changesTo(s.ours)...)
		}
	}
}
