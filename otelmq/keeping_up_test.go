package otelmq_test

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

var collectors = flag.Uint64("collectors", 12, "how many random collectors to compare with the stock pipeline")

// limits describe a collector and the way to it. Zero is no limit.
type limits struct {
	requestsPerSecond, requestBytes, bytesPerSecond int
	latency                                         time.Duration
	// It is down for the first part of each period, by refusing or by hanging.
	down, period time.Duration
	hangs        bool
}

// answers returns the answers of a collector that has the limits until some time from now.
func (l limits) answers(by transport, lasting time.Duration) func(collector.Request) collector.Answer {
	var mu sync.Mutex
	var linkFree, nextAllowed time.Time
	start := time.Now()
	return func(r collector.Request) collector.Answer {
		mu.Lock()
		defer mu.Unlock()
		now := time.Now()
		switch age := now.Sub(start); {
		case age >= lasting:
			return collector.Answer{}
		case l.period > 0 && age%l.period < l.down:
			return collector.Answer{Status: by.busy, Hang: l.hangs}
		case l.requestBytes > 0 && r.Bytes > l.requestBytes:
			return collector.Answer{Status: by.pick(int(codes.ResourceExhausted), 413), Message: "received message larger than max"}
		case now.Before(nextAllowed):
			return collector.Answer{Status: by.pick(int(codes.Unavailable), 429)} // as gRPC reads a gateway's 429
		case l.requestsPerSecond > 0:
			nextAllowed = now.Add(time.Second / time.Duration(l.requestsPerSecond))
		}
		if linkFree.Before(now) {
			linkFree = now
		}
		if l.bytesPerSecond > 0 {
			linkFree = linkFree.Add(time.Duration(r.Bytes) * time.Second / time.Duration(l.bytesPerSecond))
		}
		if timeout := now.Add(10 * time.Second); linkFree.After(timeout) {
			linkFree = timeout
			return collector.Answer{Hang: true}
		}
		return collector.Answer{Delay: linkFree.Sub(now) + l.latency}
	}
}

// offer ends spans of the usual size at a steady rate.
func offer(provider trace.TracerProvider, perSecond int, d time.Duration) {
	for range d / (100 * time.Millisecond) {
		endSpans(provider, perSecond/10, padding(680))
		time.Sleep(100 * time.Millisecond)
	}
}

func distinctSpans(sink *collector.Collector) int {
	ids := map[string]bool{}
	for _, span := range sink.Spans() {
		ids[string(span.GetSpanId())] = true
	}
	return len(ids)
}

func stockProvider(t *testing.T, by transport, sink *collector.Collector) *sdktrace.TracerProvider {
	client := otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(sink.GRPCURL()), otlptracegrpc.WithDialOption(grpc.WithContextDialer(sink.Dial)))
	if by.name == byHTTP.name {
		client = otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(sink.HTTPURL()+"/v1/traces"), otlptracehttp.WithHTTPClient(httpClientFor(sink)))
	}
	exporter, err := otlptrace.New(t.Context(), client)
	require.NoError(t, err)
	return sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
}

func TestBehindAnyCollectorWeDeliverWhatStockDoesAndCatchUp(t *testing.T) {
	for seed := range *collectors {
		random := rand.New(rand.NewPCG(seed, 0))
		oneOf := func(values ...int) int { return values[random.IntN(len(values))] }
		l := limits{
			requestsPerSecond: oneOf(0, 0, 1, 5), requestBytes: oneOf(0, 0, 64<<10, 400<<10), bytesPerSecond: oneOf(0, 0, 20<<10, 60<<10, 200<<10),
			latency: time.Duration(oneOf(0, 100, 2000)) * time.Millisecond,
			period:  time.Duration(oneOf(0, 4, 20, 100)) * time.Second, hangs: random.IntN(3) == 0,
		}
		l.down = l.period / time.Duration(oneOf(2, 4))
		by := []transport{byGRPC, byHTTP}[seed%2]
		t.Run(fmt.Sprintf("%s %+v", by.name, l), func(t *testing.T) {
			const perSecond, lasting = 100, time.Minute
			// delivered counts the spans when the limits end, and some time after.
			delivered := func(sink *collector.Collector, provider trace.TracerProvider) (during, after int) {
				sink.Respond(l.answers(by, lasting))
				offer(provider, perSecond, lasting)
				during = distinctSpans(sink)
				time.Sleep(30 * time.Second)
				return during, distinctSpans(sink)
			}
			by.inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
				during, after := delivered(p.sink, p.TracerProvider())
				p.sink.Take()
				stock := stockProvider(t, by, p.sink)
				stockDuring, stockAfter := delivered(p.sink, stock)
				require.NoError(t, stock.Shutdown(t.Context()))

				t.Logf("ours %d and %d, stock %d and %d", during, after, stockDuring, stockAfter)
				assert.Equal(t, int(perSecond*lasting.Seconds()), after)
				assert.GreaterOrEqual(t, after, stockAfter)
				// At any one moment either may be a request ahead, and more if that met a collector that comes and goes.
				if l.period == 0 {
					assert.GreaterOrEqual(t, during, stockDuring-sdktrace.DefaultMaxExportBatchSize)
				}
			})
		})
	}
}

