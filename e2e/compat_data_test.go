package e2e

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
	"github.com/rocketmqotel/rocketmq-otel/propagation"
)

// What an earlier release left on a broker or a disk is read whole.

const (
	traceTopic   = "RMQ_SYS_TRACE_TOPIC"
	orderBaggage = "tenant=caf%C3%A9%20blue"
	orderState   = "vendor=a,other=b"
)

// A storedMessage is a message as the broker holds it.
type storedMessage struct {
	Body       string
	Properties map[string]string
}

func (m storedMessage) on(topic string) *primitive.Message {
	msg := primitive.NewMessage(topic, []byte(m.Body))
	for name, value := range m.Properties {
		msg.WithProperty(name, value)
	}
	return msg
}

// A storedOrder is what one message leaves behind.
type storedOrder struct {
	TraceID, SpanID string // of its exported send span
	Message         storedMessage
	TraceMessages   []storedMessage // which hold its native records
}

func readFixture[T any](t *testing.T, fixtures, name string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(readFile(t, filepath.Join(fixtures, name))), &value))
	return value
}

func TestAnOldMessageContinuesItsTrace(t *testing.T) {
	t.Parallel()
	eachRelease(t, testAnOldMessageContinuesItsTrace)
}

func testAnOldMessageContinuesItsTrace(t *testing.T, fixtures string) {
	old := readFixture[storedOrder](t, fixtures, "order.json")
	c, otlp := cluster.Embedded(t), startCollector(t)
	topic := c.Topic(t)
	untraced, err := rocketmq.NewTransactionProducer(commitAll{}, producerOptions(c, producer.WithGroupName("checkout"))...)
	require.NoError(t, err)
	start(t, untraced)
	_, err = untraced.SendMessageInTransaction(t.Context(), old.Message.on(topic))
	require.NoError(t, err)

	call := receive(t, consume(t, c, topic, consumer.ConsumeSuccess, startTelemetry(t, otlp).ConsumerOption()))
	msg := &call.messages[0].Message
	assert.Equal(t, old.Message.Body, string(msg.Body))
	assert.Subset(t, msg.GetProperties(), old.Message.Properties)
	assert.Equal(t, orderBaggage, call.baggage)

	process := awaitSpans(t, otlp, topic, tracepb.Span_SPAN_KIND_CONSUMER, 1)[0]
	assert.Equal(t, old.TraceID, hex.EncodeToString(process.GetTraceId()))
	assert.Equal(t, old.SpanID, hex.EncodeToString(process.GetParentSpanId()))
	assert.Equal(t, orderState, process.GetTraceState())
	assert.Equal(t, old.Message.Properties["UNIQ_KEY"], process.Attr("messaging.message.id"))

	extracted := propagation.Extract(t.Context(), msg)
	assert.Equal(t, old.SpanID, trace.SpanContextFromContext(extracted).SpanID().String())
	assert.Equal(t, orderBaggage, baggage.FromContext(extracted).String())
}

// The library only writes native records, so whatever reads today's must be able
// to read the old ones. TestMqadminReadsOldRecords gives them to the real reader.
func TestOldNativeRecordsHaveTodaysFields(t *testing.T) {
	t.Parallel()
	eachRelease(t, testOldNativeRecordsHaveTodaysFields)
}

func testOldNativeRecordsHaveTodaysFields(t *testing.T, fixtures string) {
	oldRecords, oldKeys := maskedRecords(readFixture[storedOrder](t, fixtures, "order.json"))
	records, keys := maskedRecords(storeOrder(t))
	require.Len(t, oldRecords, 4, "Pub, EndTransaction, SubBefore and SubAfter")
	assert.Subset(t, records, oldRecords) // on a slow machine, a check-back adds one
	assert.Equal(t, oldKeys, keys)
}

// storeOrder sends a message in a transaction and consumes it, with native records.
func storeOrder(t *testing.T) (order storedOrder) {
	t.Helper()
	c, otlp := cluster.Embedded(t), startCollector(t)
	c.CreateTopic(t, "orders", 1)
	tel := startTelemetry(t, otlp, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: c.NameServers}))
	p, err := tel.NewTransactionProducer(commitAll{}, producerOptions(c, producer.WithGroupName("checkout"))...)
	require.NoError(t, err)
	start(t, p)

	state, err := trace.ParseTraceState(orderState)
	require.NoError(t, err)
	ctx := trace.ContextWithRemoteSpanContext(withBaggage(t, orderBaggage), trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID([]byte("a fixed trace id")), SpanID: trace.SpanID{1}, TraceFlags: trace.FlagsSampled, TraceState: state,
	}))
	_, err = p.SendMessageInTransaction(ctx, newMessage("orders", "TAGS", "paid", "KEYS", "order-1 customer-7"))
	require.NoError(t, err)
	consume(t, c, "orders", consumer.ConsumeSuccess, consumer.WithGroupName("points"), tel.ConsumerOption())
	sent, _ := requireSendAndProcess(t, otlp, "orders")
	require.NoError(t, tel.Shutdown(t.Context()))

	stored := func(topic string) (msgs []storedMessage) {
		for _, m := range c.Fake.Messages(topic) {
			msgs = append(msgs, storedMessage{Body: string(m.Body), Properties: m.Properties})
		}
		return msgs
	}
	return storedOrder{TraceID: hex.EncodeToString(sent.GetTraceId()), SpanID: hex.EncodeToString(sent.GetSpanId()),
		Message: stored("orders")[0], TraceMessages: stored(traceTopic)}
}

