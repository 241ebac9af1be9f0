package otelmq_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestLossReachesStderrByDefault(t *testing.T) {
	t.Parallel()
	for words, answer := range map[string]collector.Answer{
		"lost 1 spans for .*Unauthenticated; check the credentials": {Status: byGRPC.forbidden, Message: token},
		"Shutdown abandoned 1 spans for ":                           {Hang: true},
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			sink := harness.Collector(t)
			sink.Respond(always(answer))
			deadline := map[bool]time.Duration{false: harness.Patience, true: 2 * time.Second}[answer.Hang]
			var stderr strings.Builder
			cmd := child(t, otelmq.ProgramVariable+"="+deadline.String())
			cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+sink.GRPCURL())
			cmd.Stderr = &stderr
			require.NoError(t, cmd.Run())
			assert.Regexp(t, "rocketmq-otel: "+words, stderr.String())
			assert.NotContains(t, stderr.String(), token)
		})
	}
}

func TestNoReportRepeatsACredential(t *testing.T) {
	setOTEL(t, "EXPORTER_OTLP_HEADERS=authorization="+token)
	eachTransport(t, func(t *testing.T, by transport) {
		other := map[string]int{byGRPC.name: int(codes.Internal), byHTTP.name: http.StatusBadRequest}[by.name]
		for _, answer := range []collector.Answer{{Status: by.forbidden}, {Status: by.busy}, {Status: other}, {Rejected: 1}, {}} {
			answer.Message = "upstream connection error for key " + token
			p := by.start(t)
			p.sink.Respond(always(answer))
			endSpans(p.TracerProvider(), 1)
			errs := []error{p.Flush(cancelled())}
			p.reported("the collector answered")
			errs = append(errs, p.Shutdown(cancelled()))
			assert.NotContains(t, fmt.Sprint(errs, p.reports.With()), token)
		}
	})
}

func TestNoReportRepeatsAKeyInThePath(t *testing.T) {
	t.Parallel()
	p := pipelineTo(t, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "cannot POST "+r.URL.Path, http.StatusNotFound)
	})+"/"+token, otelmq.WithMetrics())
	err := p.export(1)
	require.ErrorContains(t, err, "404")
	assert.NotContains(t, err.Error()+p.reported("lost 1 spans")+p.reported("exporting metrics"), token)
}

func TestNoReportRepeatsASecretInASetting(t *testing.T) {
	sink, reports := harness.Collector(t), harness.Listen(t)
	withSecrets := "http://me:" + token + "@" + hostOf(sink.HTTPURL()) + "?key=" + token
	setOTEL(t, "EXPORTER_OTLP_ENDPOINT="+withSecrets, "EXPORTER_OTLP_METRICS_ENDPOINT=http://me:"+token+"/@host")
	exportOurs(t, otelmq.WithHTTP(), otelmq.WithEndpoint(withSecrets))
	exportOurs(t, otelmq.WithHTTP())
	assert.Len(t, sink.Spans(), 2)
	assert.Len(t, reports.With("a user, password or query in the URL is not sent"), 2)
	assert.Len(t, reports.With("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "is no endpoint"), 2)
	assert.Empty(t, reports.With(token))
}

func TestNoReportRepeatsWhatAServerSendsBack(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]http.HandlerFunc{
		"an echo": func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n\r\n", r.URL.Path)
			_ = conn.Close()
		},
		"a page": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>"+token) },
		"a bad redirect": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "http://%"+token)
			w.WriteHeader(http.StatusTemporaryRedirect)
		},
		"a circle of redirects": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, r.URL.Path, http.StatusTemporaryRedirect)
		},
	} {
		p := pipelineTo(t, serveHTTP(t, handler)+"/"+token)
		endSpans(p.TracerProvider(), 1)
		require.Error(t, p.Flush(cancelled()))
		assert.NotContains(t, p.reported(), token, name)
	}
}

// failingLogin is a transport and credentials whose errors hold the token.
type failingLogin struct{}

func (failingLogin) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.New(token) }
func (failingLogin) RequireTransportSecurity() bool                  { return false }
func (failingLogin) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, errors.New(token)
}

