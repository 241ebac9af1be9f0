package propagation_test

import (
	"context"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	otelpropagation "go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/propagation"
)

// An outbox stores a message in the same database transaction as the change
// that it announces, and a relay sends it later. The stored properties keep the
// trace, so the message's consumers join the request that made it.
func ExampleInject() {
	ctx, request := sdktrace.NewTracerProvider().Tracer("shop").Start(context.Background(), "place order")
	msg := primitive.NewMessage("orders", []byte("order 123"))
	propagation.Inject(ctx, msg)
	row := msg.MarshallProperties() // a column of the outbox table
	request.End()

	// In the relay, before p.SendSync(context.Background(), stored):
	stored := primitive.NewMessage("orders", []byte("order 123"))
	stored.UnmarshalProperties([]byte(row))

	parent := trace.SpanContextFromContext(propagation.Extract(context.Background(), stored))
	fmt.Println(parent.SpanID() == request.SpanContext().SpanID())
	// Output: true
}

func ExampleExtract() {
	pulled := new(primitive.MessageExt)
	pulled.WithProperty("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")

	ctx := propagation.Extract(context.Background(), &pulled.Message)
	fmt.Println(trace.SpanContextFromContext(ctx).TraceID())
	// Output: 0af7651916cd43dd8448eb211c80319c
}

// A Carrier lets you choose the propagator.
func ExampleCarrier() {
	ctx := trace.ContextWithSpanContext(context.Background(),
		trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}, SpanID: trace.SpanID{0xcd}}))
	msg := primitive.NewMessage("orders", []byte("order 123"))

	otelpropagation.TraceContext{}.Inject(ctx, propagation.Carrier{Message: msg})
	fmt.Println(msg.GetProperty("traceparent"))
	// Output: 00-ab000000000000000000000000000000-cd00000000000000-00
}
