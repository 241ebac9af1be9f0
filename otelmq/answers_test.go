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
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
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
	retried := func(by transport, name string, code int, words ...string) {
		rows[name] = row{by, collector.Answer{Status: code, Message: "export timeout"}, 0, 2, append(words, "will keep trying")}
	}
	refused := func(by transport, name string, code int, remedy string) {
		rows[name] = row{by, collector.Answer{Status: code, Message: "export timeout"}, 3, 1, []string{"lost 3 spans", name, remedy}}
	}
	for _, code := range []codes.Code{codes.Canceled, codes.Aborted, codes.OutOfRange, codes.DataLoss} {
		retried(byGRPC, code.String(), int(code), code.String())
	}
	retried(byGRPC, "Unavailable", int(codes.Unavailable), "Unavailable")
	// This is evidence about size, so each of the three spans then goes alone.
	rows["413"] = row{byHTTP, collector.Answer{Status: http.StatusRequestEntityTooLarge}, 0, 4, nil}
	for code, remedy := range map[int]string{429: "limits the rate", 502: "", 503: "", 504: ""} {
		retried(byHTTP, strconv.Itoa(code), code, fmt.Sprint(code, " ", http.StatusText(code)), remedy)
	}
	const log, auth, rate, route = "its log", "credentials", "limits the rate", "the port"
	for code, remedy := range map[codes.Code]string{
		codes.Unknown: log, codes.InvalidArgument: log, codes.NotFound: log, codes.AlreadyExists: log,
		codes.FailedPrecondition: log, codes.Internal: log, codes.PermissionDenied: auth, codes.Unauthenticated: auth,
		codes.ResourceExhausted: rate, codes.Unimplemented: route,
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
		rows[name+" warning"] = row{by, collector.Answer{Message: "old schema"}, 0, 1, []string{"sent spans", "old schema"}}
		rows[name+" partial"] = row{by, collector.Answer{Rejected: 2, Message: "too old"}, 2, 1, []string{"lost 2 spans", "too old"}}
		rows[name+" more rejected than sent"] = row{by, collector.Answer{Rejected: 9}, 3, 1, []string{"lost 3 spans"}}
	}

	check := func(t *testing.T, p *pipeline, r row) {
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
	}
	for name, r := range rows {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, r.by.start(t), r)
		})
	}
	// A time-out is evidence about size too. Quick answers undo that, so it runs in fake time.
	t.Run("DeadlineExceeded", func(t *testing.T) {
		byGRPC.inFakeTime(t, func(t *testing.T, by transport, p *pipeline) {
			check(t, p, row{by, collector.Answer{Status: int(codes.DeadlineExceeded)}, 0, 4, []string{"no answer came in time"}})
		})
	})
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

// With client options, only the official client sees an HTTP answer.
func TestAnswersThroughTheOfficialTransport(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		answer   collector.Answer
		requests int
		failure  string
	}{
		{collector.Answer{Status: 503}, 2, ""},
		{collector.Answer{Status: 429, Wait: time.Second}, 2, ""},
		{collector.Answer{Status: 500}, 1, "500"},
		{collector.Answer{Status: 401}, 1, "credentials"},
		{collector.Answer{Status: 413}, 1, "request limit"},
		{collector.Answer{Rejected: 1}, 1, "rejected 1"},
	} {
		sink := harness.Collector(t)
		sink.Respond(atFirst(row.answer))
		if err := pipelineTo(t, sink.HTTPURL(), otelmq.WithHTTP(otlptracehttp.WithTimeout(harness.Patience))).export(1); row.failure == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, row.failure)
		}
		requests := sink.Requests()
		require.Len(t, requests, row.requests)
		assert.GreaterOrEqual(t, requests[row.requests-1].At.Sub(requests[0].At), row.answer.Wait)
	}
}

func TestShutdownNamesWhatTheOfficialClientWasRetrying(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	var answered atomic.Bool
	p := pipelineTo(t, sink.HTTPURL(), otelmq.WithHTTP(otlptracehttp.WithHTTPClient(&http.Client{Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		defer answered.Store(true)
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody, Header: http.Header{"Retry-After": {"3600"}}}, nil
	})})))
	endSpans(p.TracerProvider(), 1)
	require.Error(t, p.Flush(cancelled()))
	harness.Until(t, "an answer", answered.Load)
	assert.ErrorContains(t, p.Shutdown(within(t, 2*time.Second)), "503")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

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
		"JSON that rejects":     {200, json, `{"partialSuccess":{"rejectedSpans":"1","errorMessage":"too old"}}`, `rejected 1: "too old"`},
		"a page":                {200, "text/html", "<html>Jaeger UI</html>", "not OTLP"},
		"a page as protobuf":    {200, protobuf, "<html>", "not OTLP"},
		"text":                  {200, "text/plain", "OK", "not OTLP"},
		"a gateway's JSON":      {200, json, `{"code":401,"message":"no key"}`, "not OTLP"},
		"a list":                {200, json, `[]`, "not OTLP"},
		"an endless page":       {200, "text/html", strings.Repeat("<p>", 1<<20), "not OTLP"},
		"a redirect to a login": {302, "", "", "302 Found"},
		"a redirect that stays": {308, "", "", ""},
		"gRPC's answer to HTTP": {415, "application/grpc", "", "the port"},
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
			if !strings.Contains(row.body, "rejectedSpans") {
				p.reported("exporting metrics", row.failure)
			}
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
	for status, words := range map[int]string{200: "the port", 404: "the port", 401: "credentials", 413: "request limit"} {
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

		p.sink.RespondToMetrics(always(collector.Answer{Rejected: 2, Message: "out of order"}))
		require.ErrorContains(t, p.Flush(patiently(t)), `rejected 2: "out of order"`)

		p.sink.RespondToMetrics(always(collector.Answer{Status: by.pick(int(codes.Unimplemented), http.StatusNotFound)}))
		assert.ErrorContains(t, p.Flush(patiently(t)), "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
	})
}

func (by transport) pick(forGRPC, forHTTP int) int {
	if by.name == byGRPC.name {
		return forGRPC
	}
	return forHTTP
}
