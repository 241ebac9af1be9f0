package otelmq_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestWithAttributesOutranksOursOnEveryPipeline(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithAttributes(func(*primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("tenant", "acme"), attribute.String("messaging.rocketmq.message.key", "hidden")}
		}))
		h.Send(t.Context(), h.Producer(), h.Message("KEYS", "a b", "TAGS", "t\xff"))
		h.Consume()
		for _, span := range []harness.Span{h.Span("send"), h.Span("process")} {
			span.Has(t, "tenant", "acme", "r.message.key", "hidden", "r.message.tag", "t\uFFFD")
			assert.Len(t, span.GetAttributes(), len(span.Attrs()), "no key stands twice")
		}
	})
}

func TestAttributeLimitsApplyToTheHooks(t *testing.T) {
	for variable, check := range map[string]func(*testing.T, harness.Span){
		"ATTRIBUTE_VALUE_LENGTH_LIMIT": func(t *testing.T, span harness.Span) { span.Has(t, "r.message.tag", "a lo", "m.system", "rock") },
		"ATTRIBUTE_COUNT_LIMIT": func(t *testing.T, span harness.Span) {
			assert.Len(t, span.GetAttributes(), 4)
			assert.EqualValues(t, 10, span.GetDroppedAttributesCount())
		},
	} {
		for _, prefix := range []string{"OTEL_SPAN_", "OTEL_"} {
			t.Run(prefix+variable, func(t *testing.T) {
				t.Setenv(prefix+variable, "4")
				harness.EachPipeline(t, harness.Option, func(t *testing.T, s harness.Setup) {
					h := s.New(t)
					h.Send(t.Context(), h.Producer(), h.Message("TAGS", "a long tag"))
					check(t, h.Span("send"))
				})
			})
		}
	}
}

func TestEverySpanLimitHoldsAsInTheSDK(t *testing.T) {
	sizes := func(t *testing.T, pipeline harness.Pipeline) []int {
		h := harness.Setup{Pipeline: pipeline, Cluster: cluster.Embedded(t)}.New(t)
		_, _ = h.Hooks().WrapHandler(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			for i := range 200 {
				trace.SpanFromContext(ctx).SetAttributes(attribute.Int(fmt.Sprint("own.", i), i))
				trace.SpanFromContext(ctx).AddEvent("step")
			}
			return consumer.ConsumeRetryLater, errors.New("private")
		})(t.Context(), &primitive.MessageExt{Topic: h.Topic})
		span, eventAttributes := h.Span("process"), 0
		for _, event := range span.GetEvents() {
			eventAttributes += len(event.GetAttributes())
		}
		return []int{len(span.GetAttributes()), int(span.GetDroppedAttributesCount()), len(span.GetEvents()), int(span.GetDroppedEventsCount()), eventAttributes}
	}
	for _, variable := range []string{"SPAN_EVENT_COUNT_LIMIT=", "SPAN_EVENT_COUNT_LIMIT=0", "EVENT_ATTRIBUTE_COUNT_LIMIT=1", "SPAN_ATTRIBUTE_COUNT_LIMIT=150"} {
		t.Run(variable, func(t *testing.T) {
			setOTEL(t, variable)
			assert.Equal(t, sizes(t, harness.SDKPipeline), sizes(t, harness.StartPipeline))
		})
	}
}
