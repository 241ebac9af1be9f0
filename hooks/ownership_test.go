package hooks_test

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestACallbackRecyclesItsMessageBeforeTheSendReturns(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h, recycled := s.New(t), make(chan struct{})
		p := h.Producer(producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			err := next(ctx, req, reply)
			harness.Next(t, recycled)
			return err
		}))
		msg, fresh, id := h.Message("KEYS", "first"), map[string]string{"KEYS": "second"}, ""
		require.NoError(t, p.SendAsync(h.Caller(), func(_ context.Context, result *primitive.SendResult, _ error) {
			id = result.MsgID
			assert.Equal(t, id, msg.GetProperty("UNIQ_KEY"))
			*msg = primitive.Message{Topic: "other"}
			msg.WithProperties(fresh)
			close(recycled)
		}, msg))

		h.Span("send").Has(t, "m.message.id", id, "r.message.key", "first", "m.message.body.size", "4")
		assert.Equal(t, map[string]string{"KEYS": "second"}, fresh)
		assert.Equal(t, fresh, msg.GetProperties())
		assert.Equal(t, "other", msg.Topic)
	})
}

func TestMessagesFromAPool(t *testing.T) {
	const sends, poolSize = 200, 4
	// Not parallel; see alone.
	for name, reset := range map[string]func(*primitive.Message){
		"zeroed":     func(m *primitive.Message) { *m = primitive.Message{} },
		"a new map":  func(m *primitive.Message) { m.WithProperties(map[string]string{}) },
		"id removed": func(m *primitive.Message) { m.RemoveProperty("UNIQ_KEY") },
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h, pool := s.New(t), make(chan *primitive.Message, poolSize)
				for range poolSize {
					pool <- new(primitive.Message)
				}
				p := h.Producer()
				for i := range sends {
					msg := harness.Next(t, pool)
					msg.Topic, msg.Body = h.Topic, []byte("body")
					msg.WithKeys([]string{strconv.Itoa(i)})
					require.NoError(t, p.SendAsync(t.Context(), func(context.Context, *primitive.SendResult, error) {
						reset(msg)
						pool <- msg
					}, msg))
				}
				harness.Until(t, "every callback", func() bool { return len(pool) == poolSize })
				spans := byID(h.Spans("send", sends))
				require.Len(t, spans, sends)
				for _, got := range stored(h, sends) {
					require.Contains(t, spans, got.MsgId)
					span := spans[got.MsgId]
					require.Equal(t, []string{got.GetKeys(), carried(&got.Message), ""},
						[]string{span.Attrs()["r.message.key"], span.ID(), span.Parent()})
				}
			})
		})
	}
}

func TestAMessageIsReusedBeforeItsCallback(t *testing.T) {
	const sends = 50
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, msg := h.Producer(), h.Message()
		for i := range sends {
			caller := h.Caller()
			msg.Body, msg.Flag = []byte(traceOf(harness.IDOf(caller))), int32(i)
			sendAsync(caller, t, p, msg.WithKeys([]string{strconv.Itoa(i)}))
			require.NotEmpty(t, msg.RemoveProperty("UNIQ_KEY"))
		}
		spans := byID(h.Spans("send", sends))
		for _, got := range stored(h, sends) {
			require.Contains(t, spans, got.MsgId)
			assert.Equal(t, []string{string(got.Body), fmt.Sprint(got.Flag), spans[got.MsgId].ID()},
				[]string{traceOf(carried(&got.Message)), got.GetKeys(), carried(&got.Message)})
		}
		assert.Empty(t, msg.GetProperty("UNIQ_KEY"))
	})
}

func TestACallbackSendsItsMessageAgain(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		p, msg, done := h.Producer(), h.Message(), make(chan struct{})
		require.NoError(h, p.SendAsync(withBaggage(under(h.Context(), idA), h, "user=a"), func(context.Context, *primitive.SendResult, error) {
			defer close(done)
			send(h.Context(), p, msg)
		}, msg))
		harness.Next(h, done)
		got := stored(h, 2)
		assert.Equal(h, []string{"user=a", ""}, []string{got[0].GetProperty("baggage"), got[1].GetProperty("baggage")})
		spans := h.Spans("send", 2)
		assert.Equal(h, []string{idA, ""}, []string{spans[0].Parent(), spans[1].Parent()})
	})
}

