package operation

import (
	"context"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// An Exporter is otelmq's side of the seam.
type Exporter interface {
	// Receive takes an operation that has ended. It does not block, nor keep op.
	Receive(op *Operation)

	// Only a direct pipeline has the rest.

	// Sample asks the user's sampler about op, which has its ids. It sets op's flags and trace state.
	Sample(parent context.Context, op *Operation)
	// NewRecorder returns a span that holds what is added to it, within the SDK's limits.
	NewRecorder(name string) trace.Span
	TracerProvider() trace.TracerProvider
}

// A Pipeline is what all the hooks of one tracer provider share, if otelmq exports for that.
type Pipeline struct {
	Exporter
	// InFlight is what the pipeline waits for before its last flush, after which Closed is done.
	InFlight inflight.Group
	Closed   context.Context
	Reports  *report.Hooks

	// Direct says that the hooks make their own spans, whose attributes and links go
	// straight to the encoder, as nothing else reads them.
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
	pipeline *Pipeline
}

// Not a map, because a provider's type need not be comparable.
var registry struct {
	sync.RWMutex
	all []registration
}

// Register makes p the pipeline of provider, unless that has one.
func Register(provider trace.TracerProvider, p *Pipeline) {
	registry.Lock()
	defer registry.Unlock()
	registry.all = append(registry.all, registration{provider, p})
}

// Unregister undoes each Register of p. Hooks that have found it keep it.
func Unregister(p *Pipeline) {
	registry.Lock()
	defer registry.Unlock()
	registry.all = slices.DeleteFunc(registry.all, func(r registration) bool { return r.pipeline == p })
}

// PipelineOf returns the pipeline of provider, or nil.
func PipelineOf(provider trace.TracerProvider) *Pipeline {
	registry.RLock()
	defer registry.RUnlock()
	for _, r := range registry.all {
		if r.provider == provider {
			return r.pipeline
		}
	}
	return nil
}
