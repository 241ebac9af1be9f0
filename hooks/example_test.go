package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

// With no options, the hooks use the application's global providers and propagator.
func ExampleNew() {
	h := hooks.New(
		hooks.WithKeepFailures(10),
		hooks.WithFilter(func(msg *primitive.Message) bool { return msg.Topic != "heartbeats" }),
		hooks.WithAttributes(func(msg *primitive.Message) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("tenant", msg.GetProperty("tenant"))}
		}),
	)
	p, err := h.NewProducer(producer.WithNameServer([]string{"127.0.0.1:9876"}))
	if err != nil {
		log.Fatal(err)
	}
	defer p.Shutdown()
}

func ExampleHooks_ProducerOption() {
	h := hooks.New()
	p, err := rocketmq.NewProducer(producer.WithNameServer([]string{"127.0.0.1:9876"}), h.ProducerOption())
	if err != nil {
		log.Fatal(err)
	}
	if err := p.Start(); err != nil {
		log.Fatal(err)
	}
	defer p.Shutdown()

	// The send is a child of the span in its context.
	ctx, span := otel.Tracer("shop").Start(context.Background(), "place order")
	defer span.End()
	fmt.Println(p.SendSync(ctx, primitive.NewMessage("orders", []byte("order 123"))))
}

func ExampleHooks_ConsumerOption() {
	h := hooks.New()
	c, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer([]string{"127.0.0.1:9876"}), consumer.WithGroupName("points"), h.ConsumerOption())
	if err != nil {
		log.Fatal(err)
	}
	err = c.Subscribe("orders", consumer.MessageSelector{},
		func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			_, span := otel.Tracer("points").Start(ctx, "credit") // in the sender's trace
			defer span.End()
			return consumer.ConsumeSuccess, nil
		})
	if err := errors.Join(err, c.Start()); err != nil {
		log.Fatal(err)
	}
	defer c.Shutdown()
}

// With the constructor, an async send's span lasts until the broker has answered.
func ExampleHooks_NewProducer() {
	p, err := hooks.New().NewProducer(producer.WithNameServer([]string{"127.0.0.1:9876"}))
	if err != nil {
		log.Fatal(err)
	}
	if err := p.Start(); err != nil {
		log.Fatal(err)
	}
	defer p.Shutdown()

	answered := make(chan error, 1)
	err = p.SendAsync(context.Background(), func(_ context.Context, _ *primitive.SendResult, err error) { answered <- err },
		primitive.NewMessage("orders", []byte("order 123")))
	if err == nil {
		err = <-answered
	}
	fmt.Println(err)
}

type orderListener struct{ hooks *hooks.Hooks }

func (l orderListener) ExecuteLocalTransaction(msg *primitive.Message) primitive.LocalTransactionState {
	// The client gives a listener no context, so it comes from Extract.
	_, span := otel.Tracer("shop").Start(l.hooks.Extract(context.Background(), msg), "INSERT orders")
	defer span.End()
	return primitive.CommitMessageState
}

func (orderListener) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func ExampleHooks_NewTransactionProducer() {
	h := hooks.New()
	p, err := h.NewTransactionProducer(orderListener{h}, producer.WithNameServer([]string{"127.0.0.1:9876"}))
	if err != nil {
		log.Fatal(err)
	}
	if err := p.Start(); err != nil {
		log.Fatal(err)
	}
	defer p.Shutdown()

	fmt.Println(p.SendMessageInTransaction(context.Background(), primitive.NewMessage("orders", []byte("order 123"))))
}

// Isolated clients let one process consume from two clusters.
func ExampleHooks_NewPushConsumer() {
	h := hooks.New(hooks.WithIsolatedClients())
	for _, nameServer := range []string{"127.0.0.1:9876", "127.0.0.1:9877"} {
		c, err := h.NewPushConsumer(consumer.WithNameServer([]string{nameServer}), consumer.WithGroupName("points"))
		if err != nil {
			log.Fatal(err)
		}
		err = c.Subscribe("orders", consumer.MessageSelector{},
			func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
				return consumer.ConsumeSuccess, nil
			})
		if err := errors.Join(err, c.Start()); err != nil {
			log.Fatal(err)
		}
	}
}

