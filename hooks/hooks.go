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
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	otelpropagation "go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	// ScopeName is the instrumentation scope of the spans and metrics.
	ScopeName = "github.com/rocketmqotel/rocketmq-otel/hooks"
	// Version is the library's version.
	Version = "0.2.0"
)

// Hooks instruments any number of clients. It starts no goroutine. Call
// [Hooks.Drain] before you shut the tracer provider down.
type Hooks struct {
	config
	tracer      trace.Tracer
	pipeline    atomic.Pointer[pipeline] // nil unless otelmq exports for the provider
	chosenCodec atomic.Pointer[message.Codec]
	metrics     instruments
	running     runningOperations
	failures    failureLimit
	listeners   sync.Map // the *primitive.Message that a transaction listener has, to its context

	omissions, panics *report.Throttle
}

type pipeline struct {
	operation.Pipeline
	operation.Features
}

// New returns hooks that use the global providers and propagator, unless opts
// give others.
func New(opts ...Option) *Hooks {
	h := &Hooks{
		config:    config{tracerProvider: otel.GetTracerProvider(), meterProvider: otel.GetMeterProvider(), stuckAfter: time.Minute},
		omissions: message.NewOmissions(),
		panics: report.New(func(n int, cause error) error {
			return fmt.Errorf("rocketmq-otel: %d panics were ignored, and the messages went on: %w", n, cause)
		}),
	}
	for _, opt := range opts {
		if opt != nil {
			opt(&h.config)
		}
	}
	h.tracer = h.tracerProvider.Tracer(ScopeName, trace.WithInstrumentationVersion(Version), trace.WithSchemaURL(operation.SchemaURL))
	h.metrics.init(h.meterProvider)
	h.running.stuckAfter = h.stuckAfter
	h.failures.init(h.keepFailures)
	h.findPipeline(h.tracerProvider, true)
	if h.propagator != nil {
		h.chosenCodec.Store(message.NewCodec(h.propagator))
		message.OfHooks.Store(h.codec())
	}
	return h
}

// findPipeline asks for that of the hooks' own provider or, as that may only
// pass spans on to another, for that of a span's. Only the first can be direct.
func (h *Hooks) findPipeline(provider trace.TracerProvider, own bool) *pipeline {
	found := operation.PipelineOf(provider)
	if found == nil {
		return nil
	}
	p := &pipeline{found, found.Features()}
	p.Direct = p.Direct && own
	if h.pipeline.CompareAndSwap(nil, p) {
		p.BeforeShutdown(h.drain)
	}
	return p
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

func (h *Hooks) reportOmitted(cause error) {
	if cause != nil {
		h.omissions.Add(1, cause)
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

func (h *Hooks) customAttributes(msg *primitive.Message) []attribute.KeyValue {
	defer h.reportPanic("WithAttributes")
	return h.attributes(msg)
}

func (h *Hooks) reportPanic(option string) {
	if r := recover(); r != nil {
		h.panics.Add(1, fmt.Errorf("the function given to %s panicked: %v", option, r))
	}
}
