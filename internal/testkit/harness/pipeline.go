package harness

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A Pipeline is how spans get from the hooks to the collector.
type Pipeline string

// The pipelines.
const (
	StartPipeline     Pipeline = "start"     // otelmq.Start
	ProcessorPipeline Pipeline = "processor" // otelmq.NewSpanProcessor on the user's provider
	SDKPipeline       Pipeline = "sdk"       // the SDK's own batch processor and OTLP exporter
)

// Pipelines lists them all.
var Pipelines = []Pipeline{StartPipeline, ProcessorPipeline, SDKPipeline}

// A Setup is what a harness is made from. Change its fields before calling New.
type Setup struct {
	Way       Way
	Pipeline  Pipeline
	Cluster   *cluster.Cluster       // nil for cluster.New
	Sampler   sdktrace.Sampler       // nil for the default
	Processor sdktrace.SpanProcessor // one more, or nil
	Export    []otelmq.Option        // for Start or NewSpanProcessor; the SDK's pipeline takes none
}

// EachWay is [Each] on Start's pipeline, for what no pipeline can change, such as a message's properties.
func EachWay(t *testing.T, test func(*testing.T, Setup), ways ...Way) {
	Each(t, func(t *testing.T, way Way) { test(t, Setup{Way: way, Pipeline: StartPipeline}) }, ways...)
}

// EachSetup is [Each] on every pipeline.
func EachSetup(t *testing.T, test func(*testing.T, Setup), ways ...Way) {
	Each(t, func(t *testing.T, way Way) { EachPipeline(t, way, test) }, ways...)
}

// EachPipeline runs test on all pipelines at once, and returns when all are done.
// The three take one of -parallel's places, because they mostly wait.
//
// Beside real RocketMQ it runs only Start's. No pipeline depends on the broker, and
// a real one gets slower with each topic.
func EachPipeline(t *testing.T, way Way, test func(*testing.T, Setup)) {
	pipelines := Pipelines
	if cluster.IsReal() {
		pipelines = []Pipeline{StartPipeline}
	}
	var wg sync.WaitGroup
	for _, pipeline := range pipelines {
		wg.Go(func() {
			t.Run(string(pipeline), func(t *testing.T) { test(t, Setup{Way: way, Pipeline: pipeline}) })
		})
	}
	wg.Wait()
}

// On returns s with a cluster.
func (s Setup) On(c *cluster.Cluster) Setup {
	s.Cluster = c
	return s
}

// WithSampler returns s with a sampler.
func (s Setup) WithSampler(sampler sdktrace.Sampler) Setup {
	s.Sampler = sampler
	return s
}

// New returns a harness whose hooks have opts.
func (s Setup) New(t testing.TB, opts ...hooks.Option) *Harness {
	t.Helper()
	if s.Cluster == nil {
		s.Cluster = cluster.New(t)
	}
	h := &Harness{
		TB: t, Cluster: s.Cluster, Collector: Collector(t), Way: s.Way, Pipeline: s.Pipeline,
		Topic: s.Cluster.Topic(t), Group: cluster.Name("group"),
	}
	h.firstGroup = h.Group
	h.createGroupTopics = sync.OnceFunc(func() { s.Cluster.CreateGroupTopics(t, h.firstGroup) })
	export := append([]otelmq.Option{otelmq.WithEndpoint(h.Collector.GRPCURL())}, s.Export...)
	var processor sdktrace.SpanProcessor
	switch s.Pipeline {
	case StartPipeline:
		if s.Sampler != nil {
			export = append(export, otelmq.WithSampler(s.Sampler))
		}
		if s.Processor != nil {
			export = append(export, otelmq.WithSpanProcessor(s.Processor))
		}
		h.Tel = Start(t, append(export, otelmq.WithHooks(opts...))...)
		return h
	case ProcessorPipeline:
		var err error
		h.Processor, err = otelmq.NewSpanProcessor(t.Context(), export...)
		require.NoError(t, err)
		processor = h.Processor
	case SDKPipeline:
		exporter, err := otlptracegrpc.New(t.Context(), otlptracegrpc.WithEndpointURL(h.Collector.GRPCURL()))
		require.NoError(t, err)
		// The processor goes on exporting after a cancelled Shutdown, perhaps to the
		// next test's collector on the same port.
		t.Cleanup(func() { _ = exporter.Shutdown(t.Context()) })
		processor = sdktrace.NewBatchSpanProcessor(exporter, sdktrace.WithBlocking())
	default:
		require.FailNow(t, "no such pipeline", s.Pipeline)
	}
	// The provider's own Shutdown does nothing once its context is cancelled.
	t.Cleanup(func() { _ = processor.Shutdown(t.Context()) })
	h.provider = sdktrace.NewTracerProvider(sdktrace.WithSampler(s.Sampler), sdktrace.WithSpanProcessor(processor))
	if s.Processor != nil {
		h.provider.RegisterSpanProcessor(s.Processor)
	}
	h.hooks = hooks.New(append([]hooks.Option{hooks.WithTracerProvider(h.provider)}, opts...)...)
	return h
}

// Hooks returns the hooks of the harness's pipeline.
func (h *Harness) Hooks() *hooks.Hooks {
	if h.Tel != nil {
		return h.Tel.Hooks
	}
	return h.hooks
}

// TracerProvider returns the provider of the harness's pipeline.
func (h *Harness) TracerProvider() trace.TracerProvider {
	if h.Tel != nil {
		return h.Tel.TracerProvider()
	}
	return h.provider
}

// Flush exports the spans that have ended. On a busy machine that outlasts the default deadline.
func (h *Harness) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	if h.Tel != nil {
		return h.Tel.Flush(ctx)
	}
	return h.provider.ForceFlush(ctx)
}

// Shutdown shuts down Start's handle, or the user's provider.
func (h *Harness) Shutdown(ctx context.Context) error {
	if h.Tel != nil {
		return h.Tel.Shutdown(ctx)
	}
	return h.provider.Shutdown(ctx)
}