func TestASendThatIsHeldUpKeepsItsContextToItself(t *testing.T) {
	eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
		held, syncDone, oneWayDone := make(chan struct{}), make(chan struct{}), make(chan struct{})
		var first atomic.Bool
		p := h.Producer(producer.WithQueueSelector(selectorFunc(func(*primitive.Message) {
			if !first.Swap(true) {
				close(held)
				harness.Next(h, syncDone)
				select { // A one-way send may have to wait for this one.
				case <-oneWayDone:
				case <-time.After(2 * time.Second):
				}
			}
		})))
		msg := h.Message("UNIQ_KEY", primitive.CreateUniqID())
		var wg sync.WaitGroup
		wg.Go(func() { send(withBaggage(under(h.Context(), idA), h, "user=a"), p, msg) })
		harness.Next(h, held)
		// In turn, as SendSync copies the message's struct without its lock.
		h.Send(h.Context(), p, msg)
		close(syncDone)
		sendModes["one-way"](h.Context(), h, p, msg)
		close(oneWayDone)
		wg.Wait()
		h.Send(h.Context(), p, msg)

		var got []string
		for _, m := range stored(h, 4) {
			got = append(got, fmt.Sprint(traceOf(carried(&m.Message)) == traceOf(idA), " ", m.GetProperty("baggage")))
		}
		assert.ElementsMatch(h, []string{"true user=a", "false ", "false ", "false "}, got)
		if !leavesContext(h, mode) {
			assertOnlyTheID(h, msg)
		}
	})
}

func raceDetectorIsOn() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestAMessageIsReadWhileItIsSentAgain(t *testing.T) {
	const sends = 50
	alone(t, func(t *testing.T) {
		eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
			p, msg := h.Producer(), h.Message("TAGS", "paid")
			h.Send(h.Context(), p, msg) // from now on the client writes nothing to it
			readers := []func() string{
				msg.GetTags, msg.MarshallProperties,
				func() string { return string(msg.Marshal()) },
				func() string { return msg.GetProperties()["TAGS"] },
			}
			// String takes no lock, so the detector sees the one word in which the option swaps maps.
			if h.Way.Constructs() || mode == "sync" || !raceDetectorIsOn() {
				readers = append(readers, msg.String)
			}
			var wg sync.WaitGroup
			var done atomic.Bool
			defer wg.Wait()
			defer done.Store(true)
			wg.Go(func() {
				for i := 0; !done.Load(); i++ {
					assert.Contains(h, readers[i%len(readers)](), "paid")
					time.Sleep(time.Microsecond) // or the readers would starve the sends
				}
			})
			for range sends {
				send(withBaggage(h.Caller(), h, "k=v"), p, msg)
			}
			h.Spans("send", sends+1)
		})
	})
}

// String reads the map without the lock, so a write beside it would end the process.
func TestASecondSendWritesToNoMapThatStringCanSee(t *testing.T) {
	t.Parallel()
	for mode, send := range sendModes {
		t.Run(mode, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				var msg *primitive.Message
				var seen, snapshots []map[string]string
				look := func(*primitive.Message) {
					current, _ := fieldsOf(msg)
					seen, snapshots = append(seen, current), append(snapshots, maps.Clone(current))
				}
				h := s.WithSampler(samplerFunc(func(sdktrace.SamplingParameters) { look(nil) })).New(t)
				p := h.Producer(producer.WithQueueSelector(selectorFunc(look)))
				msg = h.Message("UNIQ_KEY", primitive.CreateUniqID())
				for _, ctx := range []context.Context{withBaggage(under(t.Context(), idA), t, "k=v"), t.Context()} {
					look(nil)
					send(ctx, h, p, msg)
				}
				assert.Equal(t, snapshots, seen)
			})
		})
	}
}

// The client alone writes nothing to a message that has its id, so such sends
// are safe untraced.
func TestConcurrentSendsOfOneMessageOrOneMap(t *testing.T) {
	const senders = 8
	eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
		shared := map[string]string{"UNIQ_KEY": primitive.CreateUniqID(), "k": "v"}
		original := maps.Clone(shared)
		p, one := h.Producer(), h.Message()
		one.WithProperties(shared)
		var wg sync.WaitGroup
		for i := range 2 * senders {
			wg.Go(func() {
				msg := one
				// Before any interceptor, a sync send copies its message without the lock.
				if i < senders || mode == "sync" && h.Way == harness.Option {
					msg = h.Message()
					msg.WithProperties(shared)
				}
				caller := h.Caller()
				send(withBaggage(caller, h, "trace="+traceOf(harness.IDOf(caller))), p, msg)
			})
			awaitRoute(i, &wg)
		}
		wg.Wait()
		assert.Equal(h, original, shared)
		if shared["later"] = "seen"; h.Way != harness.Option || mode == "sync" {
			assert.Equal(h, "seen", one.GetProperty("later"), "it still has the caller's map")
		}

		traces := map[string]bool{}
		for _, got := range stored(h, 2*senders) {
			traces[traceOf(carried(&got.Message))] = true
			assert.Equal(h, "trace="+traceOf(carried(&got.Message)), got.GetProperty("baggage"))
		}
		assert.Len(h, traces, 2*senders)
	})
}

