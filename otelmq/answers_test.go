package otelmq_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestEveryAnswerThatTheSpecificationAllows(t *testing.T) {
	t.Parallel()
	type row struct {
		by     transport
		answer collector.Answer
		failed uint64
		tries  int
		words  []string
	}
	rows := map[string]row{}
	// A batch that is sent again goes in two halves.
	retried := func(by transport, name string, code int, words ...string) {
		rows[name] = row{by, collector.Answer{Status: code, Message: "export timeout"}, 0, 3, append(words, "will keep trying")}
	}
	refused := func(by transport, name string, code int, remedy string) {
		rows[name] = row{by, collector.Answer{Status: code, Message: "export timeout"}, 3, 1, []string{"lost 3 spans", name, remedy}}
	}
	for _, code := range []codes.Code{codes.Canceled, codes.Aborted, codes.OutOfRange, codes.DataLoss} {
		retried(byGRPC, code.String(), int(code), code.String(), "collector's log")
	}
	retried(byGRPC, "Unavailable", int(codes.Unavailable), "Unavailable", "overloaded")
	retried(byGRPC, "DeadlineExceeded", int(codes.DeadlineExceeded), "no answer came in time")
	for code, remedy := range map[int]string{429: "limits the rate", 502: "a proxy", 503: "overloaded", 504: "a proxy"} {
		retried(byHTTP, strconv.Itoa(code), code, fmt.Sprint(code, " ", http.StatusText(code)), remedy)
	}
	rows["413"] = row{byHTTP, collector.Answer{Status: http.StatusRequestEntityTooLarge}, 0, 3, nil}
	const log, auth, size, route = "collector's log", "credentials", "request limit", "no OTLP receiver"
	for code, remedy := range map[codes.Code]string{
		codes.Unknown: log, codes.InvalidArgument: log, codes.NotFound: log, codes.AlreadyExists: log,
		codes.FailedPrecondition: log, codes.Internal: log, codes.PermissionDenied: auth, codes.Unauthenticated: auth,
		codes.ResourceExhausted: size, codes.Unimplemented: route,
	} {
		refused(byGRPC, code.String(), int(code), remedy)
	}
	for code, remedy := range map[int]string{
		400: log, 401: auth, 403: auth, 404: route, 405: route, 408: log, 415: route, 500: log, 501: log,
	} {
		refused(byHTTP, fmt.Sprint(code, " ", http.StatusText(code)), code, remedy)
	}
	for name, by := range map[string]transport{"gRPC": byGRPC, "HTTP": byHTTP} {
		rows[name+" success"] = row{by, collector.Answer{}, 0, 1, nil}
		rows[name+" warning"] = row{by, collector.Answer{Message: "old schema"}, 0, 1, []string{"a warning", "old schema"}}
		rows[name+" partial"] = row{by, collector.Answer{Rejected: 2, Message: "too old"}, 2, 1, []string{"lost 2 spans", "too old"}}
		rows[name+" more rejected than sent"] = row{by, collector.Answer{Rejected: 9}, 3, 1, []string{"lost 3 spans"}}
	}

	for name, r := range rows {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := r.by.start(t)
			// Behind a held request, the three spans make one batch however slowly they come.
			release := make(chan struct{})
			p.sink.Respond(func(collector.Request) collector.Answer {
				p.sink.Respond(atFirst(r.answer))
				<-release
				return collector.Answer{Discard: true}
			})
			endSpans(p.TracerProvider(), 1)
			require.Error(t, p.Flush(cancelled()))
			harness.Until(t, "the first request", func() bool { return len(p.sink.Requests()) == 1 })
			endSpans(p.TracerProvider(), 3)
			close(release)

			err := p.Flush(patiently(t))
			assert.Equal(t, r.failed > 0, err != nil, "%v", err)
			assert.Equal(t, otelmq.Stats{Ended: 4, Exported: 4 - r.failed, Failed: r.failed}, p.Stats())
			assert.Len(t, p.sink.Spans(), 3-int(r.failed))
			assert.Len(t, p.sink.Requests(), 1+r.tries)
			if r.words != nil {
				p.reported(r.words...)
			}
			assert.NoError(t, p.export(1), "the loss is told once, and the lane goes on")
		})
	}
}

