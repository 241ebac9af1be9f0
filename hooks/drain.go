package hooks

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"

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
	_, err := h.drain(ctx)
	return err
}

func (h *Hooks) drain(ctx context.Context) (interrupted int, err error) {
	defer report.FlushAll(h.omissions, h.panics, h.failures.omitted, message.Omissions)
	own := h.running.claimAll(callsOnStack())
	interrupt(own)
	latest := h.running.wait(ctx)
	left := h.running.claimAll(func(r *runningOperation) bool { return r.sequence <= latest })
	if interrupt(left); len(left) > 0 {
		err = fmt.Errorf("rocketmq-otel: %d handlers or sends were still running, and their spans ended as interrupted: %w", len(left), ctx.Err())
	}
	return len(own) + len(left), err
}

func interrupt(claimed []*runningOperation) {
	for _, r := range claimed {
		r.owner.abort(operation.Failure{Type: operation.Interrupted, Description: "the process shut down first; the outcome is unknown"})
		r.remove()
	}
}

// callsOnStack tells the operations that cannot end before Drain returns. The caller
// may pass any context, but its stack trace has each call with its receiver's address.
func callsOnStack() func(*runningOperation) bool {
	stack := string(debug.Stack())
	return func(r *runningOperation) bool { return strings.Contains(stack, fmt.Sprintf(".call(%p", r)) }
}

func (l *runningOperations) claimAll(matches func(*runningOperation) bool) (claimed []*runningOperation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := l.first; r != nil; r = r.next {
		if matches(r) && !r.claimed.Swap(true) {
			claimed = append(claimed, r)
		}
	}
	return claimed
}

// wait waits for the present operations, and returns the sequence number of the latest.
func (l *runningOperations) wait(ctx context.Context) (latest uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for latest = l.sequence; l.first != nil && l.first.sequence <= latest && ctx.Err() == nil; {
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
	return latest
}
