package otelmq

import (
	"context"
	"strconv"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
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

// A sampler is the user's, adapted to the hooks.
type sampler struct {
	sdktrace.Sampler
	custom  bool // no sampler that a variable can name reads attributes or links
	noSpans bool
}

func (s sampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	direct, _ := p.ParentContext.(*directStart)
	if direct != nil {
		if p.ParentContext = direct.Context; s.custom { // show it what the SDK is not given
			if p.Attributes = direct.op.Labels; len(direct.op.Links) > 0 {
				p.Links = direct.op.SpanLinks()
			}
		}
	}
	result := s.Sampler.ShouldSample(p)
	sampled := result.Decision == sdktrace.RecordAndSample
	// The first two make any sampler do what the hooks ask of a parent-based one.
	switch {
	case !sampled && len(p.Attributes) > 0 && p.Attributes[len(p.Attributes)-1].Key == operation.KeyKept:
		result.Decision = sdktrace.RecordAndSample
	case sampled && underThinnedAttempt(p.ParentContext):
		result.Decision = sdktrace.Drop
	case direct != nil && (s.noSpans || !direct.op.Exposed && len(result.Attributes) == 0):
		direct.sampled, result.Decision = sampled, sdktrace.Drop
	}
	return result
}

func underThinnedAttempt(ctx context.Context) bool {
	parent := trace.SpanContextFromContext(ctx)
	return parent.IsValid() && !parent.IsSampled() && operation.IsThinned(ctx)
}
