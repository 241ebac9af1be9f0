package hooks_test

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/propagation"
)

func TestOneMessageSentUnderThreeContexts(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		a := propagation.Extract(h.Context(), h.Message("traceparent", traceparent(idA), "tracestate", "v=1", "baggage", "k=a"))
		b := propagation.Extract(h.Context(), h.Message("traceparent", traceparent(idB)))
		deliveries, msg := h.Consume(), h.Message()
		var extras []string
		for _, ctx := range []context.Context{a, b, h.Context()} {
			send(ctx, msg)
			got := harness.Next(h, deliveries)
			extras = append(extras, got.GetProperty("tracestate")+" "+baggage.FromContext(got.Ctx).String())
		}
		assert.Equal(h, []string{"v=1 k=a", " ", " "}, extras)
		spans := h.Spans("send", 3)
		assert.Equal(h, []string{idA, idB, ""}, []string{spans[0].Parent(), spans[1].Parent(), spans[2].Parent()})
		assert.Len(h, msg.GetProperties(), 1, "only the id that the client adds")
	})
}

func TestAContextOnTheMessage(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		deliveries := h.Consume()
		msg := h.Message("traceparent", traceparent(idA), "baggage", "k=a")

		send(h.Context(), msg) // an outbox
		assert.Equal(h, idA, h.Span("send").Parent())
		got := harness.Next(h, deliveries)
		assert.Equal(h, []string{h.Span("send").ID(), "k=a"}, []string{carried(&got.Message), got.GetProperty("baggage")})

		caller := h.Caller() // outranks it
		send(caller, msg)
		assert.Equal(h, harness.IDOf(caller), h.Spans("send", 2)[1].Parent())
		assert.Empty(h, harness.Next(h, deliveries).GetProperty("baggage"))
		assert.Equal(h, []string{idA, "k=a"}, []string{carried(msg), msg.GetProperty("baggage")})
	})
}

func TestUnusableIncomingContextIsIgnored(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p := untraced(h).Producer()
		for _, bad := range []string{"nonsense", "00-" + idA, traceparent(strings.ToUpper(idA)), traceparent(idA) + strings.Repeat("-", 20_000)} {
			h.Send(t.Context(), p, h.Message("traceparent", bad))
		}
		h.Send(t.Context(), p, h.Message("traceparent", "00-"+idA+"-03", "tracestate", "===", "baggage", strings.Repeat("k=v,", 5000)))
		h.Consume()

		parents := map[string]int{}
		for _, span := range h.Spans("process", 5) {
			parents[span.Parent()]++
		}
		assert.Equal(t, map[string]int{"": 4, idA: 1}, parents)
	}, harness.Option)
}

// The client alone writes nothing to a message that has its id, so such sends
// are safe untraced.
func TestConcurrentSendsOfOneMessageOrOneMap(t *testing.T) {
	const senders = 8
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		shared := map[string]string{"UNIQ_KEY": primitive.CreateUniqID(), "k": "v"}
		before := maps.Clone(shared)
		one := h.Message()
		one.WithProperties(shared)
		var wg sync.WaitGroup
		for i := range 2 * senders {
			wg.Go(func() {
				msg := one
				// Before any interceptor, a sync send copies its message without the lock.
				if i >= senders || strings.Contains(h.Name(), "/sync/option") {
					msg = h.Message()
					msg.WithProperties(shared)
				}
				send(h.Caller(), msg)
			})
		}
		wg.Wait()
		assert.Equal(h, before, shared)
		shared["later"] = "seen"
		assert.Equal(h, "seen", one.GetProperty("later"), "it still has the caller's map")

		h.Consume()
		traces := map[string]bool{}
		for _, span := range h.Spans("process", 2*senders) {
			traces[span.Trace()] = true
			assert.NotEmpty(h, span.Parent())
		}
		assert.Len(h, traces, 2*senders)
	})
}

func TestAnotherInterceptorSendsTheMessageAgain(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		mirror := h.Producer()
		p := h.Producer(producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			return errors.Join(mirror.SendOneWay(ctx, req.(*primitive.Message)), next(ctx, req, reply))
		}))
		msg := h.Message()
		h.Send(h.Caller(), p, msg)
		assert.Empty(t, carried(msg))
		h.Consume()
		sends, processes := h.Spans("send", 2), h.Spans("process", 2)
		assert.ElementsMatch(t, []string{sends[0].ID(), sends[1].ID()}, []string{processes[0].Parent(), processes[1].Parent()})
	})
}

func TestAnotherGoroutineSetsProperties(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, msg := h.Producer(), h.Message()
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := range 1000 {
				msg.WithProperty("count", strconv.Itoa(i))
			}
		})
		for range 20 {
			// Not sync: before any interceptor, that copies the message without its lock.
			sendModes["async"](t.Context(), h, p, msg)
		}
		wg.Wait()
		assert.Equal(t, "999", msg.GetProperty("count"))
		h.Spans("send", 20)
	})
}
