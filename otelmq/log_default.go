package otelmq

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A defaultFormat stands in for slog's default handler, which writes through package
// log. Once [slog.SetDefault] has pointed log back at slog, that would deadlock.
type defaultFormat struct {
	original slog.Handler // for its level
	logger   *log.Logger
	flags    int
	// What the handler was given: attributes as text, and the groups that are open.
	attrs, group string
}

// newDefaultFormat writes where package log does now.
func newDefaultFormat(original slog.Handler) slog.Handler {
	h := defaultFormat{original: original, flags: log.Flags()}
	h.logger = log.New(log.Writer(), log.Prefix(), h.flags&^(log.Lshortfile|log.Llongfile))

	// Only a line of the original's shows the attributes and groups that it was given.
	sample := &sampleWriter{next: log.Writer(), token: rand.Text()}
	record := slog.NewRecord(time.Time{}, slog.LevelInfo, sample.token, 0)
	record.AddAttrs(slog.Int(sample.token, 0))
	log.SetOutput(sample)
	_ = original.Handle(context.Background(), record) // which sample never fails
	log.SetOutput(sample.next)
	last := strings.LastIndexByte(sample.attrs, ' ')
	h.attrs, h.group = sample.attrs[:max(last, 0)], strings.Trim(sample.attrs[last+1:], `".`)
	return h
}

// A sampleWriter takes the one line that has its token twice, and keeps what is between.
type sampleWriter struct {
	next         io.Writer
	token, attrs string
}

func (w *sampleWriter) Write(line []byte) (int, error) {
	if parts := strings.Split(string(line), w.token); len(parts) == 3 {
		w.attrs = parts[1]
		return len(line), nil
	}
	return w.next.Write(line)
}

func (h defaultFormat) Enabled(ctx context.Context, level slog.Level) bool {
	return h.original.Enabled(ctx, level)
}

func (h defaultFormat) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs += h.format(attrs)
	return h
}

func (h defaultFormat) WithGroup(name string) slog.Handler {
	h.group = strings.Trim(h.group+"."+name, ".")
	return h
}

// format has a text handler write the attributes, which it does as the default one does.
func (h defaultFormat) format(attrs []slog.Attr) string {
	var line strings.Builder
	r := slog.Record{Message: "-"}
	r.AddAttrs(slog.GroupAttrs(h.group, attrs...))
	_ = slog.NewTextHandler(&line, nil).Handle(context.Background(), r) // as a builder never fails
	_, text, _ := strings.Cut(line.String(), "msg=-")
	return strings.TrimSuffix(text, "\n")
}

func (h defaultFormat) Handle(_ context.Context, r slog.Record) error {
	line := r.Level.String() + " " + r.Message + h.attrs + h.format(slices.Collect(r.Attrs))
	if source := r.Source(); source != nil && h.flags&log.Lshortfile != 0 {
		line = fmt.Sprintf("%s:%d: %s", filepath.Base(source.File), source.Line, line)
	} else if source != nil && h.flags&log.Llongfile != 0 {
		line = fmt.Sprintf("%s:%d: %s", source.File, source.Line, line)
	}
	return h.logger.Output(0, line)
}
