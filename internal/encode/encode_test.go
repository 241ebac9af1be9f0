package encode_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/rocketmqotel/rocketmq-otel/internal/encode"
)

func TestRandomSpansDecodeAsTheStockExportersDo(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			requireSame(t, generator{rand.New(rand.NewPCG(seed, 0))}.spans())
		})
	}
}

// Each nested length crosses a varint's boundary at a slightly different size.
func TestEveryLengthNearAVarintBoundary(t *testing.T) {
	for _, sizes := range [][2]int{{0, 140}, {1<<14 - 120, 1<<14 + 2}, {1<<21 - 1, 1<<21 + 1}} {
		var spans tracetest.SpanStubs
		for size := sizes[0]; size < sizes[1]; size++ {
			text := strings.Repeat("x", size)
			attrs := []attribute.KeyValue{attribute.String("k", text)}
			spans = append(spans, tracetest.SpanStub{Attributes: attrs})
			if size < 1<<20 {
				spans = append(spans, tracetest.SpanStub{Name: text}, tracetest.SpanStub{
					Attributes: []attribute.KeyValue{attribute.StringSlice("k", []string{text}), attribute.Map("k", attrs...)},
					Events:     []sdktrace.Event{{Attributes: attrs}},
					Links:      []sdktrace.Link{{Attributes: attrs}},
					Status:     sdktrace.Status{Description: text[:min(size, 4096)]},
				})
			}
		}
		for i := range spans {
			spans[i].Resource, spans[i].InstrumentationScope.Name = resource.Empty(), "scope"
		}
		requireSame(t, spans)
	}
}

func requireSame(t *testing.T, stubs tracetest.SpanStubs) {
	for i := range stubs {
		stubs[i].SpanContext = stubs[i].SpanContext.WithSpanID(trace.SpanID{1, byte(i >> 8), byte(i)})
	}
	spans := stubs.Snapshots()
	stock := new(capture)
	require.NoError(t, otlptrace.NewUnstarted(stock).ExportSpans(t.Context(), spans))

	var origins encode.Origins
	byLabel := map[string][]byte{}
	for _, s := range spans {
		label := origins.Label(s.Resource(), s.InstrumentationScope())
		byLabel[label] = encode.AppendSpan(byLabel[label], s)
	}
	var ours []*tracepb.ResourceSpans
	for label, spans := range byLabel {
		ours = append(ours, encode.ResourceSpans(label, spans))
	}

	want, got := receive(t, stock.request), receive(t, ours)
	require.Equal(t, len(spans), len(got))
	for id, span := range want {
		if !proto.Equal(span, got[id]) {
			t.Fatalf("stock: %.3000v\nours:  %.3000v", span, got[id])
		}
	}
}

// receive decodes a request from its bytes, and returns each span alone with its
// scope and resource, by id: how spans are grouped means nothing.
func receive(t *testing.T, request []*tracepb.ResourceSpans) map[string]*tracepb.ResourceSpans {
	wire, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: request})
	require.NoError(t, err)
	var data tracepb.TracesData
	require.NoError(t, proto.Unmarshal(wire, &data))
	spans := map[string]*tracepb.ResourceSpans{}
	for _, rs := range data.ResourceSpans {
		for _, ss := range rs.ScopeSpans {
			for _, s := range ss.Spans {
				require.Nil(t, spans[string(s.SpanId)], "a span came twice")
				spans[string(s.SpanId)] = &tracepb.ResourceSpans{Resource: rs.Resource, SchemaUrl: rs.SchemaUrl,
					ScopeSpans: []*tracepb.ScopeSpans{{Scope: ss.Scope, SchemaUrl: ss.SchemaUrl, Spans: []*tracepb.Span{s}}}}
			}
		}
	}
	return spans
}

type capture struct {
	otlptrace.Client
	request []*tracepb.ResourceSpans
}

func (c *capture) UploadTraces(_ context.Context, request []*tracepb.ResourceSpans) error {
	c.request = request
	return nil
}

type generator struct{ *rand.Rand }

