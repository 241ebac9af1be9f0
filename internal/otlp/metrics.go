package otlp

import (
	"context"
	"errors"
	"fmt"
	"sync"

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
	sdkmetric.Exporter
	referee
	target   Target
	failures *report.Throttle

	mu     sync.Mutex
	latest error
}

// NewMetricExporter returns the official exporter for t, with its failures
// reported as those of spans are.
func NewMetricExporter(ctx context.Context, t Target) (_ sdkmetric.Exporter, err error) {
	e := &metricExporter{
		referee:  referee{t.Protocol, t.hasSecrets(Metrics)},
		target:   t,
		failures: report.New(func(_ int, cause error) error { return fmt.Errorf("rocketmq-otel: %w", cause) }),
	}
	if t.Protocol == GRPC {
		e.Exporter, err = otlpmetricgrpc.New(ctx, otlpmetricgrpc.WithEndpointURL(t.URL.String()), otlpmetricgrpc.WithEndpoint(t.grpcTarget()))
		return e, err
	}
	opts := []otlpmetrichttp.Option{otlpmetrichttp.WithEndpointURL(t.URL.String())}
	if t.dropsCertificate(Metrics) {
		opts = append(opts, otlpmetrichttp.WithTLSClientConfig(nil))
	}
	e.Exporter, err = otlpmetrichttp.New(ctx, opts...)
	return e, err
}

func (e *metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	err := e.Exporter.Export(ctx, metrics)
	if err != nil {
		err = fmt.Errorf("exporting metrics to %s: %w", e.target, e.judge(err).Err)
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

// ForceFlush and Shutdown each follow an export, and return its failure.

func (e *metricExporter) ForceFlush(context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

func (e *metricExporter) Shutdown(ctx context.Context) error {
	return errors.Join(e.ForceFlush(ctx), e.Exporter.Shutdown(ctx))
}
