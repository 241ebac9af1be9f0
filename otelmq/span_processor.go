package otelmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/encode"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
	"github.com/rocketmqotel/rocketmq-otel/internal/tracetopic"
)

// A SpanProcessor joins a tracer provider to the process's dispatcher.
type SpanProcessor struct {
	queues    []queue
	queueSize int
	others    []sdktrace.SpanProcessor // the user's, and the console's
	origins   encode.Origins
	unobserve func()
	running   atomic.Int64 // spans that have started and not ended

	operations operationExporter
	pipeline   *operation.Pipeline
	markClosed context.CancelFunc

	mu       sync.Mutex
	provider trace.TracerProvider
}

type queue struct {
	*bounded.Handle
	name string // such as "spans for http://localhost:4317 (gRPC)"
}

var _ sdktrace.SpanProcessor = (*SpanProcessor)(nil)

// NewSpanProcessor returns a processor to use in place of the SDK's batch
// processor and OTLP exporter. It takes the options that concern export:
// [WithEndpoint], [WithHeaders], [WithGRPC], [WithHTTP], [WithQueueSize] and [WithTraceTopic].
// Its own metrics go to the global meter provider.
func NewSpanProcessor(ctx context.Context, opts ...Option) (*SpanProcessor, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	if c.processors = nil; len(c.startOnly) > 0 {
		report.Handle(fmt.Errorf("rocketmq-otel: NewSpanProcessor ignores %s; set that on your own provider or hooks",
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
	p := &SpanProcessor{queueSize: c.queueSize, others: c.processors, unobserve: func() {}}
	p.pipeline = &operation.Pipeline{Exporter: &p.operations, Reports: report.NewHooks()}
	p.pipeline.Closed, p.markClosed = context.WithCancel(context.Background())
	if c.disabled {
		return p, nil
	}
	if err := p.openDestinations(c); err != nil {
		return nil, errors.Join(err, p.Shutdown(ctx))
	}
	p.pipeline.Records, p.operations.buffer.encode = p.operations.recorder != nil, p.operations.enqueueAll
	return p, nil
}

func (p *SpanProcessor) openDestinations(c *config) (err error) {
	exporters := traceExporters()
	if slices.Contains(exporters, "console") {
		console, err := newConsole()
		if err != nil {
			return fmt.Errorf("otelmq: setting up the console exporter: %w", err)
		}
		p.others = append(p.others, console)
	}
	if slices.Contains(exporters, "otlp") {
		name, destination := c.collector.Destination()
		if p.operations.spans, err = p.open("spans for "+name, destination); err != nil {
			return err
		}
	}
	for _, cluster := range c.clusters {
		h, err := p.open("trace records for "+cluster.String(), cluster.Destination())
		if err != nil {
			return err
		}
		if p.operations.recorder == nil {
			p.operations.recorder = new(tracetopic.Recorder)
		}
		p.operations.recorder.Add(cluster, h)
	}
	return nil
}

func traceExporters() (names []string) {
	const variable = "OTEL_TRACES_EXPORTER"
	if env.Choice(variable, "otlp", "console", "none") == "" {
		return []string{"otlp"}
	}
	if names = env.List(variable); slices.Contains(names, "none") {
		return nil
	}
	return names
}

func (p *SpanProcessor) open(name string, d bounded.Destination) (*bounded.Handle, error) {
	d.Observer = newLosses(name)
	h, err := bounded.Open(d, p.queueSize)
	if err != nil {
		return nil, fmt.Errorf("otelmq: setting up %s: %w", name, err)
	}
	p.queues = append(p.queues, queue{h, name})
	return h, nil
}

func (p *SpanProcessor) register(provider trace.TracerProvider) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pipeline.Closed.Err() == nil && operation.PipelineOf(provider) == nil {
		p.provider = provider
		operation.Register(provider, p.pipeline)
	}
}

// OnStart implements [sdktrace.SpanProcessor]. A span is how a processor learns
// of its provider, so native trace records begin with the first that is sampled.
func (p *SpanProcessor) OnStart(parent context.Context, span sdktrace.ReadWriteSpan) {
	p.running.Add(1)
	if operation.PipelineOf(span.TracerProvider()) == nil {
		p.register(span.TracerProvider())
	}
	for _, other := range p.others {
		other.OnStart(parent, span)
	}
}

// OnEnd implements [sdktrace.SpanProcessor]. It encodes the span and queues the
// bytes, or drops them; it never waits.
func (p *SpanProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	defer p.running.Add(-1)
	for _, other := range p.others {
		other.OnEnd(span)
	}
	if p.operations.spans != nil && span.SpanContext().IsSampled() {
		withEncoder(func(e *encode.Encoder) {
			e.Buffer = encode.AppendSpan(e.Buffer[:0], span)
			p.operations.spans.Put(p.origins.Label(span.Resource(), span.InstrumentationScope()), e.Buffer, priorityOfSpan(span))
		})
	}
}