func TestTheUserChangesTheirMapBetweenSends(t *testing.T) {
	eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
		p, msg, properties := h.Producer(), h.Message(), map[string]string{"n": "1", "old": "x"}
		msg.WithProperties(properties)
		send(h.Caller(), p, msg)
		first := properties["UNIQ_KEY"]
		assert.Equal(h, map[string]string{"n": "1", "old": "x", "UNIQ_KEY": first}, withoutContext(properties))
		stored(h, 1) // a one-way send may be overtaken

		clear(properties)
		properties["n"], properties["traceparent"] = "2", traceparent(idA)
		send(h.Context(), p, msg)
		got := stored(h, 2)
		assert.Equal(h, []string{first, properties["UNIQ_KEY"]}, []string{got[0].MsgId, got[1].MsgId})
		assert.NotEqual(h, first, got[1].MsgId)
		assert.Equal(h, []string{"2", ""}, []string{got[1].GetProperty("n"), got[1].GetProperty("old")})
		assert.Equal(h, idA, h.Spans("send", 2)[1].Parent())
		assert.Equal(h, !leavesContext(h, mode), properties["traceparent"] == traceparent(idA))
	})
}

func TestAnotherGoroutineSetsProperties(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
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

func TestAKeptFailureDoesNotReadAReusedMessage(t *testing.T) {
	t.Parallel()
	for operation, n := range map[string]int{"send": 1, "create": 2} {
		t.Run(operation, func(t *testing.T) {
			t.Parallel()
			setup := harness.Setup{Way: harness.Constructor, Pipeline: harness.StartPipeline, Sampler: sdktrace.TraceIDRatioBased(0)}
			h := setup.On(cluster.Embedded(t)).New(t, hooks.WithAttributes(func(m *primitive.Message) []attribute.KeyValue {
				return []attribute.KeyValue{attribute.String("tenant", m.GetProperty("tenant"))}
			}))
			h.Cluster.Fake.Inject(broker.Fault{Request: broker.Send, Code: 13, Delay: 200 * time.Millisecond})
			msgs := []*primitive.Message{h.Message("tenant", "first"), h.Message("tenant", "first")}[:n]
			sendAsync(t.Context(), t, h.Producer(), msgs...)
			for _, msg := range msgs {
				msg.WithProperty("tenant", "second")
			}
			for _, span := range h.Spans(operation, n) {
				span.Has(t, "tenant", "first")
			}
		})
	}
}

func TestAPooledMessageKeepsOneMapThatIsCleared(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		msg, properties := h.Message(), map[string]string{}
		msg.WithProperties(properties)
		for use, tag := range []string{"", "paid", "", "paid", "paid"} {
			clear(properties)
			send(h.Caller(), msg.WithTag(tag).WithKeys([]string{tag}))
			got := stored(h, use+1)[use]
			assert.Equal(h, []string{tag, tag, properties["UNIQ_KEY"]}, []string{got.GetTags(), got.GetKeys(), got.MsgId})
		}
	})
}

func TestAMessageIsSentAgainAndAgainAndEditedThroughItsMap(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		msg, properties, ids := h.Message(), map[string]string{"old": "x"}, map[string]bool{}
		msg.WithProperties(properties)
		for i := range 8 {
			if properties["n"] = strconv.Itoa(i); i >= 4 {
				delete(properties, "old")
				delete(properties, "UNIQ_KEY")
			}
			runtime.GC() // which must not take what we remember
			send(h.Caller(), msg)
			got := stored(h, i+1)[i]
			assert.Equal(h, []string{strconv.Itoa(i), properties["old"], properties["UNIQ_KEY"]}, []string{got.GetProperty("n"), got.GetProperty("old"), got.MsgId})
			ids[got.MsgId] = true
		}
		assert.Len(h, ids, 5)

		properties["n"] = "in a batch"
		send(h.Caller(), msg, h.Message())
		assert.Equal(h, "in a batch", stored(h, 10)[8].GetProperty("n"))
	})
}
