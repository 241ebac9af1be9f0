package otelmq_test

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel/attribute"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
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
