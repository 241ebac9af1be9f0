package hooks_test

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// documented returns the first group of each of pattern's matches in the manual.
func documented(t *testing.T, pattern string) (found []string) {
	page, err := os.ReadFile("../docs/attributes.md")
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(page), -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheManualListsEveryAttributeAndMetric(t *testing.T) {
	t.Parallel()
	// One failure may be kept, and the next is left out.
	r := withMetrics(t, harness.Setup{Way: harness.Constructor, Pipeline: harness.StartPipeline}, hooks.WithKeepFailures(0.001))
	p := r.Producer()
	msg := r.Message("TAGS", "t", "KEYS", "a b", "SHARDING_KEY", "s", "CORRELATION_ID", "c", "DELAY", "1")
	r.Send(t.Context(), p, msg)
	r.Send(t.Context(), p, msg)
	r.Send(t.Context(), p, r.Message(), r.Message())
	r.Send(t.Context(), p, r.Message("TIMER_DELIVER_MS", strconv.FormatInt(time.Now().UnixMilli(), 10)))
	_, err := r.TransactionProducer(harness.Deciding(commit, commit)).SendMessageInTransaction(t.Context(), r.Message())
	require.NoError(t, err)
	r.Consume(consumer.WithConsumerModel(consumer.BroadCasting))
	r.With(func(o *harness.Harness) { o.Group = r.Cluster.Group(t) }).Push(failing(9), consumer.WithMaxReconsumeTimes(1))
	r.Cluster.CreateTopic(t, "ns%"+r.Topic, 1)
	_, err = r.Pull(consumer.WithNamespace("ns")).PullFrom(t.Context(), nil, 0, 1)
	require.Error(t, err)
	r.Spans("process", 6+2*6)
	for range 2 {
		unsampled := handMadeMessage()
		unsampled.WithProperty("traceparent", unsampledParent(idA))
		_, err = r.Hooks().WrapHandler(failing(1))(t.Context(), unsampled)
		require.Error(t, err)
	}

	attributes := map[string]bool{}
	for _, span := range r.Exported() {
		for _, kv := range span.GetAttributes() {
			attributes[kv.GetKey()] = true
		}
	}
	var metrics []string
	for name, m := range r.collect() {
		metrics = append(metrics, name+" "+m.Unit)
	}
	const kind = `(?:Counter|Up-down counter|Histogram|Gauge)`
	names, units := documented(t, "(?m)^\\| `(\\S+)` \\| "+kind), documented(t, kind+` \| (\S+)`)
	all := documented(t, "(?m)^\\| `(\\S+)` \\|")
	all = slices.DeleteFunc(all, func(name string) bool { return slices.Contains(names, name) })
	assert.ElementsMatch(t, slices.Compact(slices.Sorted(slices.Values(all))), slices.Collect(maps.Keys(attributes)))
	for i := range names {
		names[i] += " " + units[i]
	}
	assert.ElementsMatch(t, names, metrics)
}
