//go:build unix

package bench

import (
	"context"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// stockAttributes is the mean of a send's 16 attributes and a consume's 17.
const stockAttributes = 16.5

// A stock is the pair of interceptors that one would write by hand, with the
// library's spans, attributes and metrics for a single message.
type stock struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator

	metered                                bool
	sent, consumed                         metric.Int64Counter
	sendDuration, processDuration, inQueue metric.Float64Histogram
}

func newStock(tracers trace.TracerProvider, meters metric.MeterProvider) *stock {
	s := &stock{
		tracer:     tracers.Tracer("stock"),
		propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}),
	}
	if s.metered = meters != nil; s.metered {
		m := meters.Meter("stock")
		s.sent, s.consumed = must(m.Int64Counter("sent")), must(m.Int64Counter("consumed"))
		s.sendDuration, s.processDuration = must(m.Float64Histogram("send")), must(m.Float64Histogram("process"))
		s.inQueue = must(m.Float64Histogram("queue"))
	}
	return s
}

type stockCarrier struct{ *primitive.Message }

func (c stockCarrier) Get(key string) string { return c.GetProperty(key) }
func (c stockCarrier) Set(key, value string) { c.WithProperty(key, value) }
func (c stockCarrier) Keys() []string        { return nil }

func stockLabels(operation, topic string) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.system", "rocketmq"),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", topic),
	}
}

func stockMessage(msg *primitive.Message) trace.SpanStartOption {
	keys := strings.Fields(msg.GetKeys())
	return trace.WithAttributes(
		attribute.String("messaging.client.id", "192.0.2.1@12345"),
		attribute.Int("messaging.message.body.size", len(msg.Body)),
		attribute.String("messaging.rocketmq.message.tag", msg.GetTags()),
		attribute.String("messaging.rocketmq.message.key", keys[0]),
		attribute.StringSlice("messaging.rocketmq.message.keys", keys),
	)
}

func stockPlace(id, broker string, queue int, offset int64, result attribute.KeyValue) []attribute.KeyValue {
	host, port, _ := net.SplitHostPort(broker)
	number, _ := strconv.Atoi(port)
	return []attribute.KeyValue{
		attribute.String("messaging.message.id", id),
		attribute.String("server.address", host),
		attribute.Int("server.port", number),
		attribute.String("messaging.destination.partition.id", strconv.Itoa(queue)),
		attribute.Int64("messaging.rocketmq.queue_offset", offset),
		result,
	}
}

func (s *stock) send(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msg, result := req.(*primitive.Message), reply.(*primitive.SendResult)
	client, _ := primitive.GetProducerCtx(ctx)
	labels, start := stockLabels("send", msg.Topic), time.Now()
	ctx, span := s.tracer.Start(ctx, "send "+msg.Topic, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(labels...), stockMessage(msg),
		trace.WithAttributes(attribute.String("messaging.rocketmq.producer_group", client.ProducerGroup)))
	defer span.End()
	s.propagator.Inject(ctx, stockCarrier{msg})
	if err := next(ctx, req, reply); err != nil {
		return err
	}
	span.SetAttributes(stockPlace(result.MsgID, client.BrokerAddr, result.MessageQueue.QueueId, result.QueueOffset,
		attribute.String("messaging.rocketmq.send_result", "SEND_OK"))...)
	if s.metered {
		set := metric.WithAttributes(labels...)
		s.sent.Add(ctx, 1, set)
		s.sendDuration.Record(ctx, time.Since(start).Seconds(), set)
	}
	return nil
}

func (s *stock) process(ctx context.Context, req, reply any, next primitive.Invoker) error {
	msg := req.([]*primitive.MessageExt)[0]
	client, _ := primitive.GetConsumerCtx(ctx)
	labels := append(stockLabels("process", msg.Topic), attribute.String("messaging.consumer.group.name", client.ConsumerGroup))
	start := time.Now()
	ctx = s.propagator.Extract(ctx, stockCarrier{&msg.Message})
	ctx, span := s.tracer.Start(ctx, "process "+msg.Topic, trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithLinks(trace.LinkFromContext(ctx)), trace.WithAttributes(labels...), stockMessage(&msg.Message),
		trace.WithAttributes(attribute.Int64("messaging.rocketmq.time_in_queue_ms", start.UnixMilli()-msg.StoreTimestamp)))
	defer span.End()
	err := next(ctx, req, reply)
	result := "CONSUME_SUCCESS"
	if reply.(*consumer.ConsumeResultHolder).ConsumeResult != consumer.ConsumeSuccess {
		result = "RECONSUME_LATER"
	}
	span.SetAttributes(stockPlace(msg.MsgId, msg.StoreHost, msg.Queue.QueueId, msg.QueueOffset,
		attribute.String("messaging.rocketmq.consume_result", result))...)
	if s.metered {
		set := metric.WithAttributes(labels...)
		s.consumed.Add(ctx, 1, set)
		s.inQueue.Record(ctx, start.Sub(time.UnixMilli(msg.StoreTimestamp)).Seconds(), set)
		s.processDuration.Record(ctx, time.Since(start).Seconds(), set)
	}
	return err
}
