package otelmq

import (
	"context"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/otlp"
	"github.com/rocketmqotel/rocketmq-otel/internal/tuned"
)

// maxLinks lets a large batch link to all its messages; the SDK keeps 128.
const maxLinks = 1024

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

func newTracerProvider(c *config, res *resource.Resource, processor *SpanProcessor) *tuned.Provider {
	// No sampler that a variable can name looks at attributes.
	shortcuts := tuned.Shortcuts{BlindSampler: c.sampler == nil, NoExport: processor.spans == nil}
	if processor.recorder != nil {
		shortcuts.Recorder = processor.recorder
	}
	limits := sdktrace.NewSpanLimits()
	if env.Get("OTEL_SPAN_LINK_COUNT_LIMIT") == "" {
		limits.LinkCountLimit = maxLinks
	}
	// The SDK cannot apply a limit to what is packed.
	if limits.AttributeValueLengthLimit < 0 && limits.AttributeCountLimit == sdktrace.DefaultAttributeCountLimit {
		shortcuts.Pack = otlp.Pack
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithSampler(c.sampler), sdktrace.WithRawSpanLimits(limits))
	if len(processor.queues) > 0 {
		provider.RegisterSpanProcessor(processor)
	}
	// For hooks that reach the provider by way of the global one.
	processor.attach(provider)
	return &tuned.Provider{TracerProvider: provider, Shortcuts: shortcuts}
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
