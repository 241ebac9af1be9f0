package hooks

import (
	"fmt"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A runningOperation is a send, a handler's call or a listener's that has not
// ended. Whoever claims it ends it: its own goroutine, a callback, or Drain.
// Until then nobody changes its spans.
type runningOperation struct {
	owner   interface{ abort(operation.Failure) }
	handler *consume // set for a push handler

	list       *runningOperations // nil if nothing observes the operation
	prev, next *runningOperation
	sequence   uint64
	claimed    atomic.Bool
}

// runningOperations lists them, oldest first.
type runningOperations struct {
	stuckAfter time.Duration

	mu          sync.Mutex
	first, last *runningOperation
	sequence    uint64
	handlers    int
	stuckTimer  *time.Timer   // runs only while there are handlers
	changed     chan struct{} // set while Drain waits
}

func (l *runningOperations) add(r *runningOperation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence++
	r.list, r.sequence, r.prev = l, l.sequence, l.last
	if l.last == nil {
		l.first = r
	} else {
		l.last.next = r
	}
	l.last = r
	if r.handler != nil {
		if l.handlers++; l.handlers == 1 {
			l.checkForStuckIn(l.stuckAfter)
		}
	}
}

// claim reports whether the caller is the first, and so must end r and remove it.
func (r *runningOperation) claim() bool {
	if r.list != nil {
		r.list.mu.Lock() // which waits for those who are reading r
		defer r.list.mu.Unlock()
	}
	return !r.claimed.Swap(true)
}

// remove comes after the spans have ended, so that Drain returns only then.
func (r *runningOperation) remove() {
	l := r.list
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.prev == nil {
		l.first = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		l.last = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.prev, r.next = nil, nil
	if r.handler != nil {
		if l.handlers--; l.handlers == 0 && l.stuckTimer != nil {
			l.stuckTimer.Stop()
		}
	}
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// unclaimedHandlers yields the handlers that are running. The caller holds the lock.
func (l *runningOperations) unclaimedHandlers() iter.Seq[*consume] {
	return func(yield func(*consume) bool) {
		for r := l.first; r != nil; r = r.next {
			if r.handler != nil && !r.claimed.Load() && !yield(r.handler) {
				return
			}
		}
	}
}

// call calls f. If f never returns, call ends the operation and lets the same
// panic go on: to swallow a handler's would acknowledge its message.
//
//go:noinline
func (r *runningOperation) call(f func()) {
	returned := false
	defer func() {
		if !returned {
			r.abortAndPanic(recover())
		}
	}()
	f()
	returned = true
	runtime.KeepAlive(r) // so that a stack trace shows it; see callsOnStack
}

func (r *runningOperation) abortAndPanic(value any) {
	failure := operation.Failure{Type: operation.Panic, Description: "the goroutine exited"}
	if value != nil {
		failure.Description = operation.ErrorText(fmt.Sprint("panic: ", value))
		defer panic(value)
	}
	if r.claim() {
		r.owner.abort(failure)
		r.remove()
	}
}