func oneOf[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func some[T any](g generator, most int, one func() T) (list []T) {
	for range g.IntN(most + 1) {
		list = append(list, one())
	}
	return list
}

func (g generator) spans() (spans tracetest.SpanStubs) {
	var resources []*resource.Resource
	var scopes []instrumentation.Scope
	for i := range 3 {
		// The stock exporter tells resources apart by their attributes alone.
		resources = append(resources, resource.NewWithAttributes(g.text(), append(g.attributes(1), attribute.Int("n", i))...))
		scopes = append(scopes, instrumentation.Scope{
			Name: "scope" + g.text(), Version: g.text(), SchemaURL: g.text(), Attributes: attribute.NewSet(g.attributes(1)...),
		})
	}
	for range 1 + g.IntN(8) {
		spans = append(spans, tracetest.SpanStub{
			Name: g.text(), SpanContext: g.context(), Parent: oneOf(g, g.context(), trace.SpanContext{}),
			SpanKind: trace.SpanKind(g.IntN(6)), StartTime: g.time(), EndTime: g.time(),
			Attributes: g.attributes(3),
			Events: some(g, 2, func() sdktrace.Event {
				return sdktrace.Event{Name: g.text(), Time: g.time(), Attributes: g.attributes(1), DroppedAttributeCount: g.count()}
			}),
			Links: some(g, 2, func() sdktrace.Link {
				return sdktrace.Link{SpanContext: g.context(), Attributes: g.attributes(1), DroppedAttributeCount: g.count()}
			}),
			Status:            sdktrace.Status{Code: codes.Code(g.IntN(3)), Description: g.text()},
			DroppedAttributes: g.count(), DroppedEvents: g.count(), DroppedLinks: g.count(),
			Resource: oneOf(g, resources...), InstrumentationScope: oneOf(g, scopes...),
		})
	}
	return spans
}

func (g generator) text() string {
	piece := func() string {
		return oneOf(g, "a", "order", "\x00", "订单", "😀", "\uFFFD", strings.Repeat("x", 50+g.IntN(80)))
	}
	pieces := some(g, 3, piece)
	if g.IntN(5) == 0 {
		pieces = append(pieces, oneOf(g, "\xff", "\xff\xfe", "\xe8\xae", "\x80", "\xed\xa0\x80"), oneOf(g, "", piece()))
	}
	return strings.Join(pieces, "")
}

func (g generator) count() int { return oneOf(g, 0, 0, 1, 127, 128, -1, math.MaxInt) }
func (g generator) bool() bool { return g.IntN(2) == 0 }

func (g generator) int() int64 {
	return oneOf(g, 0, -1, 127, 128, math.MinInt64, math.MaxInt64, g.Int64())
}

func (g generator) float() float64 { return oneOf(g, 0, math.Inf(-1), math.NaN(), g.NormFloat64()) }

func (g generator) time() time.Time {
	return oneOf(g, time.Time{}, time.Unix(-1, 0), time.Unix(0, 0), time.Unix(0, g.Int64()))
}

func (g generator) context() trace.SpanContext {
	state, _ := trace.ParseTraceState(oneOf(g, "", "a=1", "a=1,b@c="+strings.Repeat("x", 130)))
	return trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{byte(g.Uint32()), 15: byte(g.Uint32())}, SpanID: trace.SpanID{byte(g.Uint32()), 7: byte(g.Uint32())},
		TraceFlags: trace.TraceFlags(g.Uint32()), TraceState: state, Remote: g.bool(),
	})
}

func (g generator) attributes(depth int) []attribute.KeyValue {
	return some(g, 5, func() attribute.KeyValue {
		return attribute.KeyValue{Key: attribute.Key(g.text()), Value: g.value(depth)}
	})
}

func (g generator) value(depth int) attribute.Value {
	kinds := []func() attribute.Value{
		func() attribute.Value { return attribute.Value{} },
		func() attribute.Value { return attribute.StringValue(g.text()) },
		func() attribute.Value { return attribute.BoolValue(g.bool()) },
		func() attribute.Value { return attribute.Int64Value(g.int()) },
		func() attribute.Value { return attribute.Float64Value(g.float()) },
		func() attribute.Value { return attribute.ByteSliceValue([]byte(g.text())) },
		func() attribute.Value { return attribute.StringSliceValue(some(g, 3, g.text)) },
		func() attribute.Value { return attribute.BoolSliceValue(some(g, 3, g.bool)) },
		func() attribute.Value { return attribute.Int64SliceValue(some(g, 20, g.int)) },
		func() attribute.Value { return attribute.Float64SliceValue(some(g, 3, g.float)) },
	}
	if depth > 0 {
		kinds = append(kinds,
			func() attribute.Value { return attribute.MapValue(g.attributes(depth - 1)...) },
			func() attribute.Value {
				return attribute.SliceValue(some(g, 3, func() attribute.Value { return g.value(depth - 1) })...)
			})
	}
	return oneOf(g, kinds...)()
}
