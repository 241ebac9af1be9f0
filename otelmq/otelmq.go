// Package otelmq sets up RocketMQ tracing in one call: the hooks, an
// OpenTelemetry SDK, and export by OTLP to Jaeger, Tempo or a collector.
//
//	tel, err := otelmq.Start(ctx, otelmq.WithServiceName("orders"))
//	defer tel.Shutdown(context.Background())
//	p, err := rocketmq.NewProducer(producer.WithNameServer(addrs), tel.ProducerOption())
//
// Finished spans go to the process's one dispatcher, which is bounded in bytes,
// never blocks a caller, and counts every span. Losses are reported to
// OpenTelemetry's error handler or, if you have set none, logged by slog as warnings.
//
// An application with its own tracer provider can join it to the dispatcher
// with [NewSpanProcessor].
package otelmq

import (
	"context"
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

// defaultKeptFailures is how many spans of unsampled failures are exported a second.
const defaultKeptFailures = 10

// Telemetry is a running set-up. Its hooks give the options and constructors
// for any number of clients, and its Propagator and MeterProvider.
type Telemetry struct {
	*hooks.Hooks
	tracerProvider trace.TracerProvider
	processor      *SpanProcessor
	meters         *sdkmetric.MeterProvider // nil unless Start exports metrics
	metersStopped  atomic.Bool
}

// Start sets up tracing as opts and the standard OTEL_* variables say; an option
// outranks a variable, unless that switches something off. With neither it
// exports by gRPC, in plain text, to localhost:4317.
//
// A bad option is an error. A bad variable is reported. A collector
// that is down is neither: spans wait for it.
func Start(ctx context.Context, opts ...Option) (*Telemetry, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	t := &Telemetry{tracerProvider: noop.NewTracerProvider()}
	if t.processor, err = newSpanProcessor(ctx, c); err != nil {
		return nil, err
	}
	hookOptions := []hooks.Option{hooks.WithPropagator(propagatorFromEnv()), hooks.WithKeepFailures(defaultKeptFailures)}
	if !c.disabled {
		res := newResource(ctx, c)
		if t.meters, err = newMeterProvider(ctx, c, res); err != nil {
			return nil, errors.Join(err, t.processor.Shutdown(ctx))
		}
		if t.meters != nil {
			hookOptions = append(hookOptions, hooks.WithMeterProvider(t.meters))
		}
		t.tracerProvider = newTracerProvider(c, res, t.processor)
	}
	t.Hooks = hooks.New(append(append(hookOptions, hooks.WithTracerProvider(t.tracerProvider)), c.hooks...)...)
	t.processor.observe(t.MeterProvider())
	if c.global {
		otel.SetTracerProvider(t.tracerProvider)
		otel.SetTextMapPropagator(t.Propagator())
		if t.meters != nil {
			otel.SetMeterProvider(t.meters)
		}
	}
	return t, nil
}

// TracerProvider returns the provider for the application's own spans.
func (t *Telemetry) TracerProvider() trace.TracerProvider { return t.tracerProvider }

// Stats counts the spans of this Telemetry.
func (t *Telemetry) Stats() Stats { return t.processor.Stats() }

// TraceTopicStats counts its native trace records; see [WithTraceTopic].
func (t *Telemetry) TraceTopicStats() Stats { return t.processor.TraceTopicStats() }

// Flush sends what has ended so far. It returns by ctx's deadline, or in five
// seconds if there is none. It fails if something is still queued then, or was
// lost since the previous Flush.
func (t *Telemetry) Flush(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	err := t.processor.ForceFlush(ctx)
	if t.meters != nil {
		if metersErr := t.meters.ForceFlush(ctx); !errors.Is(metersErr, sdkmetric.ErrReaderShutdown) {
			err = errors.Join(err, metersErr)
		}
	}
	return err
}

// Shutdown waits for running handlers and sends as [hooks.Hooks.Drain] does, but
// keeps a third of its time, up to five seconds, to flush. What is left after that
// counts as failed. The clients go on, and their later spans count as dropped.
//
// Give it a fresh context, not the cancelled one that ended the program. With no
// deadline it takes at most five seconds.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	// The tracer provider stays up: its own Shutdown would hide later spans.
	err := t.processor.close(ctx)
	// Not a sync.Once, where a second caller would wait past its own deadline.
	if t.meters != nil && !t.metersStopped.Swap(true) {
		err = errors.Join(err, t.meters.Shutdown(ctx))
	}
	t.processor.unobserve()
	return err
}
