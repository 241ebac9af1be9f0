package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Points   int    `json:"points"`
	FailOnce bool   `json:"failOnce"` // makes the points service fail its first attempt
}

// A placedOrder has the three ids by which its trace can be found.
type placedOrder struct {
	orderID   string
	messageID string
	traceID   trace.TraceID
	sends     int
}

// orderService stores an order and announces it in one RocketMQ transaction.
type orderService struct {
	db       *sql.DB
	log      *slog.Logger
	tel      *otelmq.Telemetry
	tracer   trace.Tracer
	producer rocketmq.TransactionProducer
}

func startOrders(ctx context.Context, tel *otelmq.Telemetry, log *slog.Logger, nameServer string) (*orderService, error) {
	db, err := openDatabase(ctx, `CREATE TABLE orders (id TEXT PRIMARY KEY)`)
	if err != nil {
		return nil, err
	}
	s := &orderService{db: db, log: log, tel: tel, tracer: tel.TracerProvider().Tracer("orders")}

	// The constructor, unlike tel.ProducerOption(), also traces the listener.
	s.producer, err = tel.NewTransactionProducer(s,
		producer.WithNameServer([]string{nameServer}),
		producer.WithGroupName(ordersGroup),
		// A check-back reaches only the first client of an instance.
		producer.WithInstanceName(ordersGroup),
	)
	if err != nil {
		return nil, err
	}
	return s, s.producer.Start()
}

func (s *orderService) close() {
	_ = s.producer.Shutdown()
	_ = s.db.Close()
}

// checkout places an order. A second send is what a producer does when the
// broker's answer is lost: the same message goes again, under the same id.
func (s *orderService) checkout(ctx context.Context, o order, sends int) (placedOrder, error) {
	ctx, span := s.tracer.Start(ctx, "checkout", trace.WithSpanKind(trace.SpanKindServer))
	defer span.End()

	body, err := json.Marshal(o)
	if err != nil {
		return placedOrder{}, err
	}
	msg := primitive.NewMessage(ordersTopic, body).WithKeys([]string{o.ID})

	placed := placedOrder{orderID: o.ID, traceID: span.SpanContext().TraceID(), sends: sends}
	for range sends {
		result, err := s.producer.SendMessageInTransaction(ctx, msg)
		if err != nil {
			return placedOrder{}, err
		}
		if result.State != primitive.CommitMessageState {
			return placedOrder{}, errors.New("the transaction did not commit")
		}
		placed.messageID = result.MsgID
	}
	return placed, nil
}

// ExecuteLocalTransaction stores the order once the broker holds its half message.
func (s *orderService) ExecuteLocalTransaction(msg *primitive.Message) primitive.LocalTransactionState {
	// The client gives a listener no context. This one holds the listener's span.
	ctx := s.tel.Extract(context.Background(), msg)

	var o order
	err := json.Unmarshal(msg.Body, &o)
	if err == nil {
		_, err = s.db.ExecContext(ctx, `INSERT INTO orders VALUES (?) ON CONFLICT DO NOTHING`, o.ID)
	}
	if err != nil {
		s.log.ErrorContext(ctx, "not placed", "order", o.ID, "error", err)
		return primitive.RollbackMessageState
	}
	s.log.InfoContext(ctx, "placed", "order", o.ID)
	return primitive.CommitMessageState
}

// CheckLocalTransaction answers a broker that never heard how a transaction ended.
func (s *orderService) CheckLocalTransaction(msg *primitive.MessageExt) primitive.LocalTransactionState {
	ctx := s.tel.Extract(context.Background(), &msg.Message)

	var o order
	err := json.Unmarshal(msg.Body, &o)
	if err == nil {
		err = s.db.QueryRowContext(ctx, `SELECT id FROM orders WHERE id = ?`, o.ID).Scan(&o.ID)
	}
	if err != nil {
		return primitive.RollbackMessageState
	}
	return primitive.CommitMessageState
}
