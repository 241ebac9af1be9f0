package otelmq

import (
	"context"
	"sync"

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
		limits.LinkCountLimit = encode.Limits.LinkCountLimit
	}
	x := &p.operations
	x.sampler, x.label = sampler{chosen, c.sampler != nil}, p.origins.Label(res, hooksScope)
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithRawSpanLimits(limits),
		sdktrace.WithSampler(x.sampler), sdktrace.WithSpanProcessor(p))
	x.provider = &sealedProvider{provider}

	p.pipeline.Direct = len(p.others) == 0 && limits == encode.Limits // only the SDK applies other limits
	p.pipeline.UserProcessors = len(c.processors) > 0
	p.pipeline.NoSpans = x.spans == nil && len(p.others) == 0 || chosen.Description() == sdktrace.NeverSample().Description()
	p.register(x.provider)
	p.register(provider) // for hooks that reach it by way of the global provider
	return x.provider
}

// recorders makes spans that go nowhere.
var recorders = sync.OnceValue(func() trace.Tracer {
	return sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithRawSpanLimits(encode.Limits)).Tracer("")
})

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
