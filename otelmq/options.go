package otelmq

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/otlp"
	"github.com/rocketmqotel/rocketmq-otel/internal/tracetopic"
)

var errNil = errors.New("it was given nil")

type config struct {
	exportConfig
	disabled bool
	clusters []*tracetopic.Cluster

	// Only Start uses the rest, whose options these name.
	startOnly   []string
	serviceName string
	attributes  []attribute.KeyValue
	sampler     sdktrace.Sampler
	hooks       []hooks.Option
	processors  []sdktrace.SpanProcessor
	global      bool
	metrics     bool
}

// An Option configures [Start] or [NewSpanProcessor].
type Option struct {
	name      string
	startOnly bool
	apply     func(*config) error
}

func newConfig(opts []Option) (*config, error) {
	c := &config{queueSize: defaultQueueSize, disabled: env.Choice("OTEL_SDK_DISABLED", "true", "false") == "true"}
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if err := opt.apply(c); err != nil {
			return nil, fmt.Errorf("otelmq.%s: %w", opt.name, err)
		}
		if opt.startOnly {
			c.startOnly = append(c.startOnly, opt.name)
		}
	}
	if !c.disabled {
		otlp.ReportBadVariables()
	}
	return c, nil
}

// WithServiceName names the service in traces, in place of OTEL_SERVICE_NAME.
func WithServiceName(name string) Option {
	return Option{"WithServiceName", true, func(c *config) error {
		if c.serviceName = strings.TrimSpace(name); c.serviceName == "" {
			return errors.New("the name is empty")
		}
		return nil
	}}
}

// WithResource adds res's attributes to those that describe the service. Its
// schema URL is ignored, so it may be of any version.
func WithResource(res *resource.Resource) Option {
	return Option{"WithResource", true, func(c *config) error {
		if res == nil {
			return errNil
		}
		// Attributes, not a merge, which fails on two schema URLs.
		c.attributes = append(c.attributes, res.Attributes()...)
		return nil
	}}
}

// WithSampler decides which traces are exported, in place of OTEL_TRACES_SAMPLER.
// Metrics and native trace records do not depend on it, and failures are exported
// anyway; see [hooks.WithKeepFailures].
func WithSampler(sampler sdktrace.Sampler) Option {
	return Option{"WithSampler", true, func(c *config) error {
		if c.sampler = sampler; sampler == nil {
			return errNil
		}
		return nil
	}}
}

// WithSpanProcessor adds a processor to Start's provider, such as a second exporter
// or a redactor. It comes before the export by OTLP, sees every attribute that the
// collector gets, and is flushed and shut down with the rest.
func WithSpanProcessor(processor sdktrace.SpanProcessor) Option {
	return Option{"WithSpanProcessor", true, func(c *config) error {
		if c.processors = append(c.processors, processor); processor == nil {
			return errNil
		}
		return nil
	}}
}

// WithGlobal makes Start's providers and propagator the global ones, so that the
// application's other instrumentation joins the same traces.
func WithGlobal() Option {
	return Option{"WithGlobal", true, func(c *config) error {
		c.global = true
		return nil
	}}
}

// WithHooks passes options on to the hooks.
func WithHooks(opts ...hooks.Option) Option {
	return Option{"WithHooks", true, func(c *config) error {
		c.hooks = append(c.hooks, opts...)
		return nil
	}}
}

// WithMetrics exports metrics by OTLP too, as OTEL_METRICS_EXPORTER=otlp does.
// It is off by default because Jaeger and Tempo refuse them. Without it, metrics
// go to the global meter provider, or to the one given to the hooks.
func WithMetrics() Option {
	return Option{"WithMetrics", true, func(c *config) error {
		c.metrics = true
		return nil
	}}
}

// WithTraceTopic also writes RocketMQ's native trace records, for mqadmin and the
// RocketMQ dashboard. It takes the config that the client's WithTrace took, and
// replaces that option. Given more than once, a client's records go to the
// cluster whose name servers it uses, or else to the first.
func WithTraceTopic(traceConfig primitive.TraceConfig) Option {
	return Option{"WithTraceTopic", false, func(c *config) error {
		cluster, err := tracetopic.NewCluster(traceConfig)
		c.clusters = append(c.clusters, cluster)
		return err
	}}
}
