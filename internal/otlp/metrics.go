package otlp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// maxMetricAttempts is small, as the next export usually has the same sums.
const maxMetricAttempts = 5

// A metricExporter keeps failures from the SDK's reader. That would pass them on
// with any credential that the collector repeats, and on a goroutine for which
// Shutdown waits.
type metricExporter struct {
	sdkmetric.Exporter
	conn      *connection
	closeIdle func()
	failures  *report.Throttle

	mu     sync.Mutex
	latest error
}

// NewMetricExporter returns the official exporter, with its failures retried
// and reported as those of spans are.
func (c Collector) NewMetricExporter(ctx context.Context) (sdkmetric.Exporter, error) {
	conn, err := c.metricsConnection()
	if err != nil {
		return nil, err
	}
	e := &metricExporter{
		conn:      conn,
		closeIdle: func() {},
		failures:  report.New(func(_ int, cause error) error { return fmt.Errorf("rocketmq-otel: %w", cause) }),
	}
	if conn.Protocol == GRPC {
		e.Exporter, err = otlpmetricgrpc.New(ctx, conn.grpcMetricOptions()...)
		return e, err
	}
	client, closeIdle := conn.httpClient()
	opts := []otlpmetrichttp.Option{otlpmetrichttp.WithEndpointURL(conn.url()), otlpmetrichttp.WithHTTPClient(client),
		otlpmetrichttp.WithTLSClientConfig(nil), otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig{})}
	if headers := conn.config.Traces.Headers; headers != nil {
		opts = append(opts, otlpmetrichttp.WithHeaders(headers))
	}
	if conn.config.Traces.Compression == compressionGzip {
		opts = append(opts, otlpmetrichttp.WithCompression(otlpmetrichttp.GzipCompression))
	}
	e.closeIdle = closeIdle
	e.Exporter, err = otlpmetrichttp.New(ctx, opts...)
	return e, err
}

func (c *connection) grpcMetricOptions() []otlpmetricgrpc.Option {
	s := c.config.Traces
	target, dialOptions := c.grpcDial()
	opts := []otlpmetricgrpc.Option{otlpmetricgrpc.WithEndpointURL(c.scheme() + "://"), otlpmetricgrpc.WithEndpoint(target),
		otlpmetricgrpc.WithDialOption(dialOptions...), otlpmetricgrpc.WithGRPCConn(c.config.GRPCConn),
		otlpmetricgrpc.WithServiceConfig(c.config.ServiceConfig), otlpmetricgrpc.WithTimeout(s.Timeout),
		otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig{})}
	if s.Headers != nil {
		opts = append(opts, otlpmetricgrpc.WithHeaders(s.Headers))
	}
	if s.GRPCCredentials != nil {
		opts = append(opts, otlpmetricgrpc.WithTLSCredentials(s.GRPCCredentials))
	}
	if s.Compression == compressionGzip {
		opts = append(opts, otlpmetricgrpc.WithCompressor("gzip"))
	}
	return opts
}

func (e *metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	err := e.exportWithRetries(ctx, metrics)
	if err != nil {
		err = fmt.Errorf("exporting metrics to %s: %w", e.conn, err)
		// Shutdown cancels an export that is under way, and then makes its own.
		if !errors.Is(ctx.Err(), context.Canceled) {
			e.failures.Mention(err)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = err
	return nil
}

func (e *metricExporter) exportWithRetries(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	for attempt := 1; ; attempt++ {
		result := e.conn.classify(e.Exporter.Export(ctx, metrics))
		pause := max(min(result.Wait, bounded.MaxWait), bounded.Backoff(attempt))
		deadline, hasDeadline := ctx.Deadline()
		if !result.Retry || attempt == maxMetricAttempts || hasDeadline && time.Until(deadline) < pause {
			return result.Err
		}
		select {
		case <-ctx.Done():
			return result.Err
		case <-time.After(pause):
		}
	}
}

// ForceFlush and Shutdown each follow an export, and return its failure.

func (e *metricExporter) ForceFlush(context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

func (e *metricExporter) Shutdown(ctx context.Context) error {
	defer e.closeIdle()
	return errors.Join(e.ForceFlush(ctx), e.Exporter.Shutdown(ctx))
}
