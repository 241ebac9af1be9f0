package otelmq_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestEndpointsAsPeopleTypeThem(t *testing.T) {
	const endpoint, traces, protocol = "EXPORTER_OTLP_ENDPOINT=", "EXPORTER_OTLP_TRACES_ENDPOINT=", "EXPORTER_OTLP_PROTOCOL="
	// {g} is the collector's port for gRPC, and {h} that for HTTP.
	for _, variables := range [][]string{
		{endpoint + "http://127.0.0.1:{g}"},
		{endpoint + "127.0.0.1:{g}"},
		{endpoint + " HTTP://127.0.0.1:{g}/ \n"},
		{endpoint + "http://127.0.0.1:{g}/v1/traces", protocol + "grpc"},
		{endpoint + "http://127.0.0.1:{h}/", protocol + "http/protobuf"},
		{endpoint + "127.0.0.1:{h}", protocol + "HTTP"},
		{endpoint + "http://127.0.0.1:{h}", protocol + "http/json"},
		{endpoint + "http://127.0.0.1:{h}/v1/traces"},
		{endpoint + "127.0.0.1:{h}/v1/traces/"},
		{endpoint + "http://127.0.0.1:{h}", protocol + "grpc", "EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf"},
		{endpoint + "http://127.0.0.1:{g}/wrong", traces + "http://127.0.0.1:{h}/v1/traces"},
	} {
		t.Run(strings.Join(variables, " "), func(t *testing.T) {
			sink := harness.Collector(t)
			ports := strings.NewReplacer("127.0.0.1:{g}", hostOf(sink.GRPCURL()), "127.0.0.1:{h}", hostOf(sink.HTTPURL()))
			for _, v := range variables {
				setOTEL(t, ports.Replace(v))
			}
			tel := harness.Start(t)
			endSpans(tel.TracerProvider(), 1)
			require.NoError(t, tel.Shutdown(patiently(t)))
			assert.Len(t, sink.Spans(), 1)
		})
	}
}

func TestBadOptionIsNamed(t *testing.T) {
	t.Parallel()
	endpoint := otelmq.WithEndpoint(harness.Collector(t).GRPCURL())
	for words, opts := range map[string][]otelmq.Option{
		"WithServiceName: the name is empty":     {otelmq.WithServiceName(" ")},
		"WithResource: it was given nil":         {otelmq.WithResource(nil)},
		"WithSampler: it was given nil":          {otelmq.WithSampler(nil)},
		"WithGRPC: it was given nil":             {otelmq.WithGRPC(nil)},
		"WithHTTP: it was given nil":             {otelmq.WithHTTP(nil)},
		"WithHTTP: give WithGRPC or WithHTTP":    {otelmq.WithGRPC(), otelmq.WithHTTP()},
		"WithQueueSize: 2048 is less than":       {otelmq.WithQueueSize(2048)},
		"WithHeaders: a header's name":           {otelmq.WithHeaders(map[string]string{"authorization: " + token: ""})},
		"WithQueueSize: -1 is less than":         {otelmq.WithQueueSize(-1)},
		`WithEndpoint: "" is no endpoint`:        {otelmq.WithEndpoint("")},
		`WithEndpoint: "grpc://c" must start`:    {otelmq.WithEndpoint("grpc://c/" + token)},
		"WithEndpoint: the value is no endpoint": {otelmq.WithEndpoint("https://me:" + token + "/@c")},
	} {
		opts = append(opts, endpoint)
		_, startErr := otelmq.Start(t.Context(), opts...)
		_, processorErr := otelmq.NewSpanProcessor(t.Context(), opts...)
		for _, err := range []error{startErr, processorErr} {
			require.ErrorContains(t, err, "otelmq."+words)
			assert.NotContains(t, err.Error(), token)
		}
	}
}

