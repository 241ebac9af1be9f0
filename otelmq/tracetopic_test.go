package otelmq_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestTraceTopicFields(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		const handling = 20 * time.Millisecond
		h := newNativeHarness(t, way)
		h.Push(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			time.Sleep(handling) // the cost to be recorded
			return consumer.ConsumeSuccess, nil
		})
		p, ctx, began := h.Producer(), h.Caller(), time.Now().UnixMilli()
		traceID := harness.IDOf(ctx)[:32]
		sent := h.Send(ctx, p, h.Message("TAGS", "paid", "KEYS", "order-1 user-2"))
		returned := time.Now().UnixMilli()

		pub, before, after := h.record("Pub", sent.MsgID), h.record("SubBefore", sent.MsgID), h.record("SubAfter", sent.MsgID)
		request := h.Span("process").ID()
		pub.has(t, "region", "DefaultRegion", "group", h.ProducerGroup(), "topic", h.Topic, "tag", "paid",
			"keys", "order-1 user-2 "+traceID, "broker", h.Cluster.BrokerAddr, "size", "4", "type", "0",
			"offsetID", sent.OffsetMsgID, "success", "true")
		before.has(t, "region", "DefaultRegion", "group", h.Group, "request", request, "retries", "0", "keys", "order-1 user-2")
		after.has(t, "group", h.Group, "request", request, "success", "true", "code", "0", "keys", "order-1 user-2")
		assert.Equal(t, traceID, after.traceID())

		assert.GreaterOrEqual(t, pub.number("time"), began)
		assert.LessOrEqual(t, pub.number("time")+pub.number("cost"), returned, "a Pub's time is its start")
		assert.GreaterOrEqual(t, before.number("time"), began)
		assert.GreaterOrEqual(t, after.number("cost"), handling.Milliseconds())
		assert.InDelta(t, after.number("cost"), after.number("time")-before.number("time"), 1)

		for _, key := range []string{traceID, "order-1", "user-2"} {
			assert.ElementsMatch(t, []nativeRecord{pub, before, after}, h.byKey(key), "under the key %s", key)
		}
		assert.Equal(t, otelmq.Stats{Ended: 2, Exported: 2}, h.Tel.TraceTopicStats())

		bare := h.Send(t.Context(), p, h.Message()).MsgID
		h.record("Pub", bare).has(t, "tag", "null", "keys", h.Spans("send", 2)[1].Trace())
		h.record("SubBefore", bare).has(t, "keys", "null")
	}, harness.Option, harness.Constructor, harness.Both)
}

func TestTraceTopicRecordsEverySend(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := newNativeHarness(t, way)
		p, deliveries := h.Producer(), h.Consume()
		sync := func(ctx context.Context, msgs ...*primitive.Message) error {
			_, err := p.SendSync(ctx, msgs...)
			return err
		}
		async := func(ctx context.Context, msgs ...*primitive.Message) error {
			return p.SendAsync(ctx, func(context.Context, *primitive.SendResult, error) {}, msgs...)
		}
		for _, mode := range []struct {
			name       string
			send       func(context.Context, ...*primitive.Message) error
			messages   int
			properties []string
			kind       string
			answered   bool
		}{
			{"sync", sync, 1, nil, "0", true},
			{"async", async, 1, nil, "0", way.Constructs()},
			{"one-way", p.SendOneWay, 1, nil, "0", false},
			{"delayed", sync, 1, []string{"DELAY", "1"}, "3", true},
			{"ordered", sync, 1, []string{"SHARDING_KEY", "a"}, "0", true},
			{"batch", sync, 3, nil, "0", true},
			{"async-batch", async, 3, nil, "0", way.Constructs()},
			{"one-way-batch", p.SendOneWay, 3, nil, "0", false},
		} {
			ctx := h.Caller()
			msgs := make([]*primitive.Message, mode.messages)
			for i := range msgs {
				msgs[i] = h.Message(mode.properties...).WithKeys([]string{fmt.Sprint(mode.name, i)})
			}
			require.NoError(t, mode.send(ctx, msgs...), mode.name)
			for range msgs {
				got := harness.Next(t, deliveries)
				pub := h.record("Pub", got.MsgId)
				pub.has(t, "keys", got.GetKeys()+" "+harness.IDOf(ctx)[:32], "type", mode.kind, "success", "true")
				if !mode.answered {
					pub.has(t, "offsetID", "null", "broker", "null")
				} else if pub.has(t, "broker", h.Cluster.BrokerAddr); mode.name != "delayed" {
					pub.has(t, "offsetID", got.OffsetMsgId)
				}
				assert.Equal(t, pub.traceID(), h.record("SubAfter", got.MsgId).traceID(), mode.name)
			}
		}

		refused := h.Message("padding", strings.Repeat("x", 40_000))
		require.Error(t, sync(t.Context(), refused))
		h.record("Pub", refused.GetProperty("UNIQ_KEY")).has(t, "success", "false", "offsetID", "null")
	})
}

