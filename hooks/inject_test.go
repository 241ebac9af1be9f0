package hooks_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// throughOutbox returns msg as a relay reads it from a table.
func throughOutbox(h *harness.Harness, msg *primitive.Message) *primitive.Message {
	row, err := json.Marshal(msg.GetProperties())
	require.NoError(h, err)
	var properties map[string]string
	require.NoError(h, json.Unmarshal(row, &properties))
	read := h.Message()
	read.WithProperties(properties)
	return read
}

func TestInjectAndExtractUseTheHooksPropagator(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		b3, err := autoprop.TextMapPropagator("b3", "baggage")
		require.NoError(t, err)
		h := s.New(t, hooks.WithPropagator(b3))
		earlier, request, msg := withBaggage(h.Caller(), t, "earlier=1"), withBaggage(h.Caller(), t, "tenant=a"), h.Message()
		h.Hooks().Inject(earlier, msg)
		h.Hooks().Inject(request, msg)
		assert.Equal(t, map[string]string{"b3": harness.IDOf(request) + "-1", "baggage": "tenant=a"}, msg.GetProperties())

		ctx := h.Hooks().Extract(t.Context(), throughOutbox(h, msg))
		assert.Equal(t, harness.IDOf(request), harness.IDOf(ctx))
		assert.Equal(t, "tenant=a", baggage.FromContext(ctx).String())

		h.Send(t.Context(), tracedProducer(h), throughOutbox(h, msg))
		tracedPush(h, failing(0))
		assert.Equal(t, harness.IDOf(request), h.Span("send").Parent())
		assert.Equal(t, h.Span("send").ID(), h.Span("process").Parent())
	}, threeWays...)
}

func TestOutboxIsOneTraceWithB3AndNoGlobal(t *testing.T) {
	t.Setenv("OTEL_PROPAGATORS", "b3")
	for _, way := range threeWays {
		t.Run(string(way), func(t *testing.T) {
			h := harness.New(t, way)
			p, deliveries := tracedProducer(h), h.With(func(o *harness.Harness) { o.Way = harness.Option }).Consume()
			for _, relay := range []context.Context{t.Context(), h.Caller()} {
				request, msg := h.Caller(), h.Message()
				h.Tel.Inject(request, msg)
				h.Send(relay, p, throughOutbox(h, msg))
				got := harness.Next(t, deliveries)
				for _, ctx := range []context.Context{got.Ctx, h.Tel.Extract(t.Context(), &got.Message)} {
					assert.Equal(t, traceOf(harness.IDOf(request)), traceOf(harness.IDOf(ctx)))
				}
			}
		})
	}
}

func TestAConsumedMessageThatGetsAContextIsAnOutboxs(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		send(h.Context(), h.Message())
		got := harness.Next(h, h.Consume())
		next := h.With(func(o *harness.Harness) { o.Topic, o.Group = h.Cluster.Topic(h), h.Cluster.Group(h) })
		h.Hooks().Inject(got.Ctx, &got.Message)

		row := throughOutbox(next, &got.Message)
		for range 2 { // the relay may try again
			send(under(h.Context(), idB), row)
		}
		for _, relayed := range consumed(next, 2) {
			assert.Equal(h, harness.IDOf(got.Ctx), carried(&relayed.Message))
		}

		last := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(h) })
		send(under(h.Context(), idB), throughOutbox(last, &consumed(next, 1)[0].Message))
		assert.Equal(h, last.Span("send").ID(), carried(&stored(last, 1)[0].Message), "once it has been consumed again, it is a forward")
	})
}
