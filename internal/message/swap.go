package message

import (
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// A swap is a map of ours on a user's message. It may stay there, so it holds what
// the next send needs to see the message as it would be without us.
type swap struct {
	ours            map[string]string
	added, replaced Properties
	users           map[string]string // which the user may still change
	usersBefore     Properties
	body, usersBody []byte // of an encoded batch
	spanID          trace.SpanID
}

// swaps holds one entry for a message for as long as that lives, however often it
// is sent. The message's lock guards a swap's contents.
var swaps = struct {
	sync.Mutex
	byMessage map[weak.Pointer[primitive.Message]]*swap
	bySpan    map[trace.SpanID]weak.Pointer[primitive.Message]
}{byMessage: map[weak.Pointer[primitive.Message]]*swap{}, bySpan: map[trace.SpanID]weak.Pointer[primitive.Message]{}}

var anySwaps atomic.Bool

// setSwap takes nil for a message that has the user's map again.
func setSwap(msg *primitive.Message, s *swap) {
	key := weak.Make(msg)
	swaps.Lock()
	defer swaps.Unlock()
	if known := forgetSpan(key); !known {
		anySwaps.Store(true)
		runtime.AddCleanup(msg, forgetMessage, key)
	}
	if swaps.byMessage[key] = s; s != nil && s.spanID.IsValid() {
		swaps.bySpan[s.spanID] = key
	}
}

func forgetSpan(key weak.Pointer[primitive.Message]) (known bool) {
	s, known := swaps.byMessage[key]
	if s != nil {
		delete(swaps.bySpan, s.spanID)
	}
	return known
}

func forgetMessage(key weak.Pointer[primitive.Message]) {
	swaps.Lock()
	defer swaps.Unlock()
	forgetSpan(key)
	delete(swaps.byMessage, key)
}

// swapOf returns nil unless current, the map of msg, is ours.
func swapOf(msg *primitive.Message, current map[string]string) *swap {
	// A new message has no id and no context, and so costs no weak pointer.
	if !anySwaps.Load() || current[KeyID] == "" && !msg.Batch && !hasMarkedKey(current) {
		return nil
	}
	key := weak.Make(msg)
	swaps.Lock()
	defer swaps.Unlock()
	if s := swaps.byMessage[key]; s != nil && sameMap(s.ours, current) {
		return s
	}
	return nil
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
	if s == nil {
		return false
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

func hasMarkedKey(m map[string]string) bool {
	for key := range m {
		if isMarked(key) {
			return true
		}
	}
	return false
}

func sameMap(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}

// Read takes msg's properties, and returns its body, as they would be without us.
func (o *Outgoing) Read(msg *primitive.Message) (body []byte) {
	field, lock := clientcompat.Properties(msg)
	lock.RLock()
	defer lock.RUnlock()
	s := swapOf(msg, *field)
	o.read(*field, s)
	return s.originalBody(msg)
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
	for _, c := range s.usersBefore.changesTo(s.users) {
		c.applyTo(m)
	}
	o.Properties = o.Properties[:0].appendMap(m)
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
		c.applyTo(*field)
		if s != nil {
			c.applyTo(s.users)
			s.usersBefore = slices.DeleteFunc(s.usersBefore, func(p Property) bool { return p.Key == c.Key })
			if !c.removed {
				s.usersBefore = append(s.usersBefore, c.Property)
			}
		}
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
	s := &swap{ours: sent.toMap(), added: sent[len(sent)-len(o.added):], replaced: o.replaced(), users: before, spanID: o.SpanID}
	if earlier != nil {
		s.users = earlier.users
	}
	s.usersBefore = make(Properties, 0, len(s.users)).appendMap(s.users)
	if body != nil {
		s.body, s.usersBody, msg.Body = body, earlier.originalBody(msg), body
	}
	*field = s.ours
	setSwap(msg, s)

	return id, func() {
		lock.Lock()
		defer lock.Unlock()
		if body != nil && sameBytes(msg.Body, body) {
			msg.Body = bodyBefore
		}
		if sameMap(*field, s.ours) {
			*field = before
			setSwap(msg, earlier)
			applyLocked(field, earlier, sent.changesTo(s.ours)...)
		}
	}
}
