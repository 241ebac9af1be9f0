package otlp

import (
	"net/http"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// By default gRPC waits up to two minutes before it dials again.
var quickReconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
	MinConnectTimeout: 20 * time.Second,
})

// retryUntilTimeout has an official client try again about once a second, or as the collector asks.
func (t *Target) retryUntilTimeout() otlptracehttp.RetryConfig {
	return otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 200 * time.Millisecond, MaxInterval: time.Second, MaxElapsedTime: t.timeout}
}

// newClient gives an official client our options, and then the user's. own may be nil.
// The dispatcher does the retries wherever we can see what wait a collector asks for.
func (c Collector) newClient(t *Target, own *http.Client) otlptrace.Client {
	if t.Protocol == GRPC {
		opts := []otlptracegrpc.Option{
			otlptracegrpc.WithEndpointURL(t.scheme + "://"), otlptracegrpc.WithEndpoint(t.address),
			otlptracegrpc.WithDialOption(quickReconnect), otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{}),
		}
		if t.headers != nil {
			opts = append(opts, otlptracegrpc.WithHeaders(t.headers))
		}
		return otlptracegrpc.NewClient(append(opts, c.GRPC...)...)
	}
	retry := t.retryUntilTimeout()
	retry.Enabled = own == nil
	opts := []otlptracehttp.Option{
		otlptracehttp.WithEndpointURL(t.Origin + t.Path), otlptracehttp.WithHTTPClient(own), otlptracehttp.WithRetry(retry),
		otlptracehttp.WithProxy(http.ProxyFromEnvironment), // without which all clients share their connections
	}
	if t.headers != nil {
		opts = append(opts, otlptracehttp.WithHeaders(t.headers))
	}
	// JSON would leave out the spans, which are encoded already.
	return otlptracehttp.NewClient(append(append(opts, c.HTTP...), otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf))...)
}
