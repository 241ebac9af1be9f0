package otelmq_test

import (
	"context"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// Start's provider takes the hooks' attributes packed, and any other one by one.
func TestEveryPipelineExportsTheSameAttributes(t *testing.T) {
	for name, custom := range map[string][]attribute.KeyValue{
		"added":    {attribute.String("tenant", "acme")},
		"replaced": {attribute.String("messaging.rocketmq.message.key", "hidden")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			extra := hooks.WithAttributes(func(*primitive.Message) []attribute.KeyValue { return custom })
			packing := harness.New(t, harness.Option, otelmq.WithHooks(extra))
			packing.Send(t.Context(), packing.Producer(), packing.Message("KEYS", "a b", "TAGS", "t\xff"))

			var all []map[string]string
			for _, opts := range [][]otelmq.Option{
				nil,
				{otelmq.WithSampler(sdktrace.AlwaysSample())},
				// This hides from the hooks whose provider it is.
				{otelmq.WithHooks(hooks.WithTracerProvider(struct{ trace.TracerProvider }{packing.Tel.TracerProvider()}))},
			} {
				r := harness.On(t, packing.Cluster, harness.Option, append(opts, otelmq.WithHooks(extra))...)
				r.Topic = packing.Topic
				r.Push(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
					trace.SpanFromContext(ctx).SetAttributes(attribute.Int("points", 10), attribute.String("messaging.message.id", "mine"))
					return consumer.ConsumeSuccess, nil
				})
				if len(all) == 2 {
					r = packing
				}
				span := r.Span("process")
				attrs := span.Attrs()
				assert.Len(t, span.GetAttributes(), len(attrs), "no key stands twice")
				span.Has(t, "points", "10", "m.message.id", packing.Span("send").Attr("messaging.message.id"))
				assert.Equal(t, custom[0].Value.AsString(), span.Attr(string(custom[0].Key)))
				attrs["m.client.id"], attrs["m.consumer.group.name"] = "", ""
				all = append(all, attrs)
			}
			assert.Equal(t, slices.Repeat(all[2:], 3), all)
		})
	}
}

func TestAttributeLimitsApplyToTheHooks(t *testing.T) {
	send := func(t *testing.T, variable string) harness.Span {
		t.Setenv(variable, "4")
		r := harness.New(t, harness.Option)
		r.Send(t.Context(), r.Producer(), r.Message("TAGS", "a long tag"))
		return r.Span("send")
	}
	t.Run("length", func(t *testing.T) {
		send(t, "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT").Has(t, "r.message.tag", "a lo", "m.system", "rock")
	})
	t.Run("count", func(t *testing.T) {
		span := send(t, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT")
		assert.Len(t, span.GetAttributes(), 4)
		assert.EqualValues(t, 10, span.GetDroppedAttributesCount())
	})
}
