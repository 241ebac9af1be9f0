package otelmq_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/grpc"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A key goes only where the user said.

var vendorKey = map[string]string{"authorization": token}

func TestVendorNamedByClientOptionsGetsTLS(t *testing.T) {
	local, vendor := harness.Collector(t), harness.Collector(t) // which speaks plain text, and so would show a leak
	setOTEL(t, "EXPORTER_OTLP_ENDPOINT="+hostOf(local.GRPCURL()))
	reports := harness.Listen(t)
	tel := harness.Start(t, otelmq.WithGRPC(otlptracegrpc.WithEndpoint(hostOf(vendor.GRPCURL())), otlptracegrpc.WithHeaders(vendorKey)))
	endSpans(tel.TracerProvider(), 1)
	require.Error(t, tel.Flush(cancelled()))
	reports.Wait("will keep trying", "TLS handshake")
	assert.Empty(t, vendor.Requests())
}

func TestHostWithoutAPortHasOneAddress(t *testing.T) {
	for endpoint, address := range map[string]string{"127.0.0.1": "127.0.0.1:4317", "http://127.0.0.1": "127.0.0.1:80"} {
		synctest.Test(t, func(t *testing.T) {
			var dialled sync.Map
			refuse := grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
				dialled.Store(address, nil)
				return nil, syscall.ECONNREFUSED
			})
			endSpans(pipelineTo(t, endpoint, otelmq.WithGRPC(otlptracegrpc.WithDialOption(refuse))).TracerProvider(), 1)
			time.Sleep(time.Minute)
			var all []any
			for address := range dialled.Range {
				all = append(all, address)
			}
			assert.Equal(t, []any{address}, all)
		})
	}
}

func TestPathThatIsMissingForAWhileIsNotReplaced(t *testing.T) {
	t.Parallel()
	var rolledOut atomic.Bool
	p := pipelineTo(t, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if assert.Equal(t, "/otlp/v1/traces", r.URL.Path); !rolledOut.Load() {
			http.NotFound(w, r)
		}
	})+"/otlp")
	require.ErrorContains(t, p.export(1), "404")
	rolledOut.Store(true)
	assert.NoError(t, p.export(1))
}

func TestSignalWithABadEndpointGoesNowhere(t *testing.T) {
	for _, signal := range []string{"TRACES", "METRICS"} {
		t.Run(signal, func(t *testing.T) {
			general, reports := harness.Collector(t), harness.Listen(t)
			setOTEL(t, "EXPORTER_OTLP_ENDPOINT="+general.GRPCURL(),
				"EXPORTER_OTLP_"+signal+"_ENDPOINT=grpcs://127.0.0.1:1", "EXPORTER_OTLP_"+signal+"_HEADERS=authorization="+token)
			tel := harness.Start(t, otelmq.WithMetrics())
			reports.Wait("will be exported", signal+"_ENDPOINT", "must start with http")
			endSpans(tel.TracerProvider(), 1)
			err := tel.Shutdown(patiently(t))

			requests := append(general.Requests(), general.MetricRequests()...)
			require.Len(t, requests, 1, "the other signal's")
			assert.Empty(t, requests[0].Header.Get("Authorization"))
			assert.Equal(t, signal == "TRACES", err != nil && tel.Stats().Failed == 1)
		})
	}
}

func TestClientOptionsReachOnlySpans(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	for endpoint, option := range map[string]otelmq.Option{
		sink.GRPCURL(): otelmq.WithGRPC(otlptracegrpc.WithHeaders(vendorKey)), sink.HTTPURL(): otelmq.WithHTTP(otlptracehttp.WithHeaders(vendorKey)),
	} {
		p := pipelineTo(t, endpoint, option, otelmq.WithMetrics())
		require.NoError(t, p.export(1))
		assert.Len(t, p.reports.With(endpoint+" ", "reach only spans"), 1)
	}
	for i := range 2 {
		assert.Equal(t, token, sink.Requests()[i].Header.Get("Authorization"))
		assert.Empty(t, sink.MetricRequests()[i].Header.Get("Authorization"))
	}
}

func TestWithHeadersReachesBothSignals(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		p := by.start(t, otelmq.WithMetrics(), otelmq.WithHeaders(map[string]string{" Authorization": token + "\n"}),
			otelmq.WithHeaders(map[string]string{"tenant": "shop"}))
		p.sink.Respond(always(collector.Answer{Rejected: 1, Message: token}))
		err := p.export(1)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), token)
		for _, r := range []collector.Request{p.sink.Requests()[0], p.sink.MetricRequests()[0]} {
			assert.Equal(t, token+" shop", r.Header.Get("Authorization")+" "+r.Header.Get("Tenant"))
		}
	})
}
