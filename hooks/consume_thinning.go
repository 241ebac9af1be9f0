package hooks

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

func (k *consume) shouldThin() bool {
	// An orderly consumer repeats the whole call, to which later messages may be added.
	if k.client.Orderly {
		return !keep.IsTracedAttempt(k.deliveries[0].Message.Reconsumed)
	}
	for i := range k.deliveries {
		if d := &k.deliveries[i]; keep.IsTracedAttempt(d.Message.Reconsumed) || d.Message.FromDeadLetters {
			return false
		}
	}
	return true
}

// thin stands in for startSpans. The handler's contexts are unsampled, so that its own spans follow.
func (k *consume) thin() {
	k.thinned = true
	for i := range k.deliveries {
		d := &k.deliveries[i]
		origin := d.origin
		if !d.continuesTrace() {
			origin = trace.SpanContext{}
		}
		d.withoutSpan(d.carried, origin)
	}
	if k.isBatch() {
		k.batch.withoutSpan(k.parent, trace.SpanContext{})
	}
}

func (s *operationSpan) withoutSpan(ctx context.Context, parent trace.SpanContext) {
	if !parent.IsValid() {
		parent = trace.NewSpanContext(trace.SpanContextConfig{TraceID: newTraceID(), SpanID: newSpanID()})
	}
	s.Start, s.SpanContext, s.traced = time.Now(), keep.Override(parent, false), true
	s.ctx = keep.WithThinned(trace.ContextWithSpanContext(ctx, s.SpanContext))
}

// traceIfLastAttempt starts a thinned attempt's spans after all, at their true time.
func (k *consume) traceIfLastAttempt(o *consumeOutcome) bool {
	last := !o.retries
	for i := range k.deliveries {
		// Past the limit, an orderly consumer is failing to send the message back, and goes on without a pause.
		d := &k.deliveries[i]
		last = last || d.Outcome.DeadLetter && (!k.client.Orderly || int64(d.Message.Reconsumed) == o.lastAttempt)
		d.Outcome.Kept = operation.KeptLastAttempt
	}
	if last {
		k.batch.Outcome.Kept = operation.KeptLastAttempt
		k.startSpans()
	}
	return last
}
