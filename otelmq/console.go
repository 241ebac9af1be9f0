package otelmq

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	consoleDelay     = 200 * time.Millisecond // short, because someone is watching for the span
	consoleQueueSize = 2048
)

var errConsoleSlow = errors.New("standard output cannot keep up; sample less, or export by OTLP")

// A console prints spans through the SDK's batch processor. That would drop in
// silence what its queue cannot take, so the console does the dropping.
type console struct {
	sdktrace.SpanProcessor
	queued  atomic.Int64
	dropped *report.Throttle
}

type consoleExporter struct {
	sdktrace.SpanExporter
	queued *atomic.Int64
}

func newConsole() (*console, error) {
	exporter, err := stdouttrace.New(stdouttrace.WithWriter(os.Stdout))
	if err != nil {
		return nil, err
	}
	c := &console{dropped: report.New("dropped {n} spans for the console")}
	c.SpanProcessor = sdktrace.NewBatchSpanProcessor(consoleExporter{exporter, &c.queued},
		sdktrace.WithBatchTimeout(consoleDelay), sdktrace.WithMaxQueueSize(consoleQueueSize))
	return c, nil
}

func (c *console) OnEnd(span sdktrace.ReadOnlySpan) {
	switch {
	case !span.SpanContext().IsSampled():
	case c.queued.Add(1) <= consoleQueueSize:
		c.SpanProcessor.OnEnd(span)
	default:
		c.queued.Add(-1)
		c.dropped.Add(1, errConsoleSlow)
	}
}

func (c *console) Shutdown(ctx context.Context) error {
	report.FlushAll(c.dropped)
	return c.SpanProcessor.Shutdown(ctx)
}

func (e consoleExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	defer e.queued.Add(int64(-len(spans)))
	return e.SpanExporter.ExportSpans(ctx, spans)
}