func TestGatewayThatLimitsTheRateGetsFullRequests(t *testing.T) {
	for name, row := range map[string]struct {
		burst int
		down  time.Duration
	}{"after an outage": {0, 5 * time.Second}, "after a burst": {20_000, 0}} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
				p.sink.Respond(limits{requestsPerSecond: 5, down: row.down, period: time.Hour}.answers(by, time.Hour))
				for range row.burst / 500 {
					endSpans(p.TracerProvider(), 500, padding(680))
					synctest.Wait()
				}
				offer(p.TracerProvider(), 200, 13*time.Second)
				s := p.Stats()
				assert.LessOrEqual(t, s.Pending, uint64(220), "about a second's worth")
				assert.Equal(t, s.Ended, s.Exported+s.Pending)
			})
		})
	}
}

func TestShutdownTriesAboutOnceASecond(t *testing.T) {
	inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
		p.sink.Respond(limits{down: 11500 * time.Millisecond, period: time.Hour}.answers(by, time.Hour))
		offer(p.TracerProvider(), 10, 10*time.Second)
		start := time.Now()
		require.NoError(t, p.Shutdown(within(t, 8*time.Second)))
		assert.LessOrEqual(t, time.Since(start), 3*time.Second)
		assert.Len(t, p.sink.Spans(), 100)
	})
}

func TestInterruptedSpanLeavesBeforeABacklog(t *testing.T) {
	inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
		p.sink.Respond(limits{requestsPerSecond: 1, requestBytes: 64 << 10}.answers(by, time.Hour))
		endSpans(p.TracerProvider(), 5000, padding(680))
		go func() {
			_, _ = p.WrapHandler(func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
				<-t.Context().Done()
				return consumer.ConsumeSuccess, nil
			})(context.Background(), &primitive.MessageExt{Topic: "orders"})
		}()
		synctest.Wait()
		require.ErrorContains(t, p.Shutdown(within(t, 15*time.Second)), "not sent")
		assert.True(t, slices.ContainsFunc(p.sink.Spans(), func(s collector.Span) bool { return s.Attr("error.type") == "interrupted" }))
	})
}

// A mutedConn drops what is written once it is muted, as a firewall that has forgotten it does.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c mutedConn) Write(b []byte) (int, error) {
	if c.muted.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func TestSilentGRPCConnectionIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := collector.StartInMemory()
		defer sink.Close()
		var latest atomic.Pointer[atomic.Bool]
		p := pipelineTo(t, sink.GRPCURL(), otelmq.WithGRPC(otlptracegrpc.WithDialOption(grpc.WithContextDialer(
			func(ctx context.Context, address string) (net.Conn, error) {
				conn, err := sink.Dial(ctx, address)
				latest.Store(new(atomic.Bool))
				return mutedConn{conn, latest.Load()}, err
			}))))
		require.NoError(t, p.export(1))
		latest.Load().Store(true)
		endSpans(p.TracerProvider(), 10)
		require.NoError(t, p.Flush(within(t, 12*time.Second)))
		assert.Len(t, sink.Spans(), 11)
	})
}

func TestSilentHTTP2ConnectionIsReplaced(t *testing.T) {
	alone(t, func() {
		var first atomic.Pointer[string]
		server, cert := secureServer(t, func(_ http.ResponseWriter, r *http.Request) {
			assert.Equal(t, 2, r.ProtoMajor)
			if first.CompareAndSwap(nil, &r.RemoteAddr); *first.Load() == r.RemoteAddr {
				<-r.Context().Done()
			}
		})
		setOTEL(t, "EXPORTER_OTLP_CERTIFICATE="+cert)
		assert.NoError(t, pipelineTo(t, server.URL, otelmq.WithHTTP()).export(1))
	})
}

func TestRenewedCertificateIsRead(t *testing.T) {
	eachTransport(t, func(t *testing.T, by transport) {
		alone(t, func() {
			sink, cert, key := secureSink(t, tls.RequireAnyClientCert)
			renewed := filepath.Join(t.TempDir(), "pem")
			setOTEL(t, "EXPORTER_OTLP_CERTIFICATE="+cert, "EXPORTER_OTLP_CLIENT_CERTIFICATE="+renewed, "EXPORTER_OTLP_CLIENT_KEY="+key)
			p := by.startOn(t, sink)
			p.stalls()
			require.NoError(t, os.Link(cert, renewed))
			require.NoError(t, p.Flush(within(t, 2*harness.Patience)))
			assert.Len(t, sink.Spans(), 1)
		})
	})
}
