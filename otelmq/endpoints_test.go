package otelmq_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// places is a set of servers that accept exports by gRPC and by HTTP, and note
// where each one arrived.
type places struct {
	*strings.Replacer // fills in {tcp}, {port}, {tls}, {cert}, {dir} and {abstract}
	tcp               string

	mu       sync.Mutex
	arrivals []string
}

func startPlaces(t *testing.T) *places {
	p := new(places)
	dir, err := os.MkdirTemp("", "otlp") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Chdir(dir)
	_, cert, key := secureSink(t, tls.NoClientCert)
	serve := func(name, network, address string) string {
		listener, err := net.Listen(network, address)
		require.NoError(t, err)
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: p.handler(name), Protocols: new(http.Protocols)}}
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetHTTP2(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		if name == "tls" {
			pair, err := tls.LoadX509KeyPair(cert, key)
			require.NoError(t, err)
			server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
			server.StartTLS()
		} else {
			server.Start()
		}
		t.Cleanup(server.Close)
		return listener.Addr().String()
	}
	p.tcp = serve("tcp", "tcp", "127.0.0.1:0")
	serve("unix", "unix", filepath.Join(dir, "s"))
	serve("abstract", "unix", "@"+filepath.Base(dir))
	_, port, _ := net.SplitHostPort(p.tcp)
	p.Replacer = strings.NewReplacer("{tcp}", p.tcp, "{port}", port, "{tls}", serve("tls", "tcp", "127.0.0.1:0"),
		"{cert}", cert, "{dir}", dir, "{abstract}", filepath.Base(dir))
	return p
}

func (p *places) handler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		p.mu.Lock()
		defer p.mu.Unlock()
		if r.Header.Get("Content-Type") == "application/grpc" {
			acceptGRPC(w)
		}
		p.arrivals = append(p.arrivals, name+" "+r.RequestURI+r.Header.Get("Authorization"))
	}
}

// take returns the distinct places that were reached since the previous call.
func (p *places) take() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	arrivals := slices.Compact(slices.Sorted(slices.Values(p.arrivals)))
	p.arrivals = nil
	return arrivals
}

// acceptGRPC answers a gRPC call with an empty message.
func acceptGRPC(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	_, _ = w.Write(make([]byte, 5))
}

func exportOfficially(t *testing.T, exporter sdktrace.SpanExporter, err error) {
	require.NoError(t, err)
	require.NoError(t, exporter.ExportSpans(patiently(t), tracetest.SpanStubs{{Name: "span"}}.Snapshots()))
	require.NoError(t, exporter.Shutdown(patiently(t)))
}

func exportOurs(t *testing.T, opts ...otelmq.Option) {
	tel := harness.Start(t, opts...)
	endSpans(tel.TracerProvider(), 1)
	require.NoError(t, tel.Shutdown(patiently(t)))
}

func TestVariablesLeadWhereTheyLeadTheOfficialExporters(t *testing.T) {
	p := startPlaces(t)
	const plain, trusted = " INSECURE=true", " CERTIFICATE={cert}"
	urls := []string{"HTTP://{tcp}/", "http://:{port}", "https://{tls}/a" + trusted + plain, "http://{tcp}/A%2Fb/%20", "//{tcp}" + plain}
	names := []string{"localhost:{port}" + plain, "dns:///{tcp}" + plain, "dns:///{tls}" + trusted, "passthrough:///{tcp}" + plain,
		"unix://{dir}/s", "UNIX:./s", "unix-abstract:{abstract}"}

	for by, endpoints := range map[string][]string{byHTTP.name: urls, byGRPC.name: slices.Concat(urls, names)} {
		for _, endpoint := range endpoints {
			for _, form := range []string{"ENDPOINT=%s", "TRACES_ENDPOINT=%[1]s METRICS_ENDPOINT=%[1]s"} {
				endpoint, more, _ := strings.Cut(endpoint, " ")
				variables := fmt.Sprintf(form, endpoint) + " PROTOCOL=" + by + " " + more
				t.Run(variables, func(t *testing.T) {
					for v := range strings.FieldsSeq(p.Replace(variables)) {
						setOTEL(t, "EXPORTER_OTLP_"+v)
					}
					var metrics sdkmetric.Exporter
					var err error
					if by == byGRPC.name {
						spans, spansErr := otlptracegrpc.New(t.Context())
						exportOfficially(t, spans, spansErr)
						metrics, err = otlpmetricgrpc.New(t.Context())
					} else {
						spans, spansErr := otlptracehttp.New(t.Context())
						exportOfficially(t, spans, spansErr)
						metrics, err = otlpmetrichttp.New(t.Context())
					}
					require.NoError(t, err)
					require.NoError(t, metrics.Export(patiently(t), &metricdata.ResourceMetrics{Resource: resource.Empty()}))
					require.NoError(t, metrics.Shutdown(patiently(t)))
					official := p.take()
					require.NotEmpty(t, official)

					exportOurs(t, otelmq.WithMetrics())
					assert.Equal(t, official, p.take())
				})
			}
		}
	}
}

func TestAlibabaCloudsEndpointWorksUnchanged(t *testing.T) {
	p := startPlaces(t)
	const base = "/adapt_made@up_made@up/api/otlp/"
	endpoint := p.Replace("https://{tls}" + base + "traces")
	setOTEL(t, p.Replace("EXPORTER_OTLP_CERTIFICATE={cert}"))

	exportOurs(t, otelmq.WithEndpoint(endpoint), otelmq.WithMetrics())
	assert.Equal(t, []string{"tls " + base + "metrics", "tls " + base + "traces"}, p.take())
	for _, variable := range []string{"ENDPOINT", "TRACES_ENDPOINT"} {
		t.Run(variable, func(t *testing.T) {
			setOTEL(t, "EXPORTER_OTLP_"+variable+"="+endpoint)
			exportOurs(t)
			assert.Equal(t, []string{"tls " + base + "traces"}, p.take())
		})
	}
}
