//go:build unix

package bench

import (
	"context"
	"os"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// The contenders.
const (
	untraced    = "untraced"
	plain       = "stock"
	withTrace   = "WithTrace"
	option      = "option"
	constructor = "constructor"
	overHTTP    = "option, HTTP"
	ownProvider = "NewSpanProcessor"
	recordsOnly = "WithTraceTopic alone"
)

// A contender is one way to trace, ready to make clients.
type contender struct {
	producerOptions []producer.Option
	consumerOptions []consumer.Option
	constructors    *hooks.Hooks
	// flush returns once all is exported, with the number of spans if it is known.
	flush func() (spans int)
}

func newContender(j *job) *contender {
	ctx := context.Background()
	c := &contender{flush: func() int { return 0 }}
	sampler := sdktrace.ParentBased(sdktrace.AlwaysSample())
	if j.Unsampled {
		sampler = sdktrace.ParentBased(sdktrace.NeverSample())
	}
	var meters metric.MeterProvider
	if j.Metrics {
		meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	}
	traceConfig := primitive.TraceConfig{NamesrvAddrs: j.NameServers, TraceTopic: j.TraceTopic}
	use := func(h *hooks.Hooks, flush func(context.Context) error, stats func() otelmq.Stats) {
		if j.Contender == constructor {
			c.constructors = h
		} else {
			c.producerOptions, c.consumerOptions = []producer.Option{h.ProducerOption()}, []consumer.Option{h.ConsumerOption()}
		}
		c.flush = func() int {
			_ = flush(ctx) // the parent counts what arrived
			return int(stats().Ended)
		}
	}

	switch j.Contender {
	case untraced:
	case plain:
		var batch []sdktrace.BatchSpanProcessorOption
		if j.Rate == 0 { // at full speed it would drop spans, and so save their cost
			batch = append(batch, sdktrace.WithBlocking())
		}
		exporter := must(otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(j.GRPC)))
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithBatcher(exporter, batch...))
		s := newStock(provider, meters)
		c.producerOptions = []producer.Option{producer.WithInterceptor(s.send)}
		c.consumerOptions = []consumer.Option{consumer.WithInterceptor(s.process)}
		c.flush = func() int {
			check(provider.ForceFlush(ctx))
			return 0
		}
	case withTrace:
		c.producerOptions = []producer.Option{producer.WithTrace(&traceConfig)}
		c.consumerOptions = []consumer.Option{consumer.WithTrace(&traceConfig)}
		c.flush = func() int {
			time.Sleep(200 * time.Millisecond) // it has no flush
			return 0
		}
	case ownProvider:
		processor := must(otelmq.NewSpanProcessor(ctx, otelmq.WithEndpoint(j.GRPC)))
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSpanProcessor(processor))
		use(hooks.New(hooks.WithTracerProvider(provider), hooks.WithMeterProvider(meters)), processor.ForceFlush, processor.Stats)
	default:
		opts := []otelmq.Option{otelmq.WithEndpoint(j.GRPC), otelmq.WithHooks(hooks.WithMeterProvider(meters))}
		if j.Unsampled {
			check(os.Setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off"))
		}
		switch j.Contender {
		case overHTTP:
			opts = append(opts, otelmq.WithEndpoint(j.HTTP), otelmq.WithHTTP())
		case recordsOnly:
			check(os.Setenv("OTEL_TRACES_EXPORTER", "none"))
			opts = append(opts, otelmq.WithTraceTopic(traceConfig))
		}
		tel := must(otelmq.Start(ctx, opts...))
		use(tel.Hooks, tel.Flush, tel.Stats)
	}
	return c
}

func (c *contender) forProducer(j *job, more ...producer.Option) []producer.Option {
	return append(append([]producer.Option{producer.WithNameServer(j.NameServers), producer.WithGroupName("p" + j.Group)},
		c.producerOptions...), more...)
}

func (c *contender) forConsumer(j *job, more ...consumer.Option) []consumer.Option {
	return append(append([]consumer.Option{
		consumer.WithNameServer(j.NameServers), consumer.WithGroupName(j.Group), consumer.WithPullBatchSize(32),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, c.consumerOptions...), more...)
}

func pick[F any](c *contender, plain, traced F) F {
	if c.constructors != nil {
		return traced
	}
	return plain
}

func (c *contender) producer(j *job, more ...producer.Option) rocketmq.Producer {
	return must(pick(c, rocketmq.NewProducer, c.constructors.NewProducer)(c.forProducer(j, more...)...))
}

func (c *contender) pushConsumer(j *job, more ...consumer.Option) rocketmq.PushConsumer {
	return must(pick(c, rocketmq.NewPushConsumer, c.constructors.NewPushConsumer)(c.forConsumer(j, more...)...))
}
