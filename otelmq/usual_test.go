package otelmq_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// endUsualSpan ends a span like the hooks' span of a consume: in a trace of its
// own, under a remote parent to which it also links, with 16 attributes.
func endUsualSpan(tracer trace.Tracer, serial int) {
	var sender trace.SpanContextConfig
	for i := range sender.TraceID {
		sender.TraceID[i], sender.SpanID[i/2] = byte(rand.Uint32()), byte(rand.Uint32())
	}
	sender.TraceFlags, sender.Remote = trace.FlagsSampled, true
	parent := trace.NewSpanContext(sender)
	key := "order-" + strconv.Itoa(1_000_000+serial)
	_, span := tracer.Start(trace.ContextWithSpanContext(context.Background(), parent), "process orders",
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(trace.Link{SpanContext: parent}), trace.WithAttributes(
			attribute.String("messaging.system", "rocketmq"),
			attribute.String("messaging.operation.name", "process"),
			attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", "orders"),
			attribute.String("messaging.destination.partition.id", strconv.Itoa(serial%4)),
			attribute.String("messaging.consumer.group.name", "points"),
			attribute.String("messaging.client.id", "10.0.3.17@4211"),
			// As the client makes it: address, process, milliseconds and a counter.
			attribute.String("messaging.message.id", fmt.Sprintf("0A00031110730000000%09x%04x", 0x1c9c380+serial/8, uint16(serial))),
			attribute.Int("messaging.message.body.size", 200+rand.N(100)),
			attribute.String("messaging.rocketmq.message.tag", "created"),
			attribute.StringSlice("messaging.rocketmq.message.keys", []string{key}),
			attribute.String("messaging.rocketmq.message.type", "normal"),
			attribute.Int("messaging.rocketmq.queue_offset", 5_000_000+serial/4),
			attribute.Int("messaging.rocketmq.reconsume_times", 0),
			attribute.String("server.address", "10.0.1.5"),
			attribute.Int("server.port", 10911),
		))
	span.End()
}
