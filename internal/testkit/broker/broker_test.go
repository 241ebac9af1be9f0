package broker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

// The properties that the client and the broker add.
var (
	plainKeys  = []string{"UNIQ_KEY", "CLUSTER", "MSG_REGION", "TRACE_ON"}
	parkedKeys = []string{"REAL_TOPIC", "REAL_QID"}
	retryKeys  = []string{"RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "DELAY", "WAIT"}
	timerKeys  = []string{"TIMER_DELAY_SEC", "TIMER_OUT_MS", "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS"}
	halfKeys   = []string{"TRAN_MSG", "PGROUP", "__transactionId__"}
)

// TestActsLikeRocketMQ keeps the embedded broker honest: it also runs on the real one.
func TestActsLikeRocketMQ(t *testing.T) {
	for name, test := range map[string]func(fixture){
		"sync": testSync, "async": testAsync, "one-way": testOneWay, "batch": testBatch,
		"compressed": testCompressed, "delay level": testDelayLevel, "timer": testTimer,
		"retry": testRetry, "send to a retry topic": testSendToRetryTopic, "orderly": testOrderly,
		"broadcast": testBroadcast, "pull": testPull, "hand-over": testHandOver,
		"transaction": testTransaction, "request": testRequest, "limits": testLimits, "routes": testRoutes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, cluster.New(t)))
		})
	}
}

func testSync(f fixture) {
	deliveries := f.consume(consumer.ConsumeSuccess)
	sent := f.send(f.message("k", "v"))
	got := next(f, deliveries)
	assert.Equal(f, delivery{f.topic, sent.MsgID, sent.OffsetMsgID, "body", 0, got.properties}, got)
	assert.Equal(f, "v", got.properties["k"])
	f.requireKeys(got.properties, plainKeys, []string{"k"})
}

func testAsync(f fixture) {
	results := make(chan *primitive.SendResult, 1)
	require.NoError(f, f.producer().SendAsync(context.Background(), func(_ context.Context, r *primitive.SendResult, _ error) {
		results <- r
	}, f.message()))
	assert.Equal(f, f.first().offsetID, next(f, results).OffsetMsgID)
}

func testOneWay(f fixture) {
	require.NoError(f, f.producer().SendOneWay(f.Context(), f.message()))
	assert.Equal(f, "body", f.first().body)
}

func testBatch(f fixture) {
	sent := f.send(f.message("n", "0"), f.message("n", "1"))
	deliveries := f.consume(consumer.ConsumeSuccess)
	ids := map[string]string{}
	for range 2 {
		got := next(f, deliveries)
		ids[got.properties["n"]] = got.id
		f.requireKeys(got.properties, []string{"n"})
	}
	assert.Equal(f, ids["0"]+","+ids["1"], sent.OffsetMsgID)
}

func testCompressed(f fixture) {
	body := strings.Repeat("x", 5000)
	f.send(primitive.NewMessage(f.topic, []byte(body)))
	assert.Equal(f, body, f.first().body)
}

func testDelayLevel(f fixture) {
	sent := f.send(f.message("DELAY", "1"))
	got := f.first()
	assert.Equal(f, sent.MsgID, got.id)
	assert.NotEqual(f, sent.OffsetMsgID, got.offsetID)
	f.requireKeys(got.properties, plainKeys, parkedKeys, []string{"DELAY"})
}

func testTimer(f fixture) {
	f.skipRocketMQ4()
	sent := f.send(f.message("TIMER_DELAY_SEC", "1"))
	deliveries := f.consume(consumer.ConsumeRetryLater, consumer.WithMaxReconsumeTimes(1))
	got := next(f, deliveries)
	assert.NotEqual(f, sent.OffsetMsgID, got.offsetID)
	f.requireKeys(got.properties, plainKeys, parkedKeys, timerKeys)
	f.requireKeys(next(f, deliveries).properties, plainKeys, parkedKeys, retryKeys, timerKeys[1:])
}

