package otelmq_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const systemTraceTopic = "RMQ_SYS_TRACE_TOPIC"

// nativeLayouts names the fields that follow each record's kind, as the Java client writes them.
var nativeLayouts = map[string]string{
	"Pub":            "time region group topic id tag keys broker size cost type offsetID success",
	"SubBefore":      "time region group request id retries keys",
	"SubAfter":       "request id cost success keys code time group",
	"EndTransaction": "time region group topic id tag keys broker type transaction state fromCheck",
}

// A nativeRecord holds its layout's fields, and "kind".
type nativeRecord map[string]string

func (r nativeRecord) has(t testing.TB, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		assert.Equal(t, pairs[i+1], r[pairs[i]], "%s of %s", pairs[i], r["kind"])
	}
}

func (r nativeRecord) number(field string) int64 {
	n, _ := strconv.ParseInt(r[field], 10, 64) // decodeNative has checked it
	return n
}

func (r nativeRecord) traceID() string {
	if request := r["request"]; request != "" {
		return request[:32]
	}
	return r["keys"][strings.LastIndex(r["keys"], " ")+1:]
}

// decodeNative refuses all that Java's decoder throws on or misreads, in either version.
func decodeNative(body string) ([]nativeRecord, error) { return decodeLayouts(body, nativeLayouts) }

// decodeCloud is decodeNative for the cloud access channel, whose SubAfter is shorter.
func decodeCloud(body string) ([]nativeRecord, error) {
	layouts := maps.Clone(nativeLayouts)
	layouts["SubAfter"] = "request id cost success keys code"
	return decodeLayouts(body, layouts)
}

func decodeLayouts(body string, layouts map[string]string) (records []nativeRecord, err error) {
	lines, ended := strings.CutSuffix(body, "\x02")
	if !ended || !utf8.ValidString(body) {
		return nil, fmt.Errorf("the body is not whole records in UTF-8: %.200q", body)
	}
	for line := range strings.SplitSeq(lines, "\x02") {
		values := strings.Split(line, "\x01")
		names := strings.Fields("kind " + layouts[values[0]])
		if len(names) == 1 || len(values) != len(names) {
			return nil, fmt.Errorf("%d fields in %.200q", len(values), line)
		}
		record := nativeRecord{}
		for i, name := range names {
			if !legalNative(name, values[i]) {
				return nil, fmt.Errorf("%s is %q in %.200q", name, values[i], line)
			}
			record[name] = values[i]
		}
		records = append(records, record)
	}
	return records, nil
}

func legalNative(field, value string) bool {
	fits := func(bits int) bool {
		_, err := strconv.ParseUint(value, 10, bits)
		return err == nil
	}
	switch field {
	case "time":
		return fits(63)
	case "size", "cost", "retries":
		return fits(31)
	case "type":
		return fits(2)
	case "code":
		return slices.Contains([]string{"0", "1", "2", "3", "4"}, value)
	case "success", "fromCheck":
		return value == "true" || value == "false"
	case "state":
		return value == "COMMIT_MESSAGE" || value == "ROLLBACK_MESSAGE" || value == "UNKNOW"
	default:
		return value != ""
	}
}

// A nativeReader consumes a trace topic, untraced.
type nativeReader struct {
	t        testing.TB
	mu       sync.Mutex
	messages []*primitive.MessageExt
}

func readNative(h *harness.Harness, topic string) *nativeReader {
	h.Helper()
	reader := &nativeReader{t: h.TB}
	h.With(func(h *harness.Harness) { h.Way, h.Topic, h.Group = harness.Untraced, topic, cluster.Name("reader") }).Push(
		func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			reader.mu.Lock()
			defer reader.mu.Unlock()
			reader.messages = append(reader.messages, msgs...)
			return consumer.ConsumeSuccess, nil
		})
	return reader
}

// stored returns the trace messages so far, in the order of their queue.
func (n *nativeReader) stored() []*primitive.MessageExt {
	n.mu.Lock()
	defer n.mu.Unlock()
	slices.SortFunc(n.messages, func(a, b *primitive.MessageExt) int { return int(a.QueueOffset - b.QueueOffset) })
	return slices.Clone(n.messages)
}

// byKey returns the records of the trace messages that a broker's index has under key.
func (n *nativeReader) byKey(key string) (records []nativeRecord) {
	n.t.Helper()
	for _, msg := range n.stored() {
		for indexed := range strings.SplitSeq(msg.GetKeys(), " ") {
			if indexed == key {
				decoded, err := decodeNative(string(msg.Body))
				require.NoError(n.t, err)
				records = append(records, decoded...)
			}
		}
	}
	return records
}

// query finds a message's records of one kind, as queryMsgTraceById does.
func (n *nativeReader) query(kind, id string) []nativeRecord {
	n.t.Helper()
	return slices.DeleteFunc(n.byKey(id), func(r nativeRecord) bool { return r["kind"] != kind || r["id"] != id })
}

// wait flushes until query finds count records, and requires that there are no more.
func (n *nativeReader) wait(flush func(context.Context) error, kind, id string, count int) (records []nativeRecord) {
	n.t.Helper()
	harness.Until(n.t, kind+" records of "+id, func() bool {
		require.NoError(n.t, flush(patiently(n.t)))
		records = n.query(kind, id)
		return len(records) >= count
	})
	require.Len(n.t, records, count)
	return records
}

// A nativeHarness writes records to a trace topic of its own, and reads them back.
type nativeHarness struct {
	*harness.Harness
	*nativeReader
	config primitive.TraceConfig
}

func ownTraceTopic(t testing.TB, cluster *cluster.Cluster) primitive.TraceConfig {
	t.Helper()
	return primitive.TraceConfig{NamesrvAddrs: cluster.NameServers, TraceTopic: cluster.Topic(t)}
}

func newNativeHarness(t testing.TB, way harness.Way, opts ...otelmq.Option) *nativeHarness {
	t.Helper()
	cluster := cluster.New(t)
	config := ownTraceTopic(t, cluster)
	h := harness.On(t, cluster, way, append(opts, otelmq.WithTraceTopic(config))...)
	return &nativeHarness{h, readNative(h, config.TraceTopic), config}
}

func (h *nativeHarness) records(kind, id string, count int) []nativeRecord {
	h.Helper()
	return h.wait(h.Tel.Flush, kind, id, count)
}

func (h *nativeHarness) record(kind, id string) nativeRecord {
	h.Helper()
	return h.records(kind, id, 1)[0]
}
