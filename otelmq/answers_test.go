package otelmq_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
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
	retried := func(by transport, name string, code int, words ...string) {
		rows[name] = row{by, collector.Answer{Status: code, Message: "export timeout"}, 0, 2, append(words, "will keep trying")}
	}
	refused := func(by transport, name string, code int, remedy string) {
		rows[name] = row{by, collector.Answer{Status: code, Message: "export timeout"}, 3, 1, []string{"lost 3 spans", name, remedy}}
	}
	for _, code := range []codes.Code{codes.Canceled, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss} {
		retried(byGRPC, code.String(), int(code), code.String(), "overloaded")
	}
	retried(byGRPC, "DeadlineExceeded", int(codes.DeadlineExceeded), "no answer came in time")
	for _, code := range []int{429, 502, 503, 504} {
		retried(byHTTP, strconv.Itoa(code), code, strconv.Itoa(code), "overloaded")
	}
	const log, auth, size, route = "collector's log", "credentials", "request limit", "no OTLP receiver"
	for code, remedy := range map[codes.Code]string{
		codes.Unknown: log, codes.InvalidArgument: log, codes.NotFound: log, codes.AlreadyExists: log,
		codes.FailedPrecondition: log, codes.Internal: log, codes.PermissionDenied: auth, codes.Unauthenticated: auth,
		codes.ResourceExhausted: size, codes.Unimplemented: route,
	} {
		refused(byGRPC, code.String(), int(code), remedy)
	}
	for code, remedy := range map[int]string{
		400: log, 401: auth, 403: auth, 404: route, 405: route, 408: log, 413: size, 415: route, 500: log, 501: log,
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

func TestAnswerThatIsNotOTLP(t *testing.T) {
	t.Parallel()
	p := pipelineTo(t, serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = io.WriteString(w, "<html>")
	}), otelmq.WithHTTP())
	assert.ErrorContains(t, p.export(1), "not OTLP")
	assert.Equal(t, otelmq.Stats{Ended: 1, Failed: 1}, p.Stats())
}
