//go:build real

package e2e

import (
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const otlpMetricsPath = "/api/v1/otlp/v1/metrics"

// startPrometheus turns on the features that Prometheus has in deploy/compose.yaml.
func startPrometheus(t *testing.T) jsonAPI {
	t.Helper()
	binary, dir := toolPath(t, "prometheus"), t.TempDir()
	writePrometheusConfig(t, dir)
	addr := freeAddrs(t, 1)[0]
	shell{dir: dir}.serve(t, binary, "--web.listen-address="+addr, "--web.enable-otlp-receiver",
		"--enable-feature=exemplar-storage,created-timestamp-zero-ingestion")

	prom := jsonAPI("http://" + addr)
	prom.await(t, "/-/ready")
	return prom
}

type series struct {
	labels map[string]string
	value  float64
}

func promQuery(t require.TestingT, prom jsonAPI, expr string) []series {
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any // a time, and a number in a string
			}
		}
	}
	prom.get(t, "/api/v1/query", url.Values{"query": {expr}}, &answer)

	var all []series
	for _, result := range answer.Data.Result {
		text, _ := result.Value[1].(string)
		value, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		all = append(all, series{labels: result.Metric, value: value})
	}
	return all
}

// assertData also looks for each label that the query groups by, because
// Prometheus takes a misspelt one without complaint.
func assertData(t *testing.T, prom jsonAPI, expr string) {
	t.Helper()
	all := promQuery(t, prom, expr)
	assert.NotEmpty(t, all, expr)
	for _, s := range all {
		assert.False(t, math.IsNaN(s.value), "%s is NaN for %v", expr, s.labels)
	}
	for _, by := range regexp.MustCompile(`by \((?:le, )?(.*?)\)`).FindAllStringSubmatch(expr, -1) {
		for label := range strings.SplitSeq(by[1], ", ") {
			assert.True(t, slices.ContainsFunc(all, func(s series) bool { return s.labels[label] != "" }), "no %s in %s", label, expr)
		}
	}
}

func TestPrometheus(t *testing.T) {
	prom, j := startPrometheus(t), startJaeger(t)
	runExample(t,
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
		"OTEL_EXPORTER_OTLP_ENDPOINT="+j.httpURL,
		"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT="+string(prom)+otlpMetricsPath,
	)
	dashboard := loadDashboard(t)
	// What Grafana fills in for "All", and for data that comes once a minute.
	variables := strings.NewReplacer("$topic", ".*", "$group", ".*", "$__rate_interval", "4m")

	t.Run("the counts are the example's", func(t *testing.T) {
		for expr, want := range map[string]float64{
			`messaging_client_sent_messages_total`:                                                  5,
			`messaging_client_consumed_messages_total{messaging_consumer_group_name="demo-points"}`: 7,
			`messaging_process_duration_seconds_count{error_type!=""}`:                              3,
			`messaging_rocketmq_redeliveries_total{messaging_consumer_group_name="demo-points"}`:    2,
			`messaging_rocketmq_duplicates_total`:                                                   1,
			`messaging_rocketmq_dead_letters_total`:                                                 1,
			`otelmq_spans_total{otelmq_outcome="exported"}`:                                         28,
		} {
			got := promQuery(t, prom, "sum("+expr+")")
			if assert.Len(t, got, 1, expr) {
				assert.InDelta(t, want, got[0].value, 0, expr)
			}
		}
	})

	t.Run("exemplars lead to traces", func(t *testing.T) {
		panels := 0
		for _, query := range dashboard.promQL {
			if query.Exemplar == nil || !*query.Exemplar {
				continue
			}
			panels++
			var answer struct {
				Data []struct {
					Exemplars []struct{ Labels map[string]string }
				}
			}
			prom.get(t, "/api/v1/query_exemplars", url.Values{"query": {variables.Replace(query.Expr)}}, &answer)
			assert.NotEmpty(t, answer.Data, query.Expr)
			for _, bucket := range answer.Data {
				for _, exemplar := range bucket.Exemplars {
					assert.NotEmpty(t, j.spans(t, exemplar.Labels["trace_id"]))
				}
			}
		}
		assert.Equal(t, 3, panels, "send latency, handler latency and time in queue")
	})

	topic, stuckGroup := requireEveryAlertFires(t, prom)

	t.Run("the dashboard's panels", func(t *testing.T) {
		for _, query := range dashboard.promQL {
			assertData(t, prom, variables.Replace(query.Expr))
		}
	})

	t.Run("the dashboard's menus", func(t *testing.T) {
		menus := map[string][]string{}
		for _, variable := range dashboard.Templating.List {
			if variable.Type != "query" {
				continue
			}
			call := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(*variable.Query.String)
			require.NotNil(t, call, variable.Name)
			var answer struct{ Data []string }
			prom.get(t, "/api/v1/label/"+call[2]+"/values", url.Values{"match[]": {call[1]}}, &answer)
			menus[variable.Name] = answer.Data
		}
		assert.Contains(t, menus["topic"], "demo-orders")
		assert.Contains(t, menus["group"], "demo-points")
	})

	t.Run("the on-call page", func(t *testing.T) {
		for _, expr := range codeBlocks(t, "docs/on-call.md", "promql") {
			assertData(t, prom, expr)
		}
	})

	t.Run("the panels that link to traces", func(t *testing.T) {
		chosen := strings.NewReplacer("$topic", topic, "$group", stuckGroup)
		require.Len(t, dashboard.linked, 3, "lag, running handlers and the oldest one")
		for _, query := range dashboard.linked {
			got := promQuery(t, prom, chosen.Replace(query.Expr))
			require.Len(t, got, 1, query.Expr)
			assert.Positive(t, got[0].value, query.Expr)
			assert.Subset(t, got[0].labels, map[string]string{"messaging_destination_name": topic, "messaging_consumer_group_name": stuckGroup})
		}
	})
}
