// Example runs a small shop on RocketMQ and shows its traces. An order service
// sends each order in a transaction, and a points service credits the customer.
// One order is retried, one arrives twice, and one ends as a dead letter.
//
// Then an email service, which samples 1% of its traces, has an incident: one
// email becomes a dead letter, and a handler hangs until the service shuts down.
// Both are exported although their traces were not sampled. So is the dead letter of
// an invoice service, which polls for its messages.
//
// By default the broker and the trace receiver run in this process. These
// variables put real ones in their place:
//
//	ROCKETMQ_NAMESRV             the name server, as IP:port
//	ROCKETMQ_BROKER              where to create the topics; by default port 10911 of that IP
//	OTEL_EXPORTER_OTLP_ENDPOINT  where to export; the trace ids replace the waterfalls
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func main() {
	log.SetFlags(0)
	// The client's own log would bury the output.
	rlog.SetLogLevel("fatal")
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal("example: ", err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	mq := cluster{nameServer: os.Getenv("ROCKETMQ_NAMESRV"), broker: os.Getenv("ROCKETMQ_BROKER")}
	if mq.nameServer == "" {
		broker, err := broker.Start()
		if err != nil {
			return err
		}
		defer broker.Close()
		mq = cluster{nameServer: broker.Addr(), broker: broker.Addr()}
	}
	if err := mq.createTopics(ctx); err != nil {
		return err
	}

	var export []otelmq.Option
	var received *collector.Collector // nil if the spans go to a back end
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" {
		var err error
		if received, err = collector.Start(); err != nil {
			return err
		}
		defer received.Close()
		export = append(export, otelmq.WithEndpoint(received.GRPCURL()))
	}
	show := func(name string, id trace.TraceID) {
		fmt.Fprintf(out, "%s  trace %s\n", name, id)
		if received != nil {
			fmt.Fprintln(out, waterfall(received.Spans(), id))
		}
	}

	placed, err := runShop(ctx, out, mq.nameServer, export...)
	for _, o := range placed {
		name := o.orderID
		if received == nil {
			name += "  message " + o.messageID
		}
		show(name, o.traceID)
	}
	if err != nil {
		return err
	}

	failed, err := runEmails(ctx, out, mq.nameServer, export...)
	for _, e := range failed {
		show(e.key, e.traceID)
	}
	if err != nil {
		return err
	}

	id, err := runInvoices(ctx, out, mq.nameServer, export...)
	if err == nil {
		show(invalidInvoice, id)
	}
	return err
}
