package otelmq

import (
	"context"
	"slices"
	"strconv"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// samplerFromEnv is the SDK's own choice, which the SDK does not let us wrap. It
// reads the variables again, and reports a bad value.
func samplerFromEnv() sdktrace.Sampler {
	name, parentBased := strings.CutPrefix(strings.ToLower(env.Get("OTEL_TRACES_SAMPLER")), "parentbased_")
	root := sdktrace.AlwaysSample()
	switch name {
	case "always_on":
	case "always_off":
		root = sdktrace.NeverSample()
	case "traceidratio":
		if ratio, err := strconv.ParseFloat(env.Get("OTEL_TRACES_SAMPLER_ARG"), 64); err == nil && ratio >= 0 {
			root = sdktrace.TraceIDRatioBased(ratio)
		}
	default:
		parentBased = true
	}
	if parentBased {
		return sdktrace.ParentBased(root)
	}
	return root
}

// A sampler is the user's, adapted to the hooks. It makes any sampler do what they
// ask of a parent-based one.
type sampler struct {
	sdktrace.Sampler
	custom bool // no sampler that a variable can name reads links
}

func (s sampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	result := s.Sampler.ShouldSample(p)
	switch sampled := result.Decision == sdktrace.RecordAndSample; {
	case !sampled && len(p.Attributes) > 0 && p.Attributes[len(p.Attributes)-1].Key == operation.KeyKept:
		result.Decision = sdktrace.RecordAndSample
		result.Tracestate = keep.WithoutThreshold(result.Tracestate)
	case sampled && underThinnedAttempt(p.ParentContext):
		result.Decision = sdktrace.Drop
		result.Tracestate = keep.WithoutThreshold(result.Tracestate)
	}
	return result
}

// Sample is for a span that the hooks make themselves.
func (s sampler) Sample(parent context.Context, op *operation.Operation) {
	p := sdktrace.SamplingParameters{
		ParentContext: parent, TraceID: op.SpanContext.TraceID(), Name: op.Name, Kind: op.SpanKind, Attributes: op.Labels,
	}
	if s.custom && len(op.Links) > 0 {
		p.Links = op.SpanLinks()
	}
	result, sc := s.ShouldSample(p), op.SpanContext
	op.SpanContext = sc.WithTraceFlags(sc.TraceFlags().WithSampled(result.Decision == sdktrace.RecordAndSample)).WithTraceState(result.Tracestate)
	if len(result.Attributes) > 0 {
		op.Custom = slices.Concat(result.Attributes, op.Custom)
	}
}

func underThinnedAttempt(ctx context.Context) bool {
	parent := trace.SpanContextFromContext(ctx)
	return parent.IsValid() && !parent.IsSampled() && keep.IsThinned(ctx)
}
