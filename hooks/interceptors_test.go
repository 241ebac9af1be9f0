package hooks_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// bothOrders returns a producer whose interceptors come after ours, and one whose come before.
func bothOrders(h *harness.Harness, interceptors ...primitive.Interceptor) []rocketmq.Producer {
	return []rocketmq.Producer{h.Producer(producer.WithInterceptor(interceptors...)), producerBehind(h, interceptors...)}
}

// awaitRoute lets a producer's first send finish. The client finds no route for one that runs beside it.
func awaitRoute(send int, sends *sync.WaitGroup) {
	if send == 0 {
		sends.Wait()
	}
}

func TestAnInterceptorKeepsTheMessages(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		var kept []*primitive.Message
		for _, p := range bothOrders(h, before(func(m *primitive.Message) { kept = append(kept, m) })) {
			for range 3 {
				send(h.Context(), p, h.Message("KEYS", strconv.Itoa(len(kept))))
			}
		}
		for i, msg := range kept {
			assert.Equal(h, []string{strconv.Itoa(i), h.Topic, "body"}, []string{msg.GetKeys(), msg.Topic, string(msg.Body)})
		}
	})
}

// As a time-out does, the interceptor returns while its send goes on.
func TestAnInterceptorGivesUpOnASend(t *testing.T) {
	const sends = 4
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		var abandoned sync.WaitGroup
		producers := bothOrders(h, func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			abandoned.Go(func() { assert.NoError(t, next(ctx, req, reply)) })
			return context.DeadlineExceeded
		})
		var msgs []*primitive.Message
		for _, p := range producers {
			for i := range sends {
				msg, caller := h.Message(), h.Caller()
				msgs = append(msgs, msg.WithKeys([]string{traceOf(harness.IDOf(caller))}))
				if i%2 == 0 {
					require.ErrorIs(t, p.SendOneWay(caller, msg), context.DeadlineExceeded)
				} else {
					_, err := p.SendSync(caller, msg)
					require.ErrorIs(t, err, context.DeadlineExceeded)
				}
				awaitRoute(i, &abandoned)
			}
		}
		abandoned.Wait()
		for _, got := range stored(h, len(msgs)) {
			assert.Equal(t, got.GetKeys(), traceOf(carried(&got.Message)))
		}
		for _, msg := range msgs {
			assert.Empty(t, carried(msg))
		}
	})
}

func TestAnInterceptorMirrorsASendOnAnotherGoroutine(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		mirror, done := h.Producer(), make(chan struct{})
		producers := bothOrders(h, func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			mirrored := make(chan error)
			go func() { mirrored <- mirror.SendOneWay(under(h.Context(), idB), req.(*primitive.Message)) }()
			return errors.Join(<-mirrored, next(ctx, req, reply))
		})
		go func() {
			defer close(done)
			for _, p := range producers {
				send(withBaggage(under(h.Context(), idA), h, "user=a"), p, h.Message())
			}
		}()
		harness.Next(h, done)

		seen := map[string]int{}
		for _, got := range stored(h, 4) {
			seen[traceOf(carried(&got.Message))+got.GetProperty("baggage")]++
		}
		assert.Equal(h, map[string]int{traceOf(idA) + "user=a": 2, traceOf(idB): 2}, seen)
	})
}

func TestAnInterceptorGivesEachMessageItsOwnMap(t *testing.T) {
	const senders = 5
	copyProperties := before(func(m *primitive.Message) { m.WithProperties(m.GetProperties()) })
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		shared := map[string]string{"k": "v"}
		var wg sync.WaitGroup
		for _, p := range bothOrders(h, copyProperties) {
			for i := range senders {
				wg.Go(func() {
					msg := h.Message()
					msg.WithProperties(shared)
					send(h.Context(), p, msg)
					assert.NotEmpty(h, msg.GetProperty("UNIQ_KEY"))
					msg.WithProperty("later", "only on this message")
				})
				awaitRoute(i, &wg)
			}
		}
		wg.Wait()
		assert.Equal(h, map[string]string{"k": "v"}, shared)

		spans := byID(h.Spans("send", 2*senders))
		require.Len(h, spans, 2*senders)
		for _, got := range stored(h, 2*senders) {
			require.Contains(h, spans, got.MsgId)
			assert.Equal(h, spans[got.MsgId].ID(), carried(&got.Message))
		}
	})
}

func TestWhatAnInterceptorOrSelectorChangesReachesTheCaller(t *testing.T) {
	eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
		p := h.Producer(
			producer.WithInterceptor(before(func(m *primitive.Message) {
				m.Flag, m.Body = 7, make([]byte, 5000)
				m.WithProperty("interceptor", "1")
				m.RemoveProperty("secret")
			})),
			producer.WithQueueSelector(selectorFunc(func(m *primitive.Message) { m.WithProperty("selector", "1") })))
		msg, properties := h.Message(), map[string]string{"secret": "x"}
		msg.WithProperties(properties)
		send(h.Caller(), p, msg)

		got := stored(h, 1)[0]
		want := map[string]string{"interceptor": "1", "selector": "1", "UNIQ_KEY": got.MsgId}
		if leavesContext(h, mode) {
			properties = withoutContext(properties)
		}
		assert.Equal(h, want, properties)
		for _, m := range []*primitive.Message{msg, &got.Message} {
			assert.Equal(h, "7 5000 1 1 ", fmt.Sprint(m.Flag, len(m.Body), " ", m.GetProperty("interceptor"), " ", m.GetProperty("selector"), " ", m.GetProperty("secret")))
		}
		assert.True(h, msg.Compress)
	})
}

