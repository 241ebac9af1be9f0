package otelmq_test

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// inFakeTime runs test on each transport, with a collector in memory.
func inFakeTime(t *testing.T, test func(*testing.T, transport, *pipeline)) {
	eachTransport(t, func(t *testing.T, by transport) { by.inFakeTime(t, test) })
}

func (by transport) inFakeTime(t *testing.T, test func(*testing.T, transport, *pipeline)) {
	synctest.Test(t, func(t *testing.T) {
		sink := collector.StartInMemory()
		t.Cleanup(func() { sink.Close(); time.Sleep(time.Minute) }) // for delayed answers to end
		by.option = otelmq.WithGRPC(otlptracegrpc.WithDialOption(grpc.WithContextDialer(sink.Dial)))
		if by.name == byHTTP.name {
			by.option = otelmq.WithHTTP(otlptracehttp.WithHTTPClient(httpClientFor(sink)))
		}
		test(t, by, by.startOn(t, sink))
	})
}

func httpClientFor(sink *collector.Collector) *http.Client {
	timeout, _ := strconv.Atoi(cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TIMEOUT"), "10000"))
	return &http.Client{Timeout: time.Duration(timeout) * time.Millisecond, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return sink.Dial(ctx, address) },
	}}
}

func TestBatchThatTakesTooLongIsHalved(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_TIMEOUT=500")
	for _, burst := range []int{400, 20_000} {
		t.Run(strconv.Itoa(burst), func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, _ transport, p *pipeline) {
				p.sink.Respond(func(r collector.Request) collector.Answer {
					return collector.Answer{Delay: time.Duration(r.Spans) * 2 * time.Millisecond}
				})
				endSpans(p.TracerProvider(), burst)
				for range 10 {
					time.Sleep(time.Second)
					endSpans(p.TracerProvider(), 1)
				}
				require.NoError(t, p.Flush(within(t, 2*time.Minute)))
				time.Sleep(time.Minute)
				distinct := map[string]bool{}
				for _, span := range p.sink.Spans() {
					distinct[string(span.GetSpanId())] = true
				}
				assert.Len(t, distinct, burst+10)
				t.Log(len(p.sink.Spans()), "copies")
				assert.LessOrEqual(t, len(p.sink.Spans()), 4*len(distinct))
			})
		})
	}
}

func TestSpanThatIsTooLargeHoldsUpNoOther(t *testing.T) {
	for name, row := range map[string]struct {
		grpc   codes.Code
		http   int
		answer collector.Answer
	}{
		"out of range": {codes.OutOfRange, 502, collector.Answer{}},
		"unavailable":  {codes.Unavailable, 503, collector.Answer{}},
		"throttled":    {codes.ResourceExhausted, 429, collector.Answer{Wait: time.Second}},
		"too large":    {codes.ResourceExhausted, 413, collector.Answer{Message: "grpc: received message larger than max"}},
		"no answer":    {codes.OK, 0, collector.Answer{Hang: true}},
	} {
		for _, limit := range []int{1 << 20, 100 << 10} {
			t.Run(name+" "+strconv.Itoa(limit), func(t *testing.T) {
				setOTEL(t, "EXPORTER_OTLP_TIMEOUT=500")
				inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
					row.answer.Status = by.pick(int(row.grpc), row.http)
					p.sink.Respond(func(r collector.Request) collector.Answer {
						if r.Bytes > limit {
							return row.answer
						}
						return collector.Answer{}
					})
					endSpans(p.TracerProvider(), 1, padding(limit))
					endSpans(p.TracerProvider(), 10)
					time.Sleep(5 * time.Second)
					assert.Len(t, p.sink.Spans(), 10)
					for range 10 {
						endSpans(p.TracerProvider(), 1)
						time.Sleep(3 * time.Second)
					}
					assert.Equal(t, otelmq.Stats{Ended: 21, Exported: 20, Failed: 1}, p.Stats())
					assert.ErrorContains(t, p.Flush(t.Context()), "1 failed")
				})
			})
		}
	}
}

