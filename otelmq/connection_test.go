package otelmq_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// secureSink starts a collector with httptest's certificate, and returns that
// certificate's file and its key's.
func secureSink(t *testing.T, clients tls.ClientAuthType) (sink *collector.Collector, certFile, keyFile string) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	cert := donor.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		name := filepath.Join(t.TempDir(), "pem")
		require.NoError(t, os.WriteFile(name, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return name
	}
	sink, err = collector.StartTLS(&tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: clients})
	require.NoError(t, err)
	t.Cleanup(sink.Close)
	return sink, write("CERTIFICATE", cert.Certificate[0]), write("PRIVATE KEY", key)
}

// secureServer starts a server for HTTP/2, and returns its certificate's file.
func secureServer(t *testing.T, handler http.HandlerFunc) (_ *httptest.Server, certFile string) {
	_, certFile, _ = secureSink(t, tls.NoClientCert)
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, certFile
}

func TestTLSHeadersAndGzipFromVariables(t *testing.T) {
	eachTransport(t, func(t *testing.T, by transport) {
		sink, cert, key := secureSink(t, tls.RequireAnyClientCert)
		// With a certificate, no scheme means TLS even on this host.
		setOTEL(t, "EXPORTER_OTLP_ENDPOINT="+hostOf(by.url(sink)), "EXPORTER_OTLP_PROTOCOL="+by.name,
			"EXPORTER_OTLP_CERTIFICATE="+cert, "EXPORTER_OTLP_CLIENT_CERTIFICATE="+cert, "EXPORTER_OTLP_CLIENT_KEY="+key,
			"EXPORTER_OTLP_HEADERS=Authorization=Bearer%20"+token+", tenant = shop", "EXPORTER_OTLP_COMPRESSION=gzip")
		tel := harness.Start(t, otelmq.WithMetrics())
		endSpans(tel.TracerProvider(), 1)
		require.NoError(t, tel.Shutdown(patiently(t)))

		require.Len(t, sink.Spans(), 1)
		header := sink.Requests()[0].Header
		assert.Equal(t, "Bearer "+token, header.Get("Authorization"))
		assert.Equal(t, "shop", header.Get("Tenant"))
		assert.Equal(t, "gzip", header.Get("Content-Encoding"))
		assert.NotEmpty(t, sink.Metrics())
	})
}

func TestTLSHeadersAndGzipFromOptions(t *testing.T) {
	t.Parallel()
	sink, cert, _ := secureSink(t, tls.NoClientCert)
	block, err := os.ReadFile(cert)
	require.NoError(t, err)
	config, headers := &tls.Config{RootCAs: x509.NewCertPool()}, map[string]string{"tenant": "shop"}
	config.RootCAs.AppendCertsFromPEM(block)

	for i, option := range []otelmq.Option{
		otelmq.WithGRPC(otlptracegrpc.WithEndpoint(hostOf(sink.GRPCURL())), otlptracegrpc.WithHeaders(headers),
			otlptracegrpc.WithTLSCredentials(credentials.NewTLS(config)), otlptracegrpc.WithCompressor("gzip")),
		otelmq.WithHTTP(otlptracehttp.WithEndpoint(hostOf(sink.HTTPURL())), otlptracehttp.WithHeaders(headers),
			otlptracehttp.WithTLSClientConfig(config), otlptracehttp.WithCompression(otlptracehttp.GzipCompression),
			otlptracehttp.WithEncoding(otlptracehttp.EncodingJSON)),
	} {
		exportOurs(t, option)
		require.Len(t, sink.Spans(), i+1)
		assert.Equal(t, "shop", sink.Requests()[i].Header.Get("Tenant"))
		assert.Equal(t, "gzip", sink.Requests()[i].Header.Get("Content-Encoding"))
	}
}

