//go:build unix

package bench

import (
	"os"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A way is how tracing gets into a client.
type way string

const (
	untraced    way = "untraced"
	withTrace   way = "WithTrace"
	interceptor way = "plain interceptor"
	option      way = "option"
	constructor way = "constructor"
	wrapper     way = "wrapper"
)

// A pipeline is what takes the spans or records away.
type pipeline string

const (
	start           pipeline = "" // otelmq.Start, by gRPC
	startHTTP       pipeline = "HTTP"
	secondProcessor pipeline = "second processor"
	spanProcessor   pipeline = "NewSpanProcessor"
	stockPipeline   pipeline = "stock"
	traceTopic      pipeline = "trace topic"
)

// A contender is one way to trace.
type contender struct {
	Name     string
	Way      way
	Pipeline pipeline

	OnePercent    bool
	SamplerOption bool // rather than the variables
	Metrics       bool
}

func (c contender) usesLibrary() bool {
	return c.Way == option || c.Way == constructor || c.Way == wrapper
}

// A tracing is a contender that is ready for clients.
type tracing struct {
	hooks          *hooks.Hooks
	producerOption producer.Option
	consumerOption consumer.Option
	// flush returns once all is exported, with the number of spans so far if it is known.
	// It drops errors, because the parent counts what arrived.
	flush func() (spans int)
}

func startTracing(j *job) *tracing {
	c := j.Contender
	t := &tracing{producerOption: producer.WithInterceptor(), consumerOption: consumer.WithInterceptor(), flush: func() int { return 0 }}
	sampler := sdktrace.ParentBased(sdktrace.AlwaysSample())
	if c.OnePercent {
		sampler = sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01))
	}
	var meters metric.MeterProvider
	if c.Metrics {
		meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	}
	traceConfig := primitive.TraceConfig{NamesrvAddrs: j.NameServers, TraceTopic: j.TraceTopic}

	switch {
	case c.Way == untraced:
	case c.Way == withTrace:
		t.producerOption, t.consumerOption = producer.WithTrace(&traceConfig), consumer.WithTrace(&traceConfig)
	case c.Pipeline == stockPipeline:
		// Without blocking it would drop spans at full speed, and so save their cost.
		exporter := must(otlptracegrpc.New(background, otlptracegrpc.WithEndpointURL(j.GRPC)))
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithBatcher(exporter, sdktrace.WithBlocking()))
		t.flush = func() int { _ = provider.ForceFlush(background); return 0 }
		if c.Way == interceptor {
			s := newStock(provider, meters)
			t.producerOption, t.consumerOption = producer.WithInterceptor(s.send), consumer.WithInterceptor(s.process)
		} else {
			t.hooks = hooks.New(hooks.WithTracerProvider(provider), hooks.WithMeterProvider(meters))
		}
	case c.Pipeline == spanProcessor:
		processor := must(otelmq.NewSpanProcessor(background, otelmq.WithEndpoint(j.GRPC)))
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSpanProcessor(processor))
		t.hooks = hooks.New(hooks.WithTracerProvider(provider), hooks.WithMeterProvider(meters))
		t.flush = func() int { _ = processor.ForceFlush(background); return int(processor.Stats().Ended) }
	default:
		opts := []otelmq.Option{otelmq.WithEndpoint(j.GRPC), otelmq.WithHooks(hooks.WithMeterProvider(meters))}
		if c.SamplerOption {
			opts = append(opts, otelmq.WithSampler(sampler))
		} else if c.OnePercent {
			check(os.Setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"))
			check(os.Setenv("OTEL_TRACES_SAMPLER_ARG", "0.01"))
		}
		switch c.Pipeline {
		case startHTTP:
			opts = append(opts, otelmq.WithEndpoint(j.HTTP), otelmq.WithHTTP())
		case secondProcessor:
			opts = append(opts, otelmq.WithSpanProcessor(sdktrace.NewSimpleSpanProcessor(tracetest.NewNoopExporter())))
		case traceTopic:
			check(os.Setenv("OTEL_TRACES_EXPORTER", "none"))
			opts = append(opts, otelmq.WithTraceTopic(traceConfig))
		}
		tel := must(otelmq.Start(background, opts...))
		t.hooks = tel.Hooks
		t.flush = func() int { _ = tel.Flush(background); return int(tel.Stats().Ended) }
	}
	if c.Way == option {
		t.producerOption, t.consumerOption = t.hooks.ProducerOption(), t.hooks.ConsumerOption()
	}
	return t
}