func TestProxyThatCutsOffALargeRequest(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		t.Parallel()
		p := by.start(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				if server, err := net.Dial("tcp", hostOf(p.endpoint)); err == nil {
					cut := func(_ int64, _ error) { _, _ = client.Close(), server.Close() }
					go func() { cut(io.CopyN(server, client, 1<<20)) }()
					go func() { cut(io.Copy(client, server)) }()
				}
			}
		}()
		proxied := pipelineTo(t, "http://"+listener.Addr().String(), by.option)
		endSpans(proxied.TracerProvider(), 1, padding(1<<20))
		harness.Until(t, "the large span to be given up", func() bool {
			if proxied.Stats().Pending == 1 {
				endSpans(proxied.TracerProvider(), 1)
			}
			return proxied.Stats().Failed == 1
		})
		require.ErrorContains(t, proxied.Flush(patiently(t)), "kept failing while others were accepted")
		assert.Len(t, p.sink.Spans(), int(proxied.Stats().Ended)-1)
	})
}

func TestWaitOfADayIsCutToAMinute(t *testing.T) {
	byGRPC.inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
		p.sink.Respond(atFirst(collector.Answer{Status: by.busy, Wait: 24 * time.Hour}))
		endSpans(p.TracerProvider(), 1)
		require.NoError(t, p.Flush(within(t, time.Hour)))
		requests := p.sink.Requests()
		assert.Equal(t, time.Minute, requests[1].At.Sub(requests[0].At))
	})
}

func TestBusyCollectorIsAskedLessAndLessOftenAndLosesNothing(t *testing.T) {
	byGRPC.inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
		p.sink.Respond(always(collector.Answer{Status: by.busy}))
		for range 300 {
			endSpans(p.TracerProvider(), 10)
			time.Sleep(time.Second)
		}
		requests, pauses := p.sink.Requests(), map[time.Duration]bool{}
		assert.Less(t, len(requests), 100)
		for i := 10; i < len(requests); i++ {
			pause := requests[i].At.Sub(requests[i-1].At)
			assert.WithinRange(t, requests[i].At, requests[i-1].At.Add(2500*time.Millisecond), requests[i-1].At.Add(5*time.Second))
			pauses[pause] = true
		}
		assert.Greater(t, len(pauses), 10, "jitter")

		p.sink.Respond(nil)
		start := time.Now()
		require.NoError(t, p.Flush(t.Context()), "Flush does not wait for the pause to end")
		assert.LessOrEqual(t, time.Since(start), time.Second)
		assert.Equal(t, otelmq.Stats{Ended: 3000, Exported: 3000}, p.Stats())

		p.sink.Respond(atFirst(collector.Answer{Status: by.busy}))
		start = time.Now()
		require.NoError(t, p.export(1))
		assert.LessOrEqual(t, time.Since(start), 50*time.Millisecond, "the success ended the backoff")
	})
}

func TestFarCollectorGetsManyRequestsAtOnceUntilItIsBusy(t *testing.T) {
	byGRPC.inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
		var mu sync.Mutex
		var inFlight, most int
		var busy atomic.Bool
		p.sink.Respond(func(collector.Request) collector.Answer {
			mu.Lock()
			inFlight++
			most = max(most, inFlight)
			mu.Unlock()
			time.Sleep(100 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			if inFlight--; busy.Load() {
				return collector.Answer{Status: by.busy}
			}
			return collector.Answer{Discard: true}
		})
		// mostDuring offers a full request every 10 ms.
		mostDuring := func(d time.Duration) int {
			mu.Lock()
			most = 0
			mu.Unlock()
			for range d / (10 * time.Millisecond) {
				endSpans(p.TracerProvider(), 20, padding(40<<10))
				time.Sleep(10 * time.Millisecond)
			}
			mu.Lock()
			defer mu.Unlock()
			return most
		}
		assert.GreaterOrEqual(t, mostDuring(time.Second), 8)
		busy.Store(true)
		mostDuring(200 * time.Millisecond)
		assert.Equal(t, 1, mostDuring(400*time.Millisecond))
		busy.Store(false)
		require.NoError(t, p.Flush(t.Context()))
		assert.Equal(t, otelmq.Stats{Ended: 3200, Exported: 3200}, p.Stats())
	})
}
