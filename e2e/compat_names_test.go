package e2e

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricpb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// Programs, queries and dashboards that were written for an earlier release keep working.

// releases hold what each published and wrote. testdata/README.md says how the files were made.
var releases = []string{"testdata/v0.1.0", "testdata/v0.2.0"}

func eachRelease(t *testing.T, test func(t *testing.T, fixtures string)) {
	for _, fixtures := range releases {
		t.Run(filepath.Base(fixtures), func(t *testing.T) { test(t, fixtures) })
	}
}

func TestTheOldReadmesProgramTraces(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, fixtures string) {
		requireTracesAMessage(t, shell{dir: filepath.Join(fixtures, "readme")})
	})
}

func TestTheOldGuidesCodeCompilesAndTraces(t *testing.T) {
	t.Parallel()
	printed := shell{dir: "testdata/v0.2.0/guide"}.run(t, "go", "test", "-trimpath", "-vet=off", "-count=1", "-v", ".")
	assert.Contains(t, printed, "--- PASS: TestTheHandlerContinuesTheTrace")
}

func TestNoPublicNameIsGone(t *testing.T) {
	t.Parallel()
	assert.Empty(t, missingLines(t, "api.txt", publicAPI(t)))
}

func TestNoAttributeOrMetricIsGone(t *testing.T) {
	t.Parallel()
	exported := exportEveryName(t)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Empty(c, missingLines(t, "telemetry.txt", exported()))
	}, waitLimit, pollInterval)
}

// missingLines returns the lines of every release's fixture that are not among current.
func missingLines(t *testing.T, fixture string, current []string) (lines []string) {
	t.Helper()
	for _, fixtures := range releases {
		lines = append(lines, strings.Split(strings.TrimSpace(readFile(t, filepath.Join(fixtures, fixture))), "\n")...)
	}
	return slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(current, line) })
}

// publicAPI lists each exported name, method and field with its type.
func publicAPI(t *testing.T) (api []string) {
	t.Helper()
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(shell{}.run(t, "go", "list", "-trimpath", "-export", "-f", "{{.Export}}", path))
	})
	add := func(owner string, object types.Object) {
		if object.Exported() {
			api = append(api, owner+"."+object.Name()+" "+typeString(object.Type()))
		}
	}
	for _, name := range []string{"hooks", "otelmq", "propagation"} {
		pkg, err := compiled.Import(release.Path + "/" + name)
		require.NoError(t, err)
		for _, id := range slices.DeleteFunc(pkg.Scope().Names(), func(id string) bool { return !token.IsExported(id) }) {
			object := pkg.Scope().Lookup(id)
			add(name, object)
			if _, ok := object.(*types.TypeName); !ok {
				continue
			}
			for _, receiver := range []types.Type{object.Type(), types.NewPointer(object.Type())} {
				for method := range types.NewMethodSet(receiver).Methods() {
					add("("+typeString(receiver)+")", method.Obj())
				}
			}
			if structure, ok := object.Type().Underlying().(*types.Struct); ok {
				for field := range structure.Fields() {
					add(name+"."+id, field)
				}
			}
		}
	}
	return api
}

// typeString leaves out the names of parameters, on which no caller depends.
func typeString(typ types.Type) string {
	signature, ok := typ.(*types.Signature)
	if !ok {
		return strings.ReplaceAll(types.TypeString(typ, nil), release.Path+"/", "")
	}
	list := func(tuple *types.Tuple, variadic bool) string {
		var items []string
		for v := range tuple.Variables() {
			items = append(items, typeString(v.Type()))
		}
		if variadic {
			items[len(items)-1] = strings.Replace(items[len(items)-1], "[]", "...", 1)
		}
		return "(" + strings.Join(items, ", ") + ")"
	}
	return "func" + list(signature.Params(), signature.Variadic()) + " " + list(signature.Results(), false)
}

type commitAll struct{}

func (commitAll) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func (commitAll) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

// exportEveryName starts traffic that makes every attribute and metric of those releases.
// The function that it returns lists those that have been exported so far.
func exportEveryName(t *testing.T) func() []string {
	t.Helper()
	c, otlp := cluster.Embedded(t), startCollector(t)
	tel := startTelemetry(t, otlp, otelmq.WithMetrics())
	topic := c.Topic(t)

	p, err := tel.NewTransactionProducer(commitAll{}, producerOptions(c)...)
	require.NoError(t, err)
	start(t, p)
	_, err = p.SendMessageInTransaction(t.Context(), newMessage(topic))
	require.NoError(t, err)

	plain := startProducer(t, c, tel.ProducerOption())
	duplicate := newMessage(topic, "TAGS", "paid", "KEYS", "a b", "SHARDING_KEY", "s", "CORRELATION_ID", "c", "DELAY", "1")
	send(t.Context(), t, plain, duplicate)
	send(t.Context(), t, plain, duplicate)
	send(t.Context(), t, plain, newMessage(topic), newMessage(topic))
	send(t.Context(), t, plain, newMessage(topic, "TIMER_DELIVER_MS", strconv.FormatInt(time.Now().UnixMilli(), 10)))
	c.CreateTopic(t, "shop%"+topic, 1)
	send(t.Context(), t, startProducer(t, c, producer.WithNamespace("shop"), tel.ProducerOption()), newMessage(topic))

	// One goroutine, because a message is a duplicate only once its first handler has returned.
	consume(t, c, topic, consumer.ConsumeSuccess, consumer.WithConsumerModel(consumer.BroadCasting),
		consumer.WithConsumeGoroutineNums(1), tel.ConsumerOption())
	consume(t, c, topic, consumer.ConsumeRetryLater, consumer.WithGroupName(c.Group(t)),
		consumer.WithMaxReconsumeTimes(1), tel.ConsumerOption())

	// More failures of unsampled messages than may be kept.
	unsampledTopic, unsampled := c.Topic(t), make([]*primitive.Message, 200)
	for i := range unsampled {
		unsampled[i] = newMessage(unsampledTopic, "traceparent", fmt.Sprintf("00-%032x-%016x-00", i+1, i+1))
	}
	send(t.Context(), t, startProducer(t, c), unsampled...)
	consume(t, c, unsampledTopic, consumer.ConsumeRetryLater, consumer.WithConsumerModel(consumer.BroadCasting), tel.ConsumerOption())

	return func() []string {
		assert.NoError(t, tel.Flush(t.Context()))
		names := map[string]bool{}
		addAttributes := func(owner string, attrs []*commonpb.KeyValue) {
			for _, kv := range attrs {
				valueType := strings.TrimPrefix(fmt.Sprintf("%T", kv.GetValue().GetValue()), "*v1.AnyValue_")
				names[owner+" "+kv.GetKey()+" "+valueType] = true
			}
		}
		for _, span := range otlp.Spans() {
			addAttributes("span", span.GetAttributes())
		}
		for _, m := range otlp.Metrics() {
			owner := fmt.Sprintf("metric %s %s %s", m.GetName(), m.GetUnit(), instrumentKind(m))
			names[owner] = true
			for _, point := range slices.Concat(m.GetSum().GetDataPoints(), m.GetGauge().GetDataPoints()) {
				addAttributes(owner, point.GetAttributes())
			}
			for _, point := range m.GetHistogram().GetDataPoints() {
				addAttributes(owner, point.GetAttributes())
			}
		}
		return slices.Sorted(maps.Keys(names))
	}
}

func instrumentKind(m *metricpb.Metric) string {
	if m.GetSum().GetIsMonotonic() {
		return "Counter"
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", m.GetData()), "*v1.Metric_")
}
