package hooks_test

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

func TestSendAndProcess(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		sender, receiver := cluster.Name("sender"), cluster.Name("receiver")
		caller := h.Caller()
		result := h.Send(caller, h.Producer(producer.WithInstanceName(sender)), h.Message("TAGS", "paid", "KEYS", "order-1"))
		got := harness.Next(t, h.Consume(consumer.WithInstance(receiver)))

		send, process := h.Span("send"), h.Span("process")
		assert.Len(t, h.Exported(), 2)
		assert.Equal(t, harness.IDOf(caller), send.Parent())
		assert.Equal(t, send.ID(), process.Parent())
		assert.Equal(t, []string{send.ID()}, process.Linked())
		assert.Equal(t, process.ID(), harness.IDOf(got.Ctx))
		assert.Equal(t, tracepb.Span_SPAN_KIND_PRODUCER, send.GetKind())
		assert.Equal(t, tracepb.Span_SPAN_KIND_CONSUMER, process.GetKind())
		assert.Equal(t, hooks.ScopeName+hooks.Version, send.Scope.GetScope().GetName()+send.Scope.GetScope().GetVersion())

		host, port, _ := net.SplitHostPort(h.Cluster.BrokerAddr)
		ip, _, _ := strings.Cut(send.Attr("messaging.client.id"), "@")
		want := func(operation, instance string, more ...string) map[string]string {
			return map[string]string{
				"m.system": "rocketmq", "m.operation.name": operation, "m.operation.type": operation,
				"m.destination.name": h.Topic, "m.destination.partition.id": "0", "m.message.id": result.MsgID,
				"m.message.body.size": "4", "m.client.id": ip + "@" + instance, "server.address": host, "server.port": port,
				"r.queue_offset": "0", "r.message.tag": "paid", "r.message.key": "order-1", "r.message.keys": "[order-1]", more[0]: more[1], more[2]: more[3],
			}
		}
		assert.Equal(t, want("send", sender, "r.producer_group", h.ProducerGroup(), "r.send_result", "SEND_OK"), send.Attrs())
		attrs := process.Attrs()
		assert.Regexp(t, `^\d+$`, attrs["r.time_in_queue_ms"])
		delete(attrs, "r.time_in_queue_ms")
		assert.Equal(t, want("process", receiver, "m.consumer.group.name", h.Group, "r.consume_result", "CONSUME_SUCCESS"), attrs)
	}, harness.Option, harness.Constructor, harness.Both)
}

func TestAnOptionGivenTwiceTracesOnce(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(h.Hooks().ProducerOption()), h.Message())
		h.Consume(h.Hooks().ConsumerOption())
		assert.Equal(t, h.Span("send").ID(), h.Span("process").Parent())
		assert.Len(t, h.Exported(), 2)
	}, harness.Option)
}

func TestAnEarlierInterceptorReplacesTheContext(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		detach := func(_ context.Context, req, reply any, next primitive.Invoker) error {
			return next(t.Context(), req, reply)
		}
		require.NoError(t, h.Producer(producer.WithInterceptor(detach), h.Hooks().ProducerOption()).SendOneWay(h.Caller(), h.Message()))
		assert.Empty(t, h.Span("send").Parent())
	}, harness.Untraced)
}

func TestEverySendModeReachesItsConsumer(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		caller := withBaggage(h.Caller(), h, "tenant=acme")
		send(caller, h.Message())
		got := harness.Next(h, h.Consume())

		span := h.Span("send")
		assert.Equal(h, harness.IDOf(caller), span.Parent())
		assert.Equal(h, span.ID(), h.Span("process").Parent())
		assert.Equal(h, "tenant=acme", got.GetProperty("baggage"))
		span.Has(h, "m.message.id", got.MsgId)
	})
}

func TestASendThatCannotKnowClaimsNoOutcome(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 13})
		require.NoError(t, h.Producer().SendOneWay(t.Context(), h.Message()))
		span := h.Span("send")
		span.Has(t, "r.send_result", "", "r.queue_offset", "", "m.destination.partition.id", "")
		assert.Equal(t, tracepb.Status_STATUS_CODE_UNSET, span.GetStatus().GetCode())
	})
}