func TestThrottlingIsHonoured(t *testing.T) {
	t.Parallel()
	for code, by := range map[int]transport{
		int(codes.Unavailable): byGRPC, int(codes.ResourceExhausted): byGRPC, int(codes.DeadlineExceeded): byGRPC, 429: byHTTP, 503: byHTTP,
	} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			t.Parallel()
			p := by.start(t)
			p.sink.Respond(atFirst(collector.Answer{Status: code, Wait: time.Second}))
			require.NoError(t, p.export(1))
			requests := p.sink.Requests()
			require.Len(t, requests, 2)
			assert.GreaterOrEqual(t, requests[1].At.Sub(requests[0].At), time.Second)
			assert.Len(t, p.sink.Spans(), 1)
		})
	}
}

func TestAnswerThatIsCutShortIsTriedAgain(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	p := pipelineTo(t, serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Content-Length", "100")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}), otelmq.WithHTTP())
	require.NoError(t, p.export(1))
	assert.EqualValues(t, 2, requests.Load())
}

func TestOnlyAnOTLPAnswerIsASuccess(t *testing.T) {
	t.Parallel()
	const protobuf, json = "application/x-protobuf", "application/json"
	for name, row := range map[string]struct {
		status            int
		contentType, body string
		failure           string
	}{
		"empty":                 {200, "", "", ""},
		"empty, as a page":      {200, "text/html", "", ""},
		"no content":            {204, "", "", ""},
		"protobuf":              {200, protobuf, "\n\x00", ""},
		"protobuf, unnamed":     {200, "application/octet-stream", "\n\x00", ""},
		"JSON":                  {200, json, "{}", ""},
		"JSON with more":        {200, json + "; charset=utf-8", `{"partialSuccess":{},"took":3}`, ""},
		"JSON that rejects":     {200, json, `{"partialSuccess":{"rejectedSpans":"1","errorMessage":"too old"}}`, `a partial refusal: "too old"`},
		"a page":                {200, "text/html", "<html>Jaeger UI</html>", "200 OK with a web page that is not OTLP"},
		"a page as protobuf":    {200, protobuf, "<html>", "not OTLP"},
		"text":                  {200, "text/plain", "OK", "not OTLP"},
		"a gateway's JSON":      {200, json, `{"code":401,"message":"no key"}`, "JSON that is not OTLP"},
		"a list":                {200, json, `[]`, "JSON that is not OTLP"},
		"an endless page":       {200, "text/html", strings.Repeat("<p>", 1<<20), "not OTLP"},
		"a redirect to a login": {302, "", "", "302 Found; an export cannot follow that"},
		"a redirect that stays": {308, "", "", ""},
		"gRPC's answer to HTTP": {415, "application/grpc", "", "seems to speak gRPC"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pipelineTo(t, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
				if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path != "/elsewhere" {
					w.Header().Set("Location", "/elsewhere")
					w.Header().Set("Content-Type", row.contentType)
					w.WriteHeader(row.status)
					_, _ = io.WriteString(w, row.body)
				}
			}), otelmq.WithHTTP(), otelmq.WithMetrics())
			err := p.export(1)
			if row.failure == "" {
				require.NoError(t, err)
				assert.Equal(t, otelmq.Stats{Ended: 1, Exported: 1}, p.Stats())
				return
			}
			assert.Equal(t, otelmq.Stats{Ended: 1, Failed: 1}, p.Stats())
			p.reported("lost 1 spans", row.failure)
			p.reported("exporting metrics", row.failure)
		})
	}
}