func TestBadVariableIsReportedAndIgnored(t *testing.T) {
	for variable, words := range map[string]string{
		"SDK_DISABLED=yes":               "OTEL_SDK_DISABLED",
		"TRACES_EXPORTER=zipkin":         "OTEL_TRACES_EXPORTER",
		"METRICS_EXPORTER=prometheus":    "OTEL_METRICS_EXPORTER",
		"PROPAGATORS=w3c":                "OTEL_PROPAGATORS",
		"EXPORTER_OTLP_PROTOCOL=thrift":  "OTEL_EXPORTER_OTLP_PROTOCOL",
		"EXPORTER_OTLP_COMPRESSION=zstd": "OTEL_EXPORTER_OTLP_COMPRESSION",
		"EXPORTER_OTLP_INSECURE=1":       "OTEL_EXPORTER_OTLP_INSECURE",
		"TRACES_SAMPLER=sometimes":       "sampler",
		"EXPORTER_OTLP_TIMEOUT=10s":      "OTEL_EXPORTER_OTLP_TIMEOUT: \"10s\" is not a whole number of milliseconds",
		"RESOURCE_ATTRIBUTES=shop":       "resource",
	} {
		t.Run(variable, func(t *testing.T) {
			sink, reports := harness.Collector(t), harness.Listen(t)
			setOTEL(t, variable, "EXPORTER_OTLP_ENDPOINT="+hostOf(sink.GRPCURL()))
			if strings.HasPrefix(variable, "EXPORTER_") { // which two signals read
				setOTEL(t, "METRICS_EXPORTER=otlp")
			}
			tel := harness.Start(t)
			endSpans(tel.TracerProvider(), 1)
			require.NoError(t, tel.Shutdown(patiently(t)))
			assert.Len(t, sink.Spans(), 1)
			assert.Contains(t, tel.Propagator().Fields(), "traceparent")
			assert.Len(t, reports.With(words), 1, "%q", reports.With())
		})
	}
}

func TestVariablesThatAreHonouredAreNotReported(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_TIMEOUT= 5000", "EXPORTER_OTLP_TRACES_COMPRESSION=GZIP", "EXPORTER_OTLP_METRICS_HEADERS=a=b",
		"EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE=delta", "LOGS_EXPORTER=none", "BSP_SCHEDULE_DELAY=")
	p := byGRPC.start(t, otelmq.WithMetrics())
	require.NoError(t, p.export(1))
	assert.Empty(t, p.reports.With("ignoring"))
}

func TestVariablesThatShapeAMessagesTrace(t *testing.T) {
	for _, row := range []struct {
		variables []string
		carried   string // the message's context property, and its flag
		spans     int
	}{
		{[]string{"SDK_DISABLED=false"}, "traceparent sampled", 1},
		{[]string{"SDK_DISABLED= TRUE"}, "", 0},
		{[]string{"TRACES_EXPORTER=none"}, "traceparent sampled", 0},
		{[]string{"TRACES_SAMPLER=always_off"}, "traceparent", 0},
		{[]string{"TRACES_SAMPLER=parentbased_traceidratio", "TRACES_SAMPLER_ARG=0"}, "traceparent", 0},
		{[]string{"PROPAGATORS=b3"}, "b3 sampled", 1},
		{[]string{"PROPAGATORS=baggage, Jaeger,unknown"}, "uber-trace-id sampled", 1},
		{[]string{"PROPAGATORS=none"}, "", 1},
	} {
		t.Run(strings.Join(row.variables, " "), func(t *testing.T) {
			setOTEL(t, row.variables...)
			r := harness.On(t, cluster.Embedded(t), harness.Option)
			carried := ""
			peek := func(ctx context.Context, req, reply any, next primitive.Invoker) error {
				msg := req.(*primitive.Message)
				for _, key := range []string{"traceparent", "b3", "uber-trace-id"} {
					if msg.GetProperty(key) != "" {
						carried += key
					}
				}
				from := r.Tel.Propagator().Extract(context.Background(), propagation.MapCarrier(msg.GetProperties()))
				if trace.SpanContextFromContext(from).IsSampled() {
					carried += " sampled"
				}
				return next(ctx, req, reply)
			}
			r.Send(t.Context(), r.Producer(producer.WithInterceptor(peek)), r.Message())
			assert.Equal(t, row.carried, carried)
			require.NoError(t, r.Tel.Shutdown(patiently(t)))
			assert.Len(t, r.Collector.Spans(), row.spans)
			assert.EqualValues(t, row.spans, r.Tel.Stats().Ended)
		})
	}
}

