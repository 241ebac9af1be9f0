package hooks

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/embedded"
	"go.opentelemetry.io/otel/trace/noop"
)

// startDirect makes the ids and asks the sampler, as the SDK would.
func (s *operationSpan) startDirect(parent context.Context) {
	s.Parent = trace.SpanContextFromContext(parent)
	ids := trace.SpanContextConfig{TraceID: s.Parent.TraceID(), SpanID: newSpanID(), TraceFlags: s.Parent.TraceFlags()}
	if !ids.TraceID.IsValid() {
		ids.TraceID = newTraceID()
	}
	s.SpanContext, s.LinksToParent = trace.NewSpanContext(ids), s.LinksToParent && s.Parent.IsValid()
	s.pipeline.Sample(parent, &s.Operation)
	s.recording = s.SpanContext.IsSampled() && !s.pipeline.NoSpans
	s.span = &directSpan{context: s.SpanContext, template: s.template, recording: s.recording}
	s.ctx = trace.ContextWithSpan(parent, s.span)
}

// A directSpan is a span of the hooks on a direct pipeline, which exports its operation.
// Whatever the user's code adds goes to a span of the SDK's, which applies the limits.
type directSpan struct {
	embedded.Span
	context  trace.SpanContext
	template *template

	mu        sync.Mutex
	recording bool
	added     trace.Span // nil until something is added
}

func (s *directSpan) recorder() trace.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.recording {
		return noop.Span{}
	}
	if s.added == nil {
		s.added = s.template.client.pipeline.Load().NewRecorder(s.template.Name)
	}
	return s.added
}

// finish returns what was added, or nil.
func (s *directSpan) finish() trace.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recording = false; s.added != nil {
		s.added.End()
	}
	return s.added
}

// End only stops the recording, so that the span still gets its outcome.
func (s *directSpan) End(...trace.SpanEndOption) { s.finish() }

func (s *directSpan) IsRecording() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recording
}

func (s *directSpan) TracerProvider() trace.TracerProvider {
	return s.template.client.pipeline.Load().TracerProvider()
}

func (s *directSpan) SpanContext() trace.SpanContext { return s.context }

func (s *directSpan) AddEvent(name string, opts ...trace.EventOption) {
	s.recorder().AddEvent(name, opts...)
}

func (s *directSpan) RecordError(err error, opts ...trace.EventOption) {
	s.recorder().RecordError(err, opts...)
}

func (s *directSpan) AddLink(link trace.Link)                   { s.recorder().AddLink(link) }
func (s *directSpan) SetAttributes(attrs ...attribute.KeyValue) { s.recorder().SetAttributes(attrs...) }
func (s *directSpan) SetName(name string)                       { s.recorder().SetName(name) }
func (s *directSpan) SetStatus(code codes.Code, text string)    { s.recorder().SetStatus(code, text) }