func TestUsersOwnTransportIsKept(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	proxy, err := url.Parse(sink.HTTPURL())
	require.NoError(t, err)
	conn, err := grpc.NewClient(hostOf(sink.GRPCURL()), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", hostOf(sink.GRPCURL()))
	}
	// Only by way of the option does anything reach the collector.
	other := harness.Collector(t)
	for _, p := range []*pipeline{
		pipelineTo(t, other.HTTPURL(), otelmq.WithHTTP(otlptracehttp.WithProxy(http.ProxyURL(proxy)))),
		pipelineTo(t, other.HTTPURL(), otelmq.WithHTTP(otlptracehttp.WithHTTPClient(&http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}))),
		pipelineTo(t, other.GRPCURL(), otelmq.WithGRPC(otlptracegrpc.WithDialOption(grpc.WithContextDialer(dial)))),
	} {
		sink.Respond(atFirst(collector.Answer{Rejected: 1}))
		require.ErrorContains(t, p.export(1), "rejected 1")
		require.NoError(t, p.Shutdown(patiently(t)))
	}
	assert.Empty(t, other.Requests())

	tel := harness.Start(t, otelmq.WithGRPC(otlptracegrpc.WithGRPCConn(conn)))
	sink.Respond(atFirst(collector.Answer{Rejected: 1}))
	endSpans(tel.TracerProvider(), 1)
	require.ErrorContains(t, tel.Shutdown(patiently(t)), "rejected 1")
}

func TestReconnectIsQuickDespiteTheUsersDialOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := collector.StartInMemory()
		defer sink.Close()
		back := time.Now().Add(10 * time.Minute)
		p := pipelineTo(t, sink.GRPCURL(), otelmq.WithGRPC(otlptracegrpc.WithDialOption(grpc.WithContextDialer(
			func(ctx context.Context, address string) (net.Conn, error) {
				if time.Now().Before(back) {
					return nil, syscall.ECONNREFUSED
				}
				return sink.Dial(ctx, address)
			}))))
		endSpans(p.TracerProvider(), 100)
		time.Sleep(time.Until(back) + 20*time.Second)
		assert.Len(t, sink.Spans(), 100)
		assert.Len(t, sink.Requests(), 1, "a collector that is down is no reason to halve a batch")
	})
}

func TestShutdownClosesTheMetricsConnection(t *testing.T) {
	alone(t, func() {
		sink := harness.Collector(t)
		before := goleak.IgnoreCurrent()
		require.NoError(t, byHTTP.startOn(t, sink, otelmq.WithMetrics()).Shutdown(patiently(t)))
		require.NotEmpty(t, sink.Metrics())
		harness.Until(t, "the idle connection to close", func() bool { return goleak.Find(before) == nil })
	})
}

func TestTimeoutInSecondsIsNamed(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_TIMEOUT=10")
	eachTransport(t, func(t *testing.T, by transport) {
		p := by.start(t, otelmq.WithMetrics())
		p.sink.Respond(always(collector.Answer{Hang: true}))
		p.sink.RespondToMetrics(always(collector.Answer{Hang: true}))
		const words = "OTEL_EXPORTER_OTLP_TIMEOUT is 10, in milliseconds"
		p.stalls(words)
		_ = p.Shutdown(within(t, 2*time.Second))
		p.reported("exporting metrics", words)
	})
}

func TestWrongTLSIsNamed(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		t.Parallel()
		secure, _, _ := secureSink(t, tls.NoClientCert)
		by.startOn(t, secure).stalls("OTEL_EXPORTER_OTLP_CERTIFICATE")
		pipelineTo(t, "https://"+hostOf(by.url(harness.Collector(t))), by.option).stalls("with http:// if not")

		p := pipelineTo(t, "http://"+hostOf(by.url(secure)), by.option)
		endSpans(p.TracerProvider(), 1)
		require.Error(t, p.Flush(cancelled()))
		p.reported("for http://", "with https://")
		assert.Empty(t, secure.Spans())
	})
}

