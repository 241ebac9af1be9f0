package hooks

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

var (
	errOverLimit = errors.New("there were more than hooks.WithKeepFailures allows; the metrics count them all")
	errUnsampled = errors.New("the provider's sampler refused them; hooks.WithKeepFailures needs a parent-based one")
)

// keep exports an unsampled operation that has ended, if it is evidence.
func (s *operationSpan) keep(event *keep.Event) {
	h := s.client.Hooks
	if h.keepLimit == nil || s.pipeline != nil && s.pipeline.NoSpans {
		return
	}
	if s.Outcome.Kept = keep.Reason(s.ctx, &s.Operation); s.Outcome.Kept == "" {
		return
	}
	cause := errOverLimit
	if h.keepLimit.Allow(event, s.Outcome.Kept) {
		if s.exportUnsampled() {
			return
		}
		cause = errUnsampled
	}
	if s.Outcome.Kept != operation.KeptRecovered {
		h.reports().NotKept.Add(1, cause)
		s.count(h.metrics.omittedFailures, 1, operation.Failure{})
	}
}

func (s *operationSpan) exportUnsampled() bool {
	kept := keep.Override(s.SpanContext, true)
	if s.client.direct {
		s.SpanContext, s.Export = kept, true
		s.handOver(0)
		return true
	}
	// A tracer cannot record a span after the fact, so this makes another in the same trace.
	parent := trace.ContextWithSpanContext(context.WithoutCancel(s.ctx), keep.Override(s.Parent, true))
	if !s.Parent.IsValid() {
		parent = trace.ContextWithSpan(parent, &samplingParent{traceID: kept.TraceID(), model: kept})
	}
	s.startWithTracer(parent, true)
	s.endWithTracer(trace.WithTimestamp(s.Start.Add(s.Duration)))
	return s.SpanContext.IsSampled()
}