func TestTraceTopicCallsAnUnansweredRequestSent(t *testing.T) {
	t.Parallel()
	h := newNativeHarness(t, harness.Constructor)
	msg := h.Message()
	_, err := h.Producer().Request(t.Context(), 100*time.Millisecond, msg)
	require.Error(t, err)
	h.record("Pub", msg.GetProperty("UNIQ_KEY")).has(t, "success", "true")
}

func TestTraceTopicCountsRecordsAfterShutdown(t *testing.T) {
	t.Parallel()
	h := newNativeHarness(t, harness.Option)
	require.NoError(t, h.Tel.Shutdown(t.Context()))
	h.Send(t.Context(), h.Producer(), h.Message())
	assert.Equal(t, otelmq.Stats{Ended: 1, Dropped: 1}, h.Tel.TraceTopicStats())
}

func TestTraceTopicRecordsRequestsAndReplies(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := newNativeHarness(t, way)
		p, replier := h.Producer(), h.Producer()
		replies := make(chan string, 16)
		h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			reply, err := consumer.CreateReplyMessage(msgs[0], nil)
			if assert.NoError(t, err) {
				reply.Body = []byte("reply")
				harness.Until(t, "the broker to know the requester", func() bool {
					reply.RemoveProperty("UNIQ_KEY")
					_, err = replier.SendSync(ctx, reply)
					return err == nil
				})
				replies <- reply.GetProperty("UNIQ_KEY")
			}
			return consumer.ConsumeSuccess, nil
		})
		requests := []*primitive.Message{h.Message()}
		require.NoError(t, p.RequestAsync(h.Caller(), harness.Patience, func(context.Context, *primitive.Message, error) {}, requests[0]))
		ids := []string{harness.Next(t, replies)}
		if way.Constructs() {
			requests = append(requests, h.Message())
			_, err := p.Request(h.Caller(), harness.Patience, requests[1])
			require.NoError(t, err)
			ids = append(ids, harness.Next(t, replies))
		}
		for i, request := range requests {
			pub, reply := h.record("Pub", request.GetProperty("UNIQ_KEY")), h.record("Pub", ids[i])
			pub.has(t, "topic", h.Topic, "success", "true")
			reply.has(t, "topic", "DefaultCluster_REPLY_TOPIC", "success", "true", "keys", pub.traceID())
			h.record("SubAfter", pub["id"]).has(t, "success", "true")
		}
	})
}

func TestTraceTopicRecordsTransactions(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := newNativeHarness(t, way)
		for state, name := range map[primitive.LocalTransactionState]string{
			primitive.CommitMessageState: "COMMIT_MESSAGE", primitive.RollbackMessageState: "ROLLBACK_MESSAGE", harness.Undecided: "UNKNOW",
		} {
			group, ctx := cluster.Name("transactions"), h.Caller()
			p := h.TransactionProducer(harness.Deciding(state, primitive.CommitMessageState), producer.WithGroupName(group))
			sent, err := p.SendMessageInTransaction(ctx, h.Message("TAGS", "paid", "KEYS", "order-1"))
			require.NoError(t, err)
			common := []string{
				"group", group, "topic", h.Topic, "tag", "paid", "keys", "order-1 " + harness.IDOf(ctx)[:32], "broker", h.Cluster.BrokerAddr,
			}
			h.record("Pub", sent.MsgID).has(t, append(common, "type", "1", "success", "true")...)
			if !way.Constructs() {
				assert.Empty(t, h.query("EndTransaction", sent.MsgID), "an option does not see the listener")
				continue
			}
			// A broker may check back more than once, even on what has been decided.
			first := func(fromCheck string) (end nativeRecord) {
				harness.Until(t, "an EndTransaction", func() bool {
					require.NoError(t, h.Tel.Flush(patiently(t)))
					ends := h.query("EndTransaction", sent.MsgID)
					if i := slices.IndexFunc(ends, func(e nativeRecord) bool { return e["fromCheck"] == fromCheck }); i >= 0 {
						end = ends[i]
					}
					return end != nil
				})
				return end
			}
			common = append(common, "type", "2", "transaction", sent.MsgID)
			first("false").has(t, append(common, "state", name)...)
			if state == harness.Undecided {
				first("true").has(t, append(common, "state", "COMMIT_MESSAGE")...)
			}
		}
	})
}

