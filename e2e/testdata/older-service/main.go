// Command older-service is on OpenTelemetry 1.38, logs through otelzap, and sends one message.
package main

import (
	"context"
	"log"
	"os"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/contrib/bridges/otelzap"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/stdout/stdoutlog"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"
	"go.uber.org/zap"
)

func main() {
	res, err := resource.Merge(resource.Default(),
		resource.NewWithAttributes(semconv.SchemaURL, semconv.ServiceName("orders")))
	check(err)
	spans, err := stdouttrace.New()
	check(err)
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithSyncer(spans)))
	records, err := stdoutlog.New()
	check(err)
	logs := sdklog.NewLoggerProvider(sdklog.WithResource(res), sdklog.WithProcessor(sdklog.NewSimpleProcessor(records)))
	logger := zap.New(otelzap.NewCore("orders", otelzap.WithLoggerProvider(logs)))

	p, err := rocketmq.NewProducer(producer.WithNameServer([]string{os.Getenv("ROCKETMQ_NAMESRV")}))
	check(err)
	check(p.Start())
	defer p.Shutdown()

	ctx, span := otel.Tracer("orders").Start(context.Background(), "checkout")
	defer span.End()
	_, err = p.SendSync(ctx, primitive.NewMessage("orders", []byte("order 123")))
	check(err)
	logger.Info("placed", zap.Any("context", ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
