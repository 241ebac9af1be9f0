package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const invalidInvoice = "invoice-7"

// runInvoices polls for one invoice at 1% sampling, and refuses it for good.
func runInvoices(ctx context.Context, out io.Writer, nameServer string, export ...otelmq.Option) (id trace.TraceID, err error) {
	fmt.Fprintln(out, "The invoice service samples 1% too, and polls for its messages.")
	tel, err := otelmq.Start(ctx, append(export, otelmq.WithServiceName("invoices"), onePercent, withoutMetrics)...)
	if err != nil {
		return id, err
	}
	defer func() { err = errors.Join(err, tel.Shutdown(context.Background())) }()

	// The constructor, unlike tel.ConsumerOption(), sees Poll.
	c, err := tel.NewPullConsumer(
		consumer.WithNameServer([]string{nameServer}),
		consumer.WithGroupName(invoicesGroup),
		consumer.WithInstance(invoicesGroup+"-"+strconv.Itoa(os.Getpid())),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithMaxReconsumeTimes(0),
	)
	if err != nil {
		return id, err
	}
	if err := errors.Join(c.Subscribe(invoicesTopic, consumer.MessageSelector{}), c.Start()); err != nil {
		return id, fmt.Errorf("start the invoice service: %w", err)
	}
	defer func() { _ = c.Shutdown() }()
	if err := send(ctx, tel, nameServer, invoicesTopic, invalidInvoice); err != nil {
		return id, fmt.Errorf("send the invoice: %w", err)
	}

	request, err := c.Poll(ctx, time.Minute)
	if err != nil {
		return id, fmt.Errorf("poll for the invoice: %w", err)
	}
	// This context holds the message's deliver span, which lasts until the ACK.
	msgCtx := tel.Extract(ctx, &request.GetMsgList()[0].Message)
	newLogger(out).ErrorContext(msgCtx, "no such customer", "invoice", invalidInvoice)
	c.ACK(ctx, request, consumer.ConsumeRetryLater)
	fmt.Fprintln(out)
	return trace.SpanContextFromContext(msgCtx).TraceID(), nil
}
