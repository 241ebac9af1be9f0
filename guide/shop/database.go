package main

import (
	"context"
	"database/sql"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	_ "modernc.org/sqlite"
)

func openDatabase(ctx context.Context) (*sql.DB, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	_, err = db.ExecContext(ctx, `
		CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB, properties TEXT);
		CREATE TABLE ledger (order_id TEXT PRIMARY KEY)`)
	return db, err
}

// exec runs a statement in a span, as an instrumented driver would.
func (s *shop) exec(ctx context.Context, name, statement string, args ...any) error {
	ctx, span := otel.Tracer("shop").Start(ctx, name, trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()
	_, err := s.db.ExecContext(ctx, statement, args...)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	return err
}
