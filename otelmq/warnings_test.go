package otelmq

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

// warningsVariable turns the test binary into a program that logs only warnings, and
// loses something in each way. With the value "handler" it sets an error handler.
const warningsVariable = "OTELMQ_TEST_WARNINGS"

// This runs before package harness's init, which replaces the default error handler.
func init() {
	mode := os.Getenv(warningsVariable)
	if mode == "" {
		return
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if mode == "handler" {
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { fmt.Println("handled:", err) }))
	}
	tel, err := Start(context.Background(), WithMetrics(), WithSampler(sdktrace.TraceIDRatioBased(0)), WithHooks(hooks.WithKeepFailures(0.001)))
	if err != nil {
		panic(err)
	}
	call := func(work func()) {
		_, _ = tel.WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			work()
			return consumer.ConsumeRetryLater, nil
		})(context.Background(), &primitive.MessageExt{Topic: "orders"})
	}
	call(func() {})
	call(func() {})
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	_ = tel.Flush(ctx)
	cancel()

	entered := make(chan struct{})
	go call(func() { close(entered); select {} })
	<-entered
	ctx, cancel = context.WithTimeout(context.Background(), 1500*time.Millisecond)
	_ = tel.Shutdown(ctx)
	cancel()
	os.Exit(0)
}

func TestLossesShowInALogOfWarnings(t *testing.T) {
	t.Parallel()
	for mode, test := range map[string]struct{ prefix, absent string }{
		"default": {"level=WARN msg=.*", "handled:"},
		"handler": {"handled: .*", "level="},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			refusing := httptest.NewServer(http.NotFoundHandler())
			defer refusing.Close()
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env = append(os.Environ(), warningsVariable+"="+mode, "GORACE=atexit_sleep_ms=0", "OTEL_TRACES_EXPORTER=otlp,zipkin",
				"OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_EXPORTER_OTLP_ENDPOINT="+refusing.URL)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
			for _, loss := range []string{"lost 1 spans", "exporting metrics", "left out 1 spans", "ended as interrupted", "OTEL_TRACES_EXPORTER"} {
				assert.Regexp(t, test.prefix+loss, string(out))
			}
			assert.NotContains(t, string(out), test.absent)
		})
	}
}
