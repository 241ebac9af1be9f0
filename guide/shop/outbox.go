package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel"
)

func (s *shop) relayUntilDone(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(100 * time.Millisecond):
			if err := s.relay(context.WithoutCancel(ctx)); err != nil {
				slog.ErrorContext(ctx, "relaying the outbox", "error", err)
			}
		}
	}
}

// relay sends the outbox's oldest messages, under a span of its own.
func (s *shop) relay(ctx context.Context) error {
	msgs, lastID, err := s.readOutbox(ctx)
	if err != nil || len(msgs) == 0 {
		return err
	}
	ctx, span := otel.Tracer("shop").Start(ctx, "relay")
	defer span.End()
	if _, err := s.producer.SendSync(ctx, msgs...); err != nil {
		return err
	}
	return s.exec(ctx, "DELETE outbox", "DELETE FROM outbox WHERE id <= ?", lastID)
}

func (s *shop) readOutbox(ctx context.Context) (msgs []*primitive.Message, lastID int64, err error) {
	rows, err := s.db.QueryContext(ctx, "SELECT id, body, properties FROM outbox ORDER BY id LIMIT 100")
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	for rows.Next() {
		var body, properties []byte
		if err := rows.Scan(&lastID, &body, &properties); err != nil {
			return nil, 0, err
		}
		msg := primitive.NewMessage(ordersTopic, body)
		msg.UnmarshalProperties(properties)
		msgs = append(msgs, msg)
	}
	return msgs, lastID, rows.Err()
}
