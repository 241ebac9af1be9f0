// Package keep decides which unsampled spans are exported anyway, and which
// attempts at a message are traced. It makes no span.
package keep

import (
	"context"
	"math"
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
	case op.Message.Reconsumed > 0 && !op.Message.FromDeadLetters && op.Outcome.Result != "" && op.Outcome.Failure.Type == "":
		return operation.KeptRecovered
	default:
		return ""
	}
}

const burstSeconds = 10

// The token buckets. The last word on a message draws on its own, and takes what it can
// of the first. So neither retries nor recoveries use up what matters more.
const (
	failures = iota
	finals
	recoveries
	buckets
)

// A Limit rations what is kept.
type Limit struct {
	perSecond float64

	mu       sync.Mutex
	spent    [buckets]float64
	refilled time.Time
}

// NewLimit returns nil unless perSecond is positive.
func NewLimit(perSecond float64) *Limit {
	if !(perSecond > 0) {
		return nil
	}
	return &Limit{perSecond: min(perSecond, math.MaxInt32)}
}

// An Event is one send or consume. It costs one token, however many spans it has.
type Event struct {
	// Final says that no retry will tell of it again: a dead letter, or a handler that hangs.
	Final            bool
	decided, allowed [buckets]bool
}

// Allow reports whether those of e's spans that have this reason are kept.
func (l *Limit) Allow(e *Event, reason operation.KeepReason) bool {
	bucket := failures
	if reason == operation.KeptRecovered {
		bucket = recoveries
	} else if e.Final {
		bucket = finals
	}
	if !e.decided[bucket] {
		e.decided[bucket], e.allowed[bucket] = true, l.take(bucket)
	}
	return e.allowed[bucket]
}

func (l *Limit) take(bucket int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, burst := time.Now(), max(1, l.perSecond*burstSeconds)
	for i := range l.spent {
		l.spent[i] = max(0, l.spent[i]-now.Sub(l.refilled).Seconds()*l.perSecond)
	}
	if l.refilled = now; l.spent[bucket]+1 > burst {
		return false
	}
	if l.spent[bucket]++; bucket == finals {
		l.spent[failures] = min(burst, l.spent[failures]+1)
	}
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
