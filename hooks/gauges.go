package hooks

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// maxIdleSeries is the SDK's default limit on an instrument's series.
const maxIdleSeries = 2000

// handlerGauges read the running handlers at each collection, so that they cost a
// message nothing. The meter provider holds them, so they must not hold the hooks.
type handlerGauges struct {
	mu     sync.Mutex
	series map[attribute.Distinct]attribute.Set // which read 0 while no handler runs
}

// addHandlerSeries registers the gauges with the first, until the hooks are shut down or dropped.
func (h *Hooks) addHandlerSeries(labels attribute.Set) {
	g := h.gauges
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.series == nil {
		g.series = map[attribute.Distinct]attribute.Set{}
		closed := context.Background()
		if p := h.pipeline.Load(); p != nil {
			closed = p.Closed
		}
		runtime.AddCleanup(h, func(unregister func()) { unregister() }, g.register(closed, h.metrics.meter))
	}
	if len(g.series) < maxIdleSeries {
		g.series[labels.Equivalent()] = labels
	}
}

func (g *handlerGauges) register(closed context.Context, meter metric.Meter) (unregister func()) {
	active, err1 := meter.Int64ObservableUpDownCounter("messaging.rocketmq.process.active", metric.WithUnit("{handler}"),
		metric.WithDescription("Handlers that are running now."))
	oldest, err2 := meter.Float64ObservableGauge("messaging.rocketmq.process.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest running handler has run."))
	registration, err3 := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		if closed.Err() == nil {
			g.observe(o, active, oldest)
		}
		return nil
	}, active, oldest)
	if err := errors.Join(err1, err2, err3); err != nil {
		go report.Handle(err) // not while other handlers wait for this one
	}
	if registration == nil {
		return func() {}
	}
	stop := context.AfterFunc(closed, func() { _ = registration.Unregister() }) // nothing to do if it fails
	return func() {
		if stop() {
			_ = registration.Unregister()
		}
	}
}

// observe counts only its own hooks' handlers, as the SDK adds up what all hooks count.
// Of a gauge it keeps only one value, so each gives the age of the oldest in the process.
func (g *handlerGauges) observe(o metric.Observer, active metric.Int64Observable, oldest metric.Float64Observable) {
	g.mu.Lock()
	series := maps.Clone(g.series)
	g.mu.Unlock()
	counts, ages := map[attribute.Distinct]int64{}, map[attribute.Distinct]float64{}
	for handler, age := range inflight.Handlers() {
		k := handler.(*consume)
		labels := k.deliveries[0].consumer.labels(operation.Failure{}).set
		key := labels.Equivalent()
		if ages[key] = max(ages[key], age.Seconds()); k.client.gauges == g {
			series[key], counts[key] = labels, counts[key]+1
		}
	}
	for key, labels := range series {
		o.ObserveInt64(active, counts[key], metric.WithAttributeSet(labels))
		o.ObserveFloat64(oldest, ages[key], metric.WithAttributeSet(labels))
	}
}
