package otelmq_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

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
		tel := harness.Start(t, option)
		endSpans(tel.TracerProvider(), 1)
		require.NoError(t, tel.Shutdown(patiently(t)))
		require.Len(t, sink.Spans(), i+1)
		assert.Equal(t, "shop", sink.Requests()[i].Header.Get("Tenant"))
		assert.Equal(t, "gzip", sink.Requests()[i].Header.Get("Content-Encoding"))
	}
}

func TestWrongTLSIsNamed(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		t.Parallel()
		secure, _, _ := secureSink(t, tls.NoClientCert)
		by.startOn(t, secure).stalls("OTEL_EXPORTER_OTLP_CERTIFICATE")
		pipelineTo(t, "https://"+hostOf(by.url(harness.Collector(t))), by.option).stalls("start the endpoint with http://")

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
	// If the server hangs up before its words are read, the remedy names both ports.
	assert.Regexp(t, "speak HTTP, not gRPC|gRPC on 4317", pipelineTo(t, sink.HTTPURL(), otelmq.WithGRPC()).stalls())
	assert.Regexp(t, "speak gRPC, not HTTP|HTTP on 4318", pipelineTo(t, sink.GRPCURL(), otelmq.WithHTTP()).stalls())
}

func TestWrongPathIsNamed(t *testing.T) {
	t.Parallel()
	p := pipelineTo(t, harness.Collector(t).HTTPURL()+"/api/traces")
	assert.ErrorContains(t, p.export(1), "404 Not Found; that is no OTLP receiver")
}

func TestCertificateWithPlainHTTPIsIgnored(t *testing.T) {
	_, cert, _ := secureSink(t, tls.NoClientCert)
	setOTEL(t, "EXPORTER_OTLP_CERTIFICATE="+cert)
	p := byHTTP.start(t, otelmq.WithMetrics())
	require.NoError(t, p.export(1))
	assert.NotEmpty(t, p.sink.Metrics())
	p.reports.Wait("ignoring", "OTEL_EXPORTER_OTLP_CERTIFICATE")

	byGRPC.start(t).stalls("set no certificate")
}

func TestHeaderWithALineBreakIsNamed(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_HEADERS=authorization="+token+"%0A")
	eachTransport(t, func(t *testing.T, by transport) {
		p := by.start(t)
		endSpans(p.TracerProvider(), 1)
		require.Error(t, p.Flush(cancelled()))
		assert.NotContains(t, p.reported("line break"), token)
	})
}

func TestClientsOwnSizeLimitIsNamed(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	for endpoint, option := range map[string]otelmq.Option{
		sink.GRPCURL(): otelmq.WithGRPC(otlptracegrpc.WithMaxRequestSize(10)),
		sink.HTTPURL(): otelmq.WithHTTP(otlptracehttp.WithMaxRequestSize(10)),
	} {
		assert.ErrorContains(t, pipelineTo(t, endpoint, option).export(1), "too large: exceeded 10 bytes")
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
