package message

import (
	"maps"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// PutOn puts the context on the user's own message, and returns the message's id.
// clientWrites says that the client has written to its map in this call, as it does
// for a request or a half message. The caller must have the message's turn.
//
// Context goes where the id goes: a program that is safe without us has ordered a
// call in which the client writes to the map. Any other map may be shared, so the
// message gets a new one.
func (o *Outgoing) PutOn(msg *primitive.Message, clientWrites bool) (id string, takeOff func()) {
	// An interceptor or another goroutine may have changed it since Read.
	current := Properties(msg.GetProperties())
	users := maps.Clone(current)
	m, kept := usersView(msg, users, true)
	if id = users[KeyID]; id == "" {
		id, clientWrites = primitive.CreateUniqID(), true
		users[KeyID] = id
	}
	ours, changes := maps.Clone(users), slices.Clone(o.changes)
	for i, c := range changes {
		changes[i].before = ours[c.key]
		ours.set(c.key, c.after)
	}

	if IsExposedCopy(msg) { // which is ours, and whose own send has yet to go out
		msg.WithProperty(KeyID, id)
		current[KeyID] = id
		apply(msg, current.changesTo(ours)...)
		return id, func() { apply(msg, ours.changesTo(current)...) }
	}
	if kept == nil && (clientWrites || len(changes) == 0 && maps.Equal(current, users)) {
		if current[KeyMark] != "" {
			removeContext(msg)
		}
		if current[KeyID] == "" {
			msg.WithProperty(KeyID, id)
		}
		// The mark comes first and goes last, for whoever reads the message meanwhile.
		msg.WithProperty(KeyMark, m.encode(changes))
		apply(msg, changes...)
		return id, func() { removeContext(msg) }
	}
	if kept == nil {
		kept = &userMap{owner: addressOf(msg), holder: holderOf(msg), seen: users, taken: maps.Clone(users)}
	} else if clientWrites {
		kept.catchUp(users)
	}
	replaceMap(msg, current, ours, m, changes, kept)
	return id, func() {
		current := Properties(msg.GetProperties())
		users := maps.Clone(current)
		replaceMap(msg, current, users, users.unmark(), nil, kept)
	}
}

// replaceMap gives msg the map ours, which was made from current.
func replaceMap(msg *primitive.Message, current, ours Properties, m mark, changes []change, kept *userMap) {
	m.mapID = newMapID()
	ours[KeyMark] = m.encode(changes)
	kept.remember(m.mapID, ours)
	earlier := holderOf(msg)
	msg.WithProperties(ours)
	apply(msg, current.changesTo(earlier.GetProperties())...) // what another goroutine has just set
}

// removeContext writes to the message's map.
func removeContext(msg *primitive.Message) {
	current := Properties(msg.GetProperties())
	users := maps.Clone(current)
	marking := change{key: KeyMark, after: users.unmark().encode(nil)}
	users[KeyMark] = current[KeyMark]
	apply(msg, append(current.changesTo(users), marking)...)
}

// A message holds one send's context until the request is written. So the sends
// that put it on the message itself take turns.
var turns = struct {
	sync.Mutex
	taken map[*primitive.Message]chan struct{} // which is nil until another send waits
}{taken: map[*primitive.Message]chan struct{}{}}

// TakeTurn waits until no other send has msg; call [EndTurn] afterwards.
func TakeTurn(msg *primitive.Message) {
	for {
		turns.Lock()
		ended, taken := turns.taken[msg]
		if taken && ended == nil {
			ended = make(chan struct{})
		}
		turns.taken[msg] = ended
		if turns.Unlock(); !taken {
			return
		}
		<-ended
	}
}

// EndTurn does not touch msg, which may have been reused by now.
func EndTurn(msg *primitive.Message) {
	turns.Lock()
	defer turns.Unlock()
	if ended := turns.taken[msg]; ended != nil {
		close(ended)
	}
	delete(turns.taken, msg)
}
