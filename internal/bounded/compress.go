package bounded

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// With a concurrency of one, these start no goroutine. Their options are valid.

func newEncoder() any {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
	return e
}

func newDecoder() any {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	return d
}

// compress returns a compressed copy, in which each label has one run.
func (l *lane) compress(c contents) contents {
	c, release := l.expand(c)
	defer release()
	e := l.encoders.Get().(*zstd.Encoder)
	defer l.encoders.Put(e)
	buffer := e.EncodeAll(c.data, l.buffers.get(len(c.data)))
	defer l.buffers.put(buffer)
	c.data, c.compressed = bytes.Clone(buffer), true
	return c
}

// expand returns the contents uncompressed, with one run for each label. They
// are valid until release is called.
func (l *lane) expand(c contents) (_ contents, release func()) {
	switch {
	case c.compressed:
		d := l.decoders.Get().(*zstd.Decoder)
		defer l.decoders.Put(d)
		c.data, _ = d.DecodeAll(c.data, l.buffers.get(c.length())) // the encoder's output is valid
		c.compressed = false
	case c.grouped():
		return c, func() {}
	default:
		c = c.group(l.buffers.get(c.length()))
	}
	return c, func() {
		l.buffers.put(c.data)
		c.data = nil // the caller may keep this function
	}
}

// buffers keeps the latest few, so that a lane that keeps up allocates none.
type buffers struct {
	batchBytes int

	mu     sync.Mutex
	spares [3][]byte
	next   int
}

// get returns an empty buffer for n bytes, and not for very many more.
func (b *buffers) get(n int) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, spare := range b.spares {
		if n <= cap(spare) && cap(spare) <= 4*n {
			b.spares[i] = nil
			return spare[:0]
		}
	}
	return make([]byte, 0, max(n, min(2*n, b.batchBytes)))
}

func (b *buffers) put(buffer []byte) {
	if cap(buffer) > b.batchBytes*5/4 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.next = (b.next + 1) % len(b.spares)
	for i, spare := range b.spares {
		if spare == nil {
			b.next = i
		}
	}
	b.spares[b.next] = buffer
}
