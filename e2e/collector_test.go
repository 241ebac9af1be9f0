//go:build real

package e2e

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// startDeployedCollector runs deploy/collector.yaml before j, on Jaeger's binary, which has all
// its components. It decides sooner, and keeps none of the ordinary traces.
func startDeployedCollector(t *testing.T, j jaeger) (endpoint otelmq.Option, metrics func() string) {
	t.Helper()
	config := readFile(t, filepath.Join(repoRoot, "deploy/collector.yaml"))
	for old, replacement := range map[string]string{
		"decision_wait: 30s": "decision_wait: 2s", "metrics_flush_interval: 15s": "metrics_flush_interval: 200ms",
		"sampling_percentage: 1}": "sampling_percentage: 0.0000001}", "min_value: 30000": "min_value: 1500",
	} {
		require.Contains(t, config, old)
		config = strings.Replace(config, old, replacement, 1)
	}
	path, addrs := filepath.Join(t.TempDir(), "collector.yaml"), freeAddrs(t, 3)
	writeFile(t, path, config)
	shell{env: []string{
		"OTLP_GRPC=" + addrs[0], "OTLP_HTTP=" + addrs[1], "METRICS_ADDRESS=" + addrs[2], "TRACES_ENDPOINT=" + j.grpcURL,
		"OTEL_TRACES_SAMPLER=always_off",
	}}.serve(t, toolPath(t, "jaeger"), "--config="+path, "--set=service.telemetry.metrics.level=none")
	jsonAPI("http://"+addrs[2]).await(t, "/metrics")

	return otelmq.WithEndpoint("http://" + addrs[0]), func() string {
		response, err := http.Get("http://" + addrs[2] + "/metrics")
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(body)
	}
}

func TestTailSamplingKeepsALateDeadLetter(t *testing.T) {
	j := startJaeger(t)
	endpoint, _ := startDeployedCollector(t, j)
	sender := harness.On(t, realCluster(t), harness.Constructor, endpoint, otelmq.WithServiceName("orders"))
	awaitTrace := func(service string, tags ...string) {
		harness.Until(t, service+"'s trace", func() bool { return len(j.search(t, service, tags...)) == 1 })
	}
	p := sender.Producer()
	sender.Send(t.Context(), p, sender.Message("KEYS", "order-1003"))
	// The collector decides in order, so once it has kept a later failure, it has dropped the send.
	_, err := p.SendSync(t.Context())
	require.Error(t, err)
	awaitTrace("orders")

	consume := func(service string, result consumer.ConsumeResult, opts ...hooks.Option) {
		h := harness.On(t, sender.Cluster, harness.Option, endpoint, otelmq.WithServiceName(service), otelmq.WithHooks(opts...))
		h.Topic = sender.Topic
		h.Push(harness.Returning(result), consumer.WithMaxReconsumeTimes(0))
		harness.Until(t, "the span to be exported", func() bool { return h.Tel.Stats().Exported == 1 })
	}
	consume("in-the-senders-trace", consumer.ConsumeRetryLater)
	consume("points", consumer.ConsumeRetryLater, hooks.WithNewTraceAfter(500*time.Millisecond))
	consume("emails", consumer.ConsumeSuccess, hooks.WithNewTraceAfter(500*time.Millisecond))

	const key = "messaging.rocketmq.message.key=order-1003"
	awaitTrace("points", key, "messaging.rocketmq.dead_letter=true")
	awaitTrace("emails", key) // for its long wait
	assert.Empty(t, j.search(t, "in-the-senders-trace", key))
	assert.Empty(t, j.search(t, "orders", key))
}

func TestSpanMetricsShowTheTrueErrorRate(t *testing.T) {
	const messages, sampledOneIn, failedOneIn = 500, 10, 50
	endpoint, metrics := startDeployedCollector(t, startJaeger(t))
	var roots atomic.Int32
	sampler := sdktrace.ParentBased(everyNth{&roots, sampledOneIn})
	h := harness.On(t, realCluster(t), harness.Option, endpoint, otelmq.WithSampler(sampler))
	p := h.Producer()
	for i := range messages {
		h.Send(t.Context(), p, h.Message("fails", strconv.FormatBool(i < messages/failedOneIn)))
	}
	var handled atomic.Int32
	h.Push(func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if handled.Add(1); msgs[0].GetProperty("fails") == "true" {
			return consumer.ConsumeRetryLater, nil
		}
		return consumer.ConsumeSuccess, nil
	}, consumer.WithMaxReconsumeTimes(0))
	harness.Until(t, "every message", func() bool { return handled.Load() == messages })
	require.NoError(t, h.Tel.Shutdown(t.Context()))
	require.EqualValues(t, 50+50+9, h.Tel.Stats().Exported, "the sampled sends and consumes, and the other failures")

	calls := regexp.MustCompile(`(?m)^traces_span_metrics_calls_total\{.*span_name="process .*status_code="STATUS_CODE_(\w+)".*\} (\d+)$`)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		byStatus := map[string]string{}
		for _, match := range calls.FindAllStringSubmatch(metrics(), -1) {
			byStatus[match[1]] = match[2]
		}
		assert.Equal(c, map[string]string{"ERROR": "1", "UNSET": "49"}, byStatus)
	}, waitLimit, pollInterval)
}

// everyNth is a ratio without chance.
type everyNth struct {
	asked *atomic.Int32
	n     int32
}

func (everyNth) Description() string { return "every nth" }

func (s everyNth) ShouldSample(sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if s.asked.Add(1)%s.n == 0 {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}
