//go:build real

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

var prometheusDir = filepath.Join(repoRoot, "deploy", "prometheus")

// This shows when each alert fires and when it is quiet, on series that the test file makes up.
func TestAlertRules(t *testing.T) {
	shell{dir: prometheusDir}.run(t, toolPath(t, "promtool"), "test", "rules", "rules_test.yaml")
}

// writePrometheusConfig copies deploy's configuration and rules, with the test's
// broker as the target and each minute made a second.
func writePrometheusConfig(t *testing.T, dir string) {
	t.Helper()
	broker := os.Getenv("ROCKETMQ_METRICS")
	require.NotEmpty(t, broker, "run this test under scripts/with-rocketmq")
	config := readFile(t, filepath.Join(prometheusDir, "prometheus.yaml"))
	require.Contains(t, config, "broker:5557")
	writeFile(t, filepath.Join(dir, "prometheus.yml"), strings.NewReplacer("broker:5557", broker, "15s", "1s").Replace(config))

	rules := strings.Replace(readFile(t, filepath.Join(prometheusDir, "rules.yaml")), "> 60", "> 1", 1)
	writeFile(t, filepath.Join(dir, "rules.yaml"), regexp.MustCompile(`\b(\d+)m\b`).ReplaceAllString(rules, "${1}s"))
}

// requireEveryAlertFires causes the trouble behind each alert, which shows that the
// rules name the series that Prometheus really gets from the library and the broker.
// It leaves the consumers running, and returns the topic and group that are stuck.
func requireEveryAlertFires(t *testing.T, prom jsonAPI) (topic, stuckGroup string) {
	t.Helper()
	c, otlp := realCluster(t), startCollector(t)
	otlp.Respond(func(collector.Request) collector.Answer { return collector.Answer{Rejected: 1} })
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/protobuf")
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", string(prom)+otlpMetricsPath)
	tel, err := otelmq.Start(t.Context(), otelmq.WithServiceName("trouble"), otelmq.WithEndpoint(otlp.GRPCURL()),
		otelmq.WithSampler(sdktrace.TraceIDRatioBased(0.5)), otelmq.WithHooks(hooks.WithKeepFailures(0.1)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = tel.Shutdown(context.Background()) }) // it reports the rejected spans

	topic, stuckGroup = c.Topic(t), cluster.Name("stuck")
	failingGroup, stoppedGroup := c.Group(t), cluster.Name("stopped")
	startGroup := func(group string, handler func() consumer.ConsumeResult) rocketmq.PushConsumer {
		push, err := tel.NewPushConsumer(consumerOptions(c, consumer.WithGroupName(group), consumer.WithMaxReconsumeTimes(1))...)
		require.NoError(t, err)
		require.NoError(t, push.Subscribe(topic, consumer.MessageSelector{},
			func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) { return handler(), nil }))
		start(t, push)
		return push
	}
	startGroup(failingGroup, func() consumer.ConsumeResult { return consumer.ConsumeRetryLater })
	stopped := startGroup(stoppedGroup, func() consumer.ConsumeResult { return consumer.ConsumeSuccess })
	// The broker counts a group's lag once it has committed an offset, so the first message passes.
	first := make(chan struct{}, 1)
	first <- struct{}{}
	startGroup(stuckGroup, func() consumer.ConsumeResult {
		select {
		case <-first:
		case <-t.Context().Done():
		}
		return consumer.ConsumeSuccess
	})

	p := startProducer(t, c, tel.ProducerOption())
	notStarted, err := tel.NewProducer(producerOptions(c)...)
	require.NoError(t, err)
	await := func(queries ...string) {
		t.Helper()
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			_, err := p.SendSync(t.Context(), newMessage(topic))
			assert.NoError(collect, err)
			_, err = notStarted.SendSync(t.Context(), newMessage(topic))
			assert.Error(collect, err)
			_ = tel.Flush(t.Context()) // as for Shutdown
			for _, query := range queries {
				assert.NotEmpty(collect, promQuery(collect, prom, query), query)
			}
		}, waitLimit, 250*time.Millisecond)
	}
	await(`rocketmq_consumer_connections{consumer_group="` + stoppedGroup + `"}`)
	require.NoError(t, stopped.Shutdown())

	ours := `job="trouble", messaging_destination_name="` + topic + `"`
	labels := map[string]string{
		"RocketMQDeadLetters":     ours + `, messaging_consumer_group_name="` + failingGroup + `"`,
		"RocketMQHandlersFailing": ours + `, messaging_consumer_group_name="` + failingGroup + `"`,
		"RocketMQHandlerStuck":    ours + `, messaging_consumer_group_name="` + stuckGroup + `"`,
		"RocketMQSendsFailing":    ours,
		"RocketMQSpansLost":       `job="trouble", otelmq_destination="otlp", otelmq_outcome="failed"`,
		"RocketMQLagGrowing":      `cluster="DefaultCluster", topic="` + topic + `", consumer_group="` + stuckGroup + `"`,
		"RocketMQGroupStopped":    `cluster="DefaultCluster", consumer_group="` + stoppedGroup + `"`,
	}
	var fired []string
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(readFile(t, filepath.Join(prometheusDir, "rules.yaml")), -1) {
		require.Contains(t, labels, alert[1])
		fired = append(fired, `last_over_time(ALERTS{alertstate="firing", alertname="`+alert[1]+`", `+labels[alert[1]]+`}[1h])`)
	}
	require.Len(t, fired, len(labels))
	await(fired...)
	return topic, stuckGroup
}
