package otelmq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/otlp"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const defaultQueueSize, minQueueSize = 16 << 20, 64 << 10

// exportConfig is the part of the configuration that concerns OTLP.
type exportConfig struct {
	collector otlp.Collector
	queueSize int
}

// WithEndpoint names the collector, in place of OTEL_EXPORTER_OTLP_ENDPOINT, such
// as "http://jaeger:4317". Unless something else chooses the protocol, port 4317
// means gRPC and 4318 HTTP; on any other, a path means HTTP. With no scheme it
// uses TLS, except on this host.
func WithEndpoint(endpoint string) Option {
	return Option{"WithEndpoint", false, func(c *config) (err error) {
		c.collector.Endpoint, err = otlp.ParseEndpoint("otelmq.WithEndpoint", endpoint)
		return err
	}}
}

var headerName, headerValue = regexp.MustCompile(`^[\w.-]+$`), regexp.MustCompile(`^[ -~]*$`)

// WithHeaders adds headers, such as a vendor's key, to every export of spans and
// of metrics. They take the place of OTEL_EXPORTER_OTLP_HEADERS.
func WithHeaders(headers map[string]string) Option {
	return Option{"WithHeaders", false, func(c *config) error {
		for name, value := range headers {
			// Either may hold a key, so the error quotes neither.
			if name, value = strings.TrimSpace(name), strings.TrimSpace(value); !headerName.MatchString(name) || !headerValue.MatchString(value) {
				return errors.New("a header's name may hold only letters, digits and ._-, and its value only printable ASCII")
			}
			if c.collector.Headers == nil {
				c.collector.Headers = map[string]string{}
			}
			c.collector.Headers[strings.ToLower(name)] = value
		}
		return nil
	}}
}

// WithGRPC exports by gRPC. Any opts go to the official client for spans, after
// all other settings, and do not apply to metrics. With them, an endpoint uses TLS
// unless it starts with http:// or something else asks for plain text. Two calls of
// Start share a connection only if they were given the same Option value.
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

// newMeterProvider returns nil unless metrics were asked for.
func newMeterProvider(ctx context.Context, c *config, res *resource.Resource) (*sdkmetric.MeterProvider, error) {
	exporterName := env.Choice("OTEL_METRICS_EXPORTER", "otlp", "none")
	asked := c.metrics || exporterName == "otlp" || env.Get(otlp.Metrics.Variable("ENDPOINT")) != ""
	if !asked || exporterName == "none" {
		return nil, nil
	}
	target, err := c.collector.Resolve(otlp.Metrics)
	if err != nil {
		report.Handle(fmt.Errorf("rocketmq-otel: no metrics will be exported: %w", err))
		return nil, nil
	}
	if c.collector.OptionsID != "" && env.Get(otlp.Metrics.Variable("ENDPOINT")) == "" {
		report.Handle(fmt.Errorf("rocketmq-otel: metrics go to %s without the options of WithGRPC or WithHTTP, which reach only spans; "+
			"otelmq.WithEndpoint, otelmq.WithHeaders and the variables reach both", target))
	}
	exporter, err := target.NewMetricExporter(ctx)
	if err != nil {
		return nil, fmt.Errorf("otelmq: setting up the export of metrics: %w", err)
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithResource(res), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter))), nil
}
