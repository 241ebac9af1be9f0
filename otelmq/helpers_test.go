package otelmq_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// token stands for a credential, which no report or error may hold.
const token = "s3cr3t-t0ken"

// A transport is one of OTLP's protocols.
type transport struct {
	name            string // as OTEL_EXPORTER_OTLP_PROTOCOL spells it
	url             func(*collector.Collector) string
	option          otelmq.Option
	busy, forbidden int
}

var (
	byGRPC = transport{"grpc", (*collector.Collector).GRPCURL, otelmq.WithGRPC(), int(codes.Unavailable), int(codes.Unauthenticated)}
	byHTTP = transport{"http/protobuf", (*collector.Collector).HTTPURL, otelmq.WithHTTP(), http.StatusServiceUnavailable, http.StatusUnauthorized}
)

func eachTransport(t *testing.T, test func(*testing.T, transport)) {
	t.Run("gRPC", func(t *testing.T) { test(t, byGRPC) })
	t.Run("HTTP", func(t *testing.T) { test(t, byHTTP) })
}

// A pipeline is a handle and its collector.
type pipeline struct {
	*otelmq.Telemetry
	t        *testing.T
	sink     *collector.Collector
	endpoint string
	reports  harness.Reports
}

func (by transport) start(t *testing.T, opts ...otelmq.Option) *pipeline {
	return by.startOn(t, harness.Collector(t), opts...)
}

func (by transport) startOn(t *testing.T, sink *collector.Collector, opts ...otelmq.Option) *pipeline {
	p := pipelineTo(t, by.url(sink), append(opts, by.option)...)
	p.sink = sink
	return p
}

func pipelineTo(t *testing.T, endpoint string, opts ...otelmq.Option) *pipeline {
	p := &pipeline{t: t, endpoint: endpoint, reports: harness.Listen(t)}
	p.Telemetry = harness.Start(t, append(opts, otelmq.WithEndpoint(endpoint))...)
	return p
}

// export ends n spans and flushes.
func (p *pipeline) export(n int) error {
	endSpans(p.TracerProvider(), n)
	return p.Flush(patiently(p.t))
}

// stalls ends a span, and waits for the report that it cannot be sent.
func (p *pipeline) stalls(words ...string) {
	p.t.Helper()
	endSpans(p.TracerProvider(), 1)
	require.Error(p.t, p.Flush(cancelled()))
	report := p.reported("will keep trying")
	for _, w := range words {
		assert.Contains(p.t, report, w)
	}
}

// reported waits for a report about this pipeline's collector.
func (p *pipeline) reported(words ...string) string {
	p.t.Helper()
	return p.reports.Wait(append(words, hostOf(p.endpoint)+" ")...)
}

func hostOf(endpoint string) string { return strings.Split(endpoint, "/")[2] }

func endSpans(provider trace.TracerProvider, n int, attrs ...attribute.KeyValue) {
	for range n {
		_, span := provider.Tracer("test").Start(context.Background(), "span", trace.WithAttributes(attrs...))
		span.End()
	}
}

func padding(bytes int) attribute.KeyValue {
	return attribute.String("padding", strings.Repeat("x", bytes))
}

func always(a collector.Answer) func(collector.Request) collector.Answer {
	return func(collector.Request) collector.Answer { return a }
}

// atFirst gives a to one request, and accepts the rest.
func atFirst(a collector.Answer) func(collector.Request) collector.Answer {
	var given atomic.Bool
	return func(collector.Request) collector.Answer {
		if given.Swap(true) {
			return collector.Answer{}
		}
		return a
	}
}

// serveHTTP starts a server that is not a well-behaved collector.
func serveHTTP(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// revive waits for the ports, which another socket may have borrowed.
func revive(t *testing.T, sink *collector.Collector) {
	harness.Until(t, "the collector's ports", func() bool { return sink.Listen() == nil })
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

func patiently(t testing.TB) context.Context { return within(t, harness.Patience) }

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// setOTEL sets variables, each written NAME=value without its OTEL_.
func setOTEL(t *testing.T, variables ...string) {
	for _, v := range variables {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

// child returns a command that runs the test binary again.
func child(t *testing.T, variable string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), variable, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	return cmd
}

// alone runs test in a process of its own, where the globals, the queue, the
// goroutines and the heap are all the test's.
func alone(t *testing.T, test func()) {
	const variable = "OTELMQ_TEST_ALONE"
	if os.Getenv(variable) != "" {
		test()
		return
	}
	t.Parallel()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	out, err := child(t, variable+"=1", "-test.v", "-test.timeout=3m", "-test.run="+pattern).CombinedOutput()
	t.Logf("%s", out)
	require.NoError(t, err)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func liveHeapMiB() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}
