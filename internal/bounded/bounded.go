// Package bounded is the process's dispatcher: it takes encoded items off the
// callers' path and hands them to sinks, within one byte budget.
//
// Each destination has one lane and one worker, shared by every [Handle] that
// names it. Items wait in small batches, which are compressed if there is a
// backlog. A request takes as many batches as fit, so its size can follow what
// the destination accepts. With no open handle nothing runs and nothing is held.
package bounded

import (
	"context"
	"math"
	"sync"
	"time"
)

// A Destination describes a lane. The first handle with a key decides the rest.
type Destination struct {
	Key      string
	Dial     func() (Sink, error)
	Observer Observer

	// RequestBytes is the most that a request holds, unless one item is larger.
	RequestBytes int
	// Concurrency is the most requests at once. With 0 they take turns, and each
	// has one batch.
	Concurrency int
	// ItemLength returns the length of the first of items. Only a sink that
	// sets [Result.TooLarge] needs it.
	ItemLength func(items []byte) int
}

// A Batch is items of one label, in order and end to end.
type Batch struct {
	Label string
	Items []byte
}

// A Sink sends requests. Close comes after the last Send has returned.
type Sink interface {
	// Send must not keep the batches, and should return once ctx is done.
	Send(ctx context.Context, request []Batch) Result
	Close()
}

// A Result is what became of a request. The zero value is success.
type Result struct {
	Err     error
	Retry   bool          // keep the items and send them again
	Wait    time.Duration // but not before this has passed, or a minute
	Refused int           // items lost for good, or All
	// TooLarge is evidence that a smaller request would pass: the destination
	// said so or, with Retry, took too long. Several items are then sent again in any case.
	TooLarge bool
	// Retried says that the sink itself had to try more than once.
	Retried bool
}

// All is the [Result.Refused] of a request that was refused whole.
const All = math.MaxInt

// An Observer hears of a lane's trouble. Only Closed may block, or call into
// this package.
type Observer interface {
	// Dropped reports an item that found the queue full, or its handle closed.
	Dropped(closed bool)
	// Refused reports items that were given up; none, for a warning.
	Refused(n int, cause error)
	// Stalled reports a request that will be sent again.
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
	h := &Handle{lane: l, budget: budget, filling: map[batchKey]*batch{}}
	process.handles[h] = struct{}{}
	process.asked = max(process.asked, budget)
	updateBudget()
	return h
}

// leave undoes join, under the lock, and reports whether it stopped the lane.
func leave(h *Handle) bool {
	delete(process.handles, h)
	process.asked = 0
	for other := range process.handles {
		process.asked = max(process.asked, other.budget)
	}
	updateBudget()
	l := h.lane
	if l.users--; l.users == 0 {
		delete(process.lanes, l.Key)
		l.cancel()
	}
	return l.users == 0
}
