package bounded

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Once batches have failed for suspectAfter, others are tried. Each time that the
// very next request passes is a strike, and maxStrikes give a batch up.
const suspectAfter, maxStrikes = 10 * time.Second, 3

// A request is one attempt to send some batches of one handle.
type request struct {
	batches                 []*batch
	length, items, expanded int
	generation              int // of the pacer, as the request began
}

// nextRequest returns the request to send now. If there is none, it returns when
// there will be, or zero if that is not a matter of time. It runs under the lock.
func (l *lane) nextRequest() (_ *request, wakeAt time.Time) {
	if l.waiting == 0 || l.requests >= l.window || l.requests > 0 && !l.canExpand() {
		return nil, time.Time{}
	}
	if wakeAt = l.resumesAt(l.flushes > 0); l.waiting <= l.requestLimit() {
		wakeAt = latest(wakeAt, l.due)
	}
	if wakeAt.After(time.Now()) {
		return nil, wakeAt
	}
	first := slices.IndexFunc(l.queue, func(b *batch) bool { return !b.inFlight && !b.deferred })
	if first < 0 {
		first = slices.IndexFunc(l.queue, func(b *batch) bool { return !b.inFlight })
	}
	for l.ItemLength != nil && l.queue[first].length > l.requestLimit() && l.queue[first].items > 1 {
		l.halve(first)
	}

	r, head := &request{generation: l.generation}, l.queue[first]
	l.take(r, head)
	for _, b := range l.queue[first+1:] {
		if b.inFlight || b.owner != head.owner || b.deferred != head.deferred || b.travelsAlone() {
			continue
		}
		if l.Concurrency == 0 || head.travelsAlone() || r.length+b.length > l.requestLimit() {
			break
		}
		l.take(r, b)
	}
	l.requests++
	l.waiting, l.expanded = l.waiting-r.length, l.expanded+r.expanded
	return r, time.Time{}
}

func (l *lane) halve(i int) {
	whole := l.queue[i]
	whole.seal()
	first, second := whole.halves(l.ItemLength)
	l.queue = slices.Insert(l.queue, i, first, second)
	l.charge(first.cost() + second.cost())
	l.remove(func(b *batch) bool { return b == whole })
}

func (l *lane) take(r *request, b *batch) {
	b.seal()
	b.inFlight = true
	r.batches, r.length, r.items = append(r.batches, b), r.length+b.length, r.items+b.items
	if b.compressed {
		r.expanded += b.length
	}
}

func (l *lane) send(ctx context.Context, r *request) {
	batches := make([]Batch, len(r.batches))
	for i, b := range r.batches {
		batches[i] = Batch{b.label, b.expand()}
	}
	start := time.Now()
	result := l.sink.Send(ctx, batches)
	took := time.Since(start)

	// The observer hears under the lock, so that a Close that sees the new
	// counts finds the loss to report.
	process.Lock()
	defer process.Unlock()
	defer l.signal()
	l.requests--
	l.expanded -= r.expanded
	for i, b := range r.batches {
		if b.inFlight = false; b.compressed {
			recycle(batches[i].Items)
		}
	}
	if result.Retry && result.Err != nil {
		l.stall = result.Err
	}
	if r.batches[0].removed { // its handle has closed, and counted it as failed
		return
	}
	l.waiting += r.length
	l.note(r, result, took)
	updateBudget()
}

// note acts on a request's result.
func (l *lane) note(r *request, result Result, took time.Duration) {
	current, smaller := r.generation == l.generation, result.TooLarge && r.items > 1
	if smaller {
		l.shrink(r.length, took, result.Retry)
	}
	switch {
	case result.Retry:
		if l.waitEnd = latest(l.waitEnd, time.Now().Add(min(result.Wait, maxWait))); current {
			l.failed()
		}
		if l.suspects = nil; !smaller {
			l.suspect(r.batches)
		}
		l.Observer.Stalled(result.Err)
		l.sendNow()
	case smaller:
		l.sendNow()
	default:
		l.settle(r.batches, min(result.Refused, r.items), result.Err)
		if current {
			l.answered(r.length, took, l.waiting > l.requestLimit())
			l.strike()
		}
		if result.Retried {
			l.window = 1
		}
	}
}

// suspect defers batches that have failed for long, or that may be too large.
func (l *lane) suspect(failed []*batch) {
	head := failed[0]
	if head.failingSince.IsZero() {
		head.failingSince = time.Now()
	}
	if head.giant || time.Since(head.failingSince) >= suspectAfter {
		l.suspects = failed
	}
	for _, b := range l.suspects {
		b.deferred = true
	}
}

// strike follows a request that passed, if the one before it did not.
func (l *lane) strike() {
	if l.stall == nil {
		return
	}
	for _, b := range l.suspects {
		if b.removed || b.inFlight {
			continue
		}
		if b.strikes++; b.strikes == maxStrikes {
			l.settle([]*batch{b}, b.items, fmt.Errorf("%d bytes kept failing while others were accepted: %w", b.length, l.stall))
		}
	}
	for _, b := range l.queue {
		b.failingSince, b.deferred = time.Time{}, b.deferred && b.giant
	}
	l.suspects, l.stall = nil, nil
}

// settle counts waiting batches of one handle, of whose items some were refused.
func (l *lane) settle(batches []*batch, refused int, cause error) {
	items := 0
	l.remove(func(b *batch) bool { return slices.Contains(batches, b) })
	for _, b := range batches {
		l.waiting, items = l.waiting-b.length, items+b.items
		recycle(b.data)
	}
	if batches[0].owner.settle(items-refused, refused, cause); cause != nil {
		l.Observer.Refused(refused, cause)
	}
}
