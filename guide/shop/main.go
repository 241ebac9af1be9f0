// Command shop is the service of docs/guides/existing-service.md. An order goes
// from an HTTP request through an outbox to a batch consumer, which sends an
// invoice to a second consumer.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
)

func main() {
	if err := serveUntilSignal(); err != nil {
		log.Fatal(err)
	}
}

func serveUntilSignal() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	exporter, err := otlptracegrpc.New(ctx)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "localhost:8080")
	if err != nil {
		return err
	}
	return run(ctx, []string{os.Getenv("ROCKETMQ_NAMESRV")}, listener, exporter, os.Stdout)
}
