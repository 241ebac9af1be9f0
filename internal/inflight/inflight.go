// Package inflight lists the handlers and sends that are running in the process,
// so that a shutdown can wait for them, and a handler that hangs is noticed.
package inflight

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

// An Owner is what an [Operation] stands for.
type Owner interface {
	// Interrupt ends an operation that is still running, and has been claimed.
	Interrupt()
}

// A Handler is an owner that can get stuck.
type Handler interface {
	Owner
	// Stuck is called under the list's lock, which keeps the handler from ending.
	// What it returns is called afterwards.
	Stuck() (report func())
}

// An Operation is something that has begun and not ended. Whoever claims it ends it:
// its own goroutine, a callback, or Drain. Until then nobody changes its owner.
type Operation struct {
	owner   Owner
	handler Handler // the owner, if it is one
	group   *Group  // nil unless the operation is listed
	started time.Time

	// Guarded by the list's lock.
	prev, next *Operation
	id         ID
	claimed    bool
	stuckAt    time.Duration // the handler's age when it was last reported
	ended      chan struct{} // set once a Drain waits
}

// An ID names an operation. A later one has a higher id.
type ID uint64

// A Group is the operations that are drained together. The zero value reports no stuck handler.
type Group struct {
	// StuckAfter is the age at which a handler is reported, and again whenever its age has doubled.
	StuckAfter time.Duration
	// Parent, if there is one, is drained with all its groups.
	Parent atomic.Pointer[Group]

	// Guarded by the list's lock.
	handlers int
	timer    *time.Timer // runs only while there are handlers
}

// One list serves every group, so nothing remains of a group that has no operation.
var list struct {
	sync.Mutex
	first, last *Operation
	latest      ID
}

// Begin lists o in g.
func (o *Operation) Begin(owner Owner, started time.Time, g *Group) ID {
	o.owner, o.group, o.started = owner, g, started
	o.handler, _ = owner.(Handler)
	list.Lock()
	defer list.Unlock()
	list.latest++
	if o.id, o.prev = list.latest, list.last; o.prev == nil {
		list.first = o
	} else {
		o.prev.next = o
	}
	if list.last = o; o.handler != nil {
		if g.handlers++; g.handlers == 1 {
			g.checkIn(g.StuckAfter)
		}
	}
	return o.id
}

// Claim reports whether the caller is the first, and so must end o and call Done.
func (o *Operation) Claim() bool {
	list.Lock()
	defer list.Unlock()
	first := !o.claimed
	o.claimed = true
	return first
}

// Done takes o off the list. It comes last, so that Drain returns only once o has ended.
func (o *Operation) Done() {
	g := o.group
	if g == nil {
		return
	}
	list.Lock()
	defer list.Unlock()
	if o.prev == nil {
		list.first = o.next
	} else {
		o.prev.next = o.next
	}
	if o.next == nil {
		list.last = o.prev
	} else {
		o.next.prev = o.prev
	}
	if o.prev, o.next = nil, nil; o.handler != nil {
		if g.handlers--; g.handlers == 0 && g.timer != nil {
			g.timer.Stop()
		}
	}
	if o.ended != nil {
		close(o.ended)
	}
}

func (o *Operation) in(g *Group) bool { return o.group == g || o.group.Parent.Load() == g }

// all yields every operation, the oldest first, under the list's lock.
func all(yield func(*Operation) bool) {
	list.Lock()
	defer list.Unlock()
	for o := list.first; o != nil; o = o.next {
		if !yield(o) {
			return
		}
	}
}

// Handlers yields the process's running handlers and their ages. None ends meanwhile.
func Handlers() iter.Seq2[Handler, time.Duration] {
	return func(yield func(Handler, time.Duration) bool) {
		all(func(o *Operation) bool {
			return o.handler == nil || o.claimed || yield(o.handler, time.Since(o.started))
		})
	}
}
