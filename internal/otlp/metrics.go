package otlp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// A metricExporter keeps failures from the SDK's reader. That would pass them on
// with any credential that the collector repeats, and on a goroutine for which
// Shutdown waits.
type metricExporter struct {
	sdkmetric.Exporter // the first, which chooses temporality and aggregation
	target             *Target
	variables          string
	failures           *report.Throttle

	latest atomic.Pointer[error]

	mu      sync.Mutex
	current sdkmetric.Exporter
	own     *http.Client // nil unless current uses our transport
}

// NewMetricExporter returns the official exporter, with its failures reported as those of spans are.
func (t *Target) NewMetricExporter(ctx context.Context) (_ sdkmetric.Exporter, err error) {
	e := &metricExporter{target: t, variables: variables(), own: t.httpClient(), failures: report.New("exporting metrics to " + t.String())}
	e.Exporter, err = t.newMetricExporter(ctx, e.own)
	e.current = e.Exporter
	e.latest.Store(new(error))
	return e, err
}

func (t *Target) newMetricExporter(ctx context.Context, own *http.Client) (sdkmetric.Exporter, error) {
	if t.Protocol == GRPC {
		opts := []otlpmetricgrpc.Option{
			otlpmetricgrpc.WithEndpointURL(t.scheme + "://"), otlpmetricgrpc.WithEndpoint(t.address),
			otlpmetricgrpc.WithDialOption(quickReconnect), otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig(t.retryUntilTimeout())),
		}
		if t.headers != nil {
			opts = append(opts, otlpmetricgrpc.WithHeaders(t.headers))
		}
		return otlpmetricgrpc.New(ctx, opts...)
	}
	opts := []otlpmetrichttp.Option{
		otlpmetrichttp.WithEndpointURL(t.Origin + t.Path), otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig(t.retryUntilTimeout())),
	}
	if own != nil {
		opts = append(opts, otlpmetrichttp.WithHTTPClient(own), otlpmetrichttp.WithTLSClientConfig(nil))
	}
	if t.headers != nil {
		opts = append(opts, otlpmetrichttp.WithHeaders(t.headers))
	}
	return otlpmetrichttp.New(ctx, opts...)
}

func (e *metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	result := e.target.export(ctx, e.own != nil, func(ctx context.Context) error { return e.current.Export(ctx, metrics) })
	e.latest.Store(&result.Err)
	// Shutdown cancels an export that is under way, and then makes its own.
	if result.Err == nil || errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	if e.failures.Mention(result.Err); result.Retry && variables() == e.variables { // as for spans, a new client may get through
		if next, err := e.target.newMetricExporter(ctx, e.own); err == nil {
			_ = e.close(ctx) // which has nothing left to fail
			e.current = next
		}
	}
	return nil
}

// ForceFlush and Shutdown each follow an export, and return its failure.

func (e *metricExporter) ForceFlush(context.Context) error {
	if err := *e.latest.Load(); err != nil {
		return fmt.Errorf("exporting metrics to %s: %w", e.target, err)
	}
	return nil
}

func (e *metricExporter) Shutdown(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return errors.Join(e.ForceFlush(ctx), e.close(ctx))
}

func (e *metricExporter) close(ctx context.Context) error {
	if e.own != nil {
		defer e.own.CloseIdleConnections()
	}
	return e.current.Shutdown(ctx)
}
