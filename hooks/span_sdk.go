package hooks

import (
	"context"
	"reflect"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// On a pipeline that is not direct, the operation goes to the SDK as ordinary attributes.

// The SDK copies attributes, so one buffer serves many spans.
var attributeBuffers = sync.Pool{New: func() any { return new([]attribute.KeyValue) }}

// startWithTracer gives the SDK only what a sampler needs, since it copies each
// attribute twice. Only a processor of the user's needs all at the start: a redactor
// can change nothing later.
func (s *operationSpan) startWithTracer(parent context.Context, earlier bool) {
	parentSpan := trace.SpanFromContext(parent)
	if _, root := parentSpan.(*samplingParent); !root {
		s.Parent = parentSpan.SpanContext()
	}
	attrs := attributeBuffers.Get().(*[]attribute.KeyValue)
	defer attributeBuffers.Put(attrs)
	*attrs, s.described = append((*attrs)[:0], s.Labels...), s.pipeline != nil && s.pipeline.UserProcessors
	if s.described {
		*attrs = s.AppendStartAttributes(*attrs)
	}
	if s.Outcome.Kept != "" && s.Outcome.Kept != operation.KeptLastAttempt {
		*attrs = append(*attrs, operation.KeyKept.String(string(s.Outcome.Kept)))
	}
	opts := s.template.startOptions // which is full, so that append copies
	if len(*attrs) > len(s.Labels) {
		opts = append(opts[:1:1], trace.WithAttributes(*attrs...))
	}
	if len(s.Links) > 0 {
		opts = append(opts, trace.WithLinks(s.SpanLinks()...))
	}
	if earlier {
		opts = append(opts, trace.WithTimestamp(s.Start))
	}
	s.ctx, s.span = s.client.tracer.Start(parent, s.Name, opts...)
	s.SpanContext, s.recording, s.startLinks = s.span.SpanContext(), s.span.IsRecording(), len(s.Links)
	if s.pipeline == nil { // the hooks' provider may only pass spans on to one that has a pipeline
		s.pipeline = s.client.findPipeline(s.span.TracerProvider())
	}
	if !s.recording {
		return
	}
	if s.LinksToParent && s.Parent.IsValid() {
		s.span.AddLink(trace.Link{SpanContext: s.Parent})
	}
	if s.exposed && !s.described { // now, as the user's code may end the span
		// In two steps, so that the SDK's slice doubles and has room for the outcome.
		*attrs, s.described = s.AppendStartAttributes((*attrs)[:0]), true
		half := min(len(s.Labels), len(*attrs))
		s.span.SetAttributes((*attrs)[:half]...)
		s.span.SetAttributes((*attrs)[half:]...)
	}
}

func (s *operationSpan) endWithTracer(opts ...trace.SpanEndOption) {
	defer func() { s.span.End(opts...) }() // not deferred itself, where it would record a panic again
	if !s.recording {
		return
	}
	attrs := attributeBuffers.Get().(*[]attribute.KeyValue)
	defer attributeBuffers.Put(attrs)
	if *attrs = (*attrs)[:0]; !s.described {
		*attrs = s.AppendStartAttributes(*attrs)
	}
	failure, has := s.Outcome.Failure, []attribute.KeyValue(nil)
	// The API cannot read a span, and the hooks link no SDK. So they look for its
	// methods, to leave a handler's own account of its failure standing.
	if readable, ok := s.span.(interface{ Attributes() []attribute.KeyValue }); ok && failure.Type != "" {
		has = readable.Attributes()
	}
	*attrs = s.AppendEndAttributes(*attrs, has)
	s.span.SetAttributes(*attrs...)
	if failure.Type != "" && !hasStatusDescription(s.span) {
		s.span.SetStatus(codes.Error, failure.Description)
	}
	if e := s.Outcome.Exception; e != nil {
		s.span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(e.Attributes()...), trace.WithTimestamp(s.Start.Add(s.Duration)))
	}
	for _, link := range s.Links[s.startLinks:] {
		s.span.AddLink(trace.Link{SpanContext: link.SpanContext, Attributes: link.AppendAttributes(nil)})
	}
}

func hasStatusDescription(span trace.Span) bool {
	method := reflect.ValueOf(span).MethodByName("Status")
	return method.IsValid() && method.Type().String() == "func() trace.Status" && method.Call(nil)[0].FieldByName("Description").String() != ""
}
