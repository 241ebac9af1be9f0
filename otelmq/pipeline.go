package otelmq

import (
	"strings"
	"sync"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/encode"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A pipeline is a processor as the hooks see it, with methods that users do not.
type pipeline SpanProcessor

func (p *SpanProcessor) register(provider trace.TracerProvider) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && operation.PipelineOf(provider) == nil {
		p.provider = provider
		operation.Register(provider, (*pipeline)(p))
	}
}

func (p *pipeline) Features() operation.Features { return p.features }

func (p *pipeline) BeforeShutdown(drain operation.Drain) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drains = append(p.drains, drain)
}

func (p *pipeline) Receive(op *operation.Operation) {
	if user := userPart(op); user != nil || !p.stage.add(op) {
		withEncoder(func(e *encode.Encoder) { p.enqueue(e, op, user) })
	}
}

func (p *pipeline) enqueueAll(ops []operation.Operation) {
	withEncoder(func(e *encode.Encoder) {
		for i := range ops {
			p.enqueue(e, &ops[i], nil)
		}
	})
}

func (p *pipeline) enqueue(e *encode.Encoder, op *operation.Operation, user sdktrace.ReadOnlySpan) {
	priority := priorityOf(op.Outcome.DeadLetter, op.Outcome.Failure.Type != "" || op.Outcome.Kept != "" || op.Kind == operation.Stuck)
	if op.Export {
		e.Encode(op, user)
		p.spans.Put(p.directLabel, e.Buffer, priority)
	}
	if op.Records != 0 {
		e.Buffer = p.recorder.Record(e.Buffer, op, priority)
	}
}

// priorityOf lets the evidence of an incident be the last that a full queue drops.
func priorityOf(deadLetter, failed bool) bounded.Priority {
	switch {
	case deadLetter:
		return bounded.Highest
	case failed:
		return bounded.High
	default:
		return bounded.Normal
	}
}

// priorityOfSpan is priorityOf for a span that has come through the SDK.
func priorityOfSpan(span sdktrace.ReadOnlySpan) bounded.Priority {
	if span.InstrumentationScope().Name != hooksScope.Name {
		return bounded.Normal
	}
	attrs := span.Attributes()
	return priorityOf(operation.HasKey(attrs, operation.KeyDeadLetter),
		span.Status().Code == codes.Error || operation.HasKey(attrs, operation.KeyKept) || strings.HasPrefix(span.Name(), "stuck "))
}

var encoders = sync.Pool{New: func() any { return new(encode.Encoder) }}

func withEncoder(use func(*encode.Encoder)) {
	const maxKept = 128 << 10 // so that one giant does not pin its buffer
	e := encoders.Get().(*encode.Encoder)
	if use(e); cap(e.Buffer) <= maxKept {
		encoders.Put(e)
	}
}
