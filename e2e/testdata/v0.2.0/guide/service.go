package guide

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A Handler is what a push consumer's Subscribe takes.
type Handler = func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error)

// NewService is from guides/new-service.md.
func NewService(ctx context.Context, addrs []string, serve func(rocketmq.Producer, error) error) error {
	tel, err := otelmq.Start(ctx, otelmq.WithServiceName("orders"), otelmq.WithGlobal())
	if err != nil {
		return err
	}
	defer tel.Shutdown(context.Background())

	p, err := tel.NewProducer(producer.WithNameServer(addrs))
	return serve(p, err)
}

// ThreeWays is from guides/clients.md.
func ThreeWays(h *hooks.Hooks, addrs []string, shared rocketmq.Producer, handle Handler) ([]rocketmq.Producer, Handler, error) {
	byOption, err1 := rocketmq.NewProducer(producer.WithNameServer(addrs), h.ProducerOption())
	byConstructor, err2 := h.NewProducer(producer.WithNameServer(addrs))
	byWrapper, handler := h.WrapProducer(shared), h.WrapHandler(handle)
	return []rocketmq.Producer{byOption, byConstructor, byWrapper}, handler, errors.Join(err1, err2)
}

// Logs is from guides/logs.md.
func Logs(ctx context.Context, id string) {
	slog.SetDefault(slog.New(otelmq.NewLogHandler(slog.NewJSONHandler(os.Stdout, nil))))

	slog.InfoContext(ctx, "credited", "order", id)
}

// Sampling is from guides/sampling.md.
func Sampling(ctx context.Context) (*otelmq.Telemetry, error) {
	tel, err := otelmq.Start(ctx,
		otelmq.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01))),
		otelmq.WithHooks(hooks.WithKeepFailures(50), hooks.WithStuckAfter(30*time.Second)))
	return tel, err
}

// ShutDown is from guides/shutdown.md.
func ShutDown(tel *otelmq.Telemetry, c rocketmq.PushConsumer, p rocketmq.Producer) error {
	running, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	<-running.Done()

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(c.Shutdown(), tel.Shutdown(ctx), p.Shutdown())
}

// Vendor is from export.md.
func Vendor(ctx context.Context, key string) (*otelmq.Telemetry, error) {
	tel, err := otelmq.Start(ctx,
		otelmq.WithEndpoint("https://otlp.vendor.example/otlp"),
		otelmq.WithHTTP(otlptracehttp.WithHeaders(map[string]string{"authorization": "Bearer " + key})))
	return tel, err
}

// TraceTopics is from migrating.md.
func TraceTopics(ctx context.Context, addrs []string) (*otelmq.Telemetry, error) {
	tel, err := otelmq.Start(ctx, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: addrs}))
	return tel, err
}
