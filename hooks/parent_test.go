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
	eachSendMode(t, func(r *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		a := propagation.Extract(r.Context(), r.Message("traceparent", traceparent(idA), "tracestate", "v=1", "baggage", "k=a"))
		b := propagation.Extract(r.Context(), r.Message("traceparent", traceparent(idB)))
		deliveries, msg := r.Consume(), r.Message()
		var extras []string
		for _, ctx := range []context.Context{a, b, r.Context()} {
			send(ctx, msg)
			got := harness.Next(r, deliveries)
			extras = append(extras, got.GetProperty("tracestate")+" "+baggage.FromContext(got.Ctx).String())
		}
		assert.Equal(r, []string{"v=1 k=a", " ", " "}, extras)
		spans := r.Spans("send", 3)
		assert.Equal(r, []string{idA, idB, ""}, []string{spans[0].Parent(), spans[1].Parent(), spans[2].Parent()})
		assert.Len(r, msg.GetProperties(), 1, "only the id that the client adds")
	})
}

func TestAContextOnTheMessage(t *testing.T) {
	eachSendMode(t, func(r *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		deliveries := r.Consume()
		msg := r.Message("traceparent", traceparent(idA), "baggage", "k=a")

		send(r.Context(), msg) // an outbox
		assert.Equal(r, idA, r.Span("send").Parent())
		got := harness.Next(r, deliveries)
		assert.Equal(r, []string{r.Span("send").ID(), "k=a"}, []string{carried(&got.Message), got.GetProperty("baggage")})

		caller := r.Caller() // outranks it
		send(caller, msg)
		assert.Equal(r, harness.IDOf(caller), r.Spans("send", 2)[1].Parent())
		assert.Empty(r, harness.Next(r, deliveries).GetProperty("baggage"))
		assert.Equal(r, []string{idA, "k=a"}, []string{carried(msg), msg.GetProperty("baggage")})
	})
}

func TestUnusableIncomingContextIsIgnored(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Option)
	p := untraced(r).Producer()
	for _, bad := range []string{"nonsense", "00-" + idA, traceparent(strings.ToUpper(idA)), traceparent(idA) + strings.Repeat("-", 20_000)} {
		r.Send(t.Context(), p, r.Message("traceparent", bad))
	}
	r.Send(t.Context(), p, r.Message("traceparent", "00-"+idA+"-03", "tracestate", "===", "baggage", strings.Repeat("k=v,", 5000)))
	r.Consume()

	parents := map[string]int{}
	for _, span := range r.Spans("process", 5) {
		parents[span.Parent()]++
	}
	assert.Equal(t, map[string]int{"": 4, idA: 1}, parents)
}

// The client alone writes nothing to a message that has its id, so such sends
// are safe untraced.
func TestConcurrentSendsOfOneMessageOrOneMap(t *testing.T) {
	const senders = 8
	eachSendMode(t, func(r *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		shared := map[string]string{"UNIQ_KEY": primitive.CreateUniqID(), "k": "v"}
		before := maps.Clone(shared)
		one := r.Message()
		one.WithProperties(shared)
		var wg sync.WaitGroup
		for i := range 2 * senders {
			wg.Go(func() {
				msg := one
				// Before any interceptor, a sync send copies its message without the lock.
				if i >= senders || strings.HasSuffix(r.Name(), "option/sync") {
					msg = r.Message()
					msg.WithProperties(shared)
				}
				send(r.Caller(), msg)
			})
		}
		wg.Wait()
		assert.Equal(r, before, shared)
		shared["later"] = "seen"
		assert.Equal(r, "seen", one.GetProperty("later"), "it still has the caller's map")

		r.Consume()
		traces := map[string]bool{}
		for _, span := range r.Spans("process", 2*senders) {
			traces[span.Trace()] = true
			assert.NotEmpty(r, span.Parent())
		}
		assert.Len(r, traces, 2*senders)
	})
}

func TestAnotherInterceptorSendsTheMessageAgain(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		mirror := r.Producer()
		p := r.Producer(producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			return errors.Join(mirror.SendOneWay(ctx, req.(*primitive.Message)), next(ctx, req, reply))
		}))
		msg := r.Message()
		r.Send(r.Caller(), p, msg)
		assert.Empty(t, carried(msg))
		r.Consume()
		sends, processes := r.Spans("send", 2), r.Spans("process", 2)
		assert.ElementsMatch(t, []string{sends[0].ID(), sends[1].ID()}, []string{processes[0].Parent(), processes[1].Parent()})
	})
}

func TestAnotherGoroutineSetsProperties(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		p, msg := r.Producer(), r.Message()
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := range 1000 {
				msg.WithProperty("count", strconv.Itoa(i))
			}
		})
		for range 20 {
			// Not sync: before any interceptor, that copies the message without its lock.
			sendModes["async"](t.Context(), r, p, msg)
		}
		wg.Wait()
		assert.Equal(t, "999", msg.GetProperty("count"))
		r.Spans("send", 20)
	})
}
