package hooks

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	otelpropagation "go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

type config struct {
	tracerProvider trace.TracerProvider
	meterProvider  metric.MeterProvider
	propagator     otelpropagation.TextMapPropagator
	filter         func(*primitive.Message) bool
	attributes     func(*primitive.Message) []attribute.KeyValue
	keepFailures   float64
	stuckAfter     time.Duration
	newTraceAfter  time.Duration
	linksOnly      bool
	withoutKeys    bool
	isolated       bool
}

// An Option configures [New]. One that is given nil keeps the default.
type Option func(*config)

// WithTracerProvider makes spans with provider in place of the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) {
		if provider != nil {
			c.tracerProvider = provider
		}
	}
}

// WithMeterProvider records metrics with provider in place of the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) {
		if provider != nil {
			c.meterProvider = provider
		}
	}
}

// WithPropagator carries context with propagator. The default is the global
// propagator, or W3C trace context and baggage if none is set.
func WithPropagator(propagator otelpropagation.TextMapPropagator) Option {
	return func(c *config) { c.propagator = propagator }
}

// WithFilter traces only the messages for which keep returns true. The others
// get no span, metric or trace record, but their context still passes through.
func WithFilter(keep func(*primitive.Message) bool) Option {
	return func(c *config) { c.filter = keep }
}

// WithAttributes adds what attributes returns to each span of one message, in place
// of any of ours with the same key. It is called as the span starts, also for one that
// is not sampled and may yet be kept. It does not affect metrics.
func WithAttributes(attributes func(*primitive.Message) []attribute.KeyValue) Option {
	return func(c *config) { c.attributes = attributes }
}

// WithLinksOnly keeps consumers out of the sender's trace: their spans link to
// the message's context and are not its children. Baggage still arrives.
func WithLinksOnly() Option {
	return func(c *config) { c.linksOnly = true }
}

// WithNewTraceAfter starts a new trace for a message that is consumed later than d
// after it was sent. That links to the sender's span, and is sampled if it was. Use it
// with tail sampling, which has judged the sender's trace by then. It is off by default.
func WithNewTraceAfter(d time.Duration) Option {
	return func(c *config) { c.newTraceAfter = d }
}

// WithoutKeys leaves messages' business keys and sharding keys out of spans and
// trace records, for when they are personal data.
func WithoutKeys() Option {
	return func(c *config) { c.withoutKeys = true }
}

// WithIsolatedClients makes the constructors give each client an instance name
// of its own, so that clients of one group, or of different clusters, can share
// a process. Each client then has its own connections. An instance name that
// you set stays as the prefix. A broadcast consumer's name is the same after a
// restart, because its offsets are stored under it.
func WithIsolatedClients() Option {
	return func(c *config) { c.isolated = true }
}

// WithKeepFailures exports up to perSecond spans a second that failed, dead-lettered,
// were duplicates or got stuck, although their trace was not sampled. Ten seconds'
// worth may come at once, and retries never use up what dead letters need. As many
// again may be retries that succeeded.
//
// Zero switches it off, which is the default of [New]; otelmq.Start sets 10. A
// provider of your own needs a parent-based sampler, or one that samples the spans
// which start with the attribute messaging.rocketmq.kept.
func WithKeepFailures(perSecond float64) Option {
	return func(c *config) { c.keepFailures = perSecond }
}

// WithStuckAfter exports a "stuck" span for a handler that has run this long, and
// again whenever its age has doubled. The default is a minute; zero switches it off.
func WithStuckAfter(d time.Duration) Option {
	return func(c *config) { c.stuckAfter = d }
}
