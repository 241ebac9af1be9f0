package hooks

import (
	"context"
	"fmt"
	"strings"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// Drain waits for the handlers and sends that are under way, which a client's
// Shutdown does not. Call it after that, and before you shut down your tracer
// provider; otelmq's Shutdown calls it for you.
//
// When ctx ends, Drain ends the spans that are left with the error type
// "interrupted", and returns an error. It does not wait for work that begins
// later. Called from a handler, it ends that handler's span in the same way.
func (h *Hooks) Drain(ctx context.Context) error {
	defer report.FlushAll(h.omissions, h.panics, h.failures.omitted, message.Omissions)
	left, err := h.running.wait(ctx, operationsOnStack())
	for _, r := range left {
		r.owner.abort(operation.Failure{Type: operation.Interrupted, Description: "the process shut down first; the outcome is unknown"})
		r.remove()
	}
	if err != nil && len(left) > 0 {
		return fmt.Errorf("rocketmq-otel: %d handlers or sends were still running, and their spans ended as interrupted: %w", len(left), err)
	}
	return nil
}

// operationsOnStack counts those that cannot end before Drain returns. The stack
// tells of them whatever context the caller has passed.
func operationsOnStack() (n int) {
	for function := range clientcompat.Callers() {
		if strings.HasSuffix(function, "/hooks.(*runningOperation).call") {
			n++
		}
	}
	return n
}

// wait waits for the present operations, but for those that are inside Drain,
// own among them. It claims and returns the rest.
func (l *runningOperations) wait(ctx context.Context, own int) (left []*runningOperation, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := l.sequence
	l.draining += own
	l.announce()
	defer func() { l.draining -= own }()
	for l.exceed(l.draining, latest) {
		if err = ctx.Err(); err != nil {
			break
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	for r := l.first; r != nil && r.sequence <= latest; r = r.next {
		if !r.claimed.Swap(true) {
			left = append(left, r)
		}
	}
	return left, err
}

// exceed reports whether more than n operations up to latest have not ended.
func (l *runningOperations) exceed(n int, latest uint64) bool {
	for r := l.first; r != nil && r.sequence <= latest; r = r.next {
		if n--; n < 0 || r.claimed.Load() { // one that is claimed is about to end, and is not inside Drain
			return true
		}
	}
	return false
}