func testRetry(f fixture) {
	sent := f.send(f.message())
	deliveries := f.consume(consumer.ConsumeRetryLater, consumer.WithMaxReconsumeTimes(1))
	next(f, deliveries)
	retry, dead := next(f, deliveries), f.deadLetter()
	assert.Equal(f, f.topic, retry.topic)
	assert.Subset(f, retry.properties, map[string]string{"DELAY": "3", "REAL_TOPIC": "%RETRY%" + f.group})
	assert.Equal(f, "0", dead.properties["DELAY"])
	for i, got := range []delivery{retry, dead} {
		assert.Equal(f, sent.MsgID, got.id)
		assert.EqualValues(f, i+1, got.reconsumeTimes)
		assert.Subset(f, got.properties, map[string]string{"RETRY_TOPIC": f.topic, "ORIGIN_MESSAGE_ID": sent.OffsetMsgID})
		f.requireKeys(got.properties, plainKeys, parkedKeys, retryKeys)
	}
}

func testSendToRetryTopic(f fixture) {
	f.skipRocketMQ4()
	msg := f.message("RETRY_TOPIC", f.topic)
	msg.Topic = "%RETRY%" + f.group
	sent := f.send(msg)
	assert.Equal(f, sent.MsgID, f.first().id)
}

func testOrderly(f fixture) {
	sent := f.send(f.message())
	deliveries := f.consume(consumer.SuspendCurrentQueueAMoment, consumer.WithConsumerOrder(true),
		consumer.WithMaxReconsumeTimes(0), consumer.WithSuspendCurrentQueueTimeMillis(tick))
	assert.Equal(f, sent.MsgID, f.deadLetter().id)
	assert.Len(f, deliveries, 2)
}

func testBroadcast(f fixture) {
	sent := f.send(f.message())
	for range 2 {
		got := next(f, f.consume(consumer.ConsumeSuccess, consumer.WithConsumerModel(consumer.BroadCasting)))
		assert.Equal(f, sent.MsgID, got.id)
	}
}

func testPull(f fixture) {
	f.send(f.message())
	sent := f.send(f.message())
	result, err := f.pullConsumer().PullFrom(f.Context(), sent.MessageQueue, sent.QueueOffset, 10)
	require.NoError(f, err)
	require.Len(f, result.GetMessageExts(), 1)
	assert.Equal(f, sent.MsgID, result.GetMessageExts()[0].MsgId)
	assert.EqualValues(f, 2, result.NextBeginOffset)
}

// testHandOver shows that a group's next consumer finds the stored offset.
func testHandOver(f fixture) {
	f.send(f.message())
	sent := f.send(f.message())
	first := f.pullConsumer()
	_, err := first.Poll(f.Context(), patience)
	require.NoError(f, err)
	require.NoError(f, first.UpdateOffset(sent.MessageQueue, sent.QueueOffset))
	require.NoError(f, first.PersistOffset(f.Context(), f.topic))

	// The offset goes one-way, and a consumer asks for it only once. With no queue, it stores none of its own.
	noQueue := func(_, _ string, _ []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue { return nil }
	require.Eventually(f, func() bool {
		offset, err := f.pullConsumer(consumer.WithStrategy(noQueue)).CurrentOffset(sent.MessageQueue)
		return err == nil && offset == sent.QueueOffset
	}, patience, 10*tick)
}

// listener ends a transaction as its message's "end" says, and commits at a check-back.
type listener chan delivery

func (listener) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return map[string]primitive.LocalTransactionState{
		"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState,
	}[m.GetProperty("end")]
}

func (l listener) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	if m.GetProperty("end") != "later" {
		return l.ExecuteLocalTransaction(&m.Message)
	}
	l <- deliveryOf(m)
	return primitive.CommitMessageState
}

