package hooks_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// byWrapper is the way of WrapProducer and WrapHandler. The harness leaves its
// clients untraced, and tracedProducer and tracedPush wrap them.
const byWrapper harness.Way = "wrapper"

var threeWays = []harness.Way{harness.Option, harness.Constructor, byWrapper}

func tracedProducer(h *harness.Harness) rocketmq.Producer {
	if h.Way == byWrapper {
		return h.Hooks().WrapProducer(h.Producer())
	}
	return h.Producer()
}

func tracedPush(h *harness.Harness, handler harness.Handler, opts ...consumer.Option) rocketmq.PushConsumer {
	if h.Way == byWrapper {
		handler = h.Hooks().WrapHandler(handler)
	}
	return h.Push(handler, opts...)
}

// withSecondProcessor returns s on Start's pipeline, where the spans then pass through the SDK.
func withSecondProcessor(s harness.Setup) harness.Setup {
	s.Pipeline, s.Export = harness.StartPipeline, append(s.Export, otelmq.WithSpanProcessor(sdktrace.NewSimpleSpanProcessor(tracetest.NewNoopExporter())))
	return s
}

// eachExportPath is harness.EachSetup, and Start with a second processor too.
func eachExportPath(t *testing.T, test func(*testing.T, harness.Setup), ways ...harness.Way) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			t.Run("start with a processor", func(t *testing.T) { test(t, withSecondProcessor(harness.Setup{Way: way})) })
		})
		harness.EachPipeline(t, way, test)
	}, ways...)
}

// recordedHooks returns hooks as a unit test makes them.
func recordedHooks(opts ...hooks.Option) (*hooks.Hooks, *tracetest.SpanRecorder) {
	recorder := tracetest.NewSpanRecorder()
	return hooks.New(append(opts, hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))...), recorder
}

func recordedAttributes(span sdktrace.ReadOnlySpan) map[attribute.Key]string {
	attrs := map[attribute.Key]string{}
	for _, kv := range span.Attributes() {
		attrs[kv.Key] = kv.Value.String()
	}
	return attrs
}

func handMadeMessage() *primitive.MessageExt {
	return &primitive.MessageExt{Topic: "orders"}
}

// A syncProducer replaces SendSync: a mock without a Producer, a decorator with one.
type syncProducer struct {
	rocketmq.Producer
	send func(context.Context, ...*primitive.Message) (*primitive.SendResult, error)
}

func (p syncProducer) SendSync(ctx context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error) {
	return p.send(ctx, msgs...)
}

func TestUnitTestSeesSendAndProcess(t *testing.T) {
	t.Parallel()
	h, recorder := recordedHooks()
	var sent *primitive.Message
	p := h.WrapProducer(syncProducer{send: func(_ context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error) {
		sent = msgs[0]
		return &primitive.SendResult{}, nil
	}})
	_, err := p.SendSync(t.Context(), primitive.NewMessage("orders", []byte("first")))
	require.NoError(t, err)
	first := sent
	_, err = p.SendSync(t.Context(), primitive.NewMessage("other", []byte("second")))
	require.NoError(t, err)
	assert.Equal(t, "first", string(first.Body), "the mock may keep what it got")

	msg := handMadeMessage()
	msg.WithProperties(first.GetProperties())
	failure := errors.New("no stock")
	result, err := h.WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return consumer.ConsumeRetryLater, failure
	})(t.Context(), msg)
	assert.Equal(t, consumer.ConsumeRetryLater, result)
	assert.Same(t, failure, err)

	spans := recorder.Ended()
	require.Len(t, spans, 3)
	send, process := spans[0], spans[2]
	assert.Equal(t, "send orders", send.Name())
	assert.Equal(t, "process orders", process.Name())
	assert.Equal(t, send.SpanContext().WithRemote(true), process.Parent())
	assert.Equal(t, "no stock", process.Status().Description)
	for _, unknown := range []attribute.Key{
		"messaging.client.id", "messaging.consumer.group.name", "messaging.rocketmq.producer_group",
		"messaging.rocketmq.dead_letter", "messaging.message.id", "server.address",
	} {
		assert.NotContains(t, recordedAttributes(send), unknown)
		assert.NotContains(t, recordedAttributes(process), unknown)
	}
}

