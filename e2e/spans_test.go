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
	waitLimit    = 90 * time.Second
	pollInterval = 50 * time.Millisecond
)

func startCollector(t *testing.T) *collector.Collector {
	t.Helper()
	otlp, err := collector.Start()
	require.NoError(t, err)
	t.Cleanup(func() { otlp.Close() })
	return otlp
}

// awaitSpans waits for a topic's spans of one kind, and requires that there are n.
func awaitSpans(t *testing.T, otlp *collector.Collector, topic string, kind tracepb.Span_SpanKind, n int) (found []collector.Span) {
	t.Helper()
	require.Eventually(t, func() bool {
		found = slices.DeleteFunc(slices.Clone(otlp.Spans()), func(s collector.Span) bool {
			return s.GetKind() != kind || s.Attr("messaging.destination.name") != topic
		})
		return len(found) >= n
	}, waitLimit, pollInterval, "fewer than %d of %s on %s", n, kind, topic)
	require.Len(t, found, n)
	return found
}

// requireSendAndProcess waits for the two spans of a topic's one message.
func requireSendAndProcess(t *testing.T, otlp *collector.Collector, topic string) (send, process collector.Span) {
	t.Helper()
	send = awaitSpans(t, otlp, topic, tracepb.Span_SPAN_KIND_PRODUCER, 1)[0]
	process = awaitSpans(t, otlp, topic, tracepb.Span_SPAN_KIND_CONSUMER, 1)[0]
	requireContinues(t, send, process)
	return send, process
}

// requireContinues requires that a message's consumer span is the child of its producer span.
func requireContinues(t *testing.T, send, process collector.Span) {
	t.Helper()
	require.Equal(t, send.GetTraceId(), process.GetTraceId(), "trace id")
	require.Equal(t, send.GetSpanId(), process.GetParentSpanId(), "the consumer's parent")
	require.NotEmpty(t, send.Attr("messaging.message.id"))
	require.Equal(t, send.Attr("messaging.message.id"), process.Attr("messaging.message.id"))
}
