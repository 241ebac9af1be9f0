//go:build real

package e2e

import (
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type jaeger struct {
	jsonAPI
	grpcURL, httpURL string // its OTLP receivers
}

func startJaeger(t *testing.T) jaeger {
	t.Helper()
	binary := toolPath(t, "jaeger")
	addrs := freeAddrs(t, 4)
	env := []string{"QUERY_HTTP=" + addrs[0], "QUERY_GRPC=" + addrs[1], "OTLP_GRPC=" + addrs[2], "OTLP_HTTP=" + addrs[3]}
	env = append(env, "OTEL_TRACES_SAMPLER=always_off") // or Jaeger sends traces of its own to localhost:4317
	shell{env: env}.serve(t, binary, "--config=testdata/jaeger.yaml")

	j := jaeger{jsonAPI: jsonAPI("http://" + addrs[0]), grpcURL: "http://" + addrs[2], httpURL: "http://" + addrs[3]}
	j.await(t, "/api/services")
	// The receiver starts after the query service, and its HTTP port opens last.
	require.Eventually(t, func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addrs[3])
		return err == nil && conn.Close() == nil
	}, waitLimit, pollInterval)
	return j
}

type jaegerTraces struct {
	Data []struct {
		TraceID string
		Spans   []struct{ OperationName, ProcessID string }
		// Processes is keyed by a span's ProcessID.
		Processes map[string]struct{ ServiceName string }
	}
}

// spans returns "service: name" for each span of a trace.
func (j jaeger) spans(t *testing.T, traceID string) []string {
	t.Helper()
	var answer jaegerTraces
	j.get(t, "/api/traces/"+traceID, nil, &answer)
	require.Len(t, answer.Data, 1)

	var spans []string
	for _, span := range answer.Data[0].Spans {
		spans = append(spans, answer.Data[0].Processes[span.ProcessID].ServiceName+": "+span.OperationName)
	}
	return spans
}

// search returns the ids of the traces that the UI's form would list.
func (j jaeger) search(t *testing.T, service string, tags ...string) []string {
	t.Helper()
	query := url.Values{"service": {service}}
	for _, tag := range tags {
		query.Add("tag", strings.Replace(tag, "=", ":", 1))
	}
	var answer jaegerTraces
	j.get(t, "/api/traces", query, &answer)

	var ids []string
	for _, trace := range answer.Data {
		ids = append(ids, trace.TraceID)
	}
	return ids
}

func TestJaeger(t *testing.T) {
	j := startJaeger(t)
	orders := runExample(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+j.grpcURL)

	t.Run("by trace id", func(t *testing.T) {
		assert.ElementsMatch(t, []string{
			"orders: checkout",
			"orders: send demo-orders",
			"orders: execute_transaction demo-orders",
			"points: process demo-orders",
			"points: INSERT credits",
		}, j.spans(t, orders["order-1001"].traceID))
	})

	t.Run("by message id and by key", func(t *testing.T) {
		for key, order := range orders {
			for _, service := range []string{"orders", "points"} {
				assert.Equal(t, []string{order.traceID}, j.search(t, service, "messaging.message.id="+order.messageID))
				assert.Equal(t, []string{order.traceID}, j.search(t, service, "messaging.rocketmq.message.key="+key))
			}
		}
	})

	t.Run("by the on-call page's tags", func(t *testing.T) {
		want := map[string][]string{
			"messaging.rocketmq.message.key=order-1003":         {"order-1003"},
			"messaging.rocketmq.reconsume_times=1":              {"order-1002", "order-1004"},
			"messaging.rocketmq.duplicate=true":                 {"order-1003"},
			"messaging.rocketmq.dead_letter=true":               {"order-1004"},
			"messaging.rocketmq.consume_result=RECONSUME_LATER": {"order-1002", "order-1004"},
		}
		for _, block := range codeBlocks(t, "docs/on-call.md", "logfmt") {
			tags := strings.TrimSpace(block)
			require.Contains(t, want, tags)
			var traces []string
			for _, key := range want[tags] {
				traces = append(traces, orders[key].traceID)
			}
			assert.ElementsMatch(t, traces, j.search(t, "points", strings.Fields(tags)...), tags)
		}
	})

	t.Run("the edge between the services", func(t *testing.T) {
		type edge struct{ Parent, Child string }
		var answer struct{ Data []edge }
		j.get(t, "/api/dependencies", nil, &answer)
		between := slices.DeleteFunc(answer.Data, func(e edge) bool { return e.Parent == e.Child })
		assert.Equal(t, []edge{{Parent: "orders", Child: "points"}}, between)
	})
}
