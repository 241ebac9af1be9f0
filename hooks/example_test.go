package hooks_test

import (
	"context"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
)

// The examples run on the project's test broker.
func nameServers() (addrs []string, stop func()) {
	broker, err := broker.Start()
	check(err)
	return []string{broker.Addr()}, broker.Close
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// An application that has its own tracer provider needs only the hooks.
func Example() {
	addrs, stop := nameServers()
	defer stop()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	h := hooks.New(hooks.WithTracerProvider(provider))
	p, err := rocketmq.NewProducer(producer.WithNameServer(addrs), producer.WithInstanceName("shop"), h.ProducerOption())
	check(err)
	check(p.Start())
	defer p.Shutdown()

	_, err = p.SendSync(context.Background(), primitive.NewMessage("orders", []byte("order 123")))
	check(err)
	fmt.Println(spans.Ended()[0].Name())
	// Output: send orders
}

type committing struct{}

func (committing) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func (committing) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

// A constructor sees more than an option does: here, the local transaction.
func ExampleHooks_NewTransactionProducer() {
	addrs, stop := nameServers()
	defer stop()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	h := hooks.New(hooks.WithTracerProvider(provider), hooks.WithIsolatedClients())
	p, err := h.NewTransactionProducer(committing{}, producer.WithNameServer(addrs))
	check(err)
	check(p.Start())
	defer p.Shutdown()

	_, err = p.SendMessageInTransaction(context.Background(), primitive.NewMessage("orders", []byte("order 123")))
	check(err)
	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// send orders
	// execute_transaction orders
}