func TestAsyncSend(t *testing.T) {
	const delay = 200 * time.Millisecond
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 13, Delay: delay, Times: 1})
		p := h.Producer()
		require.ErrorContains(t, harness.Next(t, sendAsync(t.Context(), t, p, h.Message())).err, "CODE: 13")
		require.NoError(t, harness.Next(t, sendAsync(t.Context(), t, p, h.Message())).err)

		spans := h.Spans("send", 2)
		assert.Equal(t, 2, h.Cluster.Fake.Requests(broker.Send, h.Topic))
		if s.Way == harness.Option {
			assert.Empty(t, spans[0].Failure())
			spans[0].Has(t, "r.send_result", "")
			spans[1].Has(t, "r.send_result", "")
			return
		}
		assert.Equal(t, "broker_13", spans[0].Failure())
		assert.GreaterOrEqual(t, spans[0].Duration(), delay)
		spans[1].Has(t, "r.send_result", "SEND_OK", "r.queue_offset", "0", "server.address", "127.0.0.1")
	})
}

func TestFailedSends(t *testing.T) {
	t.Parallel()
	for want, fault := range map[string]broker.Fault{
		"broker_13":           {Code: 13, Remark: "the message is illegal"},
		"FLUSH_DISK_TIMEOUT":  {Code: 10},
		"SLAVE_NOT_AVAILABLE": {Code: 11},
		"FLUSH_SLAVE_TIMEOUT": {Code: 12},
		"timeout":             {Hang: true},
	} {
		t.Run(want, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := withSendFault(t, s, fault)
				_, _ = h.Producer(producer.WithRetry(0)).SendSync(t.Context(), h.Message())
				span := h.Span("send")
				assert.Equal(t, want, span.Failure())
				assert.Contains(t, span.GetStatus().GetMessage(), fault.Remark)
				assert.NotEmpty(t, span.Attr("messaging.message.id"))
			})
		})
	}
}

func TestSendToAnUnknownTopic(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.On(cluster.Second(t)).New(t)
		h.Topic = cluster.Name("unknown")
		p := h.Producer()
		_, err := p.SendSync(t.Context(), h.Message())
		require.Error(t, err)
		require.Error(t, p.SendAsync(t.Context(), nil, h.Message()))
		for _, span := range h.Spans("send", 2) {
			assert.Equal(t, "no_route", span.Failure())
		}
	})
}

func TestSendsThatTheClientRefusesOutright(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p := h.Producer()
		send := func(msgs ...*primitive.Message) error {
			_, err := p.SendSync(t.Context(), msgs...)
			return err
		}
		require.ErrorIs(t, send(), mqerrors.ErrMessageEmpty)
		require.ErrorIs(t, send(primitive.NewMessage("", nil)), mqerrors.ErrTopicEmpty)
		require.ErrorIs(t, send(h.Message(), primitive.NewMessage("other", nil)), mqerrors.ErrMultipleTopics)
		require.NoError(t, p.Shutdown())
		require.ErrorIs(t, p.SendOneWay(t.Context(), h.Message()), mqerrors.ErrNotRunning)
		require.ErrorIs(t, p.SendAsync(t.Context(), nil, h.Message()), mqerrors.ErrNotRunning)

		var got []string
		for _, span := range h.Exported() {
			got = append(got, strings.Replace(span.GetName(), h.Topic, "T", 1)+": "+span.Failure())
		}
		assert.Equal(t, []string{
			"send: invalid_message", "send: invalid_message",
			"send T: invalid_message", "create T: invalid_message", "create other: invalid_message",
			"send T: not_running", "send T: not_running",
		}, got)
	}, harness.Constructor)
}

