package otelmq

import (
	"sync"
	"time"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

const (
	groupSize  = 128
	maxStaged  = 2 * groupSize
	stageDelay = 100 * time.Millisecond

	// An operation holds on to its message's properties, so this bounds the stage's memory.
	maxStagedProperties = 768
)

// A stage gathers the usual operations, to encode them in groups and off the
// callers' path. Between system calls the encoder's code leaves the CPU's caches,
// and to fetch it for each span costs more than to run it.
type stage struct {
	encode func(ops []operation.Operation)

	flushing sync.Mutex
	spare    []operation.Operation

	mu    sync.Mutex
	ops   []operation.Operation
	timer *time.Timer
}

// add returns false if op has to be encoded now.
func (s *stage) add(op *operation.Operation) bool {
	if op.Message.PropertiesBytes > maxStagedProperties || len(op.Links) > 1 || len(op.Custom) > 0 ||
		op.Outcome.Failure.Type != "" || op.Outcome.Exception != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch len(s.ops) {
	case 0:
		if s.timer == nil {
			s.timer = time.AfterFunc(stageDelay, s.flush)
		} else {
			s.timer.Reset(stageDelay)
		}
	case groupSize:
		s.timer.Reset(0)
	case maxStaged:
		return false
	}
	s.ops = append(s.ops, *op)
	s.ops[len(s.ops)-1].Span = nil
	return true
}

// flush returns once all that was added has reached the dispatcher.
func (s *stage) flush() {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	ops := s.ops
	if len(ops) > 0 {
		s.ops, s.spare = s.spare[:0], ops
		s.timer.Stop()
	}
	s.mu.Unlock()
	if len(ops) > 0 {
		s.encode(ops)
		clear(ops)
	}
}
