package hooks_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestOnlyWhatFitsIsAdded(t *testing.T) {
	t.Parallel()
	const limit, traceparentSize = 30719, 68
	for _, test := range []struct {
		size                   int
		hasContext, hasBaggage bool
		report                 string
	}{
		{20_000, true, true, ""},
		{30_000, true, false, "the baggage was left out"},
		{limit - traceparentSize, true, false, "the baggage was left out"},
		{limit - traceparentSize + 1, false, false, "all of it was left out"},
		{32_400, false, false, "all of it was left out"},
	} {
		t.Run(strconv.Itoa(test.size), func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				reports, h := harness.Listen(t), s.New(t)
				value := strings.Repeat("v", test.size-3)
				h.Send(withBaggage(t.Context(), t, "k="+strings.Repeat("b", 4000)), h.Producer(), h.Message("k", value))

				// A message that is too full is lost on its way back to the broker.
				h.Push(harness.Returning(consumer.ConsumeRetryLater), consumer.WithMaxReconsumeTimes(1))
				got := harness.Next(t, untraced(deadLetters(h)).Consume())
				assert.Equal(t, value, got.GetProperty("k"))
				assert.Equal(t, test.hasContext, carried(&got.Message) == h.Span("send").ID())
				assert.Equal(t, test.hasBaggage, got.GetProperty("baggage") != "")
				if test.report != "" {
					reports.Wait("1 messages", test.report)
				}
			})
		})
	}
}

func TestAFullMessageOfABatch(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message("k", strings.Repeat("v", 32_000)), h.Message())
		deliveries, creates := h.Consume(), byID(h.Spans("create", 2))
		for range 2 {
			got := harness.Next(t, deliveries)
			require.Contains(t, creates, got.MsgId)
			assert.Equal(t, got.GetProperty("k") == "", carried(&got.Message) != "")
		}
	})
}

func TestABatchAtItsLimit(t *testing.T) {
	// Not parallel; see alone.
	const limit, framing = 4 << 20, 22
	for name, test := range map[string]struct{ messages, size, withContext int }{
		"full":          {2, limit, 0},
		"room for one":  {2, limit - 150, 1},
		"room for both": {2, limit - 300, 2},
		"room for many": {2048, limit - 2048*110, 2048},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				msgs := make([]*primitive.Message, test.messages)
				for i := range msgs {
					msgs[i] = primitive.NewMessage(h.Topic, make([]byte, test.size/test.messages-framing))
				}
				h.Send(withBaggage(t.Context(), t, "k="+strings.Repeat("b", 200)), h.Producer(), msgs...)

				deliveries, withContext := untraced(h).Consume(), 0
				for range msgs {
					got := harness.Next(t, deliveries)
					require.Len(t, got.Body, len(msgs[0].Body))
					require.Empty(t, got.GetProperty("baggage"))
					if carried(&got.Message) != "" {
						withContext++
					}
				}
				assert.Equal(t, test.withContext, withContext)
			})
		})
	}
}

func TestNoValueCanAlterAnotherProperty(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		reports, h := harness.Listen(t), s.New(t, hooks.WithPropagator(renaming{"x\x02TAGS\x01forged"}))
		p, deliveries := h.Producer(), h.Consume()
		h.Send(t.Context(), p, h.Message())
		h.Send(t.Context(), p, h.Message(), h.Message())
		for range 3 {
			got := harness.Next(t, deliveries)
			assert.Equal(t, []string{"", ""}, []string{got.GetTags(), got.GetProperty("extra")})
			assert.NotEmpty(t, got.GetProperty("context"))
		}
		reports.Wait(`"extra" was left out`)
	})
}

// Not parallel, because other tests report omissions too.
func TestShutdownReportsTheLatestOmissions(t *testing.T) {
	for _, way := range []harness.Way{harness.Option, harness.Constructor} {
		reports, h := harness.Listen(t), harness.New(t, way)
		p, full := h.Producer(), h.Message("k", strings.Repeat("v", 32_000))
		h.Send(t.Context(), p, full)
		reports.Wait("1 messages", "left out")
		for range 7 {
			h.Send(t.Context(), p, full)
		}
		require.NoError(t, h.Shutdown(t.Context()))
		assert.Len(t, reports.With("7 messages", "left out"), 1)
	}
}
