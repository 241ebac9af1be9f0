package hooks_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

type meteredHarness struct {
	*harness.Harness
	reader sdkmetric.Reader
}

func metered(t *testing.T, way harness.Way, opts ...otelmq.Option) meteredHarness {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	return meteredHarness{harness.New(t, way, append(opts, otelmq.WithHooks(hooks.WithMeterProvider(provider)))...), reader}
}

func (r meteredHarness) collect() map[string]metricdata.Metrics {
	var data metricdata.ResourceMetrics
	require.NoError(r, r.reader.Collect(context.Background(), &data))
	metrics := map[string]metricdata.Metrics{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			metrics[m.Name] = m
		}
	}
	return metrics
}

// counts returns each series of the hooks, by its last name and its attributes'
// values, with its sum or its number of measurements.
func (r meteredHarness) counts() map[string]int {
	counts := map[string]int{}
	shorten := strings.NewReplacer(r.Topic, "T", r.Group, "G", " rocketmq", "")
	add := func(name string, attrs attribute.Set, n int) {
		for _, kv := range attrs.ToSlice() {
			if kv.Key != "messaging.operation.type" {
				name += " " + kv.Value.AsString()
			}
		}
		counts[shorten.Replace(name)] = n
	}
	for name, m := range r.collect() {
		name, ours := strings.CutPrefix(name, "messaging.")
		name = strings.TrimPrefix(strings.TrimPrefix(name, "client."), "rocketmq.")
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				if ours {
					add(name, p.Attributes, int(p.Value))
				}
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(name, p.Attributes, int(p.Count))
			}
		}
	}
	return counts
}

func (r meteredHarness) expect(want map[string]int) {
	r.Helper()
	assert.EventuallyWithT(r, func(c *assert.CollectT) { assert.Equal(c, want, r.counts()) }, harness.Patience, 10*time.Millisecond)
}

func TestMetricsDoNotDependOnSampling(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := metered(t, way, otelmq.WithSampler(sdktrace.NeverSample()))
		p, twice := r.Producer(), r.Message()
		r.Send(t.Context(), p, twice)
		r.Send(t.Context(), p, twice)
		r.Send(t.Context(), p, r.Message(), r.Message("TAGS", "poison"))
		_, err := p.SendSync(t.Context(), r.Message("k", strings.Repeat("v", 33_000)))
		require.Error(t, err)
		r.Push(func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if msgs[0].GetTags() == "poison" {
				return consumer.ConsumeRetryLater, nil
			}
			return consumer.ConsumeSuccess, nil
		}, consumer.WithMaxReconsumeTimes(1))
		reader := deadLetters(r.Harness)
		reader.Consume()
		dead := " " + reader.Group + " %DLQ%G process"

		r.expect(map[string]int{
			"consumed.messages" + dead: 1, "time_in_queue" + dead: 1, "process.duration" + dead: 1,

			"sent.messages T send":                         4,
			"sent.messages broker_13 T send":               1,
			"operation.duration T send":                    3,
			"operation.duration broker_13 T send":          1,
			"consumed.messages G T process":                5,
			"time_in_queue G T process":                    5,
			"process.duration G T process":                 3,
			"process.duration RECONSUME_LATER G T process": 2,
			"redeliveries G T process":                     1,
			"duplicates G T process":                       1,
			"dead_letters G T process":                     1,
		})
		assert.Empty(t, r.Exported())
	})
}

func TestMetricsOfPullsAndAsyncSends(t *testing.T) {
	for way, want := range map[harness.Way]map[string]int{
		harness.Option: { // which knows no duration
			"sent.messages T send": 1, "consumed.messages G T ack": 1, "time_in_queue G T ack": 1, "dead_letters G T ack": 1,
		},
		harness.Constructor: {
			"sent.messages T send": 1, "operation.duration T send": 1,
			"consumed.messages G T receive": 1, "time_in_queue G T receive": 1, "operation.duration G T receive": 1,
			"dead_letters G T ack": 1, "operation.duration RECONSUME_LATER G T ack": 1,
		},
	} {
		t.Run(string(way), func(t *testing.T) {
			t.Parallel()
			r := metered(t, way)
			sendModes["async"](t.Context(), r.Harness, r.Producer(), r.Message())
			c := r.Pull()
			c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeRetryLater)
			r.expect(want)
		})
	}
}

func TestAOneWaySendIsTimed(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := metered(t, way)
		require.NoError(t, r.Producer().SendOneWay(t.Context(), r.Message()))
		r.expect(map[string]int{"sent.messages T send": 1, "operation.duration T send": 1})
	})
}

func TestTimeInQueue(t *testing.T) {
	t.Parallel()
	waited := func(r meteredHarness) metricdata.HistogramDataPoint[float64] {
		return r.collect()["messaging.rocketmq.time_in_queue"].Data.(metricdata.Histogram[float64]).DataPoints[0]
	}
	t.Run("counts from when a delay is over, and leads to the trace", func(t *testing.T) {
		r := metered(t, harness.Option)
		r.Send(t.Context(), r.Producer(), r.Message().WithDelayTimeLevel(1))
		got, process := harness.Next(t, r.Consume()), r.Span("process")
		require.Greater(t, got.StoreTimestamp, got.BornTimestamp+50)
		assert.LessOrEqual(t, waited(r).Sum, time.Unix(0, int64(process.GetEndTimeUnixNano())).Sub(time.UnixMilli(got.StoreTimestamp)).Seconds())
		assert.Equal(t, process.Trace(), hex.EncodeToString(waited(r).Exemplars[0].TraceID))
	})
	for skew, want := range map[time.Duration]float64{time.Hour: 0, -time.Hour: 3600} {
		t.Run(fmt.Sprint("a broker's clock at ", skew), func(t *testing.T) {
			r := metered(t, harness.Option)
			r.Send(t.Context(), r.Producer(), r.Message())
			r.Consume(outermost(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
				req.([]*primitive.MessageExt)[0].StoreTimestamp += skew.Milliseconds()
				return next(ctx, req, reply)
			}))
			r.Span("process")
			assert.InDelta(t, want, waited(r).Sum, want/10)
		})
	}
}

func TestTagsAndKeysMakeNoNamesOrSeries(t *testing.T) {
	const messages = 1000
	t.Parallel()
	r := metered(t, harness.Option)
	p := r.Producer()
	for i := range messages {
		r.Send(t.Context(), p, r.Message("TAGS", fmt.Sprint("tag", i), "KEYS", fmt.Sprint("key", i)))
	}
	r.Consume()
	r.expect(map[string]int{
		"sent.messages T send": messages, "operation.duration T send": messages,
		"consumed.messages G T process": messages, "time_in_queue G T process": messages, "process.duration G T process": messages,
	})
	assert.Equal(t, len(r.Spans("send", messages))+len(r.Spans("process", messages)), len(r.Exported()))
}
