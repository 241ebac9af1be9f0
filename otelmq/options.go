package otelmq

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/otlp"
	"github.com/rocketmqotel/rocketmq-otel/internal/tracetopic"
)

const defaultQueueSize, minQueueSize = 16 << 20, 64 << 10

var errNil = errors.New("it was given nil")

type config struct {
	disabled  bool
	endpoint  *url.URL
	collector otlp.Collector
	clusters  []*tracetopic.Cluster
	queueSize int

	// Only Start uses the rest, whose options these name.
	startOnly   []string
	serviceName string
	attributes  []attribute.KeyValue
	sampler     sdktrace.Sampler
	hooks       []hooks.Option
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
// Metrics and native trace records do not depend on it.
func WithSampler(sampler sdktrace.Sampler) Option {
	return Option{"WithSampler", true, func(c *config) error {
		if c.sampler = sampler; sampler == nil {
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

// WithEndpoint names the collector, in place of OTEL_EXPORTER_OTLP_ENDPOINT, such
// as "http://jaeger:4317". Unless something else chooses the protocol, port 4317
// means gRPC and 4318 HTTP; on any other, a path means HTTP. With no scheme it
// uses TLS, except on this host.
func WithEndpoint(endpoint string) Option {
	return Option{"WithEndpoint", false, func(c *config) (err error) {
		c.endpoint, err = otlp.ParseEndpoint(endpoint)
		return err
	}}
}

// WithGRPC exports spans by gRPC, with the official client's options, except for
// its retries. If there are any, and no endpoint is set otherwise, that client's
// defaults hold, TLS included. Handles share a connection only if they were
// given the same Option value.
func WithGRPC(opts ...otlptracegrpc.Option) Option {
	return withProtocol(otlp.GRPC, opts, func(c *otlp.Collector) *[]otlptracegrpc.Option { return &c.GRPC })
}

// WithHTTP is [WithGRPC] for OTLP over HTTP, which always carries protobuf.
func WithHTTP(opts ...otlptracehttp.Option) Option {
	return withProtocol(otlp.HTTP, opts, func(c *otlp.Collector) *[]otlptracehttp.Option { return &c.HTTP })
}

var optionSets atomic.Uint64

func withProtocol[T comparable](protocol otlp.Protocol, opts []T, list func(*otlp.Collector) *[]T) Option {
	id := optionSets.Add(1)
	return Option{"With" + strings.ToUpper(string(protocol)), false, func(c *config) error {
		var none T
		if slices.Contains(opts, none) {
			return errNil
		}
		if c.collector.Protocol != "" && c.collector.Protocol != protocol {
			return errors.New("give WithGRPC or WithHTTP, not both")
		}
		c.collector.Protocol = protocol
		if len(opts) > 0 {
			*list(&c.collector) = append(*list(&c.collector), opts...)
			c.collector.OptionsID += fmt.Sprint(id, ",")
		}
		return nil
	}}
}

// WithQueueSize asks for a queue of that many bytes; the default is 16 MiB. The
// process has one queue, as large as the largest that a live handle asks for.
func WithQueueSize(bytes int) Option {
	return Option{"WithQueueSize", false, func(c *config) error {
		if c.queueSize = bytes; bytes < minQueueSize {
			return fmt.Errorf("%d is less than %d; the size is in bytes, not spans", bytes, minQueueSize)
		}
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
