package hooks_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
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
)

type meteredHarness struct {
	*harness.Harness
	reader sdkmetric.Reader
}

func withMetrics(t *testing.T, s harness.Setup, opts ...hooks.Option) meteredHarness {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	return meteredHarness{s.New(t, append(opts, hooks.WithMeterProvider(provider))...), reader}
}

// metered is withMetrics on Start's pipeline.
func metered(t *testing.T, way harness.Way) meteredHarness {
	return withMetrics(t, harness.Setup{Way: way, Pipeline: harness.StartPipeline})
}

func (h meteredHarness) collect() map[string]metricdata.Metrics {
	var data metricdata.ResourceMetrics
	require.NoError(h, h.reader.Collect(context.Background(), &data))
	metrics := map[string]metricdata.Metrics{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			metrics[m.Name] = m
		}
	}
	return metrics
}

// counts returns each series of the hooks that is not zero, by its last name and its
// attributes' values, with its sum or its number of measurements.
func (h meteredHarness) counts() map[string]int {
	counts := map[string]int{}
	shorten := strings.NewReplacer(h.Topic, "T", h.Group, "G", " rocketmq", "")
	add := func(name string, attrs attribute.Set, n int) {
		for _, kv := range attrs.ToSlice() {
			if kv.Key != "messaging.operation.type" {
				name += " " + kv.Value.AsString()
			}
		}
		if n != 0 {
			counts[shorten.Replace(name)] = n
		}
	}
	for name, m := range h.collect() {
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

func (h meteredHarness) expect(want map[string]int) {
	h.Helper()
	assert.EventuallyWithT(h, func(c *assert.CollectT) { assert.Equal(c, want, h.counts()) }, harness.Patience, 10*time.Millisecond)
}

func TestMetricsDoNotDependOnSampling(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := withMetrics(t, s.WithSampler(sdktrace.NeverSample()))
		p, twice := h.Producer(), h.Message()
		h.Send(t.Context(), p, twice)
		h.Send(t.Context(), p, twice)
		h.Send(t.Context(), p, h.Message(), h.Message("TAGS", "poison"))
		_, err := p.SendSync(t.Context(), h.Message("k", strings.Repeat("v", 33_000)))
		require.Error(t, err)
		h.Push(func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if msgs[0].GetTags() == "poison" {
				return consumer.ConsumeRetryLater, nil
			}
			return consumer.ConsumeSuccess, nil
		}, consumer.WithMaxReconsumeTimes(1))
		reader := deadLetters(h.Harness)
		reader.Consume()
		dead := " " + reader.Group + " %DLQ%G process"

		h.expect(map[string]int{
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
		assert.Empty(t, h.Exported())
	})
}

func TestMetricsOfPullsAndAsyncSends(t *testing.T) {
	want := map[harness.Way]map[string]int{
		harness.Option: { // which knows no duration
			"sent.messages T send": 1, "consumed.messages G T ack": 1, "time_in_queue G T ack": 1, "dead_letters G T ack": 1,
		},
		harness.Constructor: {
			"sent.messages T send": 1, "operation.duration T send": 1,
			"consumed.messages G T receive": 1, "time_in_queue G T receive": 1, "operation.duration G T receive": 1,
			"dead_letters G T ack": 1, "operation.duration RECONSUME_LATER G T ack": 1,
		},
	}
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := withMetrics(t, s)
		sendModes["async"](t.Context(), h.Harness, h.Producer(), h.Message())
		c := h.Pull()
		c.ACK(t.Context(), poll(t.Context(), t, c), consumer.ConsumeRetryLater)
		h.expect(want[s.Way])
	})
}

func TestAOneWaySendIsTimed(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := withMetrics(t, s)
		require.NoError(t, h.Producer().SendOneWay(t.Context(), h.Message()))
		h.expect(map[string]int{"sent.messages T send": 1, "operation.duration T send": 1})
	})
}

func TestTimeInQueue(t *testing.T) {
	t.Parallel()
	waited := func(h meteredHarness) metricdata.HistogramDataPoint[float64] {
		return h.collect()["messaging.rocketmq.time_in_queue"].Data.(metricdata.Histogram[float64]).DataPoints[0]
	}
	t.Run("counts from when a delay is over, and leads to the trace", func(t *testing.T) {
		h := metered(t, harness.Option)
		h.Send(t.Context(), h.Producer(), h.Message().WithDelayTimeLevel(1))
		got, process := harness.Next(t, h.Consume()), h.Span("process")
		require.Greater(t, got.StoreTimestamp, got.BornTimestamp+50)
		assert.LessOrEqual(t, waited(h).Sum, time.Unix(0, int64(process.GetEndTimeUnixNano())).Sub(time.UnixMilli(got.StoreTimestamp)).Seconds())
		assert.Equal(t, process.Trace(), hex.EncodeToString(waited(h).Exemplars[0].TraceID))
	})
	for skew, want := range map[time.Duration]float64{time.Hour: 0, -time.Hour: 3600} {
		t.Run(fmt.Sprint("a broker's clock at ", skew), func(t *testing.T) {
			h := metered(t, harness.Option)
			h.Send(t.Context(), h.Producer(), h.Message())
			h.Consume(harness.Outermost(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
				req.([]*primitive.MessageExt)[0].StoreTimestamp += skew.Milliseconds()
				return next(ctx, req, reply)
			}))
			h.Span("process")
			assert.InDelta(t, want, waited(h).Sum, want/10)
			milliseconds, err := strconv.ParseFloat(h.Span("process").Attrs()["r.time_in_queue_ms"], 64)
			require.NoError(t, err)
			assert.InDelta(t, waited(h).Sum*1000, milliseconds, 1, "the span says the same")
		})
	}
}

func TestTagsAndKeysMakeNoNamesOrSeries(t *testing.T) {
	const messages = 1000
	alone(t, func(t *testing.T) {
		harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
			h := withMetrics(t, s)
			p := h.Producer()
			for i := range messages {
				h.Send(t.Context(), p, h.Message("TAGS", fmt.Sprint("tag", i), "KEYS", fmt.Sprint("key", i)))
			}
			h.Consume()
			h.expect(map[string]int{
				"sent.messages T send": messages, "operation.duration T send": messages,
				"consumed.messages G T process": messages, "time_in_queue G T process": messages, "process.duration G T process": messages,
			})
			assert.Equal(t, len(h.Spans("send", messages))+len(h.Spans("process", messages)), len(h.Exported()))
		}, harness.Option)
	})
}
