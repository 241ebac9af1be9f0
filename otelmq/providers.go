package otelmq

import (
	"context"
	"reflect"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/encode"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

func newResource(ctx context.Context, c *config) *resource.Resource {
	attrs := c.attributes
	if c.serviceName != "" {
		attrs = append(attrs, semconv.ServiceName(c.serviceName))
	}
	// The only error is a bad variable. The SDK reads it again, and reports it.
	res, _ := resource.New(ctx, resource.WithService(), resource.WithTelemetrySDK(), resource.WithFromEnv(),
		resource.WithAttributes(attrs...))
	return res
}

// A sealedProvider hides the SDK's, so that nobody adds a processor that the
// hooks' spans would bypass.
type sealedProvider struct{ trace.TracerProvider }

func newTracerProvider(c *config, res *resource.Resource, p *SpanProcessor) trace.TracerProvider {
	chosen := c.sampler
	if chosen == nil {
		chosen = samplerFromEnv()
	}
	limits := sdktrace.NewSpanLimits()
	if env.Get("OTEL_SPAN_LINK_COUNT_LIMIT") == "" {
		limits.LinkCountLimit = encode.MaxLinks
	}
	// Only the SDK applies a limit that the user has lowered.
	p.features.Direct = len(p.others) == 0 && limits.LinkCountLimit == encode.MaxLinks && limits.AttributeValueLengthLimit < 0 &&
		(limits.AttributeCountLimit < 0 || limits.AttributeCountLimit >= sdktrace.DefaultAttributeCountLimit)
	p.features.UserProcessors = len(c.processors) > 0
	p.features.NoSpans = p.spans == nil && len(p.others) == 0 || reflect.TypeOf(chosen) == reflect.TypeOf(sdktrace.NeverSample())

	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithRawSpanLimits(limits),
		sdktrace.WithSampler(sampler{chosen, c.sampler != nil, p.features.NoSpans}), sdktrace.WithSpanProcessor(p))
	p.directTracer, p.directLabel = newDirectTracer(provider), p.origins.Label(res, hooksScope)
	sealed := &sealedProvider{provider}
	p.register(sealed)
	p.register(provider) // for hooks that reach it by way of the global provider
	return sealed
}

// propagatorFromEnv returns nil if the variable names none that is known.
func propagatorFromEnv() propagation.TextMapPropagator {
	const variable = "OTEL_PROPAGATORS"
	names := env.List(variable)
	if len(names) == 0 {
		return nil
	}
	p, err := autoprop.TextMapPropagator(names...)
	if err != nil {
		env.Ignore(variable, err)
	}
	return p
}
