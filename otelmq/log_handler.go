package otelmq

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel/trace"
)

// NewLogHandler returns a handler that adds trace_id and span_id to each record
// whose context has a span, and passes it to next. They stay at the top level
// inside groups too, where Grafana and Loki look for them. Around slog's default
// handler, it keeps the output, prefix and flags that package log has now.
//
//	slog.SetDefault(slog.New(otelmq.NewLogHandler(slog.Default().Handler())))
func NewLogHandler(next slog.Handler) slog.Handler {
	if _, ok := next.(logHandler); ok {
		return next
	}
	if fmt.Sprintf("%T", next) == "*slog.defaultHandler" {
		next = newDefaultFormat(next)
	}
	return logHandler{next: next}
}

// A logHandler keeps open groups to itself, because once next has opened one,
// nothing can be added outside it.
type logHandler struct {
	next   slog.Handler
	groups []logGroup
}

type logGroup struct {
	name  string
	attrs []slog.Attr
}

func (h logHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h logHandler) WithGroup(name string) slog.Handler {
	if name != "" {
		h.groups = append(slices.Clip(h.groups), logGroup{name: name})
	}
	return h
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	if len(h.groups) == 0 {
		return logHandler{next: h.next.WithAttrs(attrs)}
	}
	h.groups = slices.Clone(h.groups)
	last := &h.groups[len(h.groups)-1]
	last.attrs = slices.Concat(last.attrs, attrs)
	return h
}

func (h logHandler) Handle(ctx context.Context, r slog.Record) error {
	if len(h.groups) > 0 {
		r = h.nest(r)
	}
	if sc := trace.SpanContextFromContext(ctx); sc.IsValid() {
		r = r.Clone()
		r.AddAttrs(slog.String("trace_id", sc.TraceID().String()), slog.String("span_id", sc.SpanID().String()))
	}
	return h.next.Handle(ctx, r)
}

func (h logHandler) nest(r slog.Record) slog.Record {
	attrs := slices.Collect(r.Attrs)
	for _, g := range slices.Backward(h.groups) {
		attrs = []slog.Attr{slog.GroupAttrs(g.name, slices.Concat(g.attrs, attrs)...)}
	}
	nested := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	nested.AddAttrs(attrs...)
	return nested
}
