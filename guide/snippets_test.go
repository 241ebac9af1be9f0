package guide

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

func TestZapAndLogrusLogTheHandlersSpan(t *testing.T) {
	var zapLine, logrusLine strings.Builder
	zapLogger := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&zapLine), zap.InfoLevel))
	logrusLogger := &logrus.Logger{Out: &logrusLine, Formatter: new(logrus.JSONFormatter), Level: logrus.InfoLevel}
	spans := tracetest.NewSpanRecorder()
	h := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))

	_, err := h.WrapHandler(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		OtherLoggers(ctx, zapLogger, logrusLogger)
		return consumer.ConsumeSuccess, nil
	})(t.Context(), &primitive.MessageExt{Topic: "orders"})
	require.NoError(t, err)

	process := spans.Ended()[0].SpanContext()
	for _, line := range []string{zapLine.String(), logrusLine.String()} {
		assert.Contains(t, line, `"trace_id":"`+process.TraceID().String()+`"`)
		assert.Contains(t, line, `"span_id":"`+process.SpanID().String()+`"`)
	}
}

func TestThePrometheusExporterServesTheDashboardsNames(t *testing.T) {
	mux := http.NewServeMux()
	h, err := Scraped(mux)
	require.NoError(t, err)
	_, err = h.WrapProducer(new(mockProducer)).SendSync(t.Context(), primitive.NewMessage("orders", nil))
	require.NoError(t, err)
	_, err = h.WrapHandler(handle)(t.Context(), &primitive.MessageExt{Topic: "orders"})
	require.NoError(t, err)

	const path = "../deploy/grafana/dashboard.json"
	page := assert.HTTPBody(mux.ServeHTTP, http.MethodGet, "/metrics", nil)
	for _, name := range []string{
		"messaging_client_sent_messages_total", "messaging_process_duration_seconds_bucket",
		"messaging_rocketmq_dead_letters_total", "messaging_rocketmq_process_oldest_age_seconds",
	} {
		assert.Contains(t, read(t, path)[path], name)
		assert.Regexp(t, name+`\{[^}]*messaging_destination_name="orders"`, page)
	}
}
