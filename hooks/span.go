package hooks

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// An operationSpan is an operation under way, with its span. On a direct pipeline
// the span holds only what the user adds. On any other it gets our attributes too.
type operationSpan struct {
	operation.Operation
	client   *client
	template *template
	source   *primitive.Message // for WithAttributes, while it is safe to read
	ctx      context.Context    // holds span
	span     trace.Span         // nil until it starts, and for good if the filter refuses the message
	pipeline *pipeline

	startLinks int
	described  bool // the SDK has what was known at the start
	customRead bool
	recording  bool // the span will be exported or read, so it needs its attributes
	traced     bool // the span is not a no-op, and it or its records may be exported
	metered    bool
}

func (s *operationSpan) init(c *client, kind operation.Kind, topic string, metered bool) {
	s.client, s.template, s.metered = c, c.template(kind, topic), metered
	s.Template = s.template.Template
}

// observed reports whether anything can come to read the operation.
func (s *operationSpan) observed() bool { return s.traced || s.metered }

func (s *operationSpan) direct() bool { return s.pipeline != nil && s.pipeline.Direct }

// start starts the span now, or at s.Start if that is set.
func (s *operationSpan) start(parent context.Context) {
	h := s.client.Hooks
	parentSpan := trace.SpanFromContext(parent)
	if _, root := parentSpan.(*samplingParent); !root {
		s.Parent = parentSpan.SpanContext()
	}
	s.LinksToParent = s.LinksToParent && s.Parent.IsValid()
	earlier := !s.Start.IsZero()
	if !earlier {
		s.Start = time.Now()
	}
	if s.pipeline = h.pipeline.Load(); s.direct() {
		s.span = s.pipeline.StartSpan(parent, &s.Operation)
		s.ctx, s.SpanContext = trace.ContextWithSpan(parent, s.span), s.span.SpanContext()
		s.recording = !s.pipeline.NoSpans && s.SpanContext.IsSampled()
	} else {
		s.startOrdinary(parent, earlier)
	}
	s.traced = s.SpanContext.SpanID() != s.Parent.SpanID() && (s.pipeline == nil || !s.pipeline.NoSpans || s.pipeline.Records)
	if s.recording && s.direct() {
		s.readCustomAttributes()
	}
}

func (s *operationSpan) readCustomAttributes() {
	if s.client.attributes != nil && s.source != nil && !s.customRead {
		s.Custom, s.customRead = slices.Clone(s.client.customAttributes(s.source)), true
	}
}

// The SDK copies attributes, so one buffer serves many spans.
var attributeBuffers = sync.Pool{New: func() any { return new(operation.KeyValues) }}

// startOrdinary gives the SDK only what a sampler needs, since it copies each
// attribute twice. Only a processor of the user's needs all at the start: a redactor
// can change nothing later.
func (s *operationSpan) startOrdinary(parent context.Context, earlier bool) {
	attrs := attributeBuffers.Get().(*operation.KeyValues)
	defer attributeBuffers.Put(attrs)
	*attrs, s.described = append((*attrs)[:0], s.Labels...), false
	kept := s.Outcome.Kept != "" && s.Outcome.Kept != operation.KeptLastAttempt
	if s.pipeline != nil && s.pipeline.UserProcessors && (s.Parent.IsSampled() || !s.Parent.IsValid() || kept) {
		s.describe(attrs)
	}
	if kept {
		attrs.String(operation.KeyKept, string(s.Outcome.Kept))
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
	if s.pipeline == nil {
		s.pipeline = s.client.findPipeline(s.span.TracerProvider(), false)
	}
	if !s.recording {
		return
	}
	if s.readCustomAttributes(); s.LinksToParent {
		s.span.AddLink(trace.Link{SpanContext: s.Parent})
	}
	if *attrs = (*attrs)[:0]; s.Exposed && !s.described { // now, as the user's code may end the span
		// In two steps, so that the SDK's slice doubles and has room for the outcome.
		s.describe(attrs)
		half := min(len(s.Labels), len(*attrs))
		s.span.SetAttributes((*attrs)[:half]...)
		s.span.SetAttributes((*attrs)[half:]...)
	}
}

// describe writes what is known at the start, beyond the labels.
func (s *operationSpan) describe(attrs *operation.KeyValues) {
	*attrs, s.described = append(*attrs, s.Attributes[len(s.Labels):]...), true
	s.WriteStartAttributes(attrs)
	s.readCustomAttributes()
	*attrs = append(*attrs, s.Custom...)
}

// end ends the span with s.Outcome, and has those records written.
func (s *operationSpan) end(records operation.Records) {
	if s.Duration == 0 {
		s.Duration = time.Since(s.Start)
	}
	if s.direct() {
		s.span.End()
		s.Span, s.Export = s.span, s.recording
	} else {
		s.endOrdinary()
	}
	s.handOver(records)
	if !s.SpanContext.IsSampled() && s.traced {
		s.keepIfFailed()
	}
}

func (s *operationSpan) handOver(records operation.Records) {
	if s.pipeline == nil {
		return
	}
	if s.Records = 0; s.pipeline.Records {
		s.Records = records
	}
	if s.Export || s.Records != 0 {
		s.pipeline.Receive(&s.Operation)
	}
}

func (s *operationSpan) endOrdinary(opts ...trace.SpanEndOption) {
	defer func() { s.span.End(opts...) }() // not deferred itself, where it would record a panic again
	if !s.recording {
		return
	}
	attrs := attributeBuffers.Get().(*operation.KeyValues)
	defer attributeBuffers.Put(attrs)
	if *attrs = (*attrs)[:0]; !s.described {
		s.describe(attrs)
	}
	described, failure := len(*attrs), s.Outcome.Failure
	s.WriteEndAttributes(attrs)
	ownErrorType := failure.Type != "" && hasErrorType(s.span)
	outcome := slices.DeleteFunc((*attrs)[described:], func(kv attribute.KeyValue) bool {
		return ownErrorType && kv.Key == operation.KeyErrorType || operation.HasKey(s.Custom, kv.Key)
	})
	s.span.SetAttributes((*attrs)[:described+len(outcome)]...)
	if failure.Type != "" && !hasStatusDescription(s.span) {
		s.span.SetStatus(codes.Error, failure.Description)
	}
	if e := s.Outcome.Exception; e != nil {
		s.span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(e.Attributes()...), trace.WithTimestamp(s.Start.Add(s.Duration)))
	}
	for _, link := range s.Links[s.startLinks:] {
		s.span.AddLink(link.SpanLink())
	}
}

// The API cannot read a span, and the hooks link no SDK. So these two look for
// the SDK's methods, to leave a handler's own account of its failure standing.

func hasErrorType(span trace.Span) bool {
	readable, ok := span.(interface{ Attributes() []attribute.KeyValue })
	return ok && operation.HasKey(readable.Attributes(), operation.KeyErrorType)
}

func hasStatusDescription(span trace.Span) bool {
	type status = struct {
		Code        codes.Code
		Description string
	}
	method := reflect.ValueOf(span).MethodByName("Status")
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 ||
		!method.Type().Out(0).ConvertibleTo(reflect.TypeFor[status]()) {
		return false
	}
	return method.Call(nil)[0].FieldByName("Description").String() != ""
}

// withoutParent keeps ctx's values and baggage, for a span that starts a new trace.
func withoutParent(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}
