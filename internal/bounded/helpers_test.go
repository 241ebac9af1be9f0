package bounded_test

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

// Every test runs in a synctest bubble, which fails if a goroutine is left. The
// dispatcher is the process's, so none runs in parallel.

const batchBytes, budget = 4 << 10, 64 << 10

var (
	errDown    = errors.New("down")
	errRefused = errors.New("refused")
)

type mode int

const (
	accepting mode = iota
	down
	hung
	refusing
	refusingOne
	modes
)

// item returns size bytes that say their size and serial number. They compress
// to about a half.
func item(serial, size int) []byte {
	b := make([]byte, size)
	random := rand.New(rand.NewPCG(uint64(serial), 0))
	for i := range size / 2 {
		b[i] = byte(random.Uint32())
	}
	binary.BigEndian.PutUint32(b, uint32(size))
	binary.BigEndian.PutUint32(b[4:], uint32(serial))
	return b
}

func itemLength(items []byte) int { return int(binary.BigEndian.Uint32(items)) }

func serialsOf(items []byte) (serials []int) {
	for ; len(items) > 0; items = items[itemLength(items):] {
		serials = append(serials, int(binary.BigEndian.Uint32(items[4:])))
	}
	return serials
}

// observed is what an observer was told.
type observed struct{ full, late, refused, abandoned int }

// A destination is both ends of a lane: its sink and its observer.
type destination struct {
	key string

	mu       sync.Mutex
	mode     mode
	changed  chan struct{}
	answer   func() bounded.Result // outranks mode
	got      map[string][]int      // serial numbers by label, whatever the final answer
	batches  int
	refusals int
	sinks    int // open ones
	observed observed
}

func newDestination(key string) *destination {
	return &destination{key: key, changed: make(chan struct{}), got: map[string][]int{}}
}

func (d *destination) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

func (d *destination) set(m mode) {
	d.locked(func() {
		close(d.changed)
		d.mode, d.changed = m, make(chan struct{})
	})
}

func (d *destination) open(t *testing.T, budget int) *bounded.Handle {
	h, err := bounded.Open(bounded.Destination{Key: d.key, RequestBytes: batchBytes, Observer: d, Dial: func() (bounded.Sink, error) {
		d.locked(func() { d.sinks++ })
		return &struct{ *destination }{d}, nil
	}}, budget)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close(t.Context()) })
	return h
}

func (d *destination) Send(ctx context.Context, request []bounded.Batch) (result bounded.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch d.mode {
	case hung:
		changed := d.changed
		d.mu.Unlock()
		defer d.mu.Lock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		fallthrough
	case down:
		return bounded.Result{Retry: true, Err: errDown}
	case refusing:
		result = bounded.Result{Refused: bounded.All, Err: errRefused}
	case refusingOne:
		result = bounded.Result{Refused: 1, Err: errRefused}
	}
	if d.answer != nil {
		if result = d.answer(); result.Retry {
			return result
		}
	}
	d.batches++
	n := 0
	for _, b := range request {
		serials := serialsOf(b.Items)
		d.got[b.Label] = append(d.got[b.Label], serials...)
		n += len(serials)
	}
	d.refusals += min(n, result.Refused)
	return result
}

func (d *destination) Close()                 { d.locked(func() { d.sinks-- }) }
func (d *destination) Stalled(error)          {}
func (d *destination) Refused(n int, _ error) { d.locked(func() { d.observed.refused += n }) }
func (d *destination) Closed(n int, _ error)  { d.locked(func() { d.observed.abandoned += n }) }

func (d *destination) Dropped(closed bool) {
	d.locked(func() {
		if closed {
			d.observed.late++
		} else {
			d.observed.full++
		}
	})
}

// put offers n items of 100 bytes, and lets the worker keep up with each.
func put(h *bounded.Handle, n int) {
	for i := range n {
		h.Put("", item(i, 100), bounded.Normal)
		synctest.Wait()
	}
}

func used() int {
	n, _ := bounded.Usage()
	return n
}

func granted() int {
	_, n := bounded.Usage()
	return n
}
