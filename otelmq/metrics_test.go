package otelmq_test

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// latestPoints returns the counters and gauges that arrived, by their name and
// the values of the dispatcher's attributes.
func latestPoints(sink *collector.Collector) map[string]int64 {
	points := map[string]int64{}
	for _, m := range sink.Metrics() {
		for _, p := range slices.Concat(m.GetSum().GetDataPoints(), m.GetGauge().GetDataPoints()) {
			attrs := p.GetAttributes()
			name := m.GetName() + " " + collector.Attr(attrs, "otelmq.destination") + " " + collector.Attr(attrs, "otelmq.outcome")
			points[strings.TrimSpace(name)] = p.GetAsInt()
		}
	}
	return points
}

func TestMetricsAreExportedOnlyIfAskedFor(t *testing.T) {
	for name, row := range map[string]struct {
		variable       string
		option, wanted bool
	}{
		"by default":     {"METRICS_EXPORTER=", false, false},
		"by option":      {"METRICS_EXPORTER=", true, true},
		"by variable":    {"METRICS_EXPORTER=otlp", false, true},
		"switched off":   {"METRICS_EXPORTER=none", true, false},
		"SDK disabled":   {"SDK_DISABLED=true", true, false},
		"without traces": {"TRACES_EXPORTER=none", true, true},
	} {
		t.Run(name, func(t *testing.T) {
			setOTEL(t, row.variable)
			eachTransport(t, func(t *testing.T, by transport) {
				var option otelmq.Option
				if row.option {
					option = otelmq.WithMetrics()
				}
				p := by.start(t, option)
				counter, err := p.MeterProvider().Meter("test").Int64Counter("orders")
				require.NoError(t, err)
				counter.Add(t.Context(), 1)
				require.NoError(t, p.Shutdown(patiently(t)))
				assert.Equal(t, row.wanted, len(p.sink.Metrics()) > 0)
			})
		})
	}
}

func TestMetricsEndpointAsksForThemAndOutranksTheOptions(t *testing.T) {
	prometheus := harness.Collector(t)
	setOTEL(t, "EXPORTER_OTLP_METRICS_ENDPOINT="+prometheus.HTTPURL()+"/v1/metrics")
	p := byGRPC.start(t)
	require.NoError(t, p.export(1))
	assert.Empty(t, p.sink.Metrics())
	assert.EqualValues(t, 1, latestPoints(prometheus)["otelmq.spans otlp exported"])
}

func TestHooksMetricsArriveWhateverTheSampling(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Option, otelmq.WithMetrics(), otelmq.WithSampler(sdktrace.NeverSample()))
	r.Send(t.Context(), r.Producer(), r.Message())
	require.NoError(t, r.Tel.Shutdown(patiently(t)))
	assert.Empty(t, r.Collector.Spans())
	assert.EqualValues(t, 1, latestPoints(r.Collector)["messaging.client.sent.messages"])
}

func TestDispatchersOwnMetrics(t *testing.T) {
	alone(t, func() {
		setOTEL(t, "METRIC_EXPORT_INTERVAL=20")
		p := byGRPC.start(t, otelmq.WithMetrics(), otelmq.WithQueueSize(100<<10))
		require.NoError(t, p.export(3))
		release := make(chan struct{})
		p.sink.Respond(func(collector.Request) collector.Answer {
			<-release
			return collector.Answer{Status: byGRPC.forbidden}
		})
		endSpans(p.TracerProvider(), 20, noise(10<<10))
		var points map[string]int64
		harness.Until(t, "a periodic export", func() bool {
			points = latestPoints(p.sink)
			return points["otelmq.spans otlp dropped"] == 12
		})
		assert.EqualValues(t, 8, points["otelmq.spans.pending otlp"])
		assert.InDelta(t, 82<<10, points["otelmq.queue.size"], 1<<10)

		close(release)
		require.ErrorContains(t, p.Shutdown(patiently(t)), "8 failed")
		harness.Until(t, "the last export", func() bool { return latestPoints(p.sink)["otelmq.spans otlp failed"] == 8 })
		assert.Equal(t, map[string]int64{
			"otelmq.spans otlp exported": 3, "otelmq.spans otlp dropped": 12, "otelmq.spans otlp failed": 8,
			"otelmq.spans.pending otlp": 0, "otelmq.queue.size": 0, "otelmq.queue.capacity": 100 << 10,
		}, latestPoints(p.sink))
	})
}

func TestDispatchersMetricsGoToTheHooksProviderUntilShutdown(t *testing.T) {
	t.Parallel()
	reader := sdkmetric.NewManualReader()
	p := byGRPC.start(t, otelmq.WithHooks(hooks.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))))
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	require.Len(t, collected.ScopeMetrics, 1)
	assert.Len(t, collected.ScopeMetrics[0].Metrics, 4)

	require.NoError(t, p.Shutdown(patiently(t)))
	require.NoError(t, reader.Collect(t.Context(), &collected))
	assert.Empty(t, collected.ScopeMetrics)
}

func TestRefusedMetricsAreReportedWithoutTheToken(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_HEADERS=authorization="+token, "METRIC_EXPORT_INTERVAL=5")
	var requests atomic.Int32
	p := pipelineTo(t, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.Error(w, "unknown key "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}), otelmq.WithHTTP(), otelmq.WithMetrics())
	harness.Until(t, "several exports", func() bool { return requests.Load() > 3 })

	for _, err := range []error{p.Flush(patiently(t)), p.Shutdown(patiently(t))} {
		require.ErrorContains(t, err, "401 Unauthorized; check the credentials")
		assert.NotContains(t, err.Error(), token)
	}
	assert.NotContains(t, p.reported("metrics", "401"), token)
	assert.Len(t, p.reports.With(hostOf(p.endpoint)), 1)
}