func TestWrappedMockGetsWhatWasSent(t *testing.T) {
	t.Parallel()
	h, recorder := recordedHooks()
	var got []*primitive.Message
	p := h.WrapProducer(syncProducer{send: func(_ context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error) {
		got = msgs
		return nil, nil //nolint:nilnil // as a mock's zero values are
	}})
	result, err := p.SendSync(t.Context(), primitive.NewMessage("orders", []byte("a")).WithTag("paid"), primitive.NewMessage("orders", []byte("b")))
	require.NoError(t, err)
	assert.Nil(t, result)
	require.Len(t, got, 2, "a batch is not encoded for a mock")
	assert.Equal(t, []string{"a", "paid", "b"}, []string{string(got[0].Body), got[0].GetTags(), string(got[1].Body)})
	assert.NotEqual(t, carried(got[0]), carried(got[1]))
	assert.Len(t, recorder.Ended(), 3)

	for _, msgs := range [][]*primitive.Message{nil, {nil}} {
		_, err = p.SendSync(t.Context(), msgs...)
		require.NoError(t, err)
		assert.Len(t, got, len(msgs))
	}
}

func TestWrappedHandlerTakesAnyCall(t *testing.T) {
	t.Parallel()
	h, recorder := recordedHooks()
	var got []*primitive.MessageExt
	handler := h.WrapHandler(func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if got = msgs; len(msgs) == 3 {
			panic("three")
		}
		return consumer.ConsumeSuccess, nil
	})
	for _, msgs := range [][]*primitive.MessageExt{nil, {nil}, {{}}, {handMadeMessage(), nil}} {
		_, err := handler(t.Context(), msgs...)
		require.NoError(t, err)
		assert.Equal(t, msgs, got)
	}
	recorder.Reset()
	assert.PanicsWithValue(t, "three", func() { _, _ = handler(t.Context(), handMadeMessage(), handMadeMessage(), handMadeMessage()) })
	require.Len(t, recorder.Ended(), 4)
	assert.Equal(t, "panic", recordedAttributes(recorder.Ended()[3])["error.type"])
}

func TestWrappedProducerGivesWhatTheConstructorGives(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		deliveries := untraced(h).Consume()
		p, ctx := tracedProducer(h), h.Caller()

		call := harness.Next(t, sendAsync(ctx, t, p, h.Message()))
		require.NoError(t, call.err)
		async := h.Span("send")
		async.Has(t, "r.send_result", "SEND_OK", "m.message.id", call.result.MsgID, "r.queue_offset", "0", "r.producer_group", h.ProducerGroup())
		assert.Contains(t, async.Attr("messaging.client.id"), "@producer_")
		assert.Equal(t, harness.IDOf(ctx), async.Parent())
		assert.Equal(t, async.ID(), carried(&harness.Next(t, deliveries).Message))

		h.Send(ctx, p, h.Message(), h.Message())
		h.Spans("send", 2)[1].Has(t, "m.batch.message_count", "2")
		creates := byID(h.Spans("create", 2))
		for range 2 {
			got := harness.Next(t, deliveries)
			assert.Equal(t, creates[got.MsgId].ID(), carried(&got.Message))
		}

		require.Error(t, harness.Next(t, sendAsync(ctx, t, p, h.Message("k", strings.Repeat("v", 33_000)))).err)
		assert.Equal(t, "broker_13", h.Spans("send", 3)[2].Failure())

		requests := h.With(func(o *harness.Harness) { o.Topic, o.Group = h.Cluster.Topic(t), h.Cluster.Group(t) })
		startReplier(requests.With(func(o *harness.Harness) { o.Way = harness.Constructor }))
		reply, err := p.Request(ctx, harness.Patience, requests.Message())
		require.NoError(t, err)
		assert.Equal(t, "reply", string(reply.Body))
		assert.Equal(t, []string{carried(reply)}, requests.Span("request").Linked())
		reply = harness.Next(t, requestAsync(ctx, t, p, harness.Patience, requests.Message()))
		assert.Equal(t, []string{carried(reply)}, requests.Spans("request", 2)[1].Linked())
	}, harness.Constructor, byWrapper)
}

