package bounded

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxAge is how long an item waits for its batch to fill.
const maxAge = time.Second

// A lane is one destination's queue. Its worker halves and compresses batches,
// and starts a goroutine for each request.
type lane struct {
	Destination
	sink    Sink
	cancel  context.CancelFunc
	wake    chan struct{}
	done    chan struct{}
	buffers buffers
	// Pools, so that their megabyte is freed once there is no backlog.
	encoders, decoders sync.Pool

	// Guarded by the process's lock.
	pacer
	queue           []*batch // with those that are filling, and those in flight
	serial          uint64   // of the latest batch
	users           int
	used            int
	usedWithinShare int  // used, without what only a higher priority could add
	requests        int  // in flight
	uncharged       int  // of their working memory
	limitedByRoom   bool // a batch is due, but its request does not fit the budget
	catchingUp      bool // items were dropped for that, and there is still a backlog
	acceptedCount   uint64
	largestAccepted int
	stall           error         // why a batch is being sent again
	progress        chan struct{} // closed and replaced when counts change
}

func startLane(d Destination, sink Sink) *lane {
	ctx, cancel := context.WithCancel(context.Background())
	d.Concurrency = max(d.Concurrency, 1)
	l := &lane{
		Destination: d,
		sink:        sink,
		cancel:      cancel,
		wake:        make(chan struct{}, 1),
		done:        make(chan struct{}),
		buffers:     buffers{batchBytes: d.BatchBytes},
		encoders:    sync.Pool{New: newEncoder},
		decoders:    sync.Pool{New: newDecoder},
		pacer:       pacer{window: 1, threshold: float64(d.Concurrency), sizeLimit: d.BatchBytes},
		progress:    make(chan struct{}),
	}
	go l.work(ctx)
	return l
}

// admit queues an item if there is room. One that is larger than a batch gets a
// batch to itself, so that its refusal costs no other.
func (l *lane) admit(h *Handle, label string, item []byte, priority Priority) bool {
	if !l.fits(len(item)+runBytes, priority) {
		if l.limitedByRoom && !l.catchingUp {
			l.catchingUp = true
			l.signal()
		}
		return false
	}
	limit := l.batchBytes()
	if h.filling != nil && len(h.filling.data)+len(item) > limit {
		h.filling.seal()
	}
	if h.filling == nil {
		l.serial++
		h.filling = &batch{owner: h, serial: l.serial, due: time.Now().Add(maxAge)}
		h.filling.data = l.buffers.get(max(min(h.usualLength*3/2, limit), len(item)))
		l.queue = append(l.queue, h.filling)
		l.signal()
	}
	b := h.filling
	before := b.size()
	b.add(label, item)
	b.items++
	l.charge(b.size() - before)
	// With little room left, a batch would never fill. Sealed, it can be compressed.
	if len(b.data) > l.room() {
		if len(b.data) >= limit/4 {
			b.seal()
			l.signal()
		} else if !b.due.IsZero() {
			b.due = time.Time{}
			l.signal()
		}
	}
	return true
}

func (b *batch) sealed() bool { return b.owner.filling != b }

// seal closes b to further items, which makes it due.
func (b *batch) seal() {
	if h := b.owner; h.filling == b {
		h.filling, b.due = nil, time.Time{}
		h.usualLength = max(len(b.data), h.usualLength*3/4)
	}
}

// remove takes b out of the queue, and out of the budget.
func (l *lane) remove(b *batch) {
	l.unlink(b)
	l.charge(-b.size())
	b.removed = true
}

func (l *lane) unlink(b *batch) {
	i := slices.Index(l.queue, b)
	l.queue = slices.Delete(l.queue, i, i+1)
}

func (l *lane) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *lane) announce() {
	close(l.progress)
	l.progress = make(chan struct{})
}

func (l *lane) work(ctx context.Context) {
	var requests sync.WaitGroup
	defer close(l.done)
	defer l.sink.Close()
	defer requests.Wait()
	timer := time.NewTimer(maxAge)
	defer timer.Stop()
	for ctx.Err() == nil {
		process.Lock()
		t := l.nextTask()
		process.Unlock()

		switch {
		case t.halve != nil:
			l.rewrite(t.halve, l.halves(t.halve.contents)...)
		case t.send != nil:
			requests.Go(func() { l.send(ctx, t.send) })
		case t.compress != nil:
			l.rewrite(t.compress, l.compress(t.compress.contents))
		default:
			if timer.Stop(); !t.wakeAt.IsZero() {
				timer.Reset(time.Until(t.wakeAt))
			}
			select {
			case <-ctx.Done():
			case <-l.wake:
			case <-timer.C:
			}
		}
	}
}

// A task is the worker's next step. It has at most one field set.
type task struct {
	halve, compress *batch
	send            *request
	wakeAt          time.Time
}

// nextTask runs under the lock.
func (l *lane) nextTask() task {
	b, wakeAt := l.dueBatch()
	if l.limitedByRoom = false; b != nil {
		cost, ok := l.affordRequest(b)
		if l.limitedByRoom = !ok; ok {
			switch b.seal(); {
			case b.length() > l.sizeLimit && b.items > 1:
				return task{halve: b}
			case cost > 0 && l.compressible(b): // which halves what the request holds while it waits
				return task{compress: b}
			}
			return task{send: l.begin(b, cost)}
		}
	}
	if process.used > process.budget/4 {
		for _, b := range slices.Backward(l.queue) { // the last will wait longest
			if l.compressible(b) {
				return task{compress: b}
			}
		}
	}
	return task{wakeAt: wakeAt}
}

// dueBatch returns the batch to send now. If there is none, it returns when
// there will be, or zero if that is not a matter of time.
func (l *lane) dueBatch() (_ *batch, wakeAt time.Time) {
	if l.requests >= int(l.window) {
		return nil, wakeAt
	}
	now := time.Now()
	for _, b := range l.queue {
		switch due := latest(b.due, l.pauseEnd, l.waitEnd); {
		case b.sending:
		case !due.After(now):
			return b, time.Time{}
		case wakeAt.IsZero() || due.Before(wakeAt):
			wakeAt = due
		}
	}
	return nil, wakeAt
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// compressible leaves an item that is larger than a batch as it is, which bounds
// what expand allocates.
func (l *lane) compressible(b *batch) bool {
	return b.sealed() && !b.sending && !b.compressed && len(b.data) <= l.batchBytes()
}

func (l *lane) halves(c contents) []contents {
	expanded, release := l.expand(c)
	defer release()
	halves := expanded.halve(l.ItemLength)
	if c.compressed {
		return []contents{l.compress(halves[0]), l.compress(halves[1])}
	}
	return halves[:]
}

// rewrite replaces b with batches that hold its items in another form.
func (l *lane) rewrite(b *batch, parts ...contents) {
	process.Lock()
	defer process.Unlock()
	if b.removed {
		return
	}
	at := slices.Index(l.queue, b)
	for i, c := range parts {
		l.queue = slices.Insert(l.queue, at+i, &batch{contents: c, owner: b.owner, serial: b.serial, due: b.due, history: b.history})
		l.charge(c.size())
	}
	l.remove(b)
	l.recycle(b)
}

func (l *lane) recycle(b *batch) {
	if !b.compressed {
		l.buffers.put(b.data)
	}
}
