package guide

import (
	"context"
	"log/slog"
	"os"

	"github.com/sirupsen/logrus"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// Slog is from guides/logs.md, as is the rest of this file.
func Slog(ctx context.Context, id string) {
	slog.SetDefault(slog.New(otelmq.NewLogHandler(slog.NewJSONHandler(os.Stdout, nil))))

	slog.InfoContext(ctx, "credited", "order", id)
}

// OtherLoggers writes one line to each.
func OtherLoggers(ctx context.Context, zapLogger *zap.Logger, logrusLogger *logrus.Logger) {
	sc := trace.SpanContextFromContext(ctx)
	zapLogger.Info("credited", zap.Stringer("trace_id", sc.TraceID()), zap.Stringer("span_id", sc.SpanID()))
	logrusLogger.WithFields(logrus.Fields{"trace_id": sc.TraceID(), "span_id": sc.SpanID()}).Info("credited")
}
