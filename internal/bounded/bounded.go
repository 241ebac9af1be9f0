// Package bounded is the process's dispatcher: it takes encoded items off the
// callers' path and hands them to sinks in batches, within one byte budget.
//
// Each destination has one lane and one worker, shared by every [Handle] that
// names it. A backlog is compressed, and a batch that keeps failing is halved.
// With no open handle nothing runs and nothing is held.
package bounded

import (
	"context"
	"math"
	"sync"
	"time"
)

// A Destination describes a lane. The first handle with a key decides the rest.
type Destination struct {
	Key        string
	BatchBytes int
	Dial       func() (Sink, error)
	Observer   Observer

	// Concurrency is the most calls of Send at once. With 0 or 1 they take
	// turns, and without [Result.Split] a handle's items keep their order.
	Concurrency int
	// ItemLength returns the length of the first of items. Only a sink that
	// sets [Result.Split] needs it.
	ItemLength func(items []byte) int
}

// A Sink ships batches. Close comes after the last Send has returned.
type Sink interface {
	// Send gets each label's items, in order and end to end. It must not keep
	// them, and should return once ctx is done.
	Send(ctx context.Context, items map[string][]byte) Result
	Close()
}

// A Result is what became of a batch. The zero value is success.
type Result struct {
	Err     error
	Retry   bool          // keep the batch and send it again
	Wait    time.Duration // but not before this has passed, or MaxWait
	Refused int           // items lost for good, or All

	// Split says that the destination was reached, and the batch itself may be
	// the cause, so its halves are sent in its place. A single item is refused
	// or, with Retry, sent again until others pass and it still does not. Retry
	// without Split means that the destination is down: everything waits.
	Split bool
}

// All is the [Result.Refused] of a batch that was refused whole.
const All = math.MaxInt

// An Observer hears of a lane's trouble. Only Closed may block, or call into
// this package.
type Observer interface {
	// Dropped reports an item that found the queue full, or its handle closed.
	Dropped(closed bool)
	// Refused reports items that the sink gave up on; none, for a warning.
	Refused(n int, cause error)
	// Stalled reports a batch that will be sent again.
	Stalled(cause error)
	// Closed reports a handle's end, and the items that it had to abandon.
	Closed(abandoned int, cause error)
}

// One lock covers every lane and handle, which keeps all counts exact.
var process = struct {
	sync.Mutex
	lanes   map[string]*lane
	handles map[*Handle]struct{}
	used    int
	asked   int // the most that an open handle asks for
	budget  int // asked, or an earlier one that the queue still needs
}{lanes: map[string]*lane{}, handles: map[*Handle]struct{}{}}

// Open joins the destination's lane, starting it if need be. The process's
// budget is the largest that an open handle asked for.
func Open(d Destination, budget int) (*Handle, error) {
	if h := join(d, budget, nil); h != nil {
		return h, nil
	}
	// Dial may report to code that queues items, so it runs without the lock.
	sink, err := d.Dial()
	if err != nil {
		return nil, err
	}
	h := join(d, budget, sink)
	if h.lane.sink != sink {
		sink.Close()
	}
	return h, nil
}

// join returns nil if there is no such lane and no sink to start it with.
func join(d Destination, budget int, sink Sink) *Handle {
	process.Lock()
	defer process.Unlock()
	l := process.lanes[d.Key]
	if l == nil {
		if sink == nil {
			return nil
		}
		l = startLane(d, sink)
		process.lanes[d.Key] = l
	}
	l.users++
	h := &Handle{lane: l, budget: budget}
	process.handles[h] = struct{}{}
	process.asked = max(process.asked, budget)
	updateBudget()
	return h
}

// leave undoes join, under the lock, and reports whether it stopped the lane.
func leave(h *Handle) bool {
	delete(process.handles, h)
	defer updateBudget()
	process.asked = 0
	for other := range process.handles {
		process.asked = max(process.asked, other.budget)
	}
	l := h.lane
	if l.users--; l.users > 0 {
		return false
	}
	delete(process.lanes, l.Key)
	l.cancel()
	l.charge(-l.used) // its requests' share too, as a sink may be slow to notice
	return true
}
