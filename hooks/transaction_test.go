package hooks_test

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

const commit, rollback = primitive.CommitMessageState, primitive.RollbackMessageState

func TestTransaction(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		msg, caller := h.Message("KEYS", "order-1"), h.Caller()
		listener, inListener := harness.Deciding(commit, commit), ""
		listener.Execute = func(m *primitive.Message) primitive.LocalTransactionState {
			assert.Same(t, msg, m)
			inListener = carried(m)
			return commit
		}
		p := h.TransactionProducer(listener)
		result, err := p.SendMessageInTransaction(caller, msg)
		require.NoError(t, err)

		send := h.Span("send")
		assert.Equal(t, []string{harness.IDOf(caller), send.ID()}, []string{send.Parent(), inListener})
		send.Has(t, "r.message.type", "transaction", "r.send_result", "SEND_OK", "m.message.id", result.MsgID, "r.queue_offset", "")
		assert.Equal(t, send.ID(), carried(&harness.Next(t, h.Consume()).Message))
		if s.Way.Constructs() {
			execute := h.Span("execute_transaction")
			assert.Equal(t, send.ID(), execute.Parent())
			assert.Equal(t, tracepb.Span_SPAN_KIND_INTERNAL, execute.GetKind())
			assert.LessOrEqual(t, send.GetEndTimeUnixNano(), execute.GetStartTimeUnixNano())
			execute.Has(t, "r.transaction_state", "COMMIT_MESSAGE", "m.message.id", result.MsgID, "r.message.key", "order-1")
			assert.Empty(t, carried(msg))
		}

		_, err = p.SendMessageInTransaction(t.Context(), msg)
		require.NoError(t, err)
		assert.Empty(t, h.Spans("send", 2)[1].Parent(), "a second send is no child of the first")
	}, harness.Option, harness.Constructor, harness.Both)
}

func TestCheckBack(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		listener, checks := harness.Deciding(harness.Undecided, commit), 0
		listener.Check = func(*primitive.MessageExt) primitive.LocalTransactionState {
			if checks++; checks == 1 {
				return harness.Undecided
			}
			return commit
		}
		result, err := h.TransactionProducer(listener).SendMessageInTransaction(t.Context(), h.Message())
		require.NoError(t, err)
		harness.Next(t, h.Consume())

		send, states := h.Span("send"), []string{}
		harness.Until(t, "the process span", func() bool { return len(h.Exported()) >= 5 })
		for _, span := range h.Exported()[1:4] {
			assert.Equal(t, send.ID(), span.Parent())
			span.Has(t, "m.message.id", result.MsgID, "m.destination.name", h.Topic, "r.producer_group", h.ProducerGroup())
			states = append(states, span.Attr("messaging.operation.name")+" "+span.Attr("messaging.rocketmq.transaction_state"))
		}
		assert.Equal(t, []string{"execute_transaction UNKNOWN", "check_transaction UNKNOWN", "check_transaction COMMIT_MESSAGE"}, states)
	}, harness.Constructor)
}

func TestARollbackIsNoError(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		_, err := h.TransactionProducer(harness.Deciding(rollback, rollback)).SendMessageInTransaction(t.Context(), h.Message())
		require.NoError(t, err)
		execute := h.Span("execute_transaction")
		execute.Has(t, "r.transaction_state", "ROLLBACK_MESSAGE")
		assert.Empty(t, execute.Failure())
	}, harness.Constructor)
}

func TestAListenerPanics(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		listener, msg := harness.Deciding(commit, rollback), h.Message()
		listener.Execute = func(*primitive.Message) primitive.LocalTransactionState { panic("no database") }
		p := h.TransactionProducer(listener)
		assert.PanicsWithValue(t, "no database", func() { _, _ = p.SendMessageInTransaction(t.Context(), msg) })

		assert.Empty(t, h.Span("send").Failure())
		assert.Equal(t, "panic", h.Span("execute_transaction").Failure())
		assert.Empty(t, carried(msg))
	}, harness.Constructor)
}

func TestARefusedHalfMessage(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 13})
		msg := h.Message()
		_, err := h.TransactionProducer(harness.Deciding(commit, commit)).SendMessageInTransaction(t.Context(), msg)
		require.Error(t, err)
		assert.Equal(t, "broker_13", h.Span("send").Failure())
		assert.Len(t, h.Exported(), 1)
		assert.Empty(t, carried(msg))
	})
}

func TestTheClientRollsBackAHalfMessage(t *testing.T) {
	t.Parallel()
	for status, code := range map[string]int{"FLUSH_DISK_TIMEOUT": 10, "SLAVE_NOT_AVAILABLE": 11, "FLUSH_SLAVE_TIMEOUT": 12} {
		t.Run(status, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := withSendFault(t, s, broker.Fault{Code: code})
				result, err := h.TransactionProducer(harness.Deciding(commit, commit)).SendMessageInTransaction(t.Context(), h.Message())
				require.NoError(t, err)
				require.Equal(t, rollback, result.State)
				h.Span("send").Has(t, "r.transaction_state", "ROLLBACK_MESSAGE", "error.type", status)
				h.Spans("execute_transaction", 0)

				h.Send(t.Context(), h.Producer(), h.Message())
				h.Spans("send", 2)[1].Has(t, "r.transaction_state", "", "error.type", status)
			})
		})
	}
}

func TestAHalfMessageIsRecognisedOnAnotherGoroutine(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := withSendFault(t, s, broker.Fault{Code: 12, Times: 1})
		listener, inListener := harness.Deciding(commit, commit), ""
		listener.Execute = func(m *primitive.Message) primitive.LocalTransactionState {
			inListener = carried(m)
			return commit
		}
		p := h.With(func(o *harness.Harness) {
			if o.Way == harness.Option {
				o.Way = harness.Untraced
			}
		}).TransactionProducer(listener, producer.WithInterceptor(onAnotherGoroutine), h.Hooks().ProducerOption())
		for range 2 {
			_, err := p.SendMessageInTransaction(t.Context(), h.Message())
			require.NoError(t, err)
		}
		sends := h.Spans("send", 2)
		sends[0].Has(t, "r.transaction_state", "ROLLBACK_MESSAGE")
		assert.Equal(t, sends[1].ID(), inListener)
	})
}

func TestAHalfMessageStaysOneWhenTheUserRefillsItsMap(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p, msg, properties := h.TransactionProducer(harness.Deciding(rollback, rollback)), h.Message(), map[string]string{}
		msg.WithProperties(properties)
		for range 2 {
			clear(properties)
			_, err := p.SendMessageInTransaction(t.Context(), msg)
			require.NoError(t, err)
		}
		clear(properties)
		assert.Zero(t, h.Send(t.Context(), h.Producer(), msg).QueueOffset, "both were rolled back")
		assert.Empty(t, stored(h, 1)[0].GetProperty("TRAN_MSG"))
	})
}
