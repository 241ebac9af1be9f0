package otelmq_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// The examples run on the project's test broker and receiver.
func servers() (nameServers []string, endpoint string, stop func()) {
	broker, err := broker.Start()
	check(err)
	sink, err := collector.Start()
	check(err)
	return []string{broker.Addr()}, sink.GRPCURL(), func() {
		sink.Close()
		broker.Close()
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleStart() {
	ctx := context.Background()
	addrs, collector, stop := servers()
	defer stop()

	tel, err := otelmq.Start(ctx, otelmq.WithServiceName("orders"), otelmq.WithEndpoint(collector))
	check(err)
	p, err := rocketmq.NewProducer(producer.WithNameServer(addrs), producer.WithInstanceName("orders"), tel.ProducerOption())
	check(err)
	check(p.Start())

	_, err = p.SendSync(ctx, primitive.NewMessage("orders", []byte("order 123")))
	check(err)

	check(p.Shutdown())
	check(tel.Shutdown(ctx))
	fmt.Printf("%+v\n", tel.Stats())
	// Output: {Ended:1 Exported:1 Dropped:0 Failed:0 Pending:0}
}

// An application keeps its own provider, and exports through the dispatcher.
func ExampleNewSpanProcessor() {
	ctx := context.Background()
	addrs, collector, stop := servers()
	defer stop()

	processor, err := otelmq.NewSpanProcessor(ctx, otelmq.WithEndpoint(collector))
	check(err)
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(processor))
	p, err := hooks.New(hooks.WithTracerProvider(provider), hooks.WithIsolatedClients()).NewProducer(producer.WithNameServer(addrs))
	check(err)
	check(p.Start())

	ctx, span := provider.Tracer("shop").Start(ctx, "place order")
	_, err = p.SendSync(ctx, primitive.NewMessage("orders", []byte("order 123")))
	check(err)
	span.End()

	check(p.Shutdown())
	check(provider.Shutdown(ctx))
	fmt.Println(processor.Stats().Exported)
	// Output: 2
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