// maskedRecords returns an order's records and their search keys, sorted. A value
// that changes from run to run gives way to its name, if it has the right form.
func maskedRecords(order storedOrder) (records, keys []string) {
	for _, m := range order.TraceMessages {
		records = append(records, strings.Split(strings.TrimSuffix(m.Body, "\x02"), "\x02")...)
		keys = append(keys, strings.Fields(m.Properties["KEYS"])...)
	}
	mask := func(texts []string) []string {
		text := strings.ReplaceAll(strings.Join(texts, "\n"), "\x01", "|")
		for _, rule := range [][2]string{
			{order.Message.Properties["UNIQ_KEY"], "ID"},
			{`\|[0-9A-F]{32}\|`, "|OFFSET_ID|"},
			{`-[0-9a-f]{16}\|`, "-SPAN_ID|"},
			{`\|\d{13}\|`, "|TIME|"},
			{`:\d+\|`, ":PORT|"},
			{`(PORT\|\d+|SPAN_ID\|ID)\|\d+\|(\d\||true)`, "$1|COST|$2"},
		} {
			text = regexp.MustCompile(rule[0]).ReplaceAllString(text, rule[1])
		}
		return slices.Compact(slices.Sorted(strings.SplitSeq(text, "\n")))
	}
	return mask(records), mask(keys)
}

// storedOffsets is the file of an isolated broadcast consumer of the topic and
// group "prices", with the instance name "web".
type storedOffsets struct {
	NameServer string
	Folder     string // below the group's; the client id, IP@instance
	File       string
}

// newBroadcastConsumer returns such a consumer, not started, and the two halves of its id.
func newBroadcastConsumer(t *testing.T, nameServer string) (push rocketmq.PushConsumer, ip, instance string) {
	t.Helper()
	var options reflect.Value
	push, err := hooks.New(hooks.WithIsolatedClients()).NewPushConsumer(consumerOptions(&cluster.Cluster{NameServers: []string{nameServer}},
		consumer.WithGroupName("prices"), consumer.WithConsumerModel(consumer.BroadCasting),
		consumer.WithConsumeMessageBatchMaxSize(32), captureOptions(consumer.WithInstance("web"), &options))...)
	require.NoError(t, err)
	return push, options.FieldByName("ClientIP").String(), options.FieldByName("InstanceName").String()
}

// captureOptions extends an option, to reach the client's unexported options.
func captureOptions[Options any](option func(*Options), into *reflect.Value) func(*Options) {
	return func(o *Options) {
		option(o)
		*into = reflect.ValueOf(o).Elem()
	}
}

// offsetsFile is where the client keeps that consumer's offsets in a test.
func offsetsFile(clientID string) string {
	store := cmp.Or(os.Getenv("rocketmq.client.localOffsetStoreDir"), filepath.Join(os.TempDir(), "rocketmq-otel-test-offsets"))
	return filepath.Join(store, "prices", clientID, "offset.json")
}

// startPrices starts a broker whose topic "prices" has n numbered messages in two queues.
func startPrices(t *testing.T, n int) *cluster.Cluster {
	t.Helper()
	c := cluster.Embedded(t)
	c.CreateTopic(t, "prices", 2)
	p := startProducer(t, c) // which takes the queues in turn
	for i := range n {
		send(t.Context(), t, p, primitive.NewMessage("prices", []byte(strconv.Itoa(i+1))))
	}
	return c
}

// A consumer that is never started dials nothing, but cannot be shut down. So it
// keeps its instance name, and under -count the next one would get another.
var checkOldInstances sync.Once

// The folder's name depends on the host's IP and the name server's port, which no
// test can choose. So the name and the file are checked one after the other.
func TestABroadcastConsumerResumesFromOldOffsets(t *testing.T) {
	t.Parallel()
	checkOldInstances.Do(func() {
		eachRelease(t, func(t *testing.T, fixtures string) {
			old := readFixture[storedOffsets](t, fixtures, "offsets.json")
			_, _, instance := newBroadcastConsumer(t, old.NameServer)
			_, oldInstance, _ := strings.Cut(old.Folder, "@")
			require.Equal(t, oldInstance, instance)
		})
	})
	eachRelease(t, testResumesFromOldOffsets)
}

func testResumesFromOldOffsets(t *testing.T, fixtures string) {
	old := readFixture[storedOffsets](t, fixtures, "offsets.json")
	push, ip, instance := newBroadcastConsumer(t, startPrices(t, 8).NameServers[0])
	file := offsetsFile(ip + "@" + instance)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o750))
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(filepath.Dir(file))) })
	writeFile(t, file, old.File)

	// The handler is called once for each queue, with all that is left in it. The release consumed six.
	calls := subscribe(t, push, "prices", consumer.ConsumeSuccess)
	var bodies []string
	for _, msg := range slices.Concat(receive(t, calls).messages, receive(t, calls).messages) {
		bodies = append(bodies, string(msg.Body))
	}
	assert.ElementsMatch(t, []string{"7", "8"}, bodies)
}
