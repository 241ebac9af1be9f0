package otlp

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

const (
	// batchBytes stays under a proxy's usual limit of 1 MiB, and far under gRPC's 4.
	// With its resource, a request fits a buffer of 512 KiB.
	batchBytes = 504 << 10
	// concurrency is about as many full requests as the default queue has room for.
	concurrency = 24
)

// Destination returns the lane for spans, and the collector's name in reports.
// Its key holds everything that the client reads, so that different headers or
// TLS never share a connection.
func (c Collector) Destination(ctx context.Context) (name string, _ bounded.Destination) {
	conn, err := c.connection(Traces)
	if err != nil {
		return c.Protocol.option(), bounded.Destination{Dial: func() (bounded.Sink, error) { return nil, err }}
	}
	key := fmt.Sprintf("otlp %s %q %q %s", conn, conn.Paths, conn.FallbackAddress, c.OptionsID)
	for _, variable := range env.WithPrefix(prefix) {
		key += fmt.Sprintf(" %s=%q", variable, env.Get(variable))
	}
	return conn.String(), bounded.Destination{
		Key:         key,
		BatchBytes:  batchBytes,
		Concurrency: concurrency,
		ItemLength: func(spans []byte) int {
			_, _, n := protowire.ConsumeField(spans)
			return n
		},
		Dial: func() (bounded.Sink, error) {
			s := c.newSink(conn)
			return s, s.client.Start(context.WithoutCancel(ctx))
		},
	}
}

type sink struct {
	conn      *connection
	client    otlptrace.Client
	closeIdle func()
}

// newSink puts the user's options before those that were made from them. It
// switches the official retries off: they give up after ten seconds, and the
// dispatcher retries for as long as it has room.
func (c Collector) newSink(conn *connection) *sink {
	if conn.Protocol == GRPC {
		target, dialOptions := conn.grpcDial()
		opts := append([]otlptracegrpc.Option{}, c.GRPC...)
		opts = append(opts, otlptracegrpc.WithEndpointURL(conn.scheme()+"://"), otlptracegrpc.WithEndpoint(target),
			otlptracegrpc.WithDialOption(dialOptions...), otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{}))
		return &sink{conn, otlptracegrpc.NewClient(opts...), func() {}}
	}
	if conn.Insecure && Traces.tlsConfig() != nil {
		env.Ignore(prefix+"CERTIFICATE", errors.New("the endpoint starts with http://, so it uses no TLS"))
	}
	client, closeIdle := conn.httpClient()
	opts := append([]otlptracehttp.Option{otlptracehttp.WithTLSClientConfig(nil)}, c.HTTP...)
	opts = append(opts, otlptracehttp.WithEndpointURL(conn.url()), otlptracehttp.WithHTTPClient(client),
		otlptracehttp.WithRetry(otlptracehttp.RetryConfig{}),
		otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf)) // JSON would drop the encoded spans
	return &sink{conn, otlptracehttp.NewClient(opts...), closeIdle}
}

func (s *sink) Send(ctx context.Context, spans map[string][]byte) bounded.Result {
	request, err := Request(spans)
	if err != nil {
		return refused(err)
	}
	release := func() {
		for _, rs := range request {
			rs.ScopeSpans[0].Reset()
		}
		bounded.DoneWithItems(ctx)
	}
	return s.conn.classify(s.client.UploadTraces(context.WithValue(ctx, releaseKey{}, release), request))
}

type releaseKey struct{}

// releaseSpans empties the request, once the client has encoded it for the last time.
func releaseSpans(ctx context.Context) {
	if release, ok := ctx.Value(releaseKey{}).(func()); ok {
		release()
	}
}

// Close ignores errors, as no request is left to fail.
func (s *sink) Close() {
	_ = s.client.Stop(context.Background())
	s.closeIdle()
}
