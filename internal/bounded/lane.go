package bounded

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	maxAge     = time.Second
	firstPause = 50 * time.Millisecond
	maxPause   = time.Second
	maxSpares  = 2

	// A lane may hold this many times what it leaves free: seven eighths of
	// the budget when it is alone, and never all that the others left.
	greed = 7
)

type lane struct {
	Destination
	sink   Sink
	cancel context.CancelFunc
	wake   chan struct{}
	done   chan struct{}

	// Guarded by the process's lock.
	queue    []*batch // the last one is still filling
	spares   []*batch
	used     int
	users    int
	stall    error         // why the batch in flight is being sent again
	progress chan struct{} // closed and replaced when counts change
}

func startLane(d Destination, sink Sink) *lane {
	ctx, cancel := context.WithCancel(context.Background())
	l := &lane{
		Destination: d,
		sink:        sink,
		cancel:      cancel,
		wake:        make(chan struct{}, 1),
		done:        make(chan struct{}),
		progress:    make(chan struct{}),
	}
	go l.work(ctx)
	return l
}

// stop frees the lane's share at once: a sink may be slow to notice.
func (l *lane) stop() {
	l.cancel()
	l.charge(-l.used)
	l.queue, l.spares = nil, nil
}

func (l *lane) charge(bytes int) {
	l.used += bytes
	process.used += bytes
}

func (l *lane) admit(owner *Handle, label string, item []byte, priority Priority) bool {
	cost := len(item) + runBytes
	free := process.budget - process.used - cost
	if (l.used+cost)/(greed<<priority) >= free {
		return false
	}
	b := l.filling(len(item))
	before := b.size()
	b.add(owner, label, item)
	l.charge(b.size() - before)
	// With little room left, a batch would never fill.
	if b.size() > free && !b.urgent {
		l.hurry()
	}
	return true
}

// filling returns the batch that takes the next item. An item that is larger
// than a batch gets one to itself, so that its refusal costs no other.
func (l *lane) filling(itemBytes int) *batch {
	capacity := 0
	if n := len(l.queue); n > 0 {
		if b := l.queue[n-1]; len(b.data)+itemBytes <= l.BatchBytes {
			return b
		}
		capacity = max(len(l.queue[n-1].data), itemBytes)
	}
	var b *batch
	if n := len(l.spares); n > 0 {
		b, l.spares = l.spares[n-1], l.spares[:n-1]
	} else {
		b = &batch{data: make([]byte, 0, min(2*capacity, l.BatchBytes))}
	}
	b.born = time.Now()
	l.queue = append(l.queue, b)
	l.signal()
	return b
}

// hurry makes everything that is queued due now.
func (l *lane) hurry() {
	if n := len(l.queue); n > 0 {
		l.queue[n-1].urgent = true
		l.signal()
	}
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
	defer close(l.done)
	defer l.sink.Close()
	for ctx.Err() == nil {
		b, due := l.take()
		if b != nil {
			l.settle(b, l.send(ctx, b))
			continue
		}
		select {
		case <-ctx.Done():
		case <-l.wake:
		case <-due:
		}
	}
}

// take returns the oldest batch if it is due, or else when it will be.
func (l *lane) take() (*batch, <-chan time.Time) {
	process.Lock()
	defer process.Unlock()
	if len(l.queue) == 0 {
		return nil, nil
	}
	b := l.queue[0]
	if wait := maxAge - time.Since(b.born); wait > 0 && len(l.queue) == 1 && !b.urgent {
		return nil, time.After(wait)
	}
	l.queue[0] = nil
	l.queue = l.queue[1:]
	return b, nil
}

// send tries until the sink gives a final answer, or nobody waits for one.
func (l *lane) send(ctx context.Context, b *batch) Result {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		items := b.live()
		if len(items) == 0 {
			return Result{}
		}
		result := l.sink.Send(ctx, items)
		if !result.Retry || ctx.Err() != nil {
			return result
		}
		process.Lock()
		l.stall = result.Err
		process.Unlock()
		l.Observer.Stalled(result.Err)
		select {
		case <-ctx.Done():
		case <-time.After(max(result.Wait, pause/2+rand.N(pause/2))):
		}
	}
}

// settle counts a batch. A sink says how many items it refused, not which, so
// the earliest take the blame.
func (l *lane) settle(b *batch, result Result) {
	process.Lock()
	defer process.Unlock()
	if l.users == 0 {
		return
	}
	refused := 0
	for _, r := range b.runs {
		if r.owner.gone.Load() {
			continue
		}
		lost := min(r.items, result.Refused-refused)
		refused += lost
		r.owner.settle(r.items-lost, lost, result.Err)
	}
	l.stall = nil
	l.charge(-b.size())
	rebudget()
	if len(l.spares) < maxSpares && cap(b.data) <= 2*l.BatchBytes {
		b.reset()
		l.spares = append(l.spares, b)
	}
	// Under the lock, so that a Close that sees these counts finds the loss to report.
	if result.Err != nil {
		l.Observer.Refused(refused, result.Err)
	}
	l.announce()
}
