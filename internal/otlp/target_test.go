package otlp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/otlp"
)

// These tests dial nothing, so they can name the default endpoint and other hosts.

func TestResolve(t *testing.T) {
	for _, row := range []struct {
		endpoint  string // of the option
		protocol  otlp.Protocol
		options   string // not empty if there are client options
		variables string
		traces    string
		metrics   string // if it is more than the path that differs
	}{
		{traces: "gRPC http://localhost:4317"},
		{protocol: otlp.HTTP, traces: "HTTP http://localhost:4318/v1/traces"},
		{variables: "PROTOCOL=http/protobuf", traces: "HTTP http://localhost:4318/v1/traces"},
		{variables: "INSECURE=false", traces: "gRPC https://localhost:4317"},

		{variables: "ENDPOINT=4317", traces: "nowhere"},
		{variables: "ENDPOINT=http://a:4317 TRACES_ENDPOINT=grpcs://b", traces: "nowhere", metrics: "gRPC http://a:4317"},
		{variables: "ENDPOINT=http://a:4317 METRICS_ENDPOINT=grpcs://b", traces: "gRPC http://a:4317", metrics: "nowhere"},
		{endpoint: "http://a:4317", variables: "ENDPOINT=4317 TRACES_ENDPOINT=4317", traces: "gRPC http://a:4317"},

		{options: "1", traces: "gRPC https://localhost:4317", metrics: "gRPC http://localhost:4317"},
		{options: "1", variables: "ENDPOINT=localhost:4317", traces: "gRPC https://localhost:4317", metrics: "gRPC http://localhost:4317"},
		{options: "1", variables: "ENDPOINT=localhost:4317 INSECURE=True", traces: "gRPC http://localhost:4317"},
		{options: "1", endpoint: "http://localhost:4317", traces: "gRPC http://localhost:4317"},

		{endpoint: "http://jaeger:4317/", traces: "gRPC http://jaeger:4317"},
		{endpoint: "http://jaeger:4317/v1/traces", traces: "gRPC http://jaeger:4317"},
		{endpoint: "http://jaeger:4318", traces: "HTTP http://jaeger:4318/v1/traces"},
		{endpoint: "http://jaeger:4318/v1/traces/", traces: "HTTP http://jaeger:4318/v1/traces"},
		{endpoint: "http://jaeger:4318", variables: "PROTOCOL=grpc", traces: "gRPC http://jaeger:4318"},
		{endpoint: "http://jaeger", traces: "gRPC http://jaeger:80"},
		{endpoint: "https://Vendor.example", traces: "gRPC https://vendor.example:443"},
		{endpoint: "https://vendor.example/otlp", traces: "HTTP https://vendor.example/otlp/v1/traces"},
		{endpoint: "https://vendor.example/a%2Fb", traces: "HTTP https://vendor.example/a%2Fb/v1/traces"},
		{endpoint: "https://vendor.example/adapt_a@b_c@d/api/otlp/traces", traces: "HTTP https://vendor.example/adapt_a@b_c@d/api/otlp/traces",
			metrics: "HTTP https://vendor.example/adapt_a@b_c@d/api/otlp/metrics"},
		{endpoint: "https://me:key@vendor.example/otlp?key=1", traces: "HTTP https://vendor.example/otlp/v1/traces"},
		{endpoint: "dns://10.0.0.2/jaeger:4317", traces: "gRPC dns://10.0.0.2/jaeger:4317"},
		{endpoint: "unix:///run/otlp.sock", protocol: otlp.HTTP, traces: "gRPC unix:///run/otlp.sock"},

		{endpoint: "jaeger", traces: "gRPC https://jaeger:4317"},
		{endpoint: "jaeger:4317", variables: "INSECURE=true", traces: "gRPC http://jaeger:4317"},
		{endpoint: "https://jaeger:4317", variables: "INSECURE=true", traces: "gRPC https://jaeger:4317"},
		{endpoint: "localhost:4318", traces: "HTTP http://localhost:4318/v1/traces"},
		{endpoint: "[::1]", traces: "gRPC http://[::1]:4317"},
		{endpoint: "localhost", variables: "CERTIFICATE=ca.pem", traces: "gRPC https://localhost:4317"},

		{variables: "TRACES_ENDPOINT=http://a/v1/traces/", traces: "HTTP http://a/v1/traces", metrics: "gRPC http://localhost:4317"},
		{variables: "TRACES_ENDPOINT=http://a/spans", traces: "HTTP http://a/spans", metrics: "gRPC http://localhost:4317"},
		{variables: "ENDPOINT=http://a:4318 TRACES_ENDPOINT=http://b:4318", traces: "HTTP http://b:4318/", metrics: "HTTP http://a:4318/v1/metrics"},
		{endpoint: "http://a:4317", protocol: otlp.GRPC, variables: "TRACES_ENDPOINT=http://b METRICS_ENDPOINT=http://c/m",
			traces: "gRPC http://a:4317", metrics: "HTTP http://c/m"},
	} {
		t.Run(row.endpoint+" "+row.variables, func(t *testing.T) {
			for v := range strings.FieldsSeq(row.variables) {
				name, value, _ := strings.Cut(v, "=")
				t.Setenv("OTEL_EXPORTER_OTLP_"+name, value)
			}
			resolve := func(signal otlp.Signal) string {
				endpoint, _ := otlp.ParseEndpoint("test", row.endpoint) // nil if there is none
				target, err := otlp.Collector{Endpoint: endpoint, Protocol: row.protocol, OptionsID: row.options}.Resolve(signal)
				if err != nil {
					return "nowhere"
				}
				return fmt.Sprint(target.Protocol, " ", target.Origin, target.Path)
			}
			if row.metrics == "" {
				row.metrics = strings.Replace(row.traces, "/v1/traces", "/v1/metrics", 1)
			}
			assert.Equal(t, row.traces, resolve(otlp.Traces))
			assert.Equal(t, row.metrics, resolve(otlp.Metrics))
		})
	}
}

func TestBadEndpoints(t *testing.T) {
	for words, endpoints := range map[string][]string{
		"is no endpoint": {"", "4317", ":4317", "http://", "a:0", "a:65536", "a:port/SECRET", "http:/a:4317",
			`"http://a:4317"`, "a:4317,b:4317", "a b", "a:", "dns:///", "ipv4:10.0.0.1:4317", "https://me:SECRET/x@a", "a:port?SECRET"},
		"must start with http://": {"grpc://a:4317", "tcp://a/SECRET"},
	} {
		for _, endpoint := range endpoints {
			_, err := otlp.ParseEndpoint("test", endpoint)
			require.ErrorContains(t, err, words, endpoint)
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}