func TestAnInterceptorSendsTheMessageAgain(t *testing.T) {
	eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
		mirror := h.Producer()
		p := h.Producer(producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			return errors.Join(mirror.SendOneWay(ctx, req.(*primitive.Message)), next(ctx, req, reply))
		}))
		msg := h.Message()
		send(h.Caller(), p, msg)
		assert.Equal(h, leavesContext(h, mode), carried(msg) != "")
		sends, got := h.Spans("send", 2), stored(h, 2)
		assert.ElementsMatch(h, []string{sends[0].ID(), sends[1].ID()}, []string{carried(&got[0].Message), carried(&got[1].Message)})
	})
}

func TestASelectorPanics(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		p := h.Producer(producer.WithQueueSelector(selectorFunc(func(*primitive.Message) { panic("no queue") })))
		msg, done := h.Message(), make(chan struct{})
		assert.PanicsWithValue(h, "no queue", func() { send(withBaggage(under(h.Context(), idA), h, "user=a"), p, msg) })
		assert.Equal(h, "panic", h.Span("send").Failure())

		go func() {
			defer close(done)
			send(h.Context(), h.Producer(), msg)
		}()
		harness.Next(h, done)
		assert.Empty(h, stored(h, 1)[0].GetProperty("baggage"))
		assert.Empty(h, h.Spans("send", 2)[1].Parent())
	})
}

func copyOf(msg *primitive.Message) *primitive.Message {
	other := &primitive.Message{Topic: msg.Topic, Body: msg.Body, Flag: msg.Flag, Batch: msg.Batch}
	other.WithProperties(msg.GetProperties())
	return other
}

// The client sends the copy only in a sync send, and the caller's message otherwise.
func TestAnInterceptorPassesOnACopy(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		for _, p := range bothOrders(h, func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			return next(ctx, copyOf(req.(*primitive.Message)), reply)
		}) {
			send(h.Caller(), p, h.Message())
		}
		sends, got := h.Spans("send", 2), stored(h, 2)
		assert.ElementsMatch(h, []string{sends[0].ID(), sends[1].ID()}, []string{carried(&got[0].Message), carried(&got[1].Message)})
	})
}

func TestAnInterceptorRewritesABatch(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		for _, p := range bothOrders(h, before(func(m *primitive.Message) { m.Body = bytes.ReplaceAll(m.Body, []byte("body"), []byte("****")) })) {
			send(h.Caller(), p, h.Message(), h.Message())
		}
		creates := byID(h.Spans("create", 4))
		for _, got := range stored(h, 4) {
			assert.Equal(h, []string{"****", creates[got.MsgId].ID()}, []string{string(got.Body), carried(&got.Message)})
		}
	})
}

func TestAnInterceptorReroutesABatch(t *testing.T) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		shadow := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(h) })
		msgs := []*primitive.Message{h.Message(), h.Message()}
		send(h.Caller(), h.Producer(producer.WithInterceptor(before(func(m *primitive.Message) { m.Topic = shadow.Topic }))), msgs...)
		stored(shadow, 2)
		assert.Equal(h, []string{h.Topic, h.Topic}, []string{msgs[0].Topic, msgs[1].Topic}, "it changed only the client's envelope")
	})
}

func TestAnInterceptorDetachesConcurrentSendsOfOneMessage(t *testing.T) {
	const senders = 4
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		var arrived, senderGroup sync.WaitGroup
		arrived.Add(senders)
		p := h.Producer(producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			if reply != nil {
				return next(ctx, req, reply)
			}
			arrived.Done()
			arrived.Wait()
			return next(context.Background(), req, reply)
		}))
		h.Send(t.Context(), p, h.Message()) // for the route
		msg := primitive.NewMessage(h.Cluster.Topic(t), []byte("body"))
		sendModes["async"](h.Caller(), h, h.Producer(), msg) // which may leave its context
		msg.Topic = h.Topic
		for range senders {
			senderGroup.Go(func() { assert.NoError(t, p.SendOneWay(h.Caller(), msg)) })
		}
		senderGroup.Wait()
		var want, got []string
		for i, m := range stored(h, senders+1)[1:] {
			want, got = append(want, h.Spans("send", senders+1)[i+1].ID()), append(got, carried(&m.Message))
		}
		if s.Way == harness.Option { // which may be unable to tell the sends apart, and then adds no context
			got = slices.DeleteFunc(got, func(id string) bool { return id == "" })
			want = slices.DeleteFunc(want, func(id string) bool { return !slices.Contains(got, id) })
		}
		assert.ElementsMatch(t, want, got)
	})
}
