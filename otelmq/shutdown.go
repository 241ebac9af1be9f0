package otelmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	defaultDeadline = 5 * time.Second
	// maxSpanWait is for the application's own spans, some of which may never end.
	maxSpanWait = 250 * time.Millisecond
)

// ForceFlush is [Telemetry.Flush].
func (p *SpanProcessor) ForceFlush(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	return p.flush(ctx, (*bounded.Handle).Flush, p.others, sdktrace.SpanProcessor.ForceFlush)
}

// Shutdown is [Telemetry.Shutdown].
func (p *SpanProcessor) Shutdown(ctx context.Context) error {
	defer p.unobserve()
	return p.close(ctx)
}

func (p *SpanProcessor) close(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	p.mu.Lock()
	drains := p.drains
	p.mu.Unlock()
	p.drain(ctx, drains)

	p.mu.Lock()
	others := p.others
	if p.closed {
		others = nil // a processor is shut down once
	}
	p.closed, p.drains = true, nil
	operation.Unregister((*pipeline)(p))
	p.mu.Unlock()
	return p.flush(ctx, (*bounded.Handle).Close, others, sdktrace.SpanProcessor.Shutdown)
}

// drain waits for the hooks' operations, and a moment for any other span.
func (p *SpanProcessor) drain(ctx context.Context, drains []func(context.Context) error) {
	start := time.Now()
	deadline, _ := ctx.Deadline()
	available := deadline.Sub(start)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(-min(available/3, defaultDeadline)))
	defer cancel()
	// On this goroutine, whose stack tells Drain whether a handler is the caller.
	interrupted := report.New(func(_ int, cause error) error { return cause })
	for _, drain := range drains {
		if err := drain(ctx); err != nil {
			interrupted.Add(1, err)
		}
	}
	report.FlushAll(interrupted)
	for p.running.Load() > 0 && ctx.Err() == nil && time.Since(start) < min(maxSpanWait, available/4) {
		time.Sleep(time.Millisecond)
	}
}

// flush works on all destinations at once, so that a stalled one holds up no other.
func (p *SpanProcessor) flush(
	ctx context.Context, onQueue func(*bounded.Handle, context.Context) error,
	others []sdktrace.SpanProcessor, onOther func(sdktrace.SpanProcessor, context.Context) error,
) error {
	p.stage.flush()
	errs := make([]error, len(p.queues)+len(others))
	var wg sync.WaitGroup
	for i, q := range p.queues {
		wg.Go(func() {
			if err := onQueue(q.Handle, ctx); err != nil {
				errs[i] = fmt.Errorf("otelmq: %s: %w", q.name, err)
			}
		})
	}
	for i, other := range others {
		wg.Go(func() { errs[len(p.queues)+i] = onOther(other, ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, defaultDeadline)
}
