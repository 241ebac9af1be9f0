package otelmq_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"strings"
	"testing"
	"testing/slogtest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

var loggedSpan = trace.ContextWithSpanContext(context.Background(),
	trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{15: 1}, SpanID: trace.SpanID{7: 2}}))

const loggedIDs = " trace_id=00000000000000000000000000000001 span_id=0000000000000002\n"

// inSpan gives every record a span, which slogtest would not.
type inSpan struct{ slog.Handler }

func (h inSpan) Handle(_ context.Context, r slog.Record) error {
	return h.Handler.Handle(loggedSpan, r)
}
func (h inSpan) WithAttrs(attrs []slog.Attr) slog.Handler { return inSpan{h.Handler.WithAttrs(attrs)} }
func (h inSpan) WithGroup(name string) slog.Handler       { return inSpan{h.Handler.WithGroup(name)} }

func TestLogHandlerPassesSlogtest(t *testing.T) {
	t.Parallel()
	for _, traced := range []bool{false, true} {
		var out bytes.Buffer
		slogtest.Run(t, func(*testing.T) slog.Handler {
			out.Reset()
			h := otelmq.NewLogHandler(slog.NewJSONHandler(&out, nil))
			if traced {
				return inSpan{h}
			}
			return h
		}, func(t *testing.T) (record map[string]any) {
			require.NoError(t, json.Unmarshal(out.Bytes(), &record))
			assert.Equal(t, traced, record["trace_id"] != nil && record["span_id"] != nil)
			return record
		})
	}
}

func TestLogHandlerKeepsIDsAtTheTopLevel(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	parent := slog.New(otelmq.NewLogHandler(slog.NewTextHandler(&out, nil))).With("a", 1).WithGroup("g").With("b", 2)
	left, right := parent.With("c", 3), parent.WithGroup("h").With("d", 4)
	for want, logger := range map[string]*slog.Logger{
		"a=1 g.b=2 g.e=5": parent, "a=1 g.b=2 g.c=3 g.e=5": left, "a=1 g.b=2 g.h.d=4 g.h.e=5": right,
	} {
		out.Reset()
		logger.InfoContext(loggedSpan, "m", "e", 5)
		logger.DebugContext(loggedSpan, "below the level")
		_, got, _ := strings.Cut(out.String(), "msg=m ")
		assert.Equal(t, want+loggedIDs, got)
	}
}

var builtinLogger = slog.Default()

// captureStandardLog gives the test the default loggers of a new process, with
// no time in their lines. The test must not be parallel.
func captureStandardLog(t *testing.T) *bytes.Buffer {
	logger, writer, flags, level := slog.Default(), log.Writer(), log.Flags(), slog.SetLogLoggerLevel(slog.LevelInfo)
	t.Cleanup(func() {
		slog.SetDefault(logger)
		slog.SetLogLoggerLevel(level)
		log.SetOutput(writer)
		log.SetFlags(flags)
	})
	var out bytes.Buffer
	slog.SetDefault(builtinLogger)
	log.SetOutput(&out)
	log.SetFlags(0)
	return &out
}

func wrapDefaultLogger() { slog.SetDefault(slog.New(otelmq.NewLogHandler(slog.Default().Handler()))) }

func TestLogHandlerAroundTheDefaultHandler(t *testing.T) {
	for name, c := range map[string]struct {
		run  func()
		want string
	}{
		"a line": {func() { slog.InfoContext(loggedSpan, "m", "a", 1) }, "INFO m a=1" + loggedIDs},
		"attributes and groups": {
			func() { slog.With("a", 1).WithGroup("g").With("b", 2).WarnContext(loggedSpan, "m", "c", 3) },
			"WARN m a=1 g.b=2 g.c=3" + loggedIDs,
		},
		"log.Print":     {func() { log.Print("m") }, "INFO m\n"},
		"wrapped twice": {func() { wrapDefaultLogger(); slog.InfoContext(loggedSpan, "m"); log.Print("n") }, "INFO m" + loggedIDs + "INFO n\n"},
		"levels": {func() {
			slog.Debug("hidden")
			slog.SetLogLoggerLevel(slog.LevelDebug)
			slog.Debug("m")
			slog.SetLogLoggerLevel(slog.LevelError)
			slog.Warn("hidden")
			log.Print("n")
		}, "DEBUG m\nERROR n\n"},
		"the first logger put back": {func() { slog.SetDefault(builtinLogger); log.Print("m") }, "INFO m\n"},
	} {
		t.Run(name, func(t *testing.T) {
			out := captureStandardLog(t)
			wrapDefaultLogger()
			c.run()
			assert.Equal(t, c.want, out.String())
		})
	}
}

func TestLogHandlerKeepsTheDefaultHandlersAttributesAndFlags(t *testing.T) {
	out := captureStandardLog(t)
	log.SetFlags(log.Ldate | log.Lshortfile)
	slog.SetDefault(slog.With("a", 1))
	wrapDefaultLogger()
	slog.Info("m")
	log.Print("m")
	assert.Regexp(t, `^([\d/]{10} log_test.go:\d+: INFO m a=1\n){2}$`, out.String())
}

func TestLogHandlerWritesWhatTheDefaultHandlerWould(t *testing.T) {
	out := captureStandardLog(t)
	log.SetPrefix("shop: ")
	defer log.SetPrefix("")
	builtin := slog.With("a", "x y").WithGroup("g").With("b", 2).WithGroup("h")
	var lines []string
	for _, logger := range []*slog.Logger{builtin, slog.New(otelmq.NewLogHandler(builtin.Handler()))} {
		logger.With("c", nil).WithGroup("i").Warn(`"m" msg=-`, "d", time.Second, slog.Group("j", "e", "a\nb"), slog.Group("empty"))
		lines = append(lines, out.String())
		out.Reset()
	}
	assert.Equal(t, lines[0], lines[1])
}
