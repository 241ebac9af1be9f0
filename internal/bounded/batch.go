package bounded

import (
	"bytes"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// batchBytes is enough to compress well.
	batchBytes = 125 << 10
	// A larger item gets a batch to itself.
	giantBytes = batchBytes / 2
	// batchOverhead is what a batch costs the budget beside its items.
	batchOverhead = 160
)

// A batch holds one handle's items in one buffer, so the garbage collector has
// next to nothing to scan however many wait. Once it is no longer filling, data
// may be read without the lock by the worker, or by the request that has it.
type batch struct {
	batchKey
	owner  *Handle
	serial uint64 // its halves keep it

	data       []byte
	compressed bool
	length     int // of data, uncompressed
	items      int
	giant      bool // it is one large item, and is never compressed

	inFlight bool
	removed  bool

	// These tell a batch that cannot pass from a destination that lets nothing pass.
	failingSince time.Time
	deferred     bool // others go first, to show whether they pass
	strikes      int  // how often they did
}

type batchKey struct {
	label    string
	priority Priority
}

// cost is what the batch costs the budget.
func (b *batch) cost() int { return len(b.data) + batchOverhead }

// travelsAlone lets a batch's refusal cost no other.
func (b *batch) travelsAlone() bool { return b.giant || b.strikes == maxStrikes-1 }

// seal closes b to further items.
func (b *batch) seal() {
	if b.owner.filling[b.batchKey] == b {
		delete(b.owner.filling, b.batchKey)
	}
}

// Pools, so that their memory is freed once there is no load. With a concurrency
// of one, zstd starts no goroutine. Its options are valid.
var (
	buffers  = sync.Pool{New: func() any { return new([batchBytes]byte) }}
	encoders = sync.Pool{New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
		return e
	}}
	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	}}
)

// newBuffer returns an empty buffer for about n bytes.
func newBuffer(n int) []byte {
	if n < batchBytes/2 {
		return make([]byte, 0, n)
	}
	return buffers.Get().(*[batchBytes]byte)[:0]
}

func recycle(buffer []byte) {
	if cap(buffer) == batchBytes {
		buffers.Put((*[batchBytes]byte)(buffer[:batchBytes]))
	}
}

func compress(items []byte) []byte {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	buffer := e.EncodeAll(items, newBuffer(len(items)))
	defer recycle(buffer)
	return bytes.Clone(buffer)
}

// expand returns the items, which for a compressed batch are in a new buffer.
func (b *batch) expand() []byte {
	if !b.compressed {
		return b.data
	}
	d := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(d)
	items, _ := d.DecodeAll(b.data, newBuffer(b.length)) // the encoder's output is valid
	return items
}

// halves returns a batch of two items or more as two, in the same form.
func (b *batch) halves(itemLength func([]byte) int) (first, second *batch) {
	items, middle := b.expand(), 0
	for range b.items / 2 {
		middle += itemLength(items[middle:])
	}
	part := func(items []byte, n int) *batch {
		half := *b
		if half.data, half.length, half.items = bytes.Clone(items), len(items), n; b.compressed {
			half.data = compress(items)
		}
		return &half
	}
	return part(items[:middle], b.items/2), part(items[middle:], b.items-b.items/2)
}