func testTransaction(f fixture) {
	checks := make(listener, 100)
	p, err := rocketmq.NewTransactionProducer(checks, f.producerOptions()...)
	require.NoError(f, err)
	f.start(p)
	deliveries := f.consume(consumer.ConsumeSuccess)
	send := func(end string) string {
		sent, err := p.SendMessageInTransaction(f.Context(), f.message("end", end))
		require.NoError(f, err)
		return sent.MsgID
	}

	send("rollback")
	id, got := send("commit"), next(f, deliveries)
	assert.Equal(f, id, got.id)
	f.requireKeys(got.properties, plainKeys, halfKeys, []string{"end"})

	id = send("later")
	check, got := next(f, checks), next(f, deliveries)
	assert.Equal(f, []string{f.topic, id, id}, []string{check.topic, check.id, got.id})
	checkedKeys := []string{"end", "TRANSACTION_CHECK_TIMES"}
	f.requireKeys(check.properties, plainKeys, halfKeys, checkedKeys, parkedKeys, []string{"WAIT"})
	f.requireKeys(got.properties, plainKeys, halfKeys, checkedKeys)
}

func testRequest(f fixture) {
	requester, replier := f.producer(), f.producer()
	requests := f.consume(consumer.ConsumeSuccess)
	replies := make(chan *primitive.Message, 1)
	go func() {
		reply, _ := requester.Request(context.Background(), patience, f.message())
		replies <- reply
	}()
	var request primitive.MessageExt
	request.WithProperties(next(f, requests).properties)
	reply, err := consumer.CreateReplyMessage(&request, nil)
	require.NoError(f, err)
	reply.Body = []byte("reply")
	// The broker refuses a reply until the requester's first heartbeat.
	require.Eventually(f, func() bool {
		_, err := replier.SendSync(f.Context(), reply)
		return err == nil
	}, patience, 100*time.Millisecond)

	got := next(f, replies)
	require.NotNil(f, got)
	assert.Equal(f, []string{"DefaultCluster_REPLY_TOPIC", "reply"}, []string{got.Topic, string(got.Body)})
	f.requireKeys(got.GetProperties(), []string{"UNIQ_KEY", "MSG_REGION", "TRACE_ON", "MSG_TYPE"},
		[]string{"CORRELATION_ID", "REPLY_TO_CLIENT", "TTL", "PUSH_REPLY_TIME", "ARRIVE_TIME"})
}

func testLimits(f fixture) {
	f.skipRocketMQ4()
	p := f.producer(producer.WithCompressMsgBodyOverHowmuch(8 << 20))
	withProperties := func(size int) *primitive.Message { return f.message("k", strings.Repeat("v", size-3)) }
	withBody := func(size int) *primitive.Message { return primitive.NewMessage(f.topic, make([]byte, size)) }
	const batchOverhead = 2 * 22
	for _, test := range []struct {
		name, wantErr string
		msgs          []*primitive.Message
	}{
		{"largest properties", "", []*primitive.Message{withProperties(32663)}},
		{"too many properties", "CODE: 13,", []*primitive.Message{withProperties(32664)}},
		{"largest body", "", []*primitive.Message{withBody(4 << 20)}},
		{"too large a body", "CODE: 13,", []*primitive.Message{withBody(4<<20 + 1)}},
		{"no body", "CODE: 1,", []*primitive.Message{withBody(0)}},
		{"largest batch", "", []*primitive.Message{withBody(1), withBody(4<<20 - batchOverhead - 1)}},
		{"too large a batch", "CODE: 1,", []*primitive.Message{withBody(2), withBody(4<<20 - batchOverhead - 1)}},
		{"too many properties in a batch", "CODE: 1,", []*primitive.Message{f.message(), withProperties(32768)}},
		{"illegal topic", "CODE: 29,", []*primitive.Message{primitive.NewMessage("a.b", []byte("body"))}},
	} {
		if _, err := p.SendSync(f.Context(), test.msgs...); test.wantErr == "" {
			assert.NoError(f, err, test.name)
		} else {
			assert.ErrorContains(f, err, test.wantErr, test.name)
		}
	}
}

func testRoutes(f fixture) {
	f.topic = cluster.Name("unknown")
	assert.Equal(f, f.topic, f.send(f.message()).MessageQueue.Topic)

	f.cluster = cluster.Second(f)
	_, err := f.producer().SendSync(f.Context(), f.message())
	require.ErrorContains(f, err, "route info not found")
	f.topic = "RMQ_SYS_TRACE_TOPIC"
	f.send(f.message())
}
