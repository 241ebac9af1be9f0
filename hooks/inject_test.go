package hooks_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/propagation"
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
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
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
			p := tracedProducer(h)
			deliveries := h.With(func(o *harness.Harness) { o.Way = harness.Option }).Consume()
			for name, inject := range map[string]func(context.Context, *primitive.Message){"Hooks": h.Tel.Inject, "propagation": propagation.Inject} {
				for relay, relayCtx := range map[string]context.Context{"without a span": t.Context(), "with a span": h.Caller()} {
					request, msg := h.Caller(), h.Message()
					inject(request, msg)
					h.Send(relayCtx, p, throughOutbox(h, msg))
					got, want := harness.Next(t, deliveries), harness.IDOf(request)[:32]
					for from, ctx := range map[string]context.Context{
						"the handler":         got.Ctx,
						"Hooks.Extract":       h.Tel.Extract(t.Context(), &got.Message),
						"propagation.Extract": propagation.Extract(t.Context(), &got.Message),
					} {
						traceID, _, _ := strings.Cut(harness.IDOf(ctx), "-")
						assert.Equal(t, want, traceID, "%s after %s.Inject and a relay %s", from, name, relay)
					}
				}
			}
		})
	}
}
