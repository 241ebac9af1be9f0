package hooks

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

func newTraceID() (id trace.TraceID) {
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64()|1)
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

func newSpanID() (id trace.SpanID) {
	binary.LittleEndian.PutUint64(id[:], rand.Uint64()|1)
	return id
}

// asRoot keeps ctx's values and baggage, for a span that starts a new trace.
func asRoot(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

// asRootSampledLike is asRoot for a trace that is sampled if model's is. Its id has
// the same bytes where a sampler that goes by a ratio looks first.
func asRootSampledLike(ctx context.Context, model trace.SpanContext) context.Context {
	id, models := newTraceID(), model.TraceID()
	copy(id[8:12], models[8:12])
	return trace.ContextWithSpan(ctx, &samplingParent{traceID: id, model: model.WithTraceState(trace.TraceState{})})
}

// A samplingParent is a parent that only the sampler sees: the API has no way to
// give a root span a decision. The SDK asks for the parent first and the sampler
// second. A tracer that asks in another order makes the span a child of the model,
// and it is sampled all the same.
type samplingParent struct {
	noop.Span
	traceID trace.TraceID
	model   trace.SpanContext
	asked   atomic.Bool
}

func (p *samplingParent) SpanContext() trace.SpanContext {
	if p.asked.Swap(true) {
		return p.model
	}
	return trace.SpanContext{}.WithTraceID(p.traceID)
}
