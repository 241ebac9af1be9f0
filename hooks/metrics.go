package hooks

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.43.0/messagingconv"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

var (
	// The conventions' buckets, and two more at each end: a send in one data
	// centre takes a millisecond, and a handler may take a minute.
	durationBuckets = metric.WithExplicitBucketBoundaries(
		0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60)
	queueBuckets = metric.WithExplicitBucketBoundaries(
		0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21600)
)

type instruments struct {
	meter                                           metric.Meter
	sent, consumed, omittedFailures                 metric.Int64Counter
	redeliveries, duplicates, deadLetters           metric.Int64Counter
	operationDuration, processDuration, timeInQueue metric.Float64Histogram
}

func (m *instruments) init(provider metric.MeterProvider) {
	meter := provider.Meter(ScopeName, metric.WithInstrumentationVersion(Version), metric.WithSchemaURL(operation.SchemaURL))
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter("messaging.rocketmq."+name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	sent, err1 := messagingconv.NewClientSentMessages(meter)
	consumed, err2 := messagingconv.NewClientConsumedMessages(meter)
	operationDuration, err3 := messagingconv.NewClientOperationDuration(meter, durationBuckets)
	processDuration, err4 := messagingconv.NewProcessDuration(meter, durationBuckets)
	timeInQueue, err5 := meter.Float64Histogram("messaging.rocketmq.time_in_queue", queueBuckets, metric.WithUnit("s"),
		metric.WithDescription("Time from when a message could be consumed until it was."))

	m.meter, m.sent, m.consumed = meter, sent.Inst(), consumed.Inst()
	m.operationDuration, m.processDuration, m.timeInQueue = operationDuration.Inst(), processDuration.Inst(), timeInQueue
	m.redeliveries = counter("redeliveries", "{message}", "Messages delivered again after a failure.")
	m.duplicates = counter("duplicates", "{message}", "Messages delivered again after a success.")
	m.deadLetters = counter("dead_letters", "{message}", "Messages that failed for the last time.")
	m.omittedFailures = counter("failures.omitted", "{span}", "Failures in unsampled traces whose spans were not kept.")
	if err := errors.Join(append(errs, err1, err2, err3, err4, err5)...); err != nil {
		report.Handle(err)
	}
}

// measuresSends and measuresConsumes ask each instrument, because a view can drop any of them.

func (m *instruments) measuresSends(ctx context.Context) bool {
	return m.sent.Enabled(ctx) || m.operationDuration.Enabled(ctx) || m.omittedFailures.Enabled(ctx)
}

func (m *instruments) measuresConsumes(ctx context.Context) bool {
	return m.consumed.Enabled(ctx) || m.operationDuration.Enabled(ctx) || m.processDuration.Enabled(ctx) || m.timeInQueue.Enabled(ctx) ||
		m.redeliveries.Enabled(ctx) || m.duplicates.Enabled(ctx) || m.deadLetters.Enabled(ctx) || m.omittedFailures.Enabled(ctx)
}

// A series is a template's labels, as the instruments take them.
type series struct {
	built, started sync.Once
	labels
}

type labels struct {
	set    attribute.Set
	add    []metric.AddOption
	record []metric.RecordOption
}

func newLabels(attrs ...attribute.KeyValue) labels {
	set := attribute.NewSet(attrs...)
	option := metric.WithAttributeSet(set)
	return labels{set, []metric.AddOption{option}, []metric.RecordOption{option}}
}

// labels returns a measurement's attributes: the template's, and a failure's type.
func (t *template) labels(failure operation.Failure) *labels {
	if failure.Type != "" {
		return new(newLabels(append(t.Labels, operation.KeyErrorType.String(failure.Type))...)) // Labels is full, so this copies
	}
	t.series.built.Do(func() { t.series.labels = newLabels(slices.Clone(t.Labels)...) })
	return &t.series.labels
}

// These pass the span's context, from which the SDK takes exemplars.

func (s *operationSpan) count(counter metric.Int64Counter, n int, failure operation.Failure) {
	if s.metered {
		counter.Add(s.ctx, int64(n), s.template.labels(failure).add...)
	}
}

func (s *operationSpan) recordDuration(histogram metric.Float64Histogram, failure operation.Failure) {
	if s.metered {
		histogram.Record(s.ctx, time.Since(s.Start).Seconds(), s.template.labels(failure).record...)
	}
}

// count counts under the consumer's operation, also where the span is a deliver.
func (d *delivery) count(counter metric.Int64Counter) {
	if d.metered {
		counter.Add(d.ctx, 1, d.consumer.labels(operation.Failure{}).add...)
	}
}

// measureArrival measures a message as it reaches the application.
func (d *delivery) measureArrival() {
	if !d.metered {
		return
	}
	c, m := d.client, &d.client.metrics
	d.consumer.series.started.Do(func() { c.startSeries(d.consumer) })
	d.count(m.consumed)
	if d.Message.Reconsumed > 0 && !d.Message.FromDeadLetters {
		d.count(m.redeliveries)
	}
	if d.Message.QueuedAt > 0 {
		m.timeInQueue.Record(d.ctx, d.TimeInQueue().Seconds(), d.consumer.labels(operation.Failure{}).record...)
	}
}

// startSeries starts the counters of rare events at zero. Prometheus sees no
// increase in one whose first sample is 1.
func (c *client) startSeries(t *template) {
	m, ctx, labels := &c.metrics, context.Background(), t.labels(operation.Failure{})
	m.redeliveries.Add(ctx, 0, labels.add...)
	m.duplicates.Add(ctx, 0, labels.add...)
	if t.Kind != operation.Ack {
		c.addHandlerSeries(labels.set)
	}
	c.countDeadLetters(ctx, t, 0)
}

func (c *client) countDeadLetters(ctx context.Context, t *template, n int64) {
	if t.Kind == operation.Receive { // where only an ACK can dead-letter
		t = c.template(operation.Ack, t.Topic)
	}
	c.metrics.deadLetters.Add(ctx, n, t.labels(operation.Failure{}).add...)
}
