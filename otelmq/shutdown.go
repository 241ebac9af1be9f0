package otelmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	defaultDeadline = 5 * time.Second
	// maxSpanWait is for the application's own spans, some of which may never end.
	maxSpanWait = 250 * time.Millisecond
)

var errNotDrained = errors.New("rocketmq-otel: the spans of running handlers or sends are lost, because the tracer provider " +
	"was shut down first; call Hooks.Drain before its Shutdown")

// ForceFlush is [Telemetry.Flush].
func (p *SpanProcessor) ForceFlush(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	return p.flush(ctx, (*bounded.Handle).Flush, p.others, sdktrace.SpanProcessor.ForceFlush)
}

// Shutdown is [Telemetry.Shutdown]. A provider stops passing spans on before it
// calls this, so call [hooks.Hooks.Drain] before the provider's Shutdown.
func (p *SpanProcessor) Shutdown(ctx context.Context) error {
	defer p.unobserve()
	return p.close(ctx)
}

func (p *SpanProcessor) close(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	p.mu.Lock()
	provider := p.provider
	p.mu.Unlock()
	var err error
	if !isShutDown(provider) {
		report.Now(p.drain(ctx))
	} else if lost, _ := p.pipeline.InFlight.Drain(cancelledContext()); lost > 0 {
		err = errNotDrained
		report.Now(err)
	}
	p.pipeline.Reports.Flush()

	p.mu.Lock()
	others := p.others
	if p.pipeline.Closed.Err() != nil {
		others = nil // a processor is shut down once
	}
	p.markClosed()
	operation.Unregister(p.pipeline)
	p.mu.Unlock()
	return errors.Join(err, p.flush(ctx, (*bounded.Handle).Close, others, sdktrace.SpanProcessor.Shutdown))
}

// drain waits for the hooks' operations, and a moment for any other span.
func (p *SpanProcessor) drain(ctx context.Context) error {
	start := time.Now()
	deadline, _ := ctx.Deadline()
	available := deadline.Sub(start)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(-min(available/3, defaultDeadline)))
	defer cancel()
	_, interrupted := p.pipeline.InFlight.Drain(ctx)
	for p.running.Load() > 0 && ctx.Err() == nil && time.Since(start) < min(maxSpanWait, available/4) {
		time.Sleep(time.Millisecond)
	}
	return interrupted
}

func cancelledContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// isShutDown reports whether provider's Shutdown has begun. From then on the SDK
// passes no span to any processor, so it is too late to wait for one.
func isShutDown(provider trace.TracerProvider) bool {
	if provider == nil {
		return false
	}
	_, disabled := provider.Tracer(hooksScope.Name).(noop.Tracer)
	return disabled
}

// flush works on all destinations at once, so that a stalled one holds up no other.
func (p *SpanProcessor) flush(
	ctx context.Context, onQueue func(*bounded.Handle, context.Context) error,
	others []sdktrace.SpanProcessor, onOther func(sdktrace.SpanProcessor, context.Context) error,
) error {
	p.operations.buffer.flush()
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