func TestWrappedHandlerGuessesNoSetting(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := withMetrics(t, s)
		sent := h.Send(t.Context(), tracedProducer(h.Harness), h.Message())
		tracedPush(h.Harness, failing(9), consumer.WithMaxReconsumeTimes(0))
		harness.Next(t, untraced(deadLetters(h.Harness)).Consume())
		process := h.Span("process")
		assert.Equal(t, h.Span("send").ID(), process.Parent())
		process.Has(t, "error.type", "RECONSUME_LATER", "m.consumer.group.name", h.Group, "m.message.id", sent.MsgID,
			"r.dead_letter", "", "m.client.id", "")
		assert.Zero(t, h.counts()["dead_letters G T process"])
	}, byWrapper)
}

func TestWrappingWhatIsTracedTracesOnce(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		traced, wrap := tracedProducer(h), h.Hooks().WrapProducer
		deliveries := make(chan harness.Delivery, 64)
		tracedPush(h, h.Hooks().WrapHandler(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			deliveries <- harness.Delivery{MessageExt: msgs[0], Ctx: ctx}
			return consumer.ConsumeSuccess, nil
		}))
		decorator := struct{ rocketmq.Producer }{traced}
		for _, p := range []rocketmq.Producer{wrap(traced), wrap(wrap(traced)), wrap(decorator), wrap(struct{ rocketmq.Producer }{wrap(decorator)})} {
			for _, send := range sendModes {
				send(t.Context(), h, p, h.Message())
				send(t.Context(), h, p, h.Message(), h.Message())
			}
		}
		const calls = 4 * 3
		processes, made := byID(h.Spans("process", 3*calls)), byID(append(h.Spans("send", 2*calls), h.Spans("create", 2*calls)...))
		for range 3 * calls {
			got := harness.Next(t, deliveries)
			assert.Equal(t, processes[got.MsgId].ID(), harness.IDOf(got.Ctx))
			assert.Equal(t, made[got.MsgId].ID(), processes[got.MsgId].Parent())
		}
	}, threeWays...)
}

func TestWrappedBatchWithAFilteredMessageTracesOnce(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithFilter(func(msg *primitive.Message) bool { return msg.GetTags() != "skip" }))
		h.Send(t.Context(), untraced(h).Producer(), h.Message("TAGS", "skip"), h.Message())
		called := make(chan struct{}, 2)
		tracedPush(h, h.Hooks().WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			called <- struct{}{}
			return consumer.ConsumeSuccess, nil
		}), inBatches)
		harness.Next(t, called)
		require.NoError(t, h.Hooks().Drain(t.Context()))
		h.Span("process")
		h.Span("deliver")
	}, threeWays...)
}

func TestDecoratorAroundATracedProducer(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		send            func(context.Context, rocketmq.Producer, *primitive.Message) (*primitive.SendResult, error)
		spans, messages int
	}{
		"adds a property": {func(ctx context.Context, p rocketmq.Producer, msg *primitive.Message) (*primitive.SendResult, error) {
			msg.WithProperty("tenant", "a")
			return p.SendSync(ctx, msg)
		}, 1, 1},
		"sends a copy": {func(ctx context.Context, p rocketmq.Producer, msg *primitive.Message) (*primitive.SendResult, error) {
			clone := primitive.NewMessage(msg.Topic, msg.Body)
			clone.WithProperties(msg.GetProperties())
			return p.SendSync(ctx, clone)
		}, 1, 1},
		"has a context of its own": {func(_ context.Context, p rocketmq.Producer, msg *primitive.Message) (*primitive.SendResult, error) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			return p.SendSync(ctx, msg)
		}, 1, 1},
		"sends another message too": {func(ctx context.Context, p rocketmq.Producer, msg *primitive.Message) (*primitive.SendResult, error) {
			if _, err := p.SendSync(ctx, primitive.NewMessage(msg.Topic, []byte("audit"))); err != nil {
				return nil, err
			}
			return p.SendSync(ctx, msg)
		}, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				h := harness.New(t, way)
				inner, deliveries := tracedProducer(h), untraced(h).Consume()
				p := h.Hooks().WrapProducer(syncProducer{inner, func(ctx context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error) {
					return test.send(ctx, inner, msgs[0])
				}})
				h.Send(h.Caller(), p, h.Message())
				sends := byID(h.Spans("send", test.spans))
				for range test.messages {
					got := harness.Next(t, deliveries)
					assert.Equal(t, sends[got.MsgId].ID(), carried(&got.Message))
				}
			}, threeWays...)
		})
	}
}
