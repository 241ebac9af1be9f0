package message

import (
	"crypto/rand"
	"maps"
	"reflect"
	"runtime"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A userMap is the map that a message had before it got one of ours. The user may
// have kept it, and their edits must still reach later sends.
type userMap struct {
	owner uintptr // the message's address, as a pointer would keep it alive

	mu     sync.Mutex
	holder *primitive.Message // has the map, and nothing else
	// What was in it, and on the message, when that last took its edits.
	seen, taken Properties
}

// userMaps has an entry, by the id in the mark, for as long as our map lives.
var userMaps sync.Map

// holderOf returns a message that shares msg's map. No method returns that map, but
// a copy of the struct has it. Such a copy also has the lock, so one that was made
// while another goroutine held that would block for ever.
func holderOf(msg *primitive.Message) *primitive.Message {
	for ; ; runtime.Gosched() {
		holder, locked := copyOf(msg), false
		for _, field := range reflect.ValueOf(holder).Elem().Fields() {
			locked = locked || field.Kind() == reflect.Struct && !field.IsZero()
		}
		if !locked {
			holder.Body, holder.CompressedBody = nil, nil
			return holder
		}
	}
}

func copyOf[T any](v *T) *T { return new(*v) }

func addressOf(msg *primitive.Message) uintptr { return reflect.ValueOf(msg).Pointer() }

// userMapOf returns nil unless the mark names one. msg is nil for a message of an encoded batch.
func userMapOf(msg *primitive.Message, m mark) *userMap {
	if m.mapID == "" {
		return nil
	}
	if u, ok := userMaps.Load(m.mapID); ok && (msg == nil || u.(*userMap).owner == addressOf(msg)) {
		return u.(*userMap)
	}
	return nil
}

func newMapID() string { return rand.Text()[:12] }

// remember keeps u under id until ours has been collected.
func (u *userMap) remember(id string, ours Properties) {
	userMaps.Store(id, u)
	runtime.AddCleanup((*byte)(reflect.ValueOf(ours).UnsafePointer()), func(id string) { userMaps.Delete(id) }, id)
}

// addEdits makes on p each edit of the user's map, unless the message has since been
// given another value. With taken, the caller puts p on the message.
func (u *userMap) addEdits(p Properties, taken bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := Properties(u.holder.GetProperties())
	now.unmark()
	for _, c := range u.seen.changesTo(now) {
		if p[c.key] == u.taken[c.key] {
			p.set(c.key, c.after)
		}
	}
	if taken {
		u.seen, u.taken = now, maps.Clone(p)
	}
}

// WriteThrough gives the user's map the properties that the client has just set on
// msg, if that has a map of ours. An earlier edit must not remove them again.
func WriteThrough(msg *primitive.Message, keys ...string) {
	if msg.GetProperty(KeyMark) == "" {
		return
	}
	p := Properties(msg.GetProperties())
	if u := userMapOf(msg, p.unmark()); u != nil {
		for _, key := range keys {
			u.write(change{key: key, after: p[key]})
		}
	}
}

// The properties that the client sets before it calls an interceptor.
var (
	HalfKeys    = []string{primitive.PropertyTransactionPrepared, primitive.PropertyProducerGroup}
	RequestKeys = []string{primitive.PropertyCorrelationID, primitive.PropertyMessageReplyToClient, primitive.PropertyMessageTTL}
)

// catchUp gives the user's map what was set through the message.
func (u *userMap) catchUp(p Properties) {
	u.mu.Lock()
	changes := u.seen.changesTo(p)
	u.mu.Unlock()
	u.write(changes...)
}

// write makes changes that would have been made to the user's map without us.
func (u *userMap) write(changes ...change) {
	u.mu.Lock()
	defer u.mu.Unlock()
	apply(u.holder, changes...)
	for _, c := range changes {
		u.seen.set(c.key, c.after)
		u.taken.set(c.key, c.after)
	}
}
