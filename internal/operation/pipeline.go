package operation

import (
	"context"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/trace"
)

// A Pipeline is otelmq's side of the seam.
type Pipeline interface {
	Features() Features
	// StartSpan has the SDK choose op's ids and sample it. Only a direct pipeline can.
	StartSpan(parent context.Context, op *Operation) trace.Span
	// Receive takes an operation that has ended. It does not block, nor keep op.
	Receive(op *Operation)
	// BeforeShutdown has drain called before the pipeline's last flush.
	BeforeShutdown(drain Drain)
}

// A Drain waits for the operations that are under way, and ends the rest as interrupted.
type Drain func(context.Context) (interrupted int, err error)

// Features says what a pipeline does. The zero value is a provider without one.
type Features struct {
	// Direct says that attributes and links go from an operation straight to the
	// encoder, as nothing else reads the spans.
	Direct bool
	// NoSpans says that no span is ever exported.
	NoSpans bool
	// UserProcessors says that the user has added processors to Start's provider.
	UserProcessors bool
	// Records says that native trace records are written.
	Records bool
}

type registration struct {
	provider trace.TracerProvider
	pipeline Pipeline
}

// Not a map, because a provider's type need not be comparable.
var registry struct {
	sync.RWMutex
	all []registration
}

// Register makes p the pipeline of provider, unless that has one.
func Register(provider trace.TracerProvider, p Pipeline) {
	registry.Lock()
	defer registry.Unlock()
	registry.all = append(registry.all, registration{provider, p})
}

// Unregister undoes each Register of p. Hooks that have found it keep it.
func Unregister(p Pipeline) {
	registry.Lock()
	defer registry.Unlock()
	registry.all = slices.DeleteFunc(registry.all, func(r registration) bool { return r.pipeline == p })
}

// PipelineOf returns the pipeline of provider, or nil.
func PipelineOf(provider trace.TracerProvider) Pipeline {
	registry.RLock()
	defer registry.RUnlock()
	for _, r := range registry.all {
		if r.provider == provider {
			return r.pipeline
		}
	}
	return nil
}

type thinnedKey struct{}

// WithThinned marks the context of an attempt that is not traced because there
// were too many, so that Start's sampler drops the spans under it too.
func WithThinned(ctx context.Context) context.Context {
	return context.WithValue(ctx, thinnedKey{}, true)
}

// IsThinned reports whether ctx has that mark.
func IsThinned(ctx context.Context) bool { return ctx.Value(thinnedKey{}) != nil }