func TestTraceTopicRecordsARollbackByTheClient(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h, troubled := newNativeHarness(t, way), cluster.Embedded(t)
		troubled.Fake.Inject(broker.Fault{Request: broker.Send, Code: 12})
		sender := h.With(func(o *harness.Harness) { o.Cluster, o.Topic = troubled, troubled.Topic(t) })
		listener := harness.Deciding(primitive.CommitMessageState, primitive.CommitMessageState)
		sent, err := sender.TransactionProducer(listener).SendMessageInTransaction(t.Context(), sender.Message())
		require.NoError(t, err)
		h.record("Pub", sent.MsgID).has(t, "success", "false")
		// On a busy machine the broker checks back before it has read the rollback.
		own := slices.DeleteFunc(h.query("EndTransaction", sent.MsgID), func(r nativeRecord) bool { return r["fromCheck"] == "true" })
		require.Len(t, own, 1)
		own[0].has(t, "state", "ROLLBACK_MESSAGE", "fromCheck", "false", "broker", troubled.BrokerAddr)
	})
}

func TestTraceTopicRecordsEveryConsume(t *testing.T) {
	t.Parallel()
	accept := harness.Returning(consumer.ConsumeSuccess)
	for name, consume := range map[string]func(*harness.Harness){
		"batch":     func(h *harness.Harness) { h.Push(accept, consumer.WithConsumeMessageBatchMaxSize(8)) },
		"orderly":   func(h *harness.Harness) { h.Push(accept, consumer.WithConsumerOrder(true)) },
		"broadcast": func(h *harness.Harness) { h.Push(accept, consumer.WithConsumerModel(consumer.BroadCasting)) },
		"poll": func(h *harness.Harness) {
			c := h.Pull()
			for got := 0; got < 2; {
				request, err := c.Poll(h.Context(), harness.Patience)
				require.NoError(h, err)
				assert.EqualValues(h, 2+got, h.Tel.TraceTopicStats().Ended, "a Sub waits for its ACK")
				c.ACK(h.Caller(), request, consumer.ConsumeSuccess)
				got += len(request.GetMsgList())
			}
		},
		"pull": func(h *harness.Harness) {
			c := h.Pull()
			harness.Until(h, "a pull that brings messages", func() bool {
				result, err := c.Pull(h.Caller(), 8)
				return err == nil && len(result.GetMessageExts()) > 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				h := newNativeHarness(t, way)
				p := h.Producer()
				ids := []string{h.Send(h.Caller(), p, h.Message()).MsgID, h.Send(h.Caller(), p, h.Message()).MsgID}
				traces := []string{h.record("Pub", ids[0]).traceID(), h.record("Pub", ids[1]).traceID()}
				consume(h.Harness)
				for i, id := range ids {
					after := h.record("SubAfter", id)
					after.has(t, "group", h.Group, "success", "true", "code", "0")
					h.record("SubBefore", id).has(t, "group", h.Group, "request", after["request"])
					assert.Equal(t, traces[i], after.traceID())
				}
			})
		})
	}
}

func TestTraceTopicRecordsPullFrom(t *testing.T) {
	t.Parallel()
	h := newNativeHarness(t, harness.Constructor)
	sent, c := h.Send(t.Context(), h.Producer(), h.Message()), h.Pull()
	harness.Until(t, "a pull that brings the message", func() bool {
		result, err := c.PullFrom(t.Context(), sent.MessageQueue, sent.QueueOffset, 1)
		return err == nil && len(result.GetMessageExts()) > 0
	})
	h.record("SubAfter", sent.MsgID).has(t, "group", h.Group, "success", "true", "request", h.Span("deliver").ID())
}

