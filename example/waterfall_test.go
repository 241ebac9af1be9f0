package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
)

func TestWaterfallScalesOneTrace(t *testing.T) {
	span := func(id trace.TraceID, name, parent string, fromMs, toMs uint64) collector.Span {
		return collector.Span{Service: "shop", Span: &tracepb.Span{
			TraceId: id[:], Name: name, SpanId: []byte(name), ParentSpanId: []byte(parent),
			StartTimeUnixNano: fromMs * 1e6, EndTimeUnixNano: toMs * 1e6,
		}}
	}
	id := trace.TraceID{1}
	spans := []collector.Span{
		span(id, "late", "root", 119, 124),
		span(trace.TraceID{2}, "other", "", 0, 900),
		span(id, "instant", "root", 103, 103),
		span(id, "root", "", 100, 112),
	}

	assert.Equal(t, ""+
		"  shop    root                                   12.0 ms |████████████            |\n"+
		"  shop      instant                               0.0 ms |  █                     |\n"+
		"  shop      late                                  5.0 ms |                  ██████|\n",
		waterfall(spans, id))
}