// serveHTTP2 starts a web server or proxy that a gRPC client can connect to.
func serveHTTP2(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func TestWebServersAnswerToGRPC(t *testing.T) {
	t.Parallel()
	for status, words := range map[int]string{200: "seems to speak HTTP", 404: "seems to speak HTTP", 401: "credentials", 413: "request limit"} {
		p := pipelineTo(t, serveHTTP2(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "<html>")
		}), otelmq.WithGRPC(), otelmq.WithMetrics())
		require.Error(t, p.export(1))
		assert.Equal(t, otelmq.Stats{Ended: 1, Failed: 1}, p.Stats())
		p.reported("lost 1 spans", strconv.Itoa(status), words)
		p.reported("exporting metrics", words)
	}
}

// The words are those of gRPC's server, the OpenTelemetry Collector (on which Jaeger is built) and Tempo.
func TestRemedyFitsTheCause(t *testing.T) {
	// With a header the words are not quoted, so the remedy is all that there is.
	setOTEL(t, "EXPORTER_OTLP_HEADERS=key=1")
	for _, row := range []struct {
		grpc            codes.Code
		http            int
		message, remedy string
	}{
		{codes.ResourceExhausted, 429, "RATE_LIMITED: ingestion rate limit (30000000 bytes) exceeded while adding 10 bytes", "limits the rate"},
		{codes.ResourceExhausted, 413, "grpc: received message larger than max (5000000 vs. 4194304)", "request limit"},
		{codes.InvalidArgument, 400, "http: request body too large", "request limit"},
		{codes.FailedPrecondition, 500, "TRACE_TOO_LARGE: max size of trace (5000000) exceeded", "max_bytes_per_trace"},
		{codes.FailedPrecondition, 500, "LIVE_TRACES_EXCEEDED: max live traces per tenant exceeded", "max_traces_per_user"},
		{codes.Unauthenticated, 401, "no org id", "X-Scope-OrgID"},
		{codes.Unavailable, 503, "data refused due to high memory usage", "memory_limiter"},
		{codes.Unavailable, 503, "sending queue is full", "back end"},
		{codes.Unimplemented, 400, `grpc: Decompressor is not installed for grpc-encoding "gzip"`, "COMPRESSION=none"},
	} {
		for status, by := range map[int]transport{int(row.grpc): byGRPC, row.http: byHTTP} {
			p := by.start(t)
			p.sink.Respond(always(collector.Answer{Status: status, Message: row.message}))
			endSpans(p.TracerProvider(), 1)
			require.Error(t, p.Flush(cancelled()))
			report := p.reported("the collector answered")
			assert.Contains(t, report, row.remedy)
			assert.Equal(t, row.remedy == "request limit", strings.Contains(report, "request limit"), report)
			_ = p.Shutdown(cancelled())
		}
	}
}

func TestAnswersToMetrics(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, by transport) {
		t.Parallel()
		p := by.start(t, otelmq.WithMetrics())
		p.sink.RespondToMetrics(atFirst(collector.Answer{Status: by.busy, Wait: time.Second}))
		require.NoError(t, p.Flush(patiently(t)))
		requests := p.sink.MetricRequests()
		require.Len(t, requests, 2)
		assert.GreaterOrEqual(t, requests[1].At.Sub(requests[0].At), time.Second)

		p.sink.RespondToMetrics(always(collector.Answer{Status: by.busy, Wait: 24 * time.Hour}))
		require.ErrorContains(t, p.Flush(within(t, 30*time.Second)), "overloaded", "a wait past the deadline is not begun")

		p.sink.RespondToMetrics(always(collector.Answer{Rejected: 2, Message: "out of order"}))
		require.ErrorContains(t, p.Flush(patiently(t)), `a partial refusal: "out of order"`)

		p.sink.RespondToMetrics(always(collector.Answer{Status: by.pick(int(codes.Unimplemented), http.StatusNotFound)}))
		assert.ErrorContains(t, p.Flush(patiently(t)), "Jaeger and Tempo take none: send them elsewhere with OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
	})
}

func (by transport) pick(forGRPC, forHTTP int) int {
	if by.name == byGRPC.name {
		return forGRPC
	}
	return forHTTP
}