func TestTraceTopicRecordsEachAttempt(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := newNativeHarness(t, way)
		h.Push(func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			switch msgs[0].ReconsumeTimes {
			case 0:
				return consumer.ConsumeRetryLater, nil
			case 1:
				return consumer.ConsumeRetryLater, errors.New("no stock")
			default:
				return consumer.ConsumeSuccess, nil
			}
		})
		id := h.Send(h.Caller(), h.Producer(), h.Message()).MsgID
		before, after, spans := h.records("SubBefore", id, 3), h.records("SubAfter", id, 3), h.Spans("process", 3)
		for i, code := range []string{"4", "2", "0"} {
			before[i].has(t, "retries", fmt.Sprint(i), "request", spans[i].ID())
			after[i].has(t, "code", code, "success", fmt.Sprint(code == "0"), "request", spans[i].ID())
		}
	})
}

func TestTraceTopicLeavesOutTheNamespace(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := newNativeHarness(t, way)
		h.Cluster.CreateTopic(t, "shop%"+h.Topic, 1)
		h.Consume(consumer.WithNamespace("shop"))
		id := h.Send(t.Context(), h.Producer(producer.WithNamespace("shop")), h.Message()).MsgID
		h.record("Pub", id).has(t, "topic", h.Topic, "group", h.ProducerGroup())
		h.record("SubAfter", id).has(t, "group", h.Group)
	})
}

func TestTraceTopicFollowsTheHooksOptions(t *testing.T) {
	t.Parallel()
	h := newNativeHarness(t, harness.Option, otelmq.WithHooks(hooks.WithoutKeys(), hooks.WithLinksOnly(),
		hooks.WithFilter(func(m *primitive.Message) bool { return m.GetTags() != "noise" })))
	p, deliveries := h.Producer(), h.Consume()
	h.Send(t.Context(), p, h.Message("TAGS", "noise"))
	harness.Next(t, deliveries)
	id := h.Send(t.Context(), p, h.Message("KEYS", "ann@example.com")).MsgID

	h.record("Pub", id).has(t, "keys", h.Span("send").Trace())
	h.record("SubAfter", id).has(t, "keys", "null", "request", h.Span("process").ID())
	assert.Empty(t, h.byKey("ann@example.com"))
	assert.EqualValues(t, 2, h.Tel.TraceTopicStats().Ended)
}

func TestTraceTopicIgnoresSampling(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := newNativeHarness(t, way, otelmq.WithSampler(sdktrace.NeverSample()))
		h.Consume()
		sent := h.Send(t.Context(), h.Producer(), h.Message("TAGS", "paid"))
		pub := h.record("Pub", sent.MsgID)
		pub.has(t, "tag", "paid", "offsetID", sent.OffsetMsgID, "broker", h.Cluster.BrokerAddr)
		assert.Equal(t, pub.traceID(), h.record("SubAfter", sent.MsgID).traceID())
		assert.Empty(t, h.Exported())
	})
}

func TestTraceTopicWithOTLPOff(t *testing.T) {
	t.Setenv("OTEL_TRACES_EXPORTER", "none")
	h := newNativeHarness(t, harness.Option)
	h.Consume()
	id := h.Send(t.Context(), h.Producer(), h.Message("TAGS", "paid")).MsgID
	h.record("Pub", id).has(t, "tag", "paid")
	h.record("SubAfter", id).has(t, "group", h.Group)
	assert.Empty(t, h.Collector.Requests())
	assert.Zero(t, h.Tel.Stats())
}

func TestTraceTopicThroughASpanProcessor(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Untraced)
	config := ownTraceTopic(t, h.Cluster)
	processor, err := otelmq.NewSpanProcessor(t.Context(), otelmq.WithEndpoint(h.Collector.GRPCURL()), otelmq.WithTraceTopic(config))
	require.NoError(t, err)
	t.Cleanup(func() { _ = processor.Shutdown(t.Context()) })
	sampler := new(firstSpanSampler)
	own := hooks.New(hooks.WithTracerProvider(
		sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(processor), sdktrace.WithSampler(sampler))))
	h.Consume(own.ConsumerOption())
	p, reader := h.Producer(own.ProducerOption()), readNative(h, config.TraceTopic)

	for range 2 {
		id := h.Send(t.Context(), p, h.Message()).MsgID
		reader.wait(processor.ForceFlush, "Pub", id, 1)
		reader.wait(processor.ForceFlush, "SubAfter", id, 1)
	}
	assert.Equal(t, otelmq.Stats{Ended: 1, Exported: 1}, processor.Stats())
	assert.Equal(t, otelmq.Stats{Ended: 4, Exported: 4}, processor.TraceTopicStats())
	assert.Zero(t, h.Tel.TraceTopicStats(), "another provider's handle")
}

type firstSpanSampler struct{ asked atomic.Bool }