func TestKindsOfMessage(t *testing.T) {
	t.Parallel()
	soon := strconv.FormatInt(time.Now().Add(5*time.Second).UnixMilli(), 10)
	for name, test := range map[string]struct{ properties, want []string }{
		"plain":   {nil, []string{"r.message.type", "", "r.message.tag", "", "r.message.key", "", "r.message.keys", ""}},
		"keys":    {[]string{"KEYS", " a  b "}, []string{"r.message.key", "a", "r.message.keys", "[a b]"}},
		"one key": {[]string{"KEYS", "a "}, []string{"r.message.key", "a", "r.message.keys", "[a]"}},
		"ordered": {[]string{"SHARDING_KEY", "user-7"}, []string{"r.message.type", "fifo", "r.message.group", "user-7"}},
		"level":   {[]string{"DELAY", "2"}, []string{"r.message.type", "delay", "r.message.delay_time_level", "2"}},
		"timer":   {[]string{"TIMER_DELAY_SEC", "1"}, []string{"r.message.type", "delay"}},
		"timer at": {
			[]string{"TIMER_DELIVER_MS", soon}, []string{"r.message.type", "delay", "r.message.delivery_timestamp", soon},
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				h.Send(t.Context(), h.Producer(producer.WithQueueSelector(producer.NewHashQueueSelector())), h.Message(test.properties...))
				got := harness.Next(t, h.Consume())
				send, process := h.Span("send"), h.Span("process")
				assert.Equal(t, send.ID(), process.Parent())
				send.Has(t, test.want...)
				if strings.HasPrefix(name, "timer") && got.GetProperty("TIMER_OUT_MS") == "" {
					// RocketMQ 4 has no timers, and a time that has passed needs none.
					process.Has(t, "r.message.type", "")
				} else {
					process.Has(t, test.want...)
				}
				if send.Attr("messaging.rocketmq.message.type") == "delay" {
					send.Has(t, "r.queue_offset", "")
				}
			}, harness.Option)
		})
	}
}

func TestASendSaysWhenItsTimerIsDue(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := harness.New(t, way)
		p := h.Producer()
		for i, test := range []struct {
			properties []string
			delay      time.Duration
		}{
			{[]string{"TIMER_DELAY_SEC", "40"}, 40 * time.Second},
			{[]string{"TIMER_DELAY_MS", "90000"}, 90 * time.Second},
			{[]string{"TIMER_DELAY_MS", "90000", "TIMER_DELAY_SEC", "40", "TIMER_DELIVER_MS", "1"}, 40 * time.Second},
			{[]string{"TIMER_DELAY_SEC", "40", "TIMER_OUT_MS", "1"}, 0}, // a forward, whose timer has run
		} {
			before := time.Now().Truncate(time.Millisecond)
			h.Send(t.Context(), p, h.Message(test.properties...))
			send := h.Spans("send", i+1)[i]
			if test.delay == 0 {
				send.Has(t, "r.message.type", "", "r.message.delivery_timestamp", "")
				continue
			}
			due, err := strconv.ParseInt(send.Attrs()["r.message.delivery_timestamp"], 10, 64)
			require.NoError(t, err)
			assert.WithinRange(t, time.UnixMilli(due).Add(-test.delay), before, time.Now())
		}
	})
}

func TestCompressedBody(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		body := bytes.Repeat([]byte("x"), 10_000)
		h.Send(t.Context(), h.Producer(), primitive.NewMessage(h.Topic, body))
		assert.Equal(t, body, harness.Next(t, h.Consume()).Body)
		h.Span("send").Has(t, "m.message.body.size", "10000")
		h.Span("process").Has(t, "m.message.body.size", "10000")
	})
}

func TestNamespace(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Cluster.CreateTopic(t, "shop%"+h.Topic, 1)
		h.Cluster.CreateTopic(t, "%RETRY%shop%"+h.Group, 1)
		h.Send(t.Context(), h.Producer(producer.WithNamespace("shop")), h.Message())
		h.Push(failing(1), consumer.WithNamespace("shop"))

		h.Span("send").Has(t, "m.destination.name", h.Topic, "r.namespace", "shop", "r.producer_group", h.ProducerGroup())
		for _, process := range h.Spans("process", 2) {
			process.Has(t, "m.destination.name", h.Topic, "r.namespace", "shop", "m.consumer.group.name", h.Group)
		}
	})
}

func TestTextStaysText(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		long := strings.Repeat("订单", 500)
		h.Send(t.Context(), h.Producer(), h.Message("KEYS", "k\xff "+long, "TAGS", "t\xff"))
		keys := make(chan string, 1)
		h.Push(func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			keys <- msgs[0].GetKeys()
			return consumer.ConsumeRetryLater, &net.AddrError{Err: "bad \xff byte"}
		}, consumer.WithMaxReconsumeTimes(0))

		// A real broker mends the byte itself.
		assert.Equal(t, "k\uFFFD "+long, strings.ToValidUTF8(harness.Next(t, keys), "\uFFFD"))
		for _, span := range []harness.Span{h.Span("send"), h.Span("process")} {
			span.Has(t, "r.message.key", "k\uFFFD", "r.message.tag", "t\uFFFD", "r.message.keys", "[k\uFFFD "+long+"]")
		}
		assert.Equal(t, "bad \uFFFD byte", h.Span("process").GetStatus().GetMessage())
	})
}
