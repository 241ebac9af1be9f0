package hooks

import (
	"context"
	"crypto/rand"
	"math/bits"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// An orderly consumer retries with no pause, so one message can make more spans
// than a back end can open. The first 32 attempts are traced, then four each time
// that their number doubles, and the last.
const firstAttempts = 32

func isTracedAttempt(reconsumed int32) bool {
	n := uint32(reconsumed)
	return reconsumed < firstAttempts || bits.Len32(n)-bits.TrailingZeros32(n) <= 3
}

func (k *consume) shouldThin() bool {
	// An orderly consumer repeats the whole call, to which later messages may be added.
	if k.client.Orderly {
		return !isTracedAttempt(k.deliveries[0].Message.Reconsumed)
	}
	for i := range k.deliveries {
		if d := &k.deliveries[i]; isTracedAttempt(d.Message.Reconsumed) || d.fromDeadLetters {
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
		if k.client.linksOnly {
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
		var ids trace.SpanContextConfig
		_, _ = rand.Read(ids.TraceID[:]) // which never fails
		_, _ = rand.Read(ids.SpanID[:])
		parent = trace.NewSpanContext(ids)
	}
	s.Start, s.SpanContext = time.Now(), parent.WithTraceFlags(parent.TraceFlags().WithSampled(false))
	s.ctx, s.pipeline, s.traced = operation.WithThinned(trace.ContextWithSpanContext(ctx, s.SpanContext)), s.client.pipeline.Load(), true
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