func (*firstSpanSampler) Description() string { return "the first span" }

func (s *firstSpanSampler) ShouldSample(sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if s.asked.Swap(true) {
		return sdktrace.SamplingResult{Decision: sdktrace.Drop}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
}

func TestTraceTopicDoesNotRecordItsOwnReaders(t *testing.T) {
	t.Parallel()
	h := newNativeHarness(t, harness.Option)
	reader := h.With(func(other *harness.Harness) { other.Topic = h.config.TraceTopic })
	reader.Consume()
	h.record("Pub", h.Send(t.Context(), h.Producer(), h.Message()).MsgID)
	reader.Span("process")
	assert.EqualValues(t, 1, h.Tel.TraceTopicStats().Ended)
}

func TestTraceTopicBatchesByBytes(t *testing.T) {
	t.Parallel()
	h := newNativeHarness(t, harness.Constructor)
	msgs := make([]*primitive.Message, 400)
	for i := range msgs {
		msgs[i] = h.Message("UNIQ_KEY", fmt.Sprint("id", i), "KEYS", fmt.Sprintf("shared %0100d", i))
	}
	h.Send(t.Context(), h.Producer(), msgs...)
	require.NoError(t, h.Tel.Flush(patiently(t)))
	harness.Until(t, "every record", func() bool { return len(h.byKey("shared")) >= len(msgs) })

	assert.Len(t, h.byKey("shared"), len(msgs), "a key is indexed once in a trace message")
	assert.Greater(t, len(h.stored()), 1, "these keys do not fit in one message's properties")
	assert.Less(t, len(h.stored()), len(msgs)/10)
}

// hostileText is made of what a record's layout, or a message's properties, give a meaning to.
func hostileText(random *rand.Rand) string {
	pieces := []string{
		"\x01", "\x02", "\x03", "\x00", " ", "\n", "\xff", "\xe4\xb8", "\xed\xa0\x80", "订单", "😀", "null", "a", "\x02Pub\x01", "\"", "\\",
	}
	var text strings.Builder
	if random.IntN(10) == 0 {
		text.WriteString(strings.Repeat("x", 4090+random.IntN(8))) // so that the cut falls inside a character
	}
	for range random.IntN(6) {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

func thirtyKilobytesOfKeys() string {
	var keys strings.Builder
	for i := 0; keys.Len() < 30_000; i++ {
		fmt.Fprintf(&keys, "key-%016d ", i)
	}
	return keys.String()
}

func TestTraceTopicDecodesWhateverAMessageHolds(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	h := newNativeHarness(t, harness.Constructor)
	deliveries := h.Consume()
	var ids []string
	for range 6 {
		group := producer.WithGroupName("g" + hostileText(random))
		p, transactions := h.Producer(group), h.TransactionProducer(harness.Deciding(primitive.RollbackMessageState, primitive.RollbackMessageState), group)
		for i := range 25 {
			id := cluster.Name("id")
			ids = append(ids, id)
			msg := h.Message("UNIQ_KEY", id, "TAGS", hostileText(random), "KEYS", hostileText(random))
			// A broker may refuse any of these, which is recorded too.
			switch i % 12 {
			case 1:
				msg = h.Message("UNIQ_KEY", id, "KEYS", thirtyKilobytesOfKeys())
			case 2:
				msg.Topic += "\x01\xff\x02"
			case 3, 4:
				_, _ = transactions.SendMessageInTransaction(t.Context(), msg)
				continue
			}
			_, _ = p.SendSync(t.Context(), msg)
		}
	}
	h.record("SubAfter", h.Send(t.Context(), h.Producer(), h.Message()).MsgID)
	harness.Until(t, "hostile messages to reach the consumer", func() bool { return len(deliveries) > len(ids)/4 })

	pubs := map[string]int{}
	harness.Until(t, "every Pub", func() bool {
		clear(pubs)
		for _, msg := range h.stored() {
			records, err := decodeNative(string(msg.Body))
			require.NoError(t, err)
			keys := strings.Split(msg.GetKeys(), " ")
			for _, record := range records {
				if record["kind"] == "Pub" {
					pubs[record["id"]]++
					require.Subset(t, keys, []string{record["id"], record.traceID()})
				}
			}
		}
		return len(pubs) > len(ids)
	})
	for _, id := range ids {
		assert.Equal(t, 1, pubs[id], id)
	}
	stats := h.Tel.TraceTopicStats()
	assert.Zero(t, stats.Failed+stats.Dropped)
}
