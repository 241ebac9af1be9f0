package otelmq

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	meterName = "github.com/rocketmqotel/rocketmq-otel/otelmq"

	keyDestination attribute.Key = "otelmq.destination"
	keyOutcome     attribute.Key = "otelmq.outcome"
)

// Stats says what became of the spans that were to be exported. At every moment, Ended is
// the sum of the other four.
type Stats struct {
	Ended    uint64
	Exported uint64 // accepted by the destination
	Dropped  uint64 // found the queue full, or came after Shutdown
	Failed   uint64 // refused, or abandoned by Shutdown
	Pending  uint64 // queued or in flight
}

// Stats counts the processor's spans.
func (p *SpanProcessor) Stats() Stats { return p.sum(true) }

// TraceTopicStats counts the processor's native trace records. A consume's two
// records count as one.
func (p *SpanProcessor) TraceTopicStats() Stats { return p.sum(false) }

func (p *SpanProcessor) sum(spans bool) (s Stats) {
	p.operations.buffer.flush()
	for _, q := range p.queues {
		if (q.Handle == p.operations.spans) == spans {
			c := q.Counts()
			s = Stats{s.Ended + c.Offered, s.Exported + c.Sent, s.Dropped + c.Dropped, s.Failed + c.Failed, s.Pending + c.Pending}
		}
	}
	return s
}

// observe publishes the counts as metrics, until unobserve is called.
func (p *SpanProcessor) observe(provider metric.MeterProvider) {
	if len(p.queues) == 0 {
		return
	}
	meter := provider.Meter(meterName, metric.WithInstrumentationVersion(hooks.Version))
	settled, err1 := meter.Int64ObservableCounter("otelmq.spans", metric.WithUnit("{span}"),
		metric.WithDescription("Spans or trace records that have left the queue, or never entered it."))
	pending, err2 := meter.Int64ObservableUpDownCounter("otelmq.spans.pending", metric.WithUnit("{span}"),
		metric.WithDescription("Spans or trace records that are queued or in flight."))
	size, err3 := meter.Int64ObservableGauge("otelmq.queue.size", metric.WithUnit("By"),
		metric.WithDescription("What the process's queue holds."))
	capacity, err4 := meter.Int64ObservableGauge("otelmq.queue.capacity", metric.WithUnit("By"),
		metric.WithDescription("What the process's queue may hold."))

	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		observe := func(destination string, s Stats) {
			to := keyDestination.String(destination)
			o.ObserveInt64(pending, int64(s.Pending), metric.WithAttributes(to))
			for outcome, n := range map[string]uint64{"exported": s.Exported, "dropped": s.Dropped, "failed": s.Failed} {
				o.ObserveInt64(settled, int64(n), metric.WithAttributes(to, keyOutcome.String(outcome)))
			}
		}
		if p.operations.spans != nil {
			observe("otlp", p.Stats())
		}
		if p.operations.recorder != nil {
			observe("trace_topic", p.TraceTopicStats())
		}
		used, budget := bounded.Usage()
		o.ObserveInt64(size, int64(used))
		o.ObserveInt64(capacity, int64(max(budget, p.queueSize))) // in the last export, no handle may be left
		return nil
	}, settled, pending, size, capacity)

	if err := errors.Join(err1, err2, err3, err4, err); err != nil {
		report.Handle(err)
	}
	if registration != nil {
		p.unobserve = sync.OnceFunc(func() { _ = registration.Unregister() }) // nothing to do if it fails
	}
}
