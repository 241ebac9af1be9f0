//go:build real

package e2e

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// onCallCommand runs the on-call page's command of that name, with the test's values.
func onCallCommand(h *harness.Harness, t *testing.T, name, messageID string) string {
	t.Helper()
	line := regexp.MustCompile(`(?m)^mqadmin (` + name + ` .*)$`).FindStringSubmatch(strings.Join(codeBlocks(t, "docs/on-call.md", "sh"), ""))
	require.NotNil(t, line, name)
	values := strings.NewReplacer("127.0.0.1:9876", h.Cluster.NameServers[0], "demo-orders", h.Topic, "MESSAGE_ID", messageID)
	return h.Cluster.Admin(t, strings.Fields(values.Replace(line[1]))...)
}

func TestMqadminSaysWhyAMessageWasNeverConsumed(t *testing.T) {
	h := harness.On(t, realCluster(t), harness.Option)
	sent := h.Send(t.Context(), h.Producer(), h.Message("KEYS", "customer-7 order-1003", "TAGS", "paid"))
	eventually := func(name string, want ...string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			printed := onCallCommand(h, t, name, sent.MsgID)
			for _, pattern := range want {
				assert.Regexp(c, pattern, printed)
			}
		}, waitLimit, pollInterval)
	}
	eventually("queryMsgByKey", sent.MsgID)
	eventually("queryMsgByUniqueKey", "No Consumer")

	subscribe := func(tags string, handler harness.Handler) (group string, c rocketmq.PushConsumer) {
		group = cluster.Name("group")
		c, err := rocketmq.NewPushConsumer(consumerOptions(h.Cluster, consumer.WithGroupName(group))...)
		require.NoError(t, err)
		require.NoError(t, c.Subscribe(h.Topic, consumer.MessageSelector{Type: consumer.TAG, Expression: tags}, handler))
		start(t, c)
		return group, c
	}
	accept := harness.Returning(consumer.ConsumeSuccess)
	consumed, _ := subscribe("paid", accept)
	filtered, _ := subscribe("refunded", accept)
	stopped, c := subscribe("paid", accept)
	waiting, _ := subscribe("paid", func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		<-t.Context().Done()
		return consumer.ConsumeSuccess, nil
	})
	eventually("queryMsgByUniqueKey", consumed+", trackType=CONSUMED,", stopped+", trackType=CONSUMED,",
		filtered+", trackType=CONSUMED_BUT_FILTERED,", waiting+", trackType=NOT_CONSUME_YET,")
	require.NoError(t, c.Shutdown())
	eventually("queryMsgByUniqueKey", stopped+", trackType=NOT_ONLINE,")
}
