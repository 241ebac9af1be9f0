package otelmq_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A userProcessor calls onStart, counts its flushes and shutdowns, and fails them with err.
type userProcessor struct {
	onStart            func(context.Context, sdktrace.ReadWriteSpan)
	err                error
	flushes, shutdowns atomic.Int32
}

func (p *userProcessor) OnStart(parent context.Context, span sdktrace.ReadWriteSpan) {
	if p.onStart != nil {
		p.onStart(parent, span)
	}
}

func (*userProcessor) OnEnd(sdktrace.ReadOnlySpan) {}

func (p *userProcessor) ForceFlush(context.Context) error {
	p.flushes.Add(1)
	return p.err
}

func (p *userProcessor) Shutdown(context.Context) error {
	p.shutdowns.Add(1)
	return p.err
}

var customerAttribute = hooks.WithAttributes(func(msg *primitive.Message) []attribute.KeyValue {
	return []attribute.KeyValue{attribute.String("customer", msg.GetProperty("customer"))}
})

func attributeText(attrs []*commonpb.KeyValue, replace *strings.Replacer) (all []string) {
	for _, kv := range attrs {
		if key := kv.GetKey(); slices.Contains([]string{"messaging.message.id", "messaging.client.id", "server.port", "messaging.rocketmq.time_in_queue_ms"}, key) {
			all = append(all, key)
		} else {
			all = append(all, replace.Replace(key+"="+collector.Attr([]*commonpb.KeyValue{kv}, key)))
		}
	}
	return slices.Sorted(slices.Values(all))
}

// spanText describes h's spans without what differs between any two runs.
func spanText(h *harness.Harness) (all []string) {
	spans, names := h.Exported(), map[string]string{}
	replace := strings.NewReplacer(h.Topic, "T", h.Group, "G")
	for _, span := range spans {
		names[span.ID()] = replace.Replace(span.GetName())
	}
	for _, span := range spans {
		text := fmt.Sprintln(names[span.ID()], span.GetKind(), "under", names[span.Parent()], span.GetFlags(), span.Scope.GetScope().GetName(),
			span.GetStatus().GetCode(), span.GetStatus().GetMessage(), attributeText(span.GetAttributes(), replace))
		var links, events []string
		for i, link := range span.GetLinks() {
			links = append(links, fmt.Sprint(names[span.Linked()[i]], attributeText(link.GetAttributes(), replace)))
		}
		for _, event := range span.GetEvents() {
			events = append(events, fmt.Sprint(event.GetName(), attributeText(event.GetAttributes(), replace)))
		}
		all = append(all, fmt.Sprintln(text, "links", links, "events", events))
	}
	return slices.Sorted(slices.Values(all))
}

// consumeAndFail sends a batch of two, whose handler does work and then dead-letters both.
func consumeAndFail(ctx context.Context, h *harness.Harness, batchSize int, work func(context.Context)) {
	message := func() *primitive.Message {
		return h.Message("KEYS", "alice@example.com order-1", "TAGS", "paid", "customer", "alice@example.com")
	}
	h.Send(ctx, h.Producer(), message(), message())
	handled := make(chan struct{}, 2)
	h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			work(h.Tel.Extract(ctx, &msg.Message))
			handled <- struct{}{}
		}
		return consumer.ConsumeRetryLater, errors.New("no stock")
	}, consumer.WithMaxReconsumeTimes(0), consumer.WithConsumeMessageBatchMaxSize(batchSize))
	harness.Next(h, handled)
	harness.Next(h, handled)
	require.NoError(h, h.Tel.Drain(h.Context()))
}

func TestSecondProcessorChangesNoSpan(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]func(context.Context, trace.Span){
		"nothing": func(context.Context, trace.Span) {},
		"adds to its span": func(_ context.Context, span trace.Span) {
			span.SetAttributes(attribute.Int("items", 3))
			span.AddEvent("checked", trace.WithAttributes(attribute.Bool("ok", false)))
			span.RecordError(errors.New("first try"))
			span.AddLink(trace.Link{SpanContext: span.SpanContext()})
			span.SetName("renamed")
		},
		"explains its failure": func(_ context.Context, span trace.Span) {
			span.SetAttributes(attribute.String("error.type", "out_of_stock"))
			span.SetStatus(codes.Error, "the shelf is empty")
		},
		"calls it fine": func(_ context.Context, span trace.Span) { span.SetStatus(codes.Ok, "") },
		"replaces an attribute of ours": func(_ context.Context, span trace.Span) {
			span.SetAttributes(attribute.String("messaging.rocketmq.message.key", "hidden"))
		},
		"replaces one of WithAttributes": func(_ context.Context, span trace.Span) {
			span.SetAttributes(attribute.String("customer", "hidden"))
		},
		"uses its span's provider": func(ctx context.Context, span trace.Span) {
			_, child := span.TracerProvider().Tracer("database").Start(ctx, "query")
			child.End()
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				for _, batchSize := range []int{1, 2} {
					custom := otelmq.WithHooks(customerAttribute)
					direct, processed := harness.New(t, way, custom), harness.New(t, way, custom, otelmq.WithSpanProcessor(new(userProcessor)))
					for _, h := range []*harness.Harness{direct, processed} {
						consumeAndFail(t.Context(), h, batchSize, func(ctx context.Context) { work(ctx, trace.SpanFromContext(ctx)) })
					}
					require.GreaterOrEqual(t, len(direct.Exported()), 5)
					assert.Equal(t, spanText(direct), spanText(processed))
				}
			})
		})
	}
}

