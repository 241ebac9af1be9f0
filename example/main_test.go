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

// traceOf returns the trace id and the waterfall that were printed for a key.
func traceOf(t *testing.T, out, key string) (traceID, drawing string) {
	t.Helper()
	section := regexp.MustCompile(`(?m)^` + key + `  trace (\w+)((?:\n  .*)+\n)`).FindStringSubmatch(out)
	require.NotNil(t, section, out)
	return section[1], withoutTimings(section[2])
}

func TestWaterfallsAndLogs(t *testing.T) {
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
			traceID, drawing := traceOf(t, out, order)
			// A broker may commit two half messages in either order, so either can be the duplicate.
			const duplicate = ": duplicate"
			assert.Equal(t, strings.Count(want.waterfall, duplicate), strings.Count(drawing, duplicate))
			assert.Equal(t, strings.ReplaceAll(want.waterfall, duplicate, ""), strings.ReplaceAll(drawing, duplicate, ""))

			var logged []string
			for _, line := range regexp.MustCompile(`msg="?([a-z ]+?)"? order=.*trace_id=`+traceID).FindAllStringSubmatch(out, -1) {
				logged = append(logged, line[1])
			}
			assert.ElementsMatch(t, want.log, logged, "log lines with the trace id")
		})
	}

	// One trace in a hundred is sampled after all, and then has its send span too.
	for key, want := range map[string]struct{ kept, sampled string }{
		"email-42": {
			`emails  process demo-emails: error, dead letter, kept\n`,
			`emails  send demo-emails\nemails    process demo-emails: error, dead letter\n`,
		},
		"email-100": {
			`emails  process demo-emails: interrupted, kept\n(emails    stuck demo-emails: kept\n)+`,
			`emails  send demo-emails\nemails    process demo-emails: interrupted\n(emails      stuck demo-emails\n)+`,
		},
		"invoice-7": {
			`invoices  deliver demo-invoices: error, dead letter, kept\n`,
			`invoices  send demo-invoices\ninvoices    deliver demo-invoices: error, dead letter\n`,
		},
	} {
		t.Run(key, func(t *testing.T) {
			traceID, drawing := traceOf(t, out, key)
			assert.Regexp(t, `^\n(`+want.kept+`|`+want.sampled+`)$`, drawing)
			assert.Contains(t, out, "="+key+" trace_id="+traceID)
		})
	}
}

// withoutTimings leaves each line's service, span name and notes.
func withoutTimings(drawing string) string {
	drawing = regexp.MustCompile(` +[\d.]+ ms \| *█+ *\|`).ReplaceAllString(drawing, ":")
	return strings.NewReplacer(":\n  ", "\n", ":\n", "\n", "\n  ", "\n").Replace(drawing)
}

func TestExportPrintsTraceIDs(t *testing.T) {
	received, err := collector.Start()
	require.NoError(t, err)
	defer received.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", received.GRPCURL())

	out := runExample(t)

	orders, failedEmails := map[string]bool{}, 0
	for _, s := range received.Spans() {
		if s.GetName() == "send demo-orders" {
			order := s.Attr("messaging.rocketmq.message.key")
			orders[order] = true
			assert.Contains(t, out, order+"  message "+s.Attr("messaging.message.id")+"  trace "+hex.EncodeToString(s.GetTraceId()))
		}
		if s.GetName() == "process demo-emails" && s.Attr("error.type") != "" {
			failedEmails++
			assert.Contains(t, out, s.Attr("messaging.rocketmq.message.key")+"  trace "+hex.EncodeToString(s.GetTraceId()))
		}
	}
	assert.Len(t, orders, len(checkouts))
	assert.Equal(t, 2, failedEmails)
	assert.NotContains(t, out, "█")
}

func TestBadNameServerIsNamed(t *testing.T) {
	t.Setenv("ROCKETMQ_NAMESRV", "127.0.0.1")
	assert.ErrorContains(t, run(t.Context(), t.Output()), "ROCKETMQ_NAMESRV: address 127.0.0.1: missing port")
}
