package bounded

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A request is one attempt to send a batch.
type request struct {
	*batch
	generation         int // of the pacer, as the request began
	charged, uncharged int // its working memory
}

// begin runs under the lock.
func (l *lane) begin(b *batch, cost int) *request {
	r := &request{batch: b, generation: l.generation, charged: cost, uncharged: b.workingBytes() - cost}
	b.sending = true
	l.requests++
	l.uncharged += r.uncharged
	l.charge(r.charged)
	return r
}

type doneKey struct{}

// DoneWithItems lets a [Sink] say, with Send's context, that it has made its own
// copy of the items and holds no part of them. That makes room for more requests.
func DoneWithItems(ctx context.Context) {
	if done, ok := ctx.Value(doneKey{}).(func()); ok {
		done()
	}
}

// itemsOf returns a request's items by label, and what frees any memory that took.
func (l *lane) itemsOf(r *request) (_ map[string][]byte, done func()) {
	c, release := l.expand(r.contents)
	items := maps.Collect(c.eachRun)
	return items, sync.OnceFunc(func() {
		clear(items)
		release()
		process.Lock()
		defer process.Unlock()
		if freed := r.expandedBytes(); l.users > 0 && freed > 0 {
			charged := min(freed, r.charged)
			l.refund(r, charged, freed-charged)
		}
	})
}

// refund runs under the lock.
func (l *lane) refund(r *request, charged, uncharged int) {
	r.charged, r.uncharged = r.charged-charged, r.uncharged-uncharged
	l.uncharged -= uncharged
	l.charge(-charged)
	l.signal()
}

func (l *lane) send(ctx context.Context, r *request) {
	items, done := l.itemsOf(r)
	result := l.sink.Send(context.WithValue(ctx, doneKey{}, done), items)
	done()

	// The observer hears under the lock, so that a Close that sees the new
	// counts finds the loss to report.
	process.Lock()
	defer process.Unlock()
	if l.users == 0 {
		return
	}
	r.sending = false
	l.catchingUp = l.catchingUp && !result.Retry && l.hasBacklog()
	l.requests--
	l.refund(r, r.charged, r.uncharged)

	current := r.generation == l.generation
	halve := result.Split && r.items > 1
	if halve && (current || !result.Retry) {
		l.shrink(r.length())
	}
	switch {
	case result.Retry:
		l.retry(r.batch, result, current)
	case !halve:
		if current {
			l.answered(l.hasBacklog(), l.Concurrency)
		}
		if result.Refused < r.items {
			l.acceptedCount++
			l.largestAccepted = max(l.largestAccepted, r.length())
			l.accepted(r.length())
		}
		l.stall = nil
		l.settle(r.batch, min(result.Refused, r.items), result.Err)
	}
	updateBudget()
}

func (l *lane) hasBacklog() bool {
	waiting := 0
	for _, b := range l.queue {
		if b.sealed() && !b.sending {
			waiting++
		}
	}
	return waiting > 1 // one is the batch that was just answered
}

// retry keeps a batch that failed, unless it is an item that cannot pass.
func (l *lane) retry(b *batch, result Result, current bool) {
	now := time.Now()
	l.waitEnd = latest(l.waitEnd, now.Add(min(result.Wait, MaxWait)))

	// An item that seems to be the cause backs off by itself, and slows no other.
	suspect := false
	if result.Split && b.items == 1 {
		large := b.length() > max(l.largestAccepted, l.BatchBytes/8)
		b.history.failed(l.acceptedCount, l.failures == 0)
		if b.history.hopeless(large) {
			l.settle(b, 1, fmt.Errorf("one of %d bytes kept failing while others were accepted: %w", b.length(), result.Err))
			return
		}
		if suspect = b.history.strikes > 0 || large && b.history.failures > 1; suspect {
			b.due = now.Add(Backoff(b.history.failures))
		}
	}
	if current {
		if !suspect {
			l.failed()
		}
		longest := maxPauseWhileDown
		if result.Split {
			longest = maxPause
		}
		l.pauseStart, l.pauseEnd = now, now.Add(backoff(l.failures, longest))
	}
	l.stall = result.Err
	l.Observer.Stalled(result.Err)
	if b.removed {
		return
	}
	// Only another batch can show whether the destination or this one is at fault.
	l.unlink(b)
	if result.Split {
		l.queue = append(l.queue, b)
	} else {
		l.queue = slices.Insert(l.queue, 0, b)
	}
}

// settle counts a batch, unless its handle has closed and counted it as failed.
func (l *lane) settle(b *batch, refused int, cause error) {
	if b.removed {
		return
	}
	l.remove(b)
	l.recycle(b)
	b.owner.settle(b.items-refused, refused, cause)
	if cause != nil {
		l.Observer.Refused(refused, cause)
	}
	l.announce()
}
