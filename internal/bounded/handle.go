package bounded

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// maxGrace is the most that Close sets aside for stopping and reporting.
// A throttled container can stand still for a tenth of a second.
const maxGrace = 200 * time.Millisecond

var errNoAnswer = errors.New("no answer came in time")

// Counts says what became of a handle's items. Offered is the sum of the rest.
type Counts struct {
	Offered, Sent, Dropped, Failed, Pending uint64
}

// A Handle is one user of a lane, with counts of its own.
type Handle struct {
	lane   *lane
	budget int
	gone   atomic.Bool // has left the lane; set under the lock

	// Guarded by the process's lock.
	counts  Counts
	told    Counts // as of the last Flush or Close
	refusal error
	closed  bool // takes no more items
}

// A Priority says how full a queue an item may still enter.
type Priority int

// Each priority may use a small share of the budget that the lower ones may not.
const (
	Normal Priority = iota
	High
	Highest
)

// Reserve charges the budget for memory that the caller holds, until Release.
// It fails if the handle is closed, or half of the budget would be in use.
func (h *Handle) Reserve(bytes int) bool {
	process.Lock()
	defer process.Unlock()
	if h.closed || process.used+bytes >= process.budget/2 {
		return false
	}
	process.used += bytes
	return true
}

// Release undoes a Reserve that succeeded. It may come after Close.
func (h *Handle) Release(bytes int) {
	process.Lock()
	defer process.Unlock()
	process.used -= bytes
	rebudget()
}

// Put queues a copy of item, or drops it. It never waits for the sink.
func (h *Handle) Put(label string, item []byte, priority Priority) {
	process.Lock()
	closed := h.closed
	admitted := !closed && h.lane.admit(h, label, item, priority)
	h.counts.Offered++
	if admitted {
		h.counts.Pending++
	} else {
		h.counts.Dropped++
	}
	process.Unlock()
	if !admitted {
		h.lane.Observer.Dropped(closed)
	}
}

// Counts returns the handle's counts at one instant.
func (h *Handle) Counts() Counts {
	process.Lock()
	defer process.Unlock()
	return h.counts
}

func (h *Handle) settle(sent, failed int, cause error) {
	h.counts.Pending -= uint64(sent + failed)
	h.counts.Sent += uint64(sent)
	h.counts.Failed += uint64(failed)
	if failed > 0 {
		h.refusal = cause
	}
}

// Flush waits for the items that were put before it. It fails if ctx ends
// first, or if any item was lost since the previous Flush.
func (h *Handle) Flush(ctx context.Context) error {
	process.Lock()
	defer process.Unlock()
	since := h.told
	// A lane keeps order, so the earlier items are the next to be settled.
	goal := h.counts.Offered - h.counts.Dropped
	waiting := func() uint64 { return goal - min(goal, h.counts.Sent+h.counts.Failed) }
	h.lane.hurry()
	for waiting() > 0 && ctx.Err() == nil {
		progress := h.lane.progress
		process.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		process.Lock()
	}
	h.told = h.counts

	var errs []error
	if n := h.counts.Dropped - since.Dropped; n > 0 {
		errs = append(errs, fmt.Errorf("%d dropped: the queue was full or closed", n))
	}
	if n := h.counts.Failed - since.Failed; n > 0 {
		errs = append(errs, fmt.Errorf("%d failed: %w", n, h.refusal))
	}
	if n := waiting(); n > 0 {
		errs = append(errs, fmt.Errorf("%d not sent: %w: %w", n, ctx.Err(), h.lane.obstacle()))
	}
	return errors.Join(errs...)
}

func (l *lane) obstacle() error {
	if l.stall != nil {
		return l.stall
	}
	return errNoAnswer
}

// Close flushes, counts what is left as failed, and stops the lane if no other
// handle uses it. Items that come later are dropped. It may be called again.
func (h *Handle) Close(ctx context.Context) error {
	grace := maxGrace
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil {
		grace = min(grace, time.Until(deadline)/5)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-2*grace))
		defer cancel()
	}
	process.Lock()
	h.closed = true
	process.Unlock()

	err := h.Flush(ctx)

	l := h.lane
	process.Lock()
	abandoned, cause := int(h.counts.Pending), l.obstacle()
	h.settle(0, abandoned, cause)
	h.told.Failed = h.counts.Failed
	stopped := !h.gone.Swap(true) && leave(h)
	l.announce()
	process.Unlock()

	finished := make(chan struct{})
	go func() {
		defer close(finished)
		l.Observer.Closed(abandoned, cause)
		if stopped {
			<-l.done
		}
	}()
	select {
	case <-finished:
	case <-time.After(grace):
	}
	return err
}
