package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"os"
	"strconv"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const pointsSchema = `
CREATE TABLE accounts (customer TEXT PRIMARY KEY);
CREATE TABLE credits (
	order_id TEXT NOT NULL UNIQUE, -- RocketMQ delivers at least once
	customer TEXT NOT NULL REFERENCES accounts,
	points   INTEGER NOT NULL
);
INSERT INTO accounts VALUES ('alice'), ('bob');`

type handler = func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error)

// pointsService credits each order to its customer, once.
type pointsService struct {
	db        *sql.DB
	log       *slog.Logger
	tracer    trace.Tracer
	consumers []rocketmq.PushConsumer

	mu       sync.Mutex
	accepted map[string]int // by message id
}

func startPoints(ctx context.Context, tel *otelmq.Telemetry, log *slog.Logger, nameServer string) (*pointsService, error) {
	db, err := openDatabase(ctx, pointsSchema)
	if err != nil {
		return nil, err
	}
	s := &pointsService{db: db, log: log, tracer: tel.TracerProvider().Tracer("points"), accepted: map[string]int{}}

	consume := func(group, topic string, handle handler) error {
		c, err := rocketmq.NewPushConsumer(
			consumer.WithNameServer([]string{nameServer}),
			consumer.WithGroupName(group),
			// The client races when two consumers start in one instance.
			consumer.WithInstance(group+"-"+strconv.Itoa(os.Getpid())),
			consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
			consumer.WithConsumeGoroutineNums(1), // SQLite has one writer
			consumer.WithMaxReconsumeTimes(1),
			tel.ConsumerOption(), // all that tracing needs
		)
		if err != nil {
			return err
		}
		s.consumers = append(s.consumers, c)
		if err := c.Subscribe(topic, consumer.MessageSelector{}, handle); err != nil {
			return err
		}
		return c.Start()
	}
	return s, errors.Join(
		consume(pointsGroup, ordersTopic, s.handleOrder),
		consume(supportGroup, deadLetterTopic, s.handleDeadLetter),
	)
}

func (s *pointsService) close() {
	for _, c := range s.consumers {
		_ = c.Shutdown()
	}
	_ = s.db.Close()
}

// handleOrder gets one message a call. Its context holds the process span, so
// the spans and log lines made with it join the order's trace.
func (s *pointsService) handleOrder(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	var o order
	err := json.Unmarshal(msgs[0].Body, &o)
	if o.FailOnce && msgs[0].ReconsumeTimes == 0 {
		err = errors.New("the ledger is busy")
	}
	if err == nil {
		err = s.credit(ctx, o)
	}
	if err != nil {
		s.log.WarnContext(ctx, "not credited", "order", o.ID, "error", err)
		if next, ok := primitive.GetConcurrentlyCtx(ctx); ok {
			next.DelayLevelWhenNextConsume = 1 // 1 s, where the default is 10 s
		}
		return consumer.ConsumeRetryLater, err
	}
	return s.accept(msgs[0])
}

func (s *pointsService) credit(ctx context.Context, o order) error {
	ctx, span := s.tracer.Start(ctx, "INSERT credits", trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()

	err := s.db.QueryRowContext(ctx,
		`INSERT INTO credits VALUES (?, ?, ?) ON CONFLICT (order_id) DO NOTHING RETURNING points`,
		o.ID, o.Customer, o.Points).Scan(&o.Points)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		s.log.InfoContext(ctx, "already credited", "order", o.ID)
	case err != nil:
		span.SetStatus(codes.Error, err.Error())
		return err
	default:
		s.log.InfoContext(ctx, "credited", "order", o.ID)
	}
	return nil
}

func (s *pointsService) handleDeadLetter(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	var o order
	if err := json.Unmarshal(msgs[0].Body, &o); err != nil {
		return consumer.ConsumeRetryLater, err
	}
	s.log.ErrorContext(ctx, "handed to support", "order", o.ID)
	return s.accept(msgs[0])
}

func (s *pointsService) accept(msg *primitive.MessageExt) (consumer.ConsumeResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepted[msg.MsgId]++
	return consumer.ConsumeSuccess, nil
}

// finished reports whether every message was accepted and the offsets have moved
// on. To stop any sooner would leave a message for the next run.
func (s *pointsService) finished(placed []placedOrder) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range placed {
		if s.accepted[o.messageID] < o.sends {
			return false
		}
	}
	behind := map[string]int64{}
	for _, c := range s.consumers {
		maps.Copy(behind, c.GetOffsetDiffMap())
	}
	for _, topic := range pointsTopics {
		if n, known := behind[topic]; !known || n > 0 {
			return false
		}
	}
	return true
}

// balances lists every customer who has points.
func (s *pointsService) balances(ctx context.Context) (list string, err error) {
	err = s.db.QueryRowContext(ctx, `
		SELECT group_concat(customer || ' ' || total, ', ' ORDER BY customer)
		FROM (SELECT customer, sum(points) AS total FROM credits GROUP BY customer)`).Scan(&list)
	return list, err
}
