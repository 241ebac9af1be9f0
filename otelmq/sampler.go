package otelmq

import (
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
	sampler := sdktrace.AlwaysSample()
	switch name {
	case "always_on":
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		if ratio, err := strconv.ParseFloat(env.Get("OTEL_TRACES_SAMPLER_ARG"), 64); err == nil && ratio >= 0 {
			sampler = sdktrace.TraceIDRatioBased(ratio)
		}
	default:
		parentBased = true
	}
	if parentBased {
		return sdktrace.ParentBased(sampler)
	}
	return sampler
}

// An evidenceSampler makes any sampler do what the hooks ask of a parent-based one:
// it samples the failures that they keep, and drops the spans under a thinned attempt.
type evidenceSampler struct{ sdktrace.Sampler }

func (s evidenceSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	result := s.Sampler.ShouldSample(p)
	if result.Decision != sdktrace.RecordAndSample {
		if n := len(p.Attributes); n > 0 && p.Attributes[n-1].Key == operation.KeyKept {
			result.Decision = sdktrace.RecordAndSample
		}
	} else if parent := trace.SpanContextFromContext(p.ParentContext); parent.IsValid() && !parent.IsSampled() && operation.IsThinned(p.ParentContext) {
		result.Decision = sdktrace.Drop
	}
	return result
}
