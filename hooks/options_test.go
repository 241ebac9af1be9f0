package hooks_test

import (
	"context"
	"os/exec"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	otelpropagation "go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func notNoise(msg *primitive.Message) bool { return msg.GetTags() != "noise" }

func TestWithFilter(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithFilter(notNoise))
		p, caller, deliveries := h.Producer(), h.Caller(), h.Consume()
		h.Send(caller, p, h.Message("TAGS", "noise"))
		h.Send(caller, p, h.Message("TAGS", "noise"), h.Message("TAGS", "noise"))
		for range 3 {
			assert.Equal(t, harness.IDOf(caller), harness.IDOf(harness.Next(t, deliveries).Ctx), "the context passes through")
		}
		assert.Empty(t, h.Exported())

		h.Send(caller, p, h.Message("TAGS", "noise"), h.Message("TAGS", "paid"))
		h.Span("process").Has(t, "r.message.tag", "paid")
		assert.Equal(t, []string{h.Span("create").ID()}, h.Span("send").Linked())
	})
}

func TestWithAttributes(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithAttributes(func(msg *primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("tenant", msg.GetProperty("tenant"))}
		}))
		p := h.Producer()
		h.Send(t.Context(), p, h.Message("tenant", "acme"))
		h.Send(t.Context(), p, h.Message("tenant", "acme"), h.Message("tenant", "acme"))
		h.Consume()
		for _, span := range append(append(h.Spans("process", 3), h.Spans("create", 2)...), h.Spans("send", 2)[0]) {
			span.Has(t, "tenant", "acme")
		}
	})
}

func TestAUsersFunctionPanics(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]func(string) hooks.Option{
		"WithFilter": func(why string) hooks.Option { return hooks.WithFilter(func(*primitive.Message) bool { panic(why) }) },
		"WithAttributes": func(why string) hooks.Option {
			return hooks.WithAttributes(func(*primitive.Message) []attribute.KeyValue { panic(why) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				reports, h := harness.Listen(t), s.New(t, option(t.Name()))
				h.Send(t.Context(), h.Producer(), h.Message())
				harness.Next(t, h.Consume())
				assert.Equal(t, h.Span("send").ID(), h.Span("process").Parent())
				assert.Contains(t, reports.Wait(t.Name()), "given to "+name+" panicked")
			}, harness.Option)
		})
	}
}

func TestWithLinksOnly(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithLinksOnly())
		p := h.Producer()
		h.Send(withBaggage(t.Context(), t, "k=v"), p, h.Message())
		got := harness.Next(t, h.Consume())
		send, process := h.Span("send"), h.Span("process")
		assert.Empty(t, process.Parent())
		assert.Equal(t, []string{send.ID()}, process.Linked())
		assert.Equal(t, "k=v", baggage.FromContext(got.Ctx).String())

		many := h.With(func(o *harness.Harness) { o.Topic, o.Group = h.Cluster.Topic(t), h.Cluster.Group(t) })
		many.Send(t.Context(), p, many.Message(), many.Message())
		many.Consume(consumer.WithConsumeMessageBatchMaxSize(2))
		for i, deliver := range many.Spans("deliver", 2) {
			assert.Equal(t, many.Span("process").ID(), deliver.Parent())
			assert.Equal(t, []string{many.Spans("create", 2)[i].ID()}, deliver.Linked())
		}
	}, harness.Option)
}

func TestWithoutKeys(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithoutKeys())
		h.Send(t.Context(), h.Producer(), h.Message("KEYS", "secret-1 secret-2", "SHARDING_KEY", "secret-3"))
		assert.Equal(t, "secret-1 secret-2", harness.Next(t, h.Consume()).GetKeys())
		assert.NotContains(t, h.Span("send").String()+h.Span("process").String(), "secret")
	}, harness.Option)
}

// renaming is W3C trace context under another name, and one more property.
type renaming struct{ extra string }

func (renaming) Fields() []string { return []string{"context", "extra"} }

func (p renaming) Inject(ctx context.Context, carrier otelpropagation.TextMapCarrier) {
	carrier.Set("context", traceparent(harness.IDOf(ctx)))
	carrier.Set("extra", p.extra)
}

func (renaming) Extract(ctx context.Context, carrier otelpropagation.TextMapCarrier) context.Context {
	return otelpropagation.TraceContext{}.Extract(ctx, otelpropagation.MapCarrier{"traceparent": carrier.Get("context")})
}

func TestWithPropagator(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithPropagator(renaming{"x"}))
		h.Send(t.Context(), h.Producer(), h.Message())
		got := harness.Next(t, h.Consume())
		assert.Equal(t, []string{"", "x"}, []string{got.GetProperty("traceparent"), got.GetProperty("extra")})
		assert.Equal(t, h.Span("send").ID(), h.Span("process").Parent())
		assert.Equal(t, renaming{"x"}, h.Hooks().Propagator())
	}, harness.Option)
}

func TestWithTracerProviderAndNilOptions(t *testing.T) {
	t.Parallel()
	h, spans := harness.New(t, harness.Untraced), tracetest.NewSpanRecorder()
	own := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))), nil,
		hooks.WithTracerProvider(nil), hooks.WithMeterProvider(nil), hooks.WithPropagator(nil), hooks.WithFilter(nil), hooks.WithAttributes(nil))
	p, err := rocketmq.NewProducer(h.ProducerOptions(own.ProducerOption())...)
	harness.Run(t, p, err)
	h.Send(t.Context(), p, h.Message())
	require.Len(t, spans.Ended(), 1)
	assert.Contains(t, carried(&harness.Next(t, h.Consume()).Message), spans.Ended()[0].SpanContext().SpanID().String())
}

// byTopic samples the spans of one topic.
type byTopic struct{ topic *string }

func (byTopic) Description() string { return "by topic" }

func (s byTopic) ShouldSample(p sdktrace.SamplingParameters) (result sdktrace.SamplingResult) {
	attrs := attribute.NewSet(append([]attribute.KeyValue(nil), p.Attributes...)...)
	if topic, _ := attrs.Value("messaging.destination.name"); topic.AsString() == *s.topic {
		result.Decision = sdktrace.RecordAndSample
	}
	return result
}

func TestASamplerSeesTheTopic(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		var topic string
		h := s.WithSampler(byTopic{&topic}).New(t)
		topic = h.Topic
		other, p := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) }), h.Producer()
		h.Send(t.Context(), p, h.Message())
		h.Send(t.Context(), p, other.Message())
		assert.Regexp(t, "^00-.*-0[02]$", harness.Next(t, other.Consume()).GetProperty("traceparent"), "the decision travels")
		assert.Equal(t, []harness.Span{h.Span("send")}, h.Exported())
	}, harness.Option)
}

func TestTheHooksLinkNoSDK(t *testing.T) {
	t.Parallel()
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(imports), "go.opentelemetry.io/otel/trace\n")
	for _, heavy := range []string{"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters", "google.golang.org/"} {
		assert.NotContains(t, string(imports), heavy)
	}
}