func TestNoReportRepeatsTheErrorOfTheUsersCredentials(t *testing.T) {
	t.Parallel()
	sink := harness.Collector(t)
	for endpoint, option := range map[string]otelmq.Option{
		sink.HTTPURL(): otelmq.WithHTTP(otlptracehttp.WithHTTPClient(&http.Client{Transport: failingLogin{}})),
		sink.GRPCURL(): otelmq.WithGRPC(otlptracegrpc.WithDialOption(grpc.WithDefaultCallOptions(grpc.PerRPCCredentials(failingLogin{})))),
	} {
		p := pipelineTo(t, endpoint, option)
		endSpans(p.TracerProvider(), 1)
		require.Error(t, p.Flush(cancelled()))
		assert.NotContains(t, p.reported(), token)
	}
}

func TestShutdownReportsLateSpansThatWereHeldBack(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ transport, p *pipeline) {
		require.NoError(t, p.Shutdown(t.Context()))
		endSpans(p.TracerProvider(), 1)
		p.reported("dropped 1 spans", "after Shutdown")
		endSpans(p.TracerProvider(), 4)
		require.ErrorContains(t, p.Shutdown(t.Context()), "5 dropped")
		assert.Len(t, p.reports.With("dropped 4 spans", "after Shutdown"), 1)
	})
}

func TestRepeatedLossesAreSummed(t *testing.T) {
	t.Parallel()
	p := byGRPC.start(t)
	p.sink.Respond(always(collector.Answer{Status: byGRPC.forbidden}))
	for range 50 {
		require.Error(t, p.export(1))
		p.reported("lost 1 spans")
	}
	require.NoError(t, p.Shutdown(patiently(t)), "Flush has told of them all")
	p.reported("lost 49 spans")
	assert.Len(t, p.reports.With(p.endpoint+" "), 2)
}

func TestErrorHandlerCannotDeadlockUs(t *testing.T) {
	for name, act := range map[string]func(*testing.T, *harness.Harness){
		"logs": func(_ *testing.T, r *harness.Harness) {
			slog.New(otelmq.NewLogHandler(slog.NewTextHandler(io.Discard, nil))).ErrorContext(r.Caller(), "loss", "stats", r.Tel.Stats())
		},
		"makes spans": func(_ *testing.T, r *harness.Harness) { endSpans(r.Tel.TracerProvider(), 10) },
		"sends":       func(t *testing.T, r *harness.Harness) { r.Send(t.Context(), r.Producer(), r.Message()) },
		"flushes":     func(t *testing.T, r *harness.Harness) { _ = r.Tel.Flush(patiently(t)) },
		"shuts down":  func(t *testing.T, r *harness.Harness) { _ = r.Tel.Shutdown(patiently(t)) },
		"blocks":      nil,
	} {
		for _, signal := range []string{"spans", "metrics"} {
			t.Run(name+" on hearing of "+signal, func(t *testing.T) {
				if signal == "metrics" {
					setOTEL(t, "METRIC_EXPORT_INTERVAL=10", "EXPORTER_OTLP_METRICS_ENDPOINT="+serveHTTP(t, http.NotFound)+"/v1/metrics")
				}
				var r *harness.Harness
				var first sync.Once
				ready, handled := make(chan struct{}), make(chan struct{})
				otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
					if !strings.Contains(err.Error(), signal+" ") {
						return
					}
					<-ready
					if act == nil {
						first.Do(func() { close(handled) })
						<-t.Context().Done()
					}
					first.Do(func() { act(t, r); close(handled) })
				}))
				defer otel.SetErrorHandler(otel.ErrorHandlerFunc(harness.Report))
				r = harness.On(t, cluster.Embedded(t), harness.Option)
				r.Collector.Respond(always(collector.Answer{Status: byGRPC.forbidden}))
				endSpans(r.Tel.TracerProvider(), 1)
				_ = r.Tel.Flush(cancelled()) // only to send it now
				close(ready)
				harness.Next(t, handled)

				endSpans(r.Tel.TracerProvider(), 1)
				ended := make(chan error)
				go func() { ended <- r.Tel.Shutdown(patiently(t)) }()
				assert.Error(t, harness.Next(t, ended))
				s := r.Tel.Stats()
				assert.Equal(t, s.Ended, s.Failed+s.Dropped)
			})
		}
	}
}
