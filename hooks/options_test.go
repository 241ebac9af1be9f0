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
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func notNoise(msg *primitive.Message) bool { return msg.GetTags() != "noise" }

func TestWithFilter(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := hooked(t, way, hooks.WithFilter(notNoise))
		p, caller, deliveries := r.Producer(), r.Caller(), r.Consume()
		r.Send(caller, p, r.Message("TAGS", "noise"))
		r.Send(caller, p, r.Message("TAGS", "noise"), r.Message("TAGS", "noise"))
		for range 3 {
			assert.Equal(t, harness.IDOf(caller), harness.IDOf(harness.Next(t, deliveries).Ctx), "the context passes through")
		}
		assert.Empty(t, r.Exported())

		r.Send(caller, p, r.Message("TAGS", "noise"), r.Message("TAGS", "paid"))
		r.Span("process").Has(t, "r.message.tag", "paid")
		assert.Equal(t, []string{r.Span("create").ID()}, r.Span("send").Linked())
	})
}

func TestWithAttributes(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := hooked(t, way, hooks.WithAttributes(func(msg *primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("tenant", msg.GetProperty("tenant"))}
		}))
		p := r.Producer()
		r.Send(t.Context(), p, r.Message("tenant", "acme"))
		r.Send(t.Context(), p, r.Message("tenant", "acme"), r.Message("tenant", "acme"))
		r.Consume()
		for _, span := range append(append(r.Spans("process", 3), r.Spans("create", 2)...), r.Spans("send", 2)[0]) {
			span.Has(t, "tenant", "acme")
		}
	})
}

func TestAUsersFunctionPanics(t *testing.T) {
	for name, option := range map[string]func(string) hooks.Option{
		"WithFilter": func(why string) hooks.Option { return hooks.WithFilter(func(*primitive.Message) bool { panic(why) }) },
		"WithAttributes": func(why string) hooks.Option {
			return hooks.WithAttributes(func(*primitive.Message) []attribute.KeyValue { panic(why) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reports, r := harness.Listen(t), hooked(t, harness.Option, option(t.Name()))
			r.Send(t.Context(), r.Producer(), r.Message())
			harness.Next(t, r.Consume())
			assert.Equal(t, r.Span("send").ID(), r.Span("process").Parent())
			assert.Contains(t, reports.Wait(t.Name()), "given to "+name+" panicked")
		})
	}
}

func TestWithLinksOnly(t *testing.T) {
	t.Parallel()
	r := hooked(t, harness.Option, hooks.WithLinksOnly())
	p := r.Producer()
	r.Send(withBaggage(t.Context(), t, "k=v"), p, r.Message())
	got := harness.Next(t, r.Consume())
	send, process := r.Span("send"), r.Span("process")
	assert.Empty(t, process.Parent())
	assert.Equal(t, []string{send.ID()}, process.Linked())
	assert.Equal(t, "k=v", baggage.FromContext(got.Ctx).String())

	many := r.With(func(o *harness.Harness) { o.Topic, o.Group = r.Cluster.Topic(t), r.Cluster.Group(t) })
	many.Send(t.Context(), p, many.Message(), many.Message())
	many.Consume(consumer.WithConsumeMessageBatchMaxSize(2))
	for i, deliver := range many.Spans("deliver", 2) {
		assert.Equal(t, many.Span("process").ID(), deliver.Parent())
		assert.Equal(t, []string{many.Spans("create", 2)[i].ID()}, deliver.Linked())
	}
}

func TestWithoutKeys(t *testing.T) {
	t.Parallel()
	r := hooked(t, harness.Option, hooks.WithoutKeys())
	r.Send(t.Context(), r.Producer(), r.Message("KEYS", "secret-1 secret-2", "SHARDING_KEY", "secret-3"))
	assert.Equal(t, "secret-1 secret-2", harness.Next(t, r.Consume()).GetKeys())
	assert.NotContains(t, r.Span("send").String()+r.Span("process").String(), "secret")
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
	t.Parallel()
	r := hooked(t, harness.Option, hooks.WithPropagator(renaming{"x"}))
	r.Send(t.Context(), r.Producer(), r.Message())
	got := harness.Next(t, r.Consume())
	assert.Equal(t, []string{"", "x"}, []string{got.GetProperty("traceparent"), got.GetProperty("extra")})
	assert.Equal(t, r.Span("send").ID(), r.Span("process").Parent())
	assert.Equal(t, renaming{"x"}, r.Tel.Propagator())
}

func TestWithTracerProviderAndNilOptions(t *testing.T) {
	t.Parallel()
	r, spans := harness.New(t, harness.Untraced), tracetest.NewSpanRecorder()
	h := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))), nil,
		hooks.WithTracerProvider(nil), hooks.WithMeterProvider(nil), hooks.WithPropagator(nil), hooks.WithFilter(nil), hooks.WithAttributes(nil))
	p, err := rocketmq.NewProducer(r.ProducerOptions(h.ProducerOption())...)
	harness.Run(t, p, err)
	r.Send(t.Context(), p, r.Message())
	require.Len(t, spans.Ended(), 1)
	assert.Contains(t, carried(&harness.Next(t, r.Consume()).Message), spans.Ended()[0].SpanContext().SpanID().String())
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
	t.Parallel()
	var topic string
	r := harness.New(t, harness.Option, otelmq.WithSampler(byTopic{&topic}))
	topic = r.Topic
	other, p := r.With(func(o *harness.Harness) { o.Topic = r.Cluster.Topic(t) }), r.Producer()
	r.Send(t.Context(), p, r.Message())
	r.Send(t.Context(), p, other.Message())
	assert.Regexp(t, "^00-.*-0[02]$", harness.Next(t, other.Consume()).GetProperty("traceparent"), "the decision travels")
	assert.Equal(t, []harness.Span{r.Span("send")}, r.Exported())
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
