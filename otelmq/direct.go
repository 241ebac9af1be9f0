package otelmq

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// On a direct pipeline the SDK gives the hooks' spans their ids, samples them and
// holds what the user adds. They are exported as operations, not when they end,
// so they have a tracer of their own by which the processor knows them.

var hooksScope = instrumentation.Scope{Name: hooks.ScopeName, Version: hooks.Version, SchemaURL: operation.SchemaURL}

func newDirectTracer(provider trace.TracerProvider) trace.Tracer {
	return provider.Tracer(hooksScope.Name, trace.WithInstrumentationVersion(hooksScope.Version),
		trace.WithSchemaURL(hooksScope.SchemaURL), trace.WithInstrumentationAttributes(attribute.Bool("otelmq.direct", true)))
}

func isDirect(scope instrumentation.Scope) bool {
	return scope.Name == hooksScope.Name && scope.Attributes.Len() > 0
}

var spanKinds = func() (options [trace.SpanKindConsumer + 1][]trace.SpanStartOption) {
	for kind := range options {
		options[kind] = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKind(kind))}
	}
	return options
}()

func (p *pipeline) StartSpan(parent context.Context, op *operation.Operation) trace.Span {
	s := &unrecordedSpan{start: directStart{Context: parent, op: op}}
	_, s.Span = p.directTracer.Start(&s.start, op.Name, spanKinds[op.SpanKind]...)
	if s.start.op = nil; s.start.sampled {
		return s
	}
	return s.Span
}

// A directStart is the context that passes an operation to the sampler, and its decision back.
type directStart struct {
	context.Context
	op      *operation.Operation
	sampled bool // although the SDK was told not to record
}

// An unrecordedSpan is sampled, but nobody can add to it, so the SDK need not record it.
type unrecordedSpan struct {
	trace.Span
	start directStart
}

func (s *unrecordedSpan) SpanContext() trace.SpanContext {
	sc := s.Span.SpanContext()
	return sc.WithTraceFlags(sc.TraceFlags().WithSampled(true))
}

// userPart returns op's span if the user's code has added anything to it, or nil.
func userPart(op *operation.Operation) sdktrace.ReadOnlySpan {
	s, ok := op.Span.(sdktrace.ReadOnlySpan)
	if !ok || !op.Export || len(s.Attributes())+len(s.Events())+len(s.Links())+s.DroppedEvents() == 0 &&
		s.Status() == (sdktrace.Status{}) && s.Name() == op.Name {
		return nil
	}
	return s
}
