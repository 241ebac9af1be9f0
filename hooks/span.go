package hooks

import (
	"context"
	"slices"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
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

// withoutParent keeps ctx's values and baggage, for a span that starts a new trace.
func withoutParent(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}
