// Package hooks traces the producers and consumers of Apache RocketMQ's Go
// client, and measures them. It uses only the OpenTelemetry API, so it suits an
// application that has its own providers; package otelmq adds the export.
//
// There are three ways to trace a client, and using several traces it once.
// [Hooks.ProducerOption] and [Hooks.ConsumerOption] add one option to it. The
// constructors, such as [Hooks.NewProducer], replace the rocketmq package's own,
// and also see what the client hides from an option: an async send's result,
// replies, transaction listeners and Poll. [Hooks.WrapProducer] and
// [Hooks.WrapHandler] are for a client that other code has made, and for mocks.
package hooks

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	otelpropagation "go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	// ScopeName is the instrumentation scope of the spans and metrics.
	ScopeName = "github.com/rocketmqotel/rocketmq-otel/hooks"
	// Version is the library's version.
	Version = "0.3.0"
)

// Hooks instruments any number of clients. It starts no goroutine. Call
// [Hooks.Drain] before you shut the tracer provider down.
type Hooks struct {
	config
	tracer      trace.Tracer
	pipeline    atomic.Pointer[operation.Pipeline] // nil unless otelmq exports for the provider
	direct      bool                               // the pipeline is, and belongs to the hooks' own provider
	chosenCodec atomic.Pointer[message.Codec]
	metrics     instruments
	gauges      *handlerGauges
	inFlight    *inflight.Group
	keepLimit   *keep.Limit // nil if nothing is kept
	ownReports  *report.Hooks
	// contexts has the span of each *primitive.Message that the user's code gets without a context.
	contexts sync.Map
}

// New returns hooks that use the global providers and propagator, unless opts
// give others.
func New(opts ...Option) *Hooks {
	h := &Hooks{tracerProvider: otel.GetTracerProvider(), meterProvider: otel.GetMeterProvider(), stuckAfter: time.Minute}
	for _, opt := range opts {
		if opt != nil {
			opt(&h.config)
		}
	}
	h.tracer = h.tracerProvider.Tracer(ScopeName, trace.WithInstrumentationVersion(Version), trace.WithSchemaURL(operation.SchemaURL))
	h.metrics.init(h.meterProvider)
	h.gauges, h.inFlight = new(handlerGauges), &inflight.Group{StuckAfter: h.stuckAfter}
	h.keepLimit, h.ownReports = keep.NewLimit(h.keepFailures), report.NewHooks()
	if p := h.findPipeline(h.tracerProvider); p != nil {
		h.direct = p.Direct
	}
	if _, off := h.tracer.(noop.Tracer); off {
		h.attributes = nil
	}
	if h.propagator != nil {
		h.chosenCodec.Store(message.NewCodec(h.propagator))
	}
	return h
}

// findPipeline joins that of provider, if it has one.
func (h *Hooks) findPipeline(provider trace.TracerProvider) *operation.Pipeline {
	p := operation.PipelineOf(provider)
	if p != nil {
		h.pipeline.Store(p)
		h.inFlight.Parent.Store(&p.InFlight)
	}
	return p
}

// maxDrain is how long Drain waits if its context has no deadline.
const maxDrain = 30 * time.Second

// Drain waits for the handlers and sends that are under way, and for the sends of
// those handlers, which a client's Shutdown does not. Call it after that, and before
// you shut down your tracer provider; otelmq's Shutdown does the same for you.
//
// When ctx ends, or after 30 seconds if it has no deadline, Drain ends the spans that
// are left with the error type "interrupted", and returns an error. A handler that
// calls it should pass its own context: its span then ends in that way at once.
func (h *Hooks) Drain(ctx context.Context) error {
	defer h.reports().Flush()
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxDrain)
		defer cancel()
	}
	_, err := h.inFlight.Drain(ctx)
	return err
}

// Propagator returns the propagator that the hooks use.
func (h *Hooks) Propagator() otelpropagation.TextMapPropagator { return h.codec().TextMapPropagator }

// MeterProvider returns the meter provider that the hooks use.
func (h *Hooks) MeterProvider() metric.MeterProvider { return h.meterProvider }

// codec follows the first global propagator, however late it is set, as the
// global providers do.
func (h *Hooks) codec() *message.Codec {
	c := h.chosenCodec.Load()
	if c == nil {
		if c = message.Global(); c != message.W3C {
			h.chosenCodec.Store(c)
		}
	}
	return c
}

// reports are the pipeline's if there is one, so that its Shutdown finds what they hold back.
func (h *Hooks) reports() *report.Hooks {
	if p := h.pipeline.Load(); p != nil {
		return p.Reports
	}
	return h.ownReports
}

func (h *Hooks) reportOmitted(cause error) {
	if cause != nil {
		h.reports().Omissions.Add(1, cause)
	}
}

func (h *Hooks) traces(msg *primitive.Message) (traced bool) {
	if h.filter == nil {
		return true
	}
	traced = true // if the filter panics
	defer h.reportPanic("WithFilter")
	return h.filter(msg)
}
