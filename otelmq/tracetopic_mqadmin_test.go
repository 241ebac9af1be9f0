package otelmq_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestTraceTopicInMqadmin(t *testing.T) {
	t.Parallel()
	cluster := cluster.New(t)
	h := harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: cluster.NameServers}))
	constructed := h.With(func(h *harness.Harness) { h.Way, h.Group = harness.Constructor, cluster.Group(t) })
	deliveries := h.Consume()
	constructed.Consume(consumer.WithConsumeMessageBatchMaxSize(8))
	reader := readNative(h, systemTraceTopic)
	byOption, byConstructor := h.Producer(), constructed.Producer()
	hostile := h.Producer(producer.WithGroupName("a\x01b\x02c\xff"))
	transactions := constructed.TransactionProducer(harness.Deciding(primitive.RollbackMessageState, primitive.RollbackMessageState))

	// All are recorded together, so a record that mqadmin cannot read fails the others' queries too.
	ctx := h.Caller()
	_, err := transactions.SendMessageInTransaction(t.Context(), h.Message("KEYS", "\x02\xff\x01"))
	require.NoError(t, err)
	h.Send(ctx, byOption, h.Message("name", "keyed", "KEYS", "order-1 订单"))
	h.Send(t.Context(), byConstructor, h.Message("name", "keyless"))
	h.Send(t.Context(), byOption, h.Message("name", "keyed in a batch", "KEYS", "order-2"), h.Message("name", "keyless in a batch"))
	h.Send(t.Context(), hostile, h.Message("name", "hostile", "TAGS", "\xff\x01", "KEYS", thirtyKilobytesOfKeys()+"\xe4\xb8\x02Pub"))
	producers := map[string]string{
		"keyed": h.ProducerGroup(), "keyless": constructed.ProducerGroup(), "hostile": "a_b_c",
		"keyed in a batch": h.ProducerGroup(), "keyless in a batch": h.ProducerGroup(),
	}
	ids := map[string]string{}
	for range producers {
		got := harness.Next(t, deliveries)
		ids[got.GetProperty("name")] = got.MsgId
	}
	for _, id := range ids {
		reader.wait(h.Tel.Flush, "Pub", id, 1)
		reader.wait(h.Tel.Flush, "SubAfter", id, 2)
	}

	rows := regexp.MustCompile(`(?m)^(Pub|Sub) +(\w+).* (\w+) *$`)
	for name, id := range ids {
		t.Run(name, func(t *testing.T) {
			output := cluster.Admin(t, "queryMsgTraceById", "-i", id)
			var got []string
			for _, row := range rows.FindAllStringSubmatch(output, -1) {
				got = append(got, strings.Join(row[1:], " "))
			}
			assert.ElementsMatch(t, []string{
				"Pub " + producers[name] + " success", "Sub " + h.Group + " success", "Sub " + constructed.Group + " success",
			}, got, output)
		})
	}

	// queryMsgByUniqueKey prints a message's properties, and saves its body to a file.
	fetch := func(t *testing.T, topic, id string) (output, body string) {
		output = cluster.Admin(t, "queryMsgByUniqueKey", "-t", topic, "-i", id)
		path := regexp.MustCompile(`Message Body Path: +(\S+)`).FindStringSubmatch(output)
		require.NotNil(t, path, output)
		saved, err := os.ReadFile(path[1])
		require.NoError(t, err)
		require.NoError(t, os.Remove(path[1]))
		return output, string(saved)
	}
	traceID := harness.IDOf(ctx)[:32]
	t.Run("from a message to its trace", func(t *testing.T) {
		output, _ := fetch(t, h.Topic, ids["keyed"])
		assert.Contains(t, output, "traceparent=00-"+traceID)
	})
	t.Run("from a trace to its records", func(t *testing.T) {
		output := cluster.Admin(t, "queryMsgByKey", "-t", systemTraceTopic, "-k", traceID)
		found := regexp.MustCompile(`(?m)^[0-9A-Fa-f]{32,}`).FindString(output)
		require.NotEmpty(t, found, output)
		_, body := fetch(t, systemTraceTopic, found)
		records, err := decodeNative(body)
		require.NoError(t, err)
		assert.True(t, slices.ContainsFunc(records, func(r nativeRecord) bool { return r.traceID() == traceID && r["id"] == ids["keyed"] }))
	})
}
