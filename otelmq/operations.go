package otelmq

import (
	"context"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/encode"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/tracetopic"
)

var hooksScope = instrumentation.Scope{Name: hooks.ScopeName, Version: hooks.Version, SchemaURL: operation.SchemaURL}

// An operationExporter queues the hooks' operations, as spans and as trace records.
type operationExporter struct {
	spans    *bounded.Handle      // nil if OTLP is off
	recorder *tracetopic.Recorder // nil without WithTraceTopic
	buffer   operationBuffer

	// Only Start sets these, for a direct pipeline.
	sampler
	provider trace.TracerProvider
	label    string
}

func (x *operationExporter) TracerProvider() trace.TracerProvider { return x.provider }

func (x *operationExporter) NewRecorder(name string) trace.Span {
	_, span := recorders().Start(context.Background(), name)
	return span
}

func (x *operationExporter) Receive(op *operation.Operation) {
	if !x.buffer.add(op) {
		withEncoder(func(e *encode.Encoder) { x.enqueue(e, op) })
	}
}

func (x *operationExporter) enqueueAll(ops []operation.Operation) {
	withEncoder(func(e *encode.Encoder) {
		for i := range ops {
			x.enqueue(e, &ops[i])
		}
	})
}

func (x *operationExporter) enqueue(e *encode.Encoder, op *operation.Operation) {
	priority := priorityOf(op.Outcome.DeadLetter, op.Outcome.Failure.Type != "" || op.Outcome.Duplicate || op.Kind == operation.Stuck)
	if op.Export {
		e.Encode(op)
		x.spans.Put(x.label, e.Buffer, priority)
	}
	if op.Records != 0 {
		e.Buffer = x.recorder.Record(e.Buffer, op, priority)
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
		span.Status().Code == codes.Error || operation.HasKey(attrs, operation.KeyDuplicate) || strings.HasPrefix(span.Name(), "stuck "))
}

var encoders = sync.Pool{New: func() any { return new(encode.Encoder) }}

func withEncoder(use func(*encode.Encoder)) {
	const maxKept = 128 << 10 // so that one giant does not pin its buffer
	e := encoders.Get().(*encode.Encoder)
	if use(e); cap(e.Buffer) <= maxKept {
		encoders.Put(e)
	}
}
