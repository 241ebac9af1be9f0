package otelmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/otlp"
	"github.com/rocketmqotel/rocketmq-otel/internal/record"
	"github.com/rocketmqotel/rocketmq-otel/internal/scratch"
	"github.com/rocketmqotel/rocketmq-otel/internal/tracetopic"
)

const (
	defaultDeadline = 5 * time.Second
	maxLinger       = 250 * time.Millisecond
)

// A SpanProcessor joins a tracer provider to the process's dispatcher.
type SpanProcessor struct {
	spans     *bounded.Handle // nil if OTLP is off
	origins   otlp.Origins
	recorder  *tracetopic.Recorder // nil without WithTraceTopic
	queues    []queue
	queueSize int
	unobserve func()
	running   atomic.Int64 // spans that have started and not ended

	mu     sync.Mutex
	closed bool
}

type queue struct {
	*bounded.Handle
	name string // such as "spans for http://localhost:4317 (gRPC)"
}

var _ sdktrace.SpanProcessor = (*SpanProcessor)(nil)

// NewSpanProcessor returns a processor to use in place of the SDK's batch
// processor and OTLP exporter. It takes the options that concern export:
// [WithEndpoint], [WithGRPC], [WithHTTP], [WithQueueSize] and [WithTraceTopic].
// Its own metrics go to the global meter provider.
func NewSpanProcessor(ctx context.Context, opts ...Option) (*SpanProcessor, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	if len(c.startOnly) > 0 {
		otel.Handle(fmt.Errorf("rocketmq-otel: NewSpanProcessor ignores %s; set that on your own provider or hooks",
			strings.Join(c.startOnly, " and ")))
	}
	p, err := newSpanProcessor(ctx, c)
	if err != nil {
		return nil, err
	}
	p.observe(otel.GetMeterProvider())
	return p, nil
}

func newSpanProcessor(ctx context.Context, c *config) (*SpanProcessor, error) {
	p := &SpanProcessor{queueSize: c.queueSize, unobserve: func() {}}
	if c.disabled {
		return p, nil
	}
	open := func(name string, d bounded.Destination) (*bounded.Handle, error) {
		d.Observer = newLosses(name)
		h, err := bounded.Open(d, c.queueSize)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("otelmq: setting up %s: %w", name, err), p.Shutdown(ctx))
		}
		p.queues = append(p.queues, queue{h, name})
		return h, nil
	}
	if env.Choice("OTEL_TRACES_EXPORTER", "otlp", "none") != "none" {
		var err error
		if p.spans, err = open(c.spanDestination(ctx)); err != nil {
			return nil, err
		}
	}
	for _, cluster := range c.clusters {
		h, err := open("trace records for "+cluster.String(), cluster.Destination())
		if err != nil {
			return nil, err
		}
		if p.recorder == nil {
			p.recorder = new(tracetopic.Recorder)
		}
		p.recorder.Add(cluster, h)
	}
	return p, nil
}

// OnStart implements [sdktrace.SpanProcessor]. A span is how a processor learns
// of its provider, so native trace records begin with the first that is sampled.
func (p *SpanProcessor) OnStart(_ context.Context, span sdktrace.ReadWriteSpan) {
	p.running.Add(1)
	if p.recorder != nil && record.For(span) == nil {
		p.attach(span.TracerProvider())
	}
}

func (p *SpanProcessor) attach(provider trace.TracerProvider) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.recorder != nil && !p.closed {
		record.Attach(provider, p.recorder)
	}
}

// OnEnd implements [sdktrace.SpanProcessor]. It encodes the span and queues the
// bytes, or drops them; it never waits.
func (p *SpanProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	defer p.running.Add(-1)
	if p.spans == nil || !span.SpanContext().IsSampled() {
		return
	}
	scratch.Lend(func(b []byte) []byte {
		b = otlp.AppendSpan(b, span)
		p.spans.Put(p.origins.Label(span), b, bounded.Normal)
		return b
	})
}

// ForceFlush is [Telemetry.Flush].
func (p *SpanProcessor) ForceFlush(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	return p.each(ctx, (*bounded.Handle).Flush)
}

// Shutdown is [Telemetry.Shutdown].
func (p *SpanProcessor) Shutdown(ctx context.Context) error {
	defer p.unobserve()
	return p.close(ctx)
}

func (p *SpanProcessor) close(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	p.linger(ctx)
	p.mu.Lock()
	if p.closed = true; p.recorder != nil {
		record.Detach(p.recorder)
	}
	p.mu.Unlock()
	return p.each(ctx, (*bounded.Handle).Close)
}

// linger gives running spans a moment to end. A client's Shutdown waits neither
// for its handlers nor for its async sends.
func (p *SpanProcessor) linger(ctx context.Context) {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(maxLinger, time.Until(deadline)/4))
	defer cancel()
	for p.running.Load() > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

// each works on all queues at once, so that a stalled one holds up no other.
func (p *SpanProcessor) each(ctx context.Context, do func(*bounded.Handle, context.Context) error) error {
	errs := make([]error, len(p.queues))
	var wg sync.WaitGroup
	for i, q := range p.queues {
		wg.Go(func() {
			if err := do(q.Handle, ctx); err != nil {
				errs[i] = fmt.Errorf("otelmq: %s: %w", q.name, err)
			}
		})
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
