package guide

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

func TestTheHandlerContinuesTheTrace(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	h := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))

	mock := new(mockProducer)
	_, err := h.WrapProducer(mock).SendSync(t.Context(), primitive.NewMessage("orders", nil))
	require.NoError(t, err)

	delivered := &primitive.MessageExt{Topic: "orders"}
	delivered.WithProperties(mock.sent.GetProperties())
	_, err = h.WrapHandler(handle)(t.Context(), delivered)
	require.NoError(t, err)

	send, process := spans.Ended()[0], spans.Ended()[1]
	require.Equal(t, "process orders", process.Name())
	require.Equal(t, send.SpanContext().SpanID(), process.Parent().SpanID())
}

type mockProducer struct {
	rocketmq.Producer
	sent *primitive.Message
}

func (m *mockProducer) SendSync(_ context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error) {
	m.sent = msgs[0]
	return &primitive.SendResult{Status: primitive.SendOK}, nil
}

func handle(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	return consumer.ConsumeSuccess, nil
}
