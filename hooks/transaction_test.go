package hooks_test

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

const commit, rollback = primitive.CommitMessageState, primitive.RollbackMessageState

func TestTransaction(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.New(t, way)
		msg, caller := r.Message("KEYS", "order-1"), r.Caller()
		listener, inListener := harness.Deciding(commit, commit), ""
		listener.Execute = func(m *primitive.Message) primitive.LocalTransactionState {
			assert.Same(t, msg, m)
			inListener = carried(m)
			return commit
		}
		p := r.TransactionProducer(listener)
		result, err := p.SendMessageInTransaction(caller, msg)
		require.NoError(t, err)

		send := r.Span("send")
		assert.Equal(t, []string{harness.IDOf(caller), send.ID()}, []string{send.Parent(), inListener})
		send.Has(t, "r.message.type", "transaction", "r.send_result", "SEND_OK", "m.message.id", result.MsgID, "r.queue_offset", "")
		assert.Equal(t, send.ID(), carried(&harness.Next(t, r.Consume()).Message))
		if way.Constructs() {
			execute := r.Span("execute_transaction")
			assert.Equal(t, send.ID(), execute.Parent())
			assert.Equal(t, tracepb.Span_SPAN_KIND_INTERNAL, execute.GetKind())
			assert.LessOrEqual(t, send.GetEndTimeUnixNano(), execute.GetStartTimeUnixNano())
			execute.Has(t, "r.transaction_state", "COMMIT_MESSAGE", "m.message.id", result.MsgID, "r.message.key", "order-1")
			assert.Empty(t, carried(msg))
		}

		_, err = p.SendMessageInTransaction(t.Context(), msg)
		require.NoError(t, err)
		assert.Empty(t, r.Spans("send", 2)[1].Parent(), "a second send is no child of the first")
	}, harness.Option, harness.Constructor, harness.Both)
}

func TestCheckBack(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Constructor)
	listener, checks := harness.Deciding(harness.Undecided, commit), 0
	listener.Check = func(*primitive.MessageExt) primitive.LocalTransactionState {
		if checks++; checks == 1 {
			return harness.Undecided
		}
		return commit
	}
	result, err := r.TransactionProducer(listener).SendMessageInTransaction(t.Context(), r.Message())
	require.NoError(t, err)
	harness.Next(t, r.Consume())

	send, states := r.Span("send"), []string{}
	harness.Until(t, "the process span", func() bool { return len(r.Exported()) >= 5 })
	for _, span := range r.Exported()[1:4] {
		assert.Equal(t, send.ID(), span.Parent())
		span.Has(t, "m.message.id", result.MsgID, "m.destination.name", r.Topic, "r.producer_group", r.ProducerGroup())
		states = append(states, span.Attr("messaging.operation.name")+" "+span.Attr("messaging.rocketmq.transaction_state"))
	}
	assert.Equal(t, []string{"execute_transaction UNKNOWN", "check_transaction UNKNOWN", "check_transaction COMMIT_MESSAGE"}, states)
}

func TestARollbackIsNoError(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Constructor)
	_, err := r.TransactionProducer(harness.Deciding(rollback, rollback)).SendMessageInTransaction(t.Context(), r.Message())
	require.NoError(t, err)
	execute := r.Span("execute_transaction")
	execute.Has(t, "r.transaction_state", "ROLLBACK_MESSAGE")
	assert.Empty(t, execute.Failure())
}

func TestAListenerPanics(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Constructor)
	listener, msg := harness.Deciding(commit, rollback), r.Message()
	listener.Execute = func(*primitive.Message) primitive.LocalTransactionState { panic("no database") }
	p := r.TransactionProducer(listener)
	assert.PanicsWithValue(t, "no database", func() { _, _ = p.SendMessageInTransaction(t.Context(), msg) })

	assert.Empty(t, r.Span("send").Failure())
	assert.Equal(t, "panic", r.Span("execute_transaction").Failure())
	assert.Empty(t, carried(msg))
}

func TestARefusedHalfMessage(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := faulty(t, way, broker.Fault{Code: 13})
		msg := r.Message()
		_, err := r.TransactionProducer(harness.Deciding(commit, commit)).SendMessageInTransaction(t.Context(), msg)
		require.Error(t, err)
		assert.Equal(t, "broker_13", r.Span("send").Failure())
		assert.Len(t, r.Exported(), 1)
		assert.Empty(t, carried(msg))
	})
}
