package hooks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const burstSeconds = 10

var (
	errOverLimit = errors.New("there were more than hooks.WithKeepFailures allows; the metrics count them all")
	errUnsampled = errors.New("the provider's sampler refused them; hooks.WithKeepFailures needs a parent-based one")
)

// A failureLimit rations the spans that are exported against the sampler. It has
// two token buckets: every span uses up the first, which retries depend on, but
// only the last word on a message uses up the second.
type failureLimit struct {
	perSecond, burst float64
	omitted          *report.Throttle

	mu         sync.Mutex
	all, final float64
	refilled   time.Time
}

func (l *failureLimit) init(perSecond float64) {
	l.perSecond, l.burst = perSecond, max(1, perSecond*burstSeconds)
	l.all, l.final, l.refilled = l.burst, l.burst, time.Now()
	l.omitted = report.New(func(n int, cause error) error {
		return fmt.Errorf("rocketmq-otel: left out %d spans of failures in traces that were not sampled: %w", n, cause)
	})
}

func (l *failureLimit) allow(final bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if elapsed := now.Sub(l.refilled).Seconds(); elapsed > 0 {
		l.all, l.final, l.refilled = min(l.burst, l.all+elapsed*l.perSecond), min(l.burst, l.final+elapsed*l.perSecond), now
	}
	switch {
	case final && l.final >= 1:
		l.final--
	case final || l.all < 1:
		return false
	}
	l.all = max(0, l.all-1)
	return true
}

// keepIfFailed exports an unsampled operation that has ended, if it is evidence.
func (s *operationSpan) keepIfFailed() {
	h, outcome := s.client.Hooks, &s.Outcome
	if !(h.keepFailures > 0) || s.pipeline != nil && s.pipeline.NoSpans {
		return
	}
	switch {
	case s.Kind == operation.Stuck:
		outcome.Kept = operation.KeptStuck
	case outcome.Failure.Type != "" && !operation.IsThinned(s.ctx):
		outcome.Kept = operation.KeptFailure
	case outcome.Duplicate:
		outcome.Kept = operation.KeptDuplicate
	default:
		return
	}
	cause := errOverLimit
	if h.failures.allow(outcome.DeadLetter || s.Kind == operation.Stuck || outcome.Failure.Type == operation.Interrupted) {
		if s.exportUnsampled() {
			return
		}
		cause = errUnsampled
	}
	h.failures.omitted.Add(1, cause)
	s.count(h.metrics.omittedFailures, 1, operation.Failure{})
}

func (s *operationSpan) exportUnsampled() bool {
	if s.direct() {
		s.readCustomAttributes()
		s.SpanContext, s.Export = sampled(s.SpanContext), true
		s.handOver(0)
		return true
	}
	// The SDK cannot record a span after the fact, so this makes another. One
	// without a parent can keep its trace id only as a child of the first, unless
	// the sampler goes by the attribute.
	parents := []trace.SpanContext{sampled(s.Parent)}
	if !s.Parent.IsValid() {
		parents = []trace.SpanContext{trace.SpanContext{}.WithTraceID(s.SpanContext.TraceID()), sampled(s.SpanContext)}
	}
	base := context.WithoutCancel(s.ctx)
	for _, parent := range parents {
		s.startOrdinary(trace.ContextWithSpanContext(base, parent), true)
		s.endOrdinary(trace.WithTimestamp(s.Start.Add(s.Duration)))
		if s.SpanContext.IsSampled() {
			return true
		}
	}
	return false
}

func sampled(sc trace.SpanContext) trace.SpanContext {
	return sc.WithTraceFlags(sc.TraceFlags().WithSampled(true))
}