func TestSecondExporterGetsWhatTheCollectorGets(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		second := harness.Collector(t)
		exporter, err := otlptracegrpc.New(t.Context(), otlptracegrpc.WithEndpointURL(second.GRPCURL()))
		require.NoError(t, err)
		h := harness.New(t, way, otelmq.WithHooks(customerAttribute),
			otelmq.WithSpanProcessor(sdktrace.NewBatchSpanProcessor(exporter, sdktrace.WithBatchTimeout(time.Hour))))
		copied := h.With(func(o *harness.Harness) { o.Collector = second })
		consumeAndFail(t.Context(), h, 2, func(context.Context) {})
		require.Len(t, h.Exported(), 6)
		assert.Equal(t, spanText(h), spanText(copied), "after Flush")

		h.Send(t.Context(), h.With(func(o *harness.Harness) { o.Group += "-other" }).Producer(), primitive.NewMessage(h.Cluster.Topic(t), []byte("last")))
		require.NoError(t, h.Tel.Shutdown(patiently(t)))
		require.Len(t, second.Spans(), 7, "after Shutdown")
		assert.Equal(t, h.Collector.Spans()[6].GetSpanId(), second.Spans()[6].GetSpanId())
	})
}

// redactAddresses replaces each attribute that holds an address.
func redactAddresses(_ context.Context, span sdktrace.ReadWriteSpan) {
	for _, kv := range span.Attributes() {
		if strings.Contains(kv.Value.String(), "@example.com") {
			span.SetAttributes(kv.Key.String("redacted"))
		}
	}
}

func TestRedactorReachesTheCollector(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]otelmq.Option{
		"sampled":        nil,
		"kept":           {otelmq.WithSampler(sdktrace.TraceIDRatioBased(0))},
		"WithAttributes": {otelmq.WithHooks(customerAttribute)},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				for _, batchSize := range []int{1, 2} {
					h := harness.New(t, way, append(slices.Clip(opts), otelmq.WithHooks(hooks.WithStuckAfter(time.Millisecond)),
						otelmq.WithSpanProcessor(&userProcessor{onStart: redactAddresses}))...)
					consumeAndFail(t.Context(), h, batchSize, func(context.Context) {
						assert.Eventually(t, func() bool { return strings.Contains(fmt.Sprint(spanText(h)), "stuck T") }, harness.Patience, time.Millisecond)
					})
					text := fmt.Sprint(spanText(h))
					assert.Contains(t, text, "messaging.rocketmq.message.key=redacted")
					assert.NotContains(t, text, "alice")
				}
			})
		})
	}
}

func TestBaggageProcessorSeesEachMessagesBaggage(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := harness.New(t, way, otelmq.WithSpanProcessor(&userProcessor{onStart: func(parent context.Context, span sdktrace.ReadWriteSpan) {
			span.SetAttributes(attribute.String("tenant", baggage.FromContext(parent).Member("tenant").Value()))
		}}))
		bag, err := baggage.Parse("tenant=a")
		require.NoError(t, err)
		consumeAndFail(baggage.ContextWithBaggage(t.Context(), bag), h, 1, func(context.Context) {})
		require.Len(t, h.Exported(), 5)
		for _, span := range h.Exported() {
			span.Has(t, "tenant", "a")
		}
	})
}

func TestProcessorsAreFlushedAndShutDownWithTheRest(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var order []string
	named := func(name string, err error) *userProcessor {
		return &userProcessor{err: err, onStart: func(context.Context, sdktrace.ReadWriteSpan) {
			mu.Lock()
			defer mu.Unlock()
			order = append(order, name)
		}}
	}
	failure := errors.New("the second exporter is down")
	failing, healthy := named("first", failure), named("second", nil)
	p := byGRPC.start(t, otelmq.WithSpanProcessor(failing), otelmq.WithSpanProcessor(healthy))
	require.ErrorIs(t, p.export(1), failure)
	assert.Equal(t, []string{"first", "second"}, order)
	assert.EqualValues(t, 1, healthy.flushes.Load())

	endSpans(p.TracerProvider(), 1)
	require.ErrorIs(t, p.Shutdown(patiently(t)), failure)
	require.NoError(t, p.Shutdown(patiently(t)))
	assert.EqualValues(t, 1, failing.shutdowns.Load())
	assert.EqualValues(t, 1, healthy.shutdowns.Load())
	assert.Len(t, p.sink.Spans(), 2, "a failing processor costs the collector nothing")
}

func TestProcessorGetsSpansWithOTLPOff(t *testing.T) {
	setOTEL(t, "TRACES_EXPORTER=none")
	recorder := tracetest.NewSpanRecorder()
	h := harness.New(t, harness.Option, otelmq.WithSpanProcessor(recorder))
	consumeAndFail(t.Context(), h, 1, func(context.Context) {})
	assert.Len(t, recorder.Ended(), 5)
	assert.Empty(t, h.Exported())
}

func TestNilProcessorIsAnError(t *testing.T) {
	t.Parallel()
	_, err := otelmq.Start(t.Context(), otelmq.WithEndpoint(harness.Collector(t).GRPCURL()), otelmq.WithSpanProcessor(nil))
	assert.ErrorContains(t, err, "WithSpanProcessor: it was given nil")
}

func TestRedactorSeesAMessageWhoseSenderWasNotSampled(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Option, otelmq.WithSampler(sdktrace.AlwaysSample()), otelmq.WithSpanProcessor(&userProcessor{onStart: redactAddresses}))
	p := h.With(func(o *harness.Harness) { o.Way = harness.Untraced }).Producer()
	h.Send(t.Context(), p, h.Message("KEYS", "alice@example.com", "traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"))
	h.Consume()
	h.Span("process").Has(t, "r.message.key", "redacted", "r.message.keys", "redacted")
}
