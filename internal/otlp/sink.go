package otlp

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

// batchBytes stays under a proxy's usual limit of 1 MiB, and far under gRPC's 4.
const batchBytes = 512 << 10

// A Collector is a target and the user's options for the official client.
type Collector struct {
	Target
	GRPC []otlptracegrpc.Option
	HTTP []otlptracehttp.Option
	// OptionsID stands for those options, which cannot be compared.
	OptionsID string
}

func (c Collector) hasOptions() bool { return len(c.GRPC)+len(c.HTTP) > 0 }

// The options may name a remote host, which must not get our default's plain text.
func (c Collector) leftToOptions() bool { return c.Default && c.hasOptions() }

func (c Collector) String() string {
	if c.leftToOptions() {
		return "the collector of With" + strings.ToUpper(string(c.Protocol))
	}
	return c.Target.String()
}

// Destination returns the collector's lane. Its key holds everything that the
// client reads, so that different headers or TLS never share a connection.
func (c Collector) Destination(ctx context.Context) bounded.Destination {
	variables := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, prefix) })
	slices.Sort(variables)
	return bounded.Destination{
		Key:        fmt.Sprintf("otlp %s %s %s %q", c.Protocol, &c.URL, c.OptionsID, variables),
		BatchBytes: batchBytes,
		Dial: func() (bounded.Sink, error) {
			s := &sink{client: c.client(), referee: referee{c.Protocol, c.hasOptions() || c.hasSecrets(Traces)}}
			return s, s.client.Start(context.WithoutCancel(ctx))
		},
	}
}

// client switches the official retries off: they give up after ten seconds, and
// the dispatcher retries for as long as it has room.
func (c Collector) client() otlptrace.Client {
	if c.Protocol == GRPC {
		// By default gRPC waits up to two minutes before it dials again.
		opts := []otlptracegrpc.Option{otlptracegrpc.WithDialOption(grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}))}
		if !c.leftToOptions() {
			opts = append(opts, otlptracegrpc.WithEndpointURL(c.URL.String()), otlptracegrpc.WithEndpoint(c.grpcTarget()))
		}
		return otlptracegrpc.NewClient(append(append(opts, c.GRPC...), otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{}))...)
	}
	// Naming the default proxy gives the client a connection pool of its own.
	opts := []otlptracehttp.Option{otlptracehttp.WithProxy(http.ProxyFromEnvironment)}
	if !c.leftToOptions() {
		opts = append(opts, otlptracehttp.WithEndpointURL(c.URL.String()))
		if c.dropsCertificate(Traces) {
			opts = append(opts, otlptracehttp.WithTLSClientConfig(nil))
		}
	}
	return otlptracehttp.NewClient(append(append(opts, c.HTTP...),
		otlptracehttp.WithRetry(otlptracehttp.RetryConfig{}),
		otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf), // JSON would drop the encoded spans
	)...)
}

// grpcTarget is needed because WithEndpointURL keeps only a host, and a socket has none.
func (t Target) grpcTarget() string {
	if t.URL.Scheme == "unix" {
		return t.URL.String()
	}
	return t.URL.Host
}

type sink struct {
	referee
	client otlptrace.Client
	conn   net.Conn // HTTP's latest, which the official client never closes
}

func (s *sink) Send(ctx context.Context, spans map[string][]byte) bounded.Result {
	request, err := Request(spans)
	if s.protocol == HTTP {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { s.conn = got.Conn }})
	}
	if err == nil {
		err = s.client.UploadTraces(ctx, request)
	}
	if err == nil {
		return bounded.Result{}
	}
	return s.judge(err)
}

// Close ignores errors, as no request is left to fail.
func (s *sink) Close() {
	_ = s.client.Stop(context.Background())
	if s.conn != nil {
		_ = s.conn.Close()
	}
}
