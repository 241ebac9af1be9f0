// Package keep decides which unsampled spans are exported anyway, and which
// attempts at a message are traced. It makes no span.
package keep

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// Reason says why an operation that has ended unsampled is evidence, or returns "".
// A failure under a thinned attempt is as frequent as those attempts, so it is none.
func Reason(ctx context.Context, op *operation.Operation) operation.KeepReason {
	switch {
	case op.Kind == operation.Stuck:
		return operation.KeptStuck
	case op.Outcome.Failure.Type != "" && !IsThinned(ctx):
		return operation.KeptFailure
	case op.Outcome.Duplicate:
		return operation.KeptDuplicate
	default:
		return ""
	}
}

const burstSeconds = 10

// A Limit rations what is kept. It has two token buckets: every event uses up the
// first, which retries depend on, but only the last word on a message uses up the second.
type Limit struct {
	perSecond, burst float64

	mu         sync.Mutex
	all, final float64
	refilled   time.Time
}

// NewLimit returns nil unless perSecond is positive.
func NewLimit(perSecond float64) *Limit {
	if !(perSecond > 0) {
		return nil
	}
	burst := max(1, perSecond*burstSeconds)
	return &Limit{perSecond: perSecond, burst: burst, all: burst, final: burst, refilled: time.Now()}
}

// An Event is one send or consume. It costs one token, however many spans it has.
type Event struct {
	// Final says that no retry will tell of it again: a dead letter, or a handler that hangs.
	Final            bool
	decided, allowed bool
}

// Allow reports whether e's spans are kept.
func (l *Limit) Allow(e *Event) bool {
	if !e.decided {
		e.decided, e.allowed = true, l.take(e.Final)
	}
	return e.allowed
}

func (l *Limit) take(final bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	tokens := max(0, now.Sub(l.refilled).Seconds()) * l.perSecond
	l.all, l.final, l.refilled = min(l.burst, l.all+tokens), min(l.burst, l.final+tokens), now
	switch {
	case final && l.final >= 1:
		l.final--
	case final || l.all < 1:
		return false
	}
	l.all = max(0, l.all-1)
	return true
}

// Override returns sc with a sampling decision that is not its sampler's.
func Override(sc trace.SpanContext, sampled bool) trace.SpanContext {
	return sc.WithTraceState(WithoutThreshold(sc.TraceState())).WithTraceFlags(sc.TraceFlags().WithSampled(sampled))
}

// WithoutThreshold erases the sampler's threshold, as the specification asks of whoever
// overrides its decision. A collector would otherwise count one span for many.
func WithoutThreshold(state trace.TraceState) trace.TraceState {
	values := strings.Split(state.Get("ot"), ";")
	rest := slices.DeleteFunc(slices.Clone(values), func(v string) bool { return strings.HasPrefix(v, "th:") })
	if len(rest) == 0 {
		return state.Delete("ot")
	}
	if len(rest) < len(values) {
		state, _ = state.Insert("ot", strings.Join(rest, ";")) // which was valid with more
	}
	return state
}