func ExampleHooks_NewPullConsumer() {
	ctx, h := context.Background(), hooks.New()
	c, err := h.NewPullConsumer(consumer.WithNameServer([]string{"127.0.0.1:9876"}), consumer.WithGroupName("points"))
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(c.Subscribe("orders", consumer.MessageSelector{}), c.Start()); err != nil {
		log.Fatal(err)
	}
	defer c.Shutdown()

	polled, err := c.Poll(ctx, 5*time.Second)
	if err != nil {
		log.Print(err)
		return
	}
	for _, msg := range polled.GetMsgList() {
		_, span := otel.Tracer("points").Start(h.Extract(ctx, &msg.Message), "credit") // in the sender's trace
		span.End()
	}
	c.ACK(ctx, polled, consumer.ConsumeSuccess)
}

type acceptingProducer struct{ rocketmq.Producer }

func (acceptingProducer) SendSync(context.Context, ...*primitive.Message) (*primitive.SendResult, error) {
	return &primitive.SendResult{Status: primitive.SendOK}, nil
}

// The producer may be one that a framework has made or, as here, a mock.
func ExampleHooks_WrapProducer() {
	spans := tracetest.NewSpanRecorder()
	h := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))

	p := h.WrapProducer(acceptingProducer{})
	if _, err := p.SendSync(context.Background(), primitive.NewMessage("orders", []byte("order 123"))); err != nil {
		log.Fatal(err)
	}
	fmt.Println(spans.Ended()[0].Name())
	// Output: send orders
}

func ExampleHooks_WrapHandler() {
	spans := tracetest.NewSpanRecorder()
	h := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))

	// Give this to Subscribe or, in a unit test, call it.
	handler := h.WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return consumer.ConsumeRetryLater, errors.New("no such account")
	})
	_, _ = handler(context.Background(), &primitive.MessageExt{Topic: "orders"})

	span := spans.Ended()[0]
	fmt.Printf("%s: %s\n", span.Name(), span.Status().Description)
	// Output: process orders: no such account
}

// An outbox stores a message's properties with its body, and a relay sends it later.
func ExampleHooks_Inject() {
	provider := sdktrace.NewTracerProvider()
	h := hooks.New(hooks.WithTracerProvider(provider))

	ctx, request := provider.Tracer("shop").Start(context.Background(), "place order")
	msg := primitive.NewMessage("orders", []byte("order 123"))
	h.Inject(ctx, msg)
	column := msg.MarshallProperties()
	request.End()

	stored := primitive.NewMessage("orders", []byte("order 123"))
	stored.UnmarshalProperties([]byte(column))
	_, relay := provider.Tracer("shop").Start(h.Extract(context.Background(), stored), "relay")
	defer relay.End()
	fmt.Println(relay.SpanContext().TraceID() == request.SpanContext().TraceID())
	// Output: true
}

// A handler that gets several messages works on each in that message's own trace.
func ExampleHooks_Extract() {
	provider := sdktrace.NewTracerProvider()
	h := hooks.New(hooks.WithTracerProvider(provider))
	handler := h.WrapHandler(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			_, span := provider.Tracer("points").Start(h.Extract(ctx, &msg.Message), "credit")
			fmt.Println(span.SpanContext().TraceID())
			span.End()
		}
		return consumer.ConsumeSuccess, nil
	})

	first, second := new(primitive.MessageExt), new(primitive.MessageExt)
	first.WithProperty("traceparent", "00-11111111111111111111111111111111-1111111111111111-01")
	second.WithProperty("traceparent", "00-22222222222222222222222222222222-2222222222222222-01")
	_, _ = handler(context.Background(), first, second)
	// Output:
	// 11111111111111111111111111111111
	// 22222222222222222222222222222222
}

func ExampleHooks_Drain() {
	spans := tracetest.NewSpanRecorder()
	h := hooks.New(hooks.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))

	started, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	handler := h.WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		close(started)
		<-release
		return consumer.ConsumeSuccess, nil
	})
	go func() { _, _ = handler(context.Background(), new(primitive.MessageExt)) }()
	<-started

	// Drain comes after the consumers' Shutdown, and before the provider's.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	if err := h.Drain(ctx); err != nil {
		fmt.Println(spans.Ended()[0].Status().Description)
	}
	// Output: the process shut down first; the outcome is unknown
}
