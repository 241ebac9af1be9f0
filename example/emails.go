package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"go.opentelemetry.io/otel/metric/noop"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const (
	emailCount   = 100
	invalidEmail = "email-42"
	hangingEmail = "email-100"

	// A real service would keep the default of a minute, and give Shutdown some 20 s.
	stuckAfter      = 1200 * time.Millisecond
	shutdownTimeout = 3 * time.Second
)

var (
	onePercent = otelmq.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01)))
	// So that a dashboard shows only the orders.
	withoutMetrics = otelmq.WithHooks(hooks.WithMeterProvider(noop.NewMeterProvider()))
)

// A failedEmail has the trace id that its handler logged.
type failedEmail struct {
	key     string
	traceID trace.TraceID
}

// emailService sends the emails that it has queued for itself.
type emailService struct {
	log     *slog.Logger
	started time.Time
	failed  chan failedEmail
	exit    chan struct{} // stands for the end of the process
}

// runEmails queues emails at 1% sampling, and shuts down while a handler hangs.
func runEmails(ctx context.Context, out io.Writer, nameServer string, export ...otelmq.Option) (failed []failedEmail, err error) {
	fmt.Fprintf(out, "The email service samples 1%% of its traces, and gets %d emails.\n", emailCount)
	tel, err := otelmq.Start(ctx, append(export,
		otelmq.WithServiceName("emails"), onePercent, withoutMetrics, otelmq.WithHooks(hooks.WithStuckAfter(stuckAfter)))...)
	if err != nil {
		return nil, err
	}
	s := &emailService{log: newLogger(out), started: time.Now(), failed: make(chan failedEmail, emailCount), exit: make(chan struct{})}
	defer close(s.exit)
	// As on SIGTERM, this follows the consumer's Shutdown. It waits for the handler,
	// and then exports its span as interrupted.
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		err = errors.Join(err, tel.Shutdown(ctx))
		fmt.Fprintln(out)
	}()

	c, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer([]string{nameServer}),
		consumer.WithGroupName(emailsGroup),
		consumer.WithInstance(emailsGroup+"-"+strconv.Itoa(os.Getpid())),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithConsumeGoroutineNums(1),
		consumer.WithMaxReconsumeTimes(0),
		tel.ConsumerOption(),
	)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(c.Subscribe(emailsTopic, consumer.MessageSelector{}, s.handleEmail), c.Start()); err != nil {
		return nil, fmt.Errorf("start the email service: %w", err)
	}
	defer func() { _ = c.Shutdown() }()
	keys := make([]string, emailCount)
	for i := range keys {
		keys[i] = "email-" + strconv.Itoa(i+1)
	}
	if err := send(ctx, tel, nameServer, emailsTopic, keys...); err != nil {
		return nil, fmt.Errorf("queue the emails: %w", err)
	}

	for range 2 {
		select {
		case e := <-s.failed:
			failed = append(failed, e)
		case <-ctx.Done():
			return failed, fmt.Errorf("not every email was consumed: %w", ctx.Err())
		}
	}
	s.log.InfoContext(ctx, "shutting down", "timeout", shutdownTimeout)
	return failed, nil
}

// send sends a message for each key.
func send(ctx context.Context, tel *otelmq.Telemetry, nameServer, topic string, keys ...string) error {
	p, err := rocketmq.NewProducer(
		producer.WithNameServer([]string{nameServer}),
		producer.WithGroupName(topic),
		producer.WithInstanceName(topic),
		tel.ProducerOption(),
	)
	if err != nil {
		return err
	}
	if err := p.Start(); err != nil {
		return err
	}
	defer func() { _ = p.Shutdown() }()
	for _, key := range keys {
		msg := primitive.NewMessage(topic, []byte("Thank you for your order.")).WithKeys([]string{key})
		if _, err := p.SendSync(ctx, msg); err != nil {
			return err
		}
	}
	return nil
}

func (s *emailService) handleEmail(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	email := failedEmail{msgs[0].GetKeys(), trace.SpanContextFromContext(ctx).TraceID()}
	switch {
	case msgs[0].BornTimestamp < s.started.UnixMilli():
		// The email that the previous run interrupted comes again, and now goes out.
	case email.key == invalidEmail:
		s.log.ErrorContext(ctx, "no such address", "email", email.key)
		s.failed <- email
		return consumer.ConsumeRetryLater, errors.New("no such address")
	case email.key == hangingEmail:
		s.log.InfoContext(ctx, "waiting for the mail server", "email", email.key)
		s.failed <- email
		<-s.exit
	}
	return consumer.ConsumeSuccess, nil
}
