package otelmq_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// WithGlobal lets other instrumentation, such as otelhttp, join the same traces.
func ExampleStart() {
	ctx := context.Background()
	tel, err := otelmq.Start(ctx, otelmq.WithServiceName("orders"), otelmq.WithGlobal())
	if err != nil {
		log.Fatal(err)
	}
	defer tel.Shutdown(context.Background())

	p, err := rocketmq.NewProducer(producer.WithNameServer([]string{"127.0.0.1:9876"}), tel.ProducerOption())
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Shutdown()
	fmt.Println(p.SendSync(ctx, primitive.NewMessage("orders", []byte("order 123"))))
}

func ExampleTelemetry_Shutdown() {
	running, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tel, err := otelmq.Start(running)
	if err != nil {
		log.Print(err)
		return
	}
	<-running.Done()

	// Shut the consumers down here. The context is a new one, as running is cancelled.
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := tel.Shutdown(ctx); err != nil {
		log.Printf("%v: %+v", err, tel.Stats())
	}
}

// An application keeps its own provider, and exports through this package's queue.
func ExampleNewSpanProcessor() {
	processor, err := otelmq.NewSpanProcessor(context.Background(), otelmq.WithEndpoint("http://localhost:4317"))
	if err != nil {
		log.Fatal(err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(processor))
	defer func() { _ = provider.Shutdown(context.Background()) }()
	otel.SetTracerProvider(provider)

	h := hooks.New()
	fmt.Println(h.NewProducer(producer.WithNameServer([]string{"127.0.0.1:9876"})))
}

// Spans go to the collector, and to a second exporter too.
func ExampleWithSpanProcessor() {
	second, err := stdouttrace.New(stdouttrace.WithPrettyPrint())
	if err != nil {
		log.Fatal(err)
	}
	tel, err := otelmq.Start(context.Background(), otelmq.WithSpanProcessor(sdktrace.NewBatchSpanProcessor(second)))
	if err != nil {
		log.Fatal(err)
	}
	defer tel.Shutdown(context.Background())
}

// One trace in a hundred is exported, and up to 50 failures a second from the others.
func ExampleWithSampler() {
	tel, err := otelmq.Start(context.Background(),
		otelmq.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01))),
		otelmq.WithHooks(hooks.WithKeepFailures(50)))
	if err != nil {
		log.Fatal(err)
	}
	defer tel.Shutdown(context.Background())
}

// The config is the one that the client's WithTrace took.
func ExampleWithTraceTopic() {
	tel, err := otelmq.Start(context.Background(),
		otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: []string{"127.0.0.1:9876"}}))
	if err != nil {
		log.Fatal(err)
	}
	defer tel.Shutdown(context.Background())
}

func ExampleNewLogHandler() {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(otelmq.NewLogHandler(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime})))

	// A push handler's context has a span like this one.
	ctx := trace.ContextWithSpanContext(context.Background(),
		trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}, SpanID: trace.SpanID{0xcd}}))
	logger.WithGroup("order").InfoContext(ctx, "credited", "id", 123)
	// Output: level=INFO msg=credited order.id=123 trace_id=ab000000000000000000000000000000 span_id=cd00000000000000
}
