package otelmq

import (
	"sync"
	"time"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

const (
	groupSize   = 128
	maxBuffered = 2 * groupSize
	bufferDelay = 100 * time.Millisecond

	// maxBufferedText bounds what a buffered operation holds of its message.
	maxBufferedText = 768
)

// An operationBuffer gathers the usual operations, to encode them in groups and off the
// callers' path. Between system calls the encoder's code leaves the CPU's caches,
// and to fetch it for each span costs more than to run it.
type operationBuffer struct {
	encode func(ops []operation.Operation)

	flushing sync.Mutex
	spare    []operation.Operation

	mu    sync.Mutex
	ops   []operation.Operation
	timer *time.Timer
}

// add returns false if op has to be encoded now.
func (b *operationBuffer) add(op *operation.Operation) bool {
	if op.Message.TextBytes() > maxBufferedText || len(op.Links) > 1 || len(op.Custom) > 0 || op.Added != nil ||
		op.Outcome.Failure.Type != "" || op.Outcome.Exception != nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch len(b.ops) {
	case 0:
		if b.timer == nil {
			b.timer = time.AfterFunc(bufferDelay, b.flush)
		} else {
			b.timer.Reset(bufferDelay)
		}
	case groupSize:
		b.timer.Reset(0)
	case maxBuffered:
		return false
	}
	b.ops = append(b.ops, *op)
	return true
}

// flush returns once all that was added has reached the dispatcher.
func (b *operationBuffer) flush() {
	b.flushing.Lock()
	defer b.flushing.Unlock()
	b.mu.Lock()
	ops := b.ops
	if len(ops) > 0 {
		b.ops, b.spare = b.spare[:0], ops
		b.timer.Stop()
	}
	b.mu.Unlock()
	if len(ops) > 0 {
		b.encode(ops)
		clear(ops)
	}
}
