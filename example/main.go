// Example runs a small shop on RocketMQ and shows its traces. An order service
// sends each order in a transaction, and a points service credits the customer.
// One order is retried, one arrives twice, and one ends as a dead letter.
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

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func main() {
	log.SetFlags(0)
	// The client's own log would bury the story.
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

	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" {
		receipts, err := runShop(ctx, out, mq.nameServer)
		for _, r := range receipts {
			fmt.Fprintf(out, "%s  message %s  trace %s\n", r.orderID, r.messageID, r.traceID)
		}
		return err
	}

	sink, err := collector.Start()
	if err != nil {
		return err
	}
	defer sink.Close()
	receipts, err := runShop(ctx, out, mq.nameServer, otelmq.WithEndpoint(sink.GRPCURL()))
	for _, r := range receipts {
		fmt.Fprintf(out, "%s  trace %s\n%s\n", r.orderID, r.traceID, waterfall(sink.Spans(), r.traceID))
	}
	return err
}
