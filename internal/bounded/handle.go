package bounded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// maxGrace is the most that Close sets aside for stopping, and again for
// reporting. A throttled container can stand still for a tenth of a second.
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

	// Guarded by the process's lock.
	filling map[batchKey]*batch // which take the next items
	counts  Counts
	told    Counts // as of the last Flush or Close
	refusal error
	closed  bool // takes no more items
	left    bool // has left the lane
}

// Put queues a copy of item, or drops it. It never waits for the sink.
func (h *Handle) Put(label string, item []byte, priority Priority) {
	process.Lock()
	closed := h.closed
	admitted := !closed && h.lane.admit(h, batchKey{label, priority}, item)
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
	unsent, lost := h.flush(ctx)
	return errors.Join(lost, unsentError(ctx, unsent, h.lane.stall))
}

func unsentError(ctx context.Context, n int, stall error) error {
	if n == 0 {
		return nil
	}
	return fmt.Errorf("%d not sent: %w: %w", n, ctx.Err(), cmp.Or(stall, errNoAnswer))
}

// flush runs under the lock, which it releases to wait.
func (h *Handle) flush(ctx context.Context) (unsent int, lost error) {
	l, since, last := h.lane, h.told, h.lane.serial
	l.flushes++
	for {
		unsent = 0
		for _, b := range l.queue {
			if b.owner == h && b.serial <= last {
				unsent += b.items
			}
		}
		if unsent > 0 {
			l.sendNow()
		}
		if unsent == 0 || ctx.Err() != nil {
			break
		}
		progress := l.progress
		process.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		process.Lock()
	}
	l.flushes--
	h.told = h.counts

	if n := h.counts.Dropped - since.Dropped; n > 0 {
		lost = fmt.Errorf("%d dropped: the queue was full or closed", n)
	}
	if n := h.counts.Failed - since.Failed; n > 0 {
		lost = errors.Join(lost, fmt.Errorf("%d failed: %w", n, h.refusal))
	}
	return unsent, lost
}

// Close flushes, counts what is left as failed, and stops the lane if no other
// handle uses it. Items that come later are dropped. It may be called again.
func (h *Handle) Close(ctx context.Context) error {
	grace := maxGrace
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil {
		grace = min(grace, time.Until(deadline)/8)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-3*grace))
		defer cancel()
	}
	l := h.lane
	process.Lock()
	h.closed = true
	abandoned, lost := h.flush(ctx)
	h.settle(0, abandoned, cmp.Or(l.stall, errNoAnswer))
	l.remove(func(b *batch) bool {
		if b.owner == h && !b.inFlight {
			l.waiting -= b.length
		}
		return b.owner == h
	})
	stopped := !h.left && leave(h)
	h.left, h.filling, h.told = true, nil, h.counts
	process.Unlock()

	if stopped { // a request that is cut short may yet tell what held it up
		waitAtMost(grace, l.done)
	}
	process.Lock()
	stall := l.stall
	process.Unlock()
	reported := make(chan struct{})
	go func() {
		defer close(reported)
		l.Observer.Closed(abandoned, cmp.Or(stall, errNoAnswer))
	}()
	waitAtMost(grace, reported)
	return errors.Join(lost, unsentError(ctx, abandoned, stall))
}

func waitAtMost(d time.Duration, done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(d):
	}
}
