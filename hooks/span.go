package hooks

import (
	"context"
	"slices"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// An operationSpan is an operation under way, with its span: one of ours on a
// direct pipeline, and the tracer's on any other.
type operationSpan struct {
	operation.Operation
	client   *client
	template *template
	pipeline *operation.Pipeline
	ctx      context.Context // holds span
	span     trace.Span      // nil until it starts, and for good if the filter refuses the message

	startLinks int
	exposed    bool // the user's code gets the span, and so can add to it or end it
	described  bool // the tracer has what was known at the start
	recording  bool // the span will be exported or read, so it needs its attributes
	traced     bool // the span is not a no-op, and it or its records may be exported
	metered    bool
}

func (s *operationSpan) init(c *client, kind operation.Kind, topic string, metered bool) {
	s.client, s.template, s.metered, s.pipeline = c, c.template(kind, topic), metered, c.pipeline.Load()
	s.Template = s.template.Template
}

// readCustomAttributes comes before the user's code has the message, and whether or not
// the span is sampled: it may yet be kept, and the attributes may mask a key.
func (s *operationSpan) readCustomAttributes(msg *primitive.Message) {
	if s.client.attributes != nil && (s.pipeline == nil || !s.pipeline.NoSpans) {
		defer s.client.reportPanic("WithAttributes")
		s.Custom = slices.Clone(s.client.attributes(msg))
	}
}

// observed reports whether anything can come to read the operation.
func (s *operationSpan) observed() bool { return s.traced || s.metered }

// start starts the span now, or at s.Start if that is set.
func (s *operationSpan) start(parent context.Context) {
	earlier := !s.Start.IsZero()
	if !earlier {
		s.Start = time.Now()
	}
	if s.client.direct {
		s.startDirect(parent)
	} else {
		s.startWithTracer(parent, earlier)
	}
	s.traced = s.SpanContext.SpanID() != s.Parent.SpanID() && (s.pipeline == nil || !s.pipeline.NoSpans || s.pipeline.Records)
}

// begin lists the operation as running. From then on, Drain may end its spans.
func (s *operationSpan) begin(running *inflight.Operation, owner inflight.Owner) inflight.ID {
	if !s.observed() {
		return 0
	}
	return running.Begin(owner, s.Start, s.client.inFlight)
}

// end ends the span with s.Outcome, and has those records written. If it is
// evidence and was not sampled, it is kept as a part of event.
func (s *operationSpan) end(records operation.Records, event *keep.Event) {
	if s.Duration == 0 {
		s.Duration = time.Since(s.Start)
	}
	if s.client.direct {
		s.Added, s.Export = s.span.(*directSpan).finish(), s.recording
	} else {
		s.endWithTracer()
	}
	s.handOver(records)
	if !s.SpanContext.IsSampled() && s.traced {
		s.keep(event)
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

// follow leads s to the span of its batch, which may have been kept under a new id.
func (s *operationSpan) follow(started trace.SpanID, batch trace.SpanContext) {
	if s.Parent.SpanID() == started {
		s.Parent = batch
	}
	for i := range s.Links {
		if s.Links[i].SpanContext.SpanID() == started {
			s.Links[i].SpanContext = batch
		}
	}
}

func linkTo(sc trace.SpanContext) []operation.Link {
	if !sc.IsValid() {
		return nil
	}
	return []operation.Link{{SpanContext: sc}}
}
