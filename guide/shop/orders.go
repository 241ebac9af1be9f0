package main

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const ordersTopic, invoicesTopic = "shop-orders", "shop-invoices"

func (s *shop) placeOrder(w http.ResponseWriter, r *http.Request) {
	ctx, id := r.Context(), r.PathValue("id")
	msg := primitive.NewMessage(ordersTopic, []byte(id)).WithKeys([]string{id})
	s.hooks.Inject(ctx, msg)
	err := s.exec(ctx, "INSERT outbox", "INSERT INTO outbox (body, properties) VALUES (?, ?)", msg.Body, msg.MarshallProperties())
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	slog.InfoContext(ctx, "placed", "order", id)
	w.WriteHeader(http.StatusAccepted)
}

// bill is the first consumer.
func (s *shop) bill(ctx context.Context, order *primitive.MessageExt) error {
	if _, err := s.producer.SendSync(ctx, primitive.NewMessage(invoicesTopic, order.Body)); err != nil {
		return err
	}
	slog.InfoContext(ctx, "billed", "order", string(order.Body))
	return nil
}

// book is the second.
func (s *shop) book(ctx context.Context, invoice *primitive.MessageExt) error {
	if err := s.exec(ctx, "INSERT ledger", "INSERT OR IGNORE INTO ledger VALUES (?)", string(invoice.Body)); err != nil {
		return err
	}
	slog.InfoContext(ctx, "booked", "order", string(invoice.Body))
	return nil
}
