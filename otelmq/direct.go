package otelmq

import (
	"context"

	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

var hooksScope = instrumentation.Scope{Name: hooks.ScopeName, Version: hooks.Version, SchemaURL: operation.SchemaURL}

// A directTracer starts the hooks' spans where only our encoder will read them. The
// SDK gives them their ids and samples them, on a provider that has no processor:
// they are exported as operations, not when they end.
type directTracer struct {
	tracer   trace.Tracer
	provider trace.TracerProvider // the application's
	label    string
}

var spanKinds = func() (options [trace.SpanKindConsumer + 1][]trace.SpanStartOption) {
	for kind := range options {
		options[kind] = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKind(kind))}
	}
	return options
}()

func (t *directTracer) start(parent context.Context, op *operation.Operation) trace.Span {
	s := &unrecordedSpan{provider: t.provider, sampling: samplingContext{Context: parent, op: op}}
	_, s.Span = t.tracer.Start(&s.sampling, op.Name, spanKinds[op.SpanKind]...)
	s.sampling.op = nil
	if recorded, ok := s.Span.(sdktrace.ReadWriteSpan); ok {
		return &recordedSpan{recorded, t.provider}
	}
	return s
}

// A samplingContext passes an operation to the directSampler, and its decision back.
type samplingContext struct {
	context.Context
	op      *operation.Operation
	sampled bool
}

// A directSampler shows the user's sampler what the SDK is not given, and spares
// the SDK from recording a span to which nobody can add anything.
type directSampler struct {
	sdktrace.Sampler
	custom  bool // no sampler that a variable can name reads attributes or links
	noSpans bool
}

func (s directSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	c, ok := p.ParentContext.(*samplingContext)
	if !ok {
		return s.Sampler.ShouldSample(p)
	}
	if p.ParentContext = c.Context; s.custom {
		if p.Attributes = c.op.Labels; len(c.op.Links) > 0 {
			p.Links = c.op.SpanLinks()
		}
	}
	result := s.Sampler.ShouldSample(p)
	if s.noSpans || !c.op.Exposed && len(result.Attributes) == 0 {
		c.sampled, result.Decision = result.Decision == sdktrace.RecordAndSample, sdktrace.Drop
	}
	return result
}

// Both kinds of span lead to the application's provider, which instrumentation
// such as otelhttp takes from the span in its context.

type unrecordedSpan struct {
	trace.Span
	provider trace.TracerProvider
	sampling samplingContext
}

func (s *unrecordedSpan) TracerProvider() trace.TracerProvider { return s.provider }

func (s *unrecordedSpan) SpanContext() trace.SpanContext {
	sc := s.Span.SpanContext()
	return sc.WithTraceFlags(sc.TraceFlags().WithSampled(s.sampling.sampled))
}

type recordedSpan struct {
	sdktrace.ReadWriteSpan
	provider trace.TracerProvider
}

func (s *recordedSpan) TracerProvider() trace.TracerProvider { return s.provider }

// userPart returns op's span if the user's code has added anything to it, or nil.
func userPart(op *operation.Operation) sdktrace.ReadOnlySpan {
	s, ok := op.Span.(*recordedSpan)
	if !ok || len(s.Attributes())+len(s.Events())+len(s.Links())+s.DroppedEvents()+s.DroppedAttributes() == 0 &&
		s.Status() == (sdktrace.Status{}) && s.Name() == op.Name {
		return nil
	}
	return s
}
