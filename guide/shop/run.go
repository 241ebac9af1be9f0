package main

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

type shop struct {
	db       *sql.DB
	producer rocketmq.Producer

	hooks *hooks.Hooks
}

// run serves until ctx ends.
func run(ctx context.Context, addrs []string, listener net.Listener, exporter sdktrace.SpanExporter, logs io.Writer) (err error) {
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	defer func() { err = errors.Join(err, provider.Shutdown(context.Background())) }()
	otel.SetTracerProvider(provider)
	slog.SetDefault(slog.New(otelmq.NewLogHandler(slog.NewJSONHandler(logs, nil))))
	s := &shop{hooks: hooks.New(hooks.WithKeepFailures(10))}

	if s.db, err = openDatabase(ctx); err != nil {
		return err
	}
	defer s.db.Close()
	s.producer, err = rocketmq.NewProducer(
		producer.WithNameServer(addrs),
		s.hooks.ProducerOption(),
	)
	if err != nil {
		return err
	}
	if err := s.producer.Start(); err != nil {
		return err
	}
	defer s.producer.Shutdown()
	billing, err := s.subscribe(addrs, "shop-billing", ordersTopic, s.bill)
	if err != nil {
		return err
	}
	ledger, err := s.subscribe(addrs, "shop-ledger", invoicesTopic, s.book)
	if err != nil {
		return errors.Join(err, billing.Shutdown())
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/{id}", s.placeOrder)
	server := &http.Server{Handler: otelhttp.NewHandler(mux, "shop"), ReadHeaderTimeout: 10 * time.Second}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	s.relayUntilDone(ctx)

	deadline, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	defer serving.Wait()
	return errors.Join(
		server.Shutdown(deadline),
		billing.Shutdown(), ledger.Shutdown(),
		s.hooks.Drain(deadline),
	)
}

// subscribe starts a consumer that calls handle for each message.
func (s *shop) subscribe(
	addrs []string, group, topic string, handle func(context.Context, *primitive.MessageExt) error,
) (rocketmq.PushConsumer, error) {
	c, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer(addrs),
		consumer.WithGroupName(group),
		consumer.WithInstance(group), // the client races when two consumers start in one instance
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithConsumeMessageBatchMaxSize(8),
		s.hooks.ConsumerOption(),
	)
	if err != nil {
		return nil, err
	}
	err = c.Subscribe(topic, consumer.MessageSelector{}, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			ctx := s.hooks.Extract(ctx, &msg.Message)
			if err := handle(ctx, msg); err != nil {
				return consumer.ConsumeRetryLater, err
			}
		}
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return nil, err
	}
	return c, c.Start()
}
