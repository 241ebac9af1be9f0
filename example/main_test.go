package main

import (
	"encoding/hex"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
)

// The tests use the real broker under scripts/with-rocketmq, and else the embedded one.
func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	// A developer's own settings would send the spans elsewhere.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func runExample(t *testing.T) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out), "%s", &out)
	assert.Contains(t, out.String(), "\nBalances: alice 40, bob 20\n")
	return out.String()
}

func TestStory(t *testing.T) {
	out := runExample(t)

	for order, want := range map[string]struct {
		waterfall string
		log       []string
	}{
		"order-1001": {`
orders  checkout
orders    send demo-orders
orders      execute_transaction demo-orders
points      process demo-orders
points        INSERT credits
`, []string{"placed", "credited"}},
		"order-1002": {`
orders  checkout
orders    send demo-orders
orders      execute_transaction demo-orders
points      process demo-orders: error
points      process demo-orders: retry 1
points        INSERT credits
`, []string{"placed", "not credited", "credited"}},
		"order-1003": {`
orders  checkout
orders    send demo-orders
orders      execute_transaction demo-orders
points      process demo-orders
points        INSERT credits
orders    send demo-orders
orders      execute_transaction demo-orders
points      process demo-orders: duplicate
points        INSERT credits
`, []string{"placed", "placed", "credited", "already credited"}},
		"order-1004": {`
orders  checkout
orders    send demo-orders
orders      execute_transaction demo-orders
points      process demo-orders: error
points        INSERT credits: error
points      process demo-orders: retry 1, error, dead letter
points        INSERT credits: error
points      process %DLQ%demo-points
`, []string{"placed", "not credited", "not credited", "handed to support"}},
	} {
		t.Run(order, func(t *testing.T) {
			section := regexp.MustCompile(`(?m)^` + order + `  trace (\w+)((?:\n  .*)+\n)`).FindStringSubmatch(out)
			require.NotNil(t, section, out)
			traceID, drawing := section[1], section[2]
			assert.Equal(t, want.waterfall, withoutTimings(drawing))

			var logged []string
			for _, line := range regexp.MustCompile(`msg="?([a-z ]+?)"? order=.*trace_id=`+traceID).FindAllStringSubmatch(out, -1) {
				logged = append(logged, line[1])
			}
			assert.ElementsMatch(t, want.log, logged, "log lines with the trace id")
		})
	}
}

// withoutTimings leaves each line's service, span name and marks.
func withoutTimings(drawing string) string {
	drawing = regexp.MustCompile(` +[\d.]+ ms \| *█+ *\|`).ReplaceAllString(drawing, ":")
	return strings.NewReplacer(":\n  ", "\n", ":\n", "\n", "\n  ", "\n").Replace(drawing)
}

func TestExportPrintsTraceIDs(t *testing.T) {
	sink, err := collector.Start()
	require.NoError(t, err)
	defer sink.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.GRPCURL())

	out := runExample(t)

	orders := map[string]bool{}
	for _, s := range sink.Spans() {
		if s.GetName() == "send demo-orders" {
			order := s.Attr("messaging.rocketmq.message.key")
			orders[order] = true
			assert.Contains(t, out, order+"  message "+s.Attr("messaging.message.id")+"  trace "+hex.EncodeToString(s.GetTraceId()))
		}
	}
	assert.Len(t, orders, len(story))
	assert.NotContains(t, out, "█")
}

func TestBadNameServerIsNamed(t *testing.T) {
	t.Setenv("ROCKETMQ_NAMESRV", "127.0.0.1")
	assert.ErrorContains(t, run(t.Context(), t.Output()), "ROCKETMQ_NAMESRV: address 127.0.0.1: missing port")
}
