package otelmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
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
		if c.collector.Endpoint, err = otlp.ParseEndpoint(endpoint); err == nil && c.collector.Endpoint.HasCredentials {
			report.Handle(fmt.Errorf("rocketmq-otel: ignoring a part of otelmq.WithEndpoint: %w", otlp.ErrCredentialsInURL))
		}
		return err
	}}
}

// WithGRPC exports spans by gRPC, with the official client's options, except for
// its retries. If there are any, and no endpoint is set otherwise, that client's
// defaults hold, TLS included. They also apply to metrics that go to the same
// collector. Handles share a connection only if they were given the same Option value.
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

// spanDestination returns where spans go by OTLP, and its name in reports, such
// as "spans for http://localhost:4317 (gRPC)".
func (c *exportConfig) spanDestination(ctx context.Context) (name string, _ bounded.Destination) {
	name, destination := c.collector.Destination(ctx)
	return "spans for " + name, destination
}

// newMeterProvider returns nil unless metrics were asked for.
func newMeterProvider(ctx context.Context, c *config, res *resource.Resource) (*sdkmetric.MeterProvider, error) {
	exporterName := env.Choice("OTEL_METRICS_EXPORTER", "otlp", "none")
	asked := c.metrics || exporterName == "otlp" || env.Get(otlp.Metrics.Variable("ENDPOINT")) != ""
	if !asked || exporterName == "none" {
		return nil, nil
	}
	exporter, err := c.collector.NewMetricExporter(ctx)
	if err != nil {
		return nil, fmt.Errorf("otelmq: setting up the export of metrics: %w", err)
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithResource(res), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter))), nil
}

// reportIgnoredVariables reports the standard variables that are set and have no effect.
func reportIgnoredVariables(c *config) {
	if c.disabled {
		return
	}
	ignore := func(why error, prefixes ...string) {
		for _, prefix := range prefixes {
			for _, variable := range env.WithPrefix(prefix) {
				if !strings.EqualFold(env.Get(variable), "none") {
					env.Ignore(variable, why)
				}
			}
		}
	}
	otlp.ReportIgnoredVariables()
	// The console exporter is the one that uses the SDK's batch processor.
	if !slices.Contains(env.List("OTEL_TRACES_EXPORTER"), "console") {
		ignore(errors.New("spans wait in a queue that otelmq.WithQueueSize bounds in bytes, and leave within a second"), "OTEL_BSP_")
	}
	ignore(errors.New("no configuration file is read; use options or the other OTEL_* variables"), "OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE")
	ignore(errors.New("this library has no such exporter; use OTLP"), "OTEL_EXPORTER_JAEGER_", "OTEL_EXPORTER_ZIPKIN_", "OTEL_EXPORTER_PROMETHEUS_")
	ignore(errors.New("every report is made; filter them with otel.SetErrorHandler"), "OTEL_LOG_LEVEL")
	ignore(errors.New("describe the service with OTEL_RESOURCE_ATTRIBUTES"), "OTEL_ENTITIES")
	ignore(otlp.ErrNoLogs, "OTEL_LOGS_EXPORTER", "OTEL_BLRP_", "OTEL_LOGRECORD_")
}