func TestResource(t *testing.T) {
	older := otelmq.WithResource(resource.NewWithAttributes("https://opentelemetry.io/schemas/1.4.0",
		attribute.String("service.name", "resource"), attribute.String("zone", "resource")))
	zone := otelmq.WithResource(resource.NewSchemaless(attribute.String("zone", "second")))
	all := []string{"SERVICE_NAME=variable", "RESOURCE_ATTRIBUTES=service.name=list,zone=east%201"}
	for want, row := range map[string]struct {
		variables []string
		opts      []otelmq.Option
	}{
		"unknown_service:" + filepath.Base(os.Args[0]) + " in ": {},
		"list in east 1":       {all[1:], nil},
		"variable in east 1":   {all, nil},
		"resource in resource": {all, []otelmq.Option{older}},
		"resource in second":   {all, []otelmq.Option{older, zone}},
		"option in resource":   {all, []otelmq.Option{otelmq.WithServiceName("option"), older}},
	} {
		t.Run(want, func(t *testing.T) {
			setOTEL(t, row.variables...)
			p := byGRPC.start(t, row.opts...)
			require.NoError(t, p.export(1))
			span := p.sink.Spans()[0]
			assert.Equal(t, want, span.Service+" in "+collector.Attr(span.Resource.GetResource().GetAttributes(), "zone"))
		})
	}
}

func TestOptionsOutrankVariables(t *testing.T) {
	other := harness.Collector(t)
	setOTEL(t, "TRACES_SAMPLER=always_off", "EXPORTER_OTLP_TRACES_ENDPOINT="+other.HTTPURL(), "EXPORTER_OTLP_PROTOCOL=http/protobuf")
	p := byGRPC.start(t, otelmq.WithSampler(sdktrace.AlwaysSample()), otelmq.Option{})
	require.NoError(t, p.export(1))
	assert.Len(t, p.sink.Spans(), 1)
}

func TestSpanLimits(t *testing.T) {
	links := slices.Repeat([]trace.Link{{Attributes: []attribute.KeyValue{padding(1)}}}, 1025)
	for limit, want := range map[string]int{"": 1024, "3": 3} {
		setOTEL(t, "SPAN_LINK_COUNT_LIMIT="+limit, "SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT=2")
		p := byGRPC.start(t)
		_, span := p.TracerProvider().Tracer("test").Start(t.Context(), "span", trace.WithLinks(links...), trace.WithAttributes(padding(9)))
		span.End()
		require.NoError(t, p.Flush(patiently(t)))
		assert.Equal(t, want, len(p.sink.Spans()[0].GetLinks()))
		assert.Equal(t, "xx", p.sink.Spans()[0].Attr("padding"))
	}
}

func TestOnlyWithGlobalSetsTheGlobals(t *testing.T) {
	alone(t, func() {
		early, local := otel.GetTracerProvider(), byGRPC.start(t, otelmq.WithMetrics())
		endSpans(early, 1)
		assert.Zero(t, local.Stats())
		assert.Empty(t, otel.GetTextMapPropagator().Fields())
		assert.NotSame(t, local.MeterProvider(), otel.GetMeterProvider())

		global := byGRPC.start(t, otelmq.WithGlobal(), otelmq.WithMetrics())
		endSpans(early, 1)
		endSpans(otel.GetTracerProvider(), 1)
		counter, err := otel.Meter("test").Int64Counter("orders")
		require.NoError(t, err)
		counter.Add(t.Context(), 7)
		require.NoError(t, global.Shutdown(patiently(t)))
		assert.Len(t, global.sink.Spans(), 2)
		assert.EqualValues(t, 7, latestPoints(global.sink)["orders"])
		assert.ElementsMatch(t, []string{"traceparent", "tracestate", "baggage"}, otel.GetTextMapPropagator().Fields())
	})
}

func TestNewSpanProcessor(t *testing.T) {
	t.Parallel()
	handle := byGRPC.start(t, otelmq.WithServiceName("handle"))
	p, err := otelmq.NewSpanProcessor(t.Context(), otelmq.WithEndpoint(handle.endpoint), otelmq.WithServiceName("ignored"))
	require.NoError(t, err)
	handle.reports.Wait("NewSpanProcessor ignores WithServiceName")
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(p),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", "own"))))

	endSpans(provider, 1)
	require.NoError(t, provider.ForceFlush(patiently(t)))
	require.NoError(t, handle.export(1))
	endSpans(provider, 1)
	p.OnEnd(tracetest.SpanStub{Name: "recorded, but not sampled"}.Snapshot())
	require.NoError(t, provider.Shutdown(patiently(t)))

	var services []string
	for _, span := range handle.sink.Spans() {
		services = append(services, span.Service)
	}
	assert.Equal(t, []string{"own", "handle", "own"}, services)
	assert.Equal(t, otelmq.Stats{Ended: 2, Exported: 2}, p.Stats())
	assert.Equal(t, handle.sink.Requests()[0].Peer, handle.sink.Requests()[1].Peer)
}
