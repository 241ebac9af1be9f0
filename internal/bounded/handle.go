package bounded

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

	// Guarded by the process's lock.
	counts  Counts
	told    Counts // as of the last Flush or Close
	refusal error
	closed  bool // takes no more items
	left    bool // has left the lane

	filling     *batch // takes the next item
	usualLength int    // of its latest batches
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
	last := h.lane.serial
	waiting := func() (items int) {
		for _, b := range h.lane.queue {
			if b.owner == h && b.serial <= last {
				items += b.items
			}
		}
		return items
	}
	h.sendNow()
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
		errs = append(errs, fmt.Errorf("%d not sent: %w: %w", n, ctx.Err(), h.lane.stallCause()))
	}
	return errors.Join(errs...)
}

// sendNow makes the handle's batches due. As this may be their last chance, it
// shortens the lane's own pause, but not a wait that the destination asked for.
func (h *Handle) sendNow() {
	l := h.lane
	for _, b := range l.queue {
		if b.owner == h {
			b.due = time.Time{}
			if soon := l.pauseStart.Add(maxPauseWhileDown); soon.Before(l.pauseEnd) {
				l.pauseEnd = soon
			}
			l.signal()
		}
	}
}

func (l *lane) stallCause() error {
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
	abandoned, cause := int(h.counts.Pending), l.stallCause()
	h.settle(0, abandoned, cause)
	h.told.Failed = h.counts.Failed
	for _, b := range slices.Clone(l.queue) {
		if b.owner == h {
			l.remove(b)
		}
	}
	stopped := !h.left && leave(h)
	h.left, h.filling = true, nil
	l.signal()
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
