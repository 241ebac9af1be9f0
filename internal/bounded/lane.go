package bounded

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"
)

// maxAge is how long an item waits for a request to fill.
const maxAge = time.Second

// A lane is one destination's queue. Its worker compresses batches, and starts a
// goroutine for each request.
type lane struct {
	Destination
	sink   Sink
	cancel context.CancelFunc
	wake   chan struct{}
	done   chan struct{}

	// Guarded by the process's lock.
	pacer
	queue           []*batch // by priority and then by age, with those that are filling or in flight
	uncompressed    []*batch // those that filled up, until they are compressed or sent
	serial          uint64   // of the latest batch
	users           int
	flushes         int // under way
	used            int
	usedWithinShare int           // used, without what only a higher priority could add
	waiting         int           // the length of the batches that are in no request
	due             time.Time     // when they leave, even if they do not fill a request
	requests        int           // in flight
	expanded        int           // the length of their compressed batches
	suspects        []*batch      // those of the latest request, if it has kept failing
	stall           error         // why the latest request is being sent again
	progress        chan struct{} // closed and replaced when counts change
}

func startLane(d Destination, sink Sink) *lane {
	ctx, cancel := context.WithCancel(context.Background())
	l := &lane{
		Destination: d,
		sink:        sink,
		cancel:      cancel,
		wake:        make(chan struct{}, 1),
		done:        make(chan struct{}),
		pacer:       newPacer(d.RequestBytes, d.Concurrency),
		progress:    make(chan struct{}),
	}
	go l.work(ctx)
	return l
}

// admit queues an item if there is room.
func (l *lane) admit(h *Handle, key batchKey, item []byte) bool {
	if !l.fits(len(item)+batchOverhead, key.priority) {
		return false
	}
	b, capacity, giant := h.filling[key], 0, len(item) > giantBytes
	if limit := min(batchBytes, l.RequestBytes, process.budget/requestShare); b != nil && !giant && b.length+len(item) > limit {
		l.uncompressed = append(l.uncompressed, b)
		b, capacity = nil, min(b.length, limit) // the next will probably be as full
	}
	if b == nil || giant {
		l.serial++
		if b = (&batch{batchKey: key, owner: h, serial: l.serial, data: newBuffer(capacity), giant: giant}); !giant {
			h.filling[key] = b
		}
		l.queue = slices.Insert(l.queue, sort.Search(len(l.queue), func(i int) bool { return l.queue[i].priority < key.priority }), b)
		l.charge(batchOverhead)
		l.signal()
	}
	if l.waiting == 0 {
		l.due = time.Now().Add(maxAge)
	}
	b.data, b.length, b.items = append(b.data, item...), b.length+len(item), b.items+1
	l.waiting += len(item)
	if l.charge(len(item)); l.waiting > l.room() && !l.due.IsZero() { // so a request would never fill
		l.sendNow()
	}
	return true
}

// remove takes the batches that match out of the queue, and out of the budget.
func (l *lane) remove(matches func(*batch) bool) {
	l.queue = slices.DeleteFunc(l.queue, func(b *batch) bool {
		if b.removed = matches(b); b.removed {
			l.charge(-b.cost())
		}
		return b.removed
	})
	l.uncompressed = slices.DeleteFunc(l.uncompressed, func(b *batch) bool { return b.removed })
	close(l.progress)
	l.progress = make(chan struct{})
}

func (l *lane) sendNow() {
	l.due = time.Time{}
	l.signal()
}

func (l *lane) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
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
		r, wakeAt := l.nextRequest()
		process.Unlock()
		if r != nil {
			requests.Go(func() { l.send(ctx, r) })
			continue
		}
		if l.compressOne() {
			continue
		}
		if timer.Stop(); !wakeAt.IsZero() {
			timer.Reset(time.Until(wakeAt))
		}
		select {
		case <-ctx.Done():
		case <-l.wake:
		case <-timer.C:
		}
	}
}

// compressOne compresses the latest batch of a backlog, as that will wait longest.
func (l *lane) compressOne() (compressed bool) {
	process.Lock()
	defer process.Unlock()
	last := len(l.uncompressed) - 1
	if last < 0 || process.used < process.budget/4 || l.waiting < min(2*l.requestLimit(), l.room()) {
		return false
	}
	b := l.uncompressed[last]
	if l.uncompressed = slices.Delete(l.uncompressed, last, last+1); b.inFlight {
		return true
	}
	process.Unlock()
	data := compress(b.data) // only the worker starts requests, so none can take b meanwhile
	process.Lock()
	if !b.removed && len(data) < len(b.data) {
		l.charge(len(data) - len(b.data))
		recycle(b.data)
		b.data, b.compressed = data, true
	}
	return true
}
