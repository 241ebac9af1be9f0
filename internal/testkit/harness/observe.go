package harness

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
)

// Patience is how long a test waits for anything.
const Patience = time.Minute

// Until waits for condition.
func Until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(min(time.Since(start), 20*time.Millisecond)) {
		require.Less(t, time.Since(start), Patience, "waited in vain for %s", what)
	}
}

// Next waits for a channel's next value.
func Next[T any](t testing.TB, values <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-values:
	case <-time.After(Patience):
		require.FailNow(t, "waited in vain for a value")
	}
	return v
}

// A Span is one that the collector received.
type Span struct{ collector.Span }

// ID returns the span's trace id and span id, as [IDOf] does.
func (s Span) ID() string { return id(s.GetTraceId(), s.GetSpanId()) }

// Trace returns the span's trace id.
func (s Span) Trace() string { return hex.EncodeToString(s.GetTraceId()) }

// Parent returns the ID of the span's parent, or "".
func (s Span) Parent() string { return id(s.GetTraceId(), s.GetParentSpanId()) }

// Linked returns the IDs that the span links to.
func (s Span) Linked() (ids []string) {
	for _, l := range s.GetLinks() {
		ids = append(ids, id(l.GetTraceId(), l.GetSpanId()))
	}
	return ids
}

// Failure returns the span's error.type if its status is an error.
func (s Span) Failure() string {
	if (s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR) != (s.Attr("error.type") != "") {
		return "a status that disagrees with error.type"
	}
	return s.Attr("error.type")
}

// Duration returns how long the span lasted.
func (s Span) Duration() time.Duration {
	return time.Duration(s.GetEndTimeUnixNano() - s.GetStartTimeUnixNano())
}

// Attrs returns the span's attributes as text. In keys, "m." stands for
// "messaging." and "r." for "messaging.rocketmq.".
func (s Span) Attrs() map[string]string {
	attrs := map[string]string{}
	for _, kv := range s.GetAttributes() {
		attrs[shorten.Replace(kv.GetKey())] = s.Attr(kv.GetKey())
	}
	return attrs
}

var shorten = strings.NewReplacer("messaging.rocketmq.", "r.", "messaging.", "m.")

// Has asserts attributes, in pairs as [Span.Attrs] spells them. "" is absent.
func (s Span) Has(t testing.TB, pairs ...string) {
	t.Helper()
	attrs := s.Attrs()
	for i := 0; i < len(pairs); i += 2 {
		assert.Equal(t, pairs[i+1], attrs[pairs[i]], "%s of %q", pairs[i], s.GetName())
	}
}

func id(traceID, spanID []byte) string {
	if len(spanID) == 0 {
		return ""
	}
	return hex.EncodeToString(traceID) + "-" + hex.EncodeToString(spanID)
}

// IDOf returns the trace id and span id in ctx, as a traceparent joins them.
func IDOf(ctx context.Context) string {
	if sc := trace.SpanContextFromContext(ctx); sc.IsValid() {
		return sc.TraceID().String() + "-" + sc.SpanID().String()
	}
	return ""
}

// Caller returns a context with the span of a new trace. The span never ends,
// so it is never exported.
func (h *Harness) Caller() context.Context {
	ctx, _ := h.TracerProvider().Tracer("test").Start(h.Context(), "caller")
	return ctx
}

// Exported flushes, and returns every span so far, in the order of their starts.
func (h *Harness) Exported() (spans []Span) {
	h.Helper()
	require.NoError(h, h.Flush(context.Background()))
	for _, s := range h.Collector.Spans() {
		spans = append(spans, Span{s})
	}
	slices.SortStableFunc(spans, func(a, b Span) int { return int(a.GetStartTimeUnixNano() - b.GetStartTimeUnixNano()) })
	return spans
}

// Spans waits for n spans of an operation on the harness's topic, and requires that
// there are no more.
func (h *Harness) Spans(operation string, n int) []Span {
	h.Helper()
	return h.Named(operation+" "+h.Topic, n)
}

// Span is Spans for one.
func (h *Harness) Span(operation string) Span {
	h.Helper()
	return h.Spans(operation, 1)[0]
}

// Named is Spans for a whole name.
func (h *Harness) Named(name string, n int) (spans []Span) {
	h.Helper()
	Until(h, "spans named "+name, func() bool {
		spans = slices.DeleteFunc(h.Exported(), func(s Span) bool { return s.GetName() != name })
		return len(spans) >= n
	})
	require.Equal(h, n, len(spans), "spans named %s", name)
	return spans
}

var reports struct {
	sync.Mutex
	all []string
}

func init() {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(Report))
}

// Report is the error handler of every test, for one that replaces it to restore.
func Report(err error) {
	reports.Lock()
	defer reports.Unlock()
	reports.all = append(reports.all, err.Error())
}

// Reports is what the process reports from some moment on. Parallel tests share
// it, so look for words that are your test's own.
type Reports struct {
	t    testing.TB
	from int
}

// Listen returns the reports from now on.
func Listen(t testing.TB) Reports {
	reports.Lock()
	defer reports.Unlock()
	return Reports{t, len(reports.all)}
}

// With returns the reports so far that hold all of words.
func (r Reports) With(words ...string) []string {
	reports.Lock()
	defer reports.Unlock()
	return slices.DeleteFunc(slices.Clone(reports.all[r.from:]), func(report string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(report, w) })
	})
}

// Wait waits for a report that holds all of words, and returns the first.
func (r Reports) Wait(words ...string) string {
	r.t.Helper()
	Until(r.t, "a report of "+strings.Join(words, ", "), func() bool { return len(r.With(words...)) > 0 })
	return r.With(words...)[0]
}
