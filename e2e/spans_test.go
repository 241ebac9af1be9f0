package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
)

// Waits end as soon as their condition holds; the limit is for a busy machine.
const (
	patience = 90 * time.Second
	tick     = 50 * time.Millisecond
)

func startSink(t *testing.T) *collector.Collector {
	t.Helper()
	sink, err := collector.Start()
	require.NoError(t, err)
	t.Cleanup(func() { sink.Close() })
	return sink
}

// requireHop waits for the two spans of a topic's one message, and requires
// that the consumer's continues the producer's trace.
func requireHop(t *testing.T, sink *collector.Collector, topic string) (send, process collector.Span) {
	t.Helper()
	await := func(kind tracepb.Span_SpanKind) collector.Span {
		var found []collector.Span
		require.Eventually(t, func() bool {
			found = slices.DeleteFunc(slices.Clone(sink.Spans()), func(s collector.Span) bool {
				return s.GetKind() != kind || s.Attr("messaging.destination.name") != topic
			})
			return len(found) > 0
		}, patience, tick, "no %s on %s", kind, topic)
		require.Len(t, found, 1)
		return found[0]
	}
	send, process = await(tracepb.Span_SPAN_KIND_PRODUCER), await(tracepb.Span_SPAN_KIND_CONSUMER)

	require.Equal(t, send.GetTraceId(), process.GetTraceId(), "trace id")
	require.Equal(t, send.GetSpanId(), process.GetParentSpanId(), "the consumer's parent")
	require.NotEmpty(t, send.Attr("messaging.message.id"))
	require.Equal(t, send.Attr("messaging.message.id"), process.Attr("messaging.message.id"))
	return send, process
}