func TestOtherProtocolsPortIsNamed(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	pipelineTo(t, sink.HTTPURL(), otelmq.WithGRPC()).stalls("gRPC on 4317")
	pipelineTo(t, sink.GRPCURL(), otelmq.WithHTTP()).stalls("HTTP on 4318")
}

func TestWrongPathIsNamed(t *testing.T) {
	t.Parallel()
	p := pipelineTo(t, harness.Collector(t).HTTPURL()+"/api/traces")
	assert.ErrorContains(t, p.export(1), "the path (usually /v1/traces)")
}

func TestCertificateWithPlainHTTPIsIgnored(t *testing.T) {
	_, cert, _ := secureSink(t, tls.NoClientCert)
	setOTEL(t, "EXPORTER_OTLP_CERTIFICATE="+cert)
	p := byHTTP.start(t, otelmq.WithMetrics())
	require.NoError(t, p.export(1))
	assert.NotEmpty(t, p.sink.Metrics())
	p.reports.Wait("ignoring", "OTEL_EXPORTER_OTLP_CERTIFICATE")

	byGRPC.start(t).stalls("CERTIFICATE")
}

func TestHeaderWithALineBreakIsNamed(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_HEADERS=authorization="+token+"%0A")
	eachTransport(t, func(t *testing.T, by transport) {
		p := by.start(t)
		endSpans(p.TracerProvider(), 1)
		require.Error(t, p.Flush(cancelled()))
		assert.NotContains(t, p.reported(), token)
	})
}

func TestClientsOwnSizeLimitIsNamed(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	for endpoint, option := range map[string]otelmq.Option{
		sink.GRPCURL(): otelmq.WithGRPC(otlptracegrpc.WithMaxRequestSize(10)),
		sink.HTTPURL(): otelmq.WithHTTP(otlptracehttp.WithMaxRequestSize(10)),
	} {
		assert.ErrorContains(t, pipelineTo(t, endpoint, option).export(1), "WithMaxRequestSize")
	}
}

type countingService struct {
	coltracepb.UnimplementedTraceServiceServer
	spans atomic.Int64
}

func (s *countingService) Export(_ context.Context, r *coltracepb.ExportTraceServiceRequest) (*coltracepb.ExportTraceServiceResponse, error) {
	s.spans.Add(int64(len(collector.Flatten(r.GetResourceSpans()))))
	return new(coltracepb.ExportTraceServiceResponse), nil
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server, service := grpc.NewServer(), new(countingService)
	coltracepb.RegisterTraceServiceServer(server, service)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	require.NoError(t, pipelineTo(t, "unix://"+socket).export(2))
	assert.EqualValues(t, 2, service.spans.Load())
}

func TestOnlyEqualSettingsShareAConnection(t *testing.T) {
	eachTransport(t, func(t *testing.T, by transport) {
		sink := harness.Collector(t)
		tenantsByPeer := func(handles []*pipeline) []string {
			for _, p := range handles {
				require.NoError(t, p.export(1))
			}
			tenants := map[string]string{}
			for _, r := range sink.Requests() {
				tenants[r.Peer] += r.Header.Get("Tenant")
			}
			return slices.Collect(maps.Values(tenants))
		}
		withTenant := func(tenant string) otelmq.Option {
			if by.name == byGRPC.name {
				return otelmq.WithGRPC(otlptracegrpc.WithHeaders(map[string]string{"tenant": tenant}))
			}
			return otelmq.WithHTTP(otlptracehttp.WithHeaders(map[string]string{"tenant": tenant}))
		}
		var handles []*pipeline
		for _, tenant := range "aba" {
			setOTEL(t, "EXPORTER_OTLP_HEADERS=tenant="+string(tenant))
			handles = append(handles, by.startOn(t, sink))
		}
		shared := withTenant("c")
		handles = append(handles, by.startOn(t, sink, shared), by.startOn(t, sink, withTenant("d")), by.startOn(t, sink, shared))
		assert.ElementsMatch(t, []string{"aa", "b", "cc", "d"}, tenantsByPeer(handles))
	})
}
