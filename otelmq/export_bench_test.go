package otelmq_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// These measure export alone, so the spans are made beforehand:
//
//	go test ./otelmq -run '^$' -bench Export -benchtime 1x

// usualSpans returns more spans than a request or the compressor's window holds,
// so that ending them over and over gains nothing.
func usualSpans() []sdktrace.ReadOnlySpan {
	recorder := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")
	for i := range 4096 {
		endUsualSpan(tracer, i)
		time.Sleep(time.Microsecond) // as times that are close compress better
	}
	return recorder.Ended()
}

// A contender is a pipeline under measurement.
type contender struct {
	sdktrace.SpanProcessor
	exported func() int
}

// countingExporter counts what the stock exporter has sent.
type countingExporter struct {
	sdktrace.SpanExporter
	exported atomic.Int64
}

func (e *countingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if err == nil {
		e.exported.Add(int64(len(spans)))
	}
	return err
}

func eachContender(b *testing.B, measure func(b *testing.B, by transport, start func(endpoint string) contender)) {
	for name, by := range map[string]transport{"gRPC": byGRPC, "HTTP": byHTTP} {
		b.Run(name+"/otelmq", func(b *testing.B) {
			measure(b, by, func(endpoint string) contender {
				p, err := otelmq.NewSpanProcessor(b.Context(), otelmq.WithEndpoint(endpoint), by.option)
				require.NoError(b, err)
				return contender{p, func() int { return int(p.Stats().Exported) }}
			})
		})
		b.Run(name+"/stock", func(b *testing.B) {
			measure(b, by, func(endpoint string) contender {
				var e countingExporter
				var err error
				if by.name == byGRPC.name {
					e.SpanExporter, err = otlptracegrpc.New(b.Context(), otlptracegrpc.WithEndpointURL(endpoint))
				} else {
					e.SpanExporter, err = otlptracehttp.New(b.Context(), otlptracehttp.WithEndpointURL(endpoint+"/v1/traces"))
				}
				require.NoError(b, err)
				return contender{sdktrace.NewBatchSpanProcessor(&e), func() int { return int(e.exported.Load()) }}
			})
		})
	}
}

// offer ends spans at a steady rate. It returns how much the live heap grew, in MiB, at most.
func (c contender) offer(spans []sdktrace.ReadOnlySpan, perSecond, total int) (heapGrowth float64) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	idle, start := liveHeapMiB(), time.Now()
	for i := range total {
		if c.OnEnd(spans[i%len(spans)]); i%100 == 0 {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
			metrics.Read(live)
			heapGrowth = max(heapGrowth, float64(live[0].Value.Uint64())/(1<<20)-idle)
		}
	}
	runtime.GC()
	metrics.Read(live)
	return max(heapGrowth, float64(live[0].Value.Uint64())/(1<<20)-idle)
}

const farCollectorVariable = "OTELMQ_TEST_FAR_COLLECTOR"

// TestFarCollectorProcess is no test: it is the benchmark's collector, which
// answers after 100 ms and reads nothing, until its standard input closes.
func TestFarCollectorProcess(t *testing.T) {
	if os.Getenv(farCollectorVariable) == "" {
		t.Skip("a benchmark starts it")
	}
	fmt.Println(serveHTTP2(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if time.Sleep(100 * time.Millisecond); r.ProtoMajor == 2 {
			acceptGRPC(w)
		}
	}))
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startFarCollector(b *testing.B) string {
	cmd := exec.Command(os.Args[0], "-test.run=^TestFarCollectorProcess$")
	cmd.Env = append(os.Environ(), farCollectorVariable+"=1")
	stdin, err := cmd.StdinPipe()
	require.NoError(b, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
	endpoint, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(b, err)
	return strings.TrimSpace(endpoint)
}

// BenchmarkExportToAFarCollector finds the highest of some rates that is kept up
// for ten seconds, with no span lost and at most half a second's worth waiting.
func BenchmarkExportToAFarCollector(b *testing.B) {
	const seconds = 10
	spans, endpoint := usualSpans(), startFarCollector(b)
	eachContender(b, func(b *testing.B, _ transport, start func(string) contender) {
		rates := []int{140_000, 120_000, 100_000, 80_000, 60_000, 40_000}
		if strings.HasSuffix(b.Name(), "stock") {
			rates = []int{5500, 5000, 4500, 4000, 3000}
		}
		for _, rate := range rates {
			c, began := start(endpoint), time.Now()
			heap := c.offer(spans, rate, rate*seconds)
			keptUp := time.Since(began) < (seconds+1)*time.Second && rate*seconds-c.exported() <= rate/2
			_ = c.Shutdown(context.Background()) // a loss shows in the count
			if keptUp && c.exported() == rate*seconds {
				b.ReportMetric(float64(rate), "spans/s")
				b.ReportMetric(heap, "heap-MiB")
				return
			}
		}
		b.Fatal("spans were lost at every rate")
	})
}

// BenchmarkExportAfterAnOutage offers more spans than fit while the collector is
// down, and counts those that arrive once it is back.
func BenchmarkExportAfterAnOutage(b *testing.B) {
	spans := usualSpans()
	eachContender(b, func(b *testing.B, by transport, start func(string) contender) {
		sink := harness.Collector(b)
		sink.Close()
		var arrived atomic.Int64
		sink.Respond(func(r collector.Request) collector.Answer {
			arrived.Add(int64(r.Spans))
			return collector.Answer{Discard: true}
		})
		c := start(by.url(sink))
		heap := c.offer(spans, 100_000, 300_000)
		require.NoError(b, sink.Listen())
		ctx, cancel := context.WithTimeout(b.Context(), harness.Patience)
		defer cancel()
		_ = c.Shutdown(ctx) // which says that spans were dropped
		b.ReportMetric(float64(arrived.Load()), "spans")
		b.ReportMetric(heap, "heap-MiB")
	})
}
