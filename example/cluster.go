package main

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// The prefix keeps the example away from a real shop's topics and groups.
const (
	ordersTopic   = "demo-orders"
	ordersGroup   = "demo-orders"
	pointsGroup   = "demo-points"
	supportGroup  = "demo-support"
	emailsTopic   = "demo-emails"
	emailsGroup   = "demo-emails"
	invoicesTopic = "demo-invoices"
	invoicesGroup = "demo-invoices"

	retryTopic      = "%RETRY%" + pointsGroup
	deadLetterTopic = "%DLQ%" + pointsGroup
)

var pointsTopics = []string{ordersTopic, retryTopic, deadLetterTopic}

type cluster struct {
	nameServer string
	broker     string // empty for the usual port on the name server's host
}

// createTopics also creates the two that a broker makes on first use: a new
// group takes 40 s to find its retry topic, and cannot subscribe to a missing one.
func (c cluster) createTopics(ctx context.Context) error {
	host, _, err := net.SplitHostPort(c.nameServer)
	if err != nil {
		return fmt.Errorf("ROCKETMQ_NAMESRV: %w", err)
	}
	broker := cmp.Or(c.broker, net.JoinHostPort(host, "10911"))

	client, err := admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver([]string{c.nameServer})))
	if err != nil {
		return fmt.Errorf("ROCKETMQ_NAMESRV must be IP:port: %w", err)
	}
	defer client.Close()

	for _, topic := range append([]string{emailsTopic, invoicesTopic}, pointsTopics...) {
		err := client.CreateTopic(ctx, admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(broker),
			admin.WithReadQueueNums(1), admin.WithWriteQueueNums(1))
		if err != nil {
			return fmt.Errorf("create topic %s on %s (ROCKETMQ_BROKER names another broker): %w", topic, broker, err)
		}
		// A broker that has just started can take 10 s to tell the name server.
		if !eventually(ctx, func() bool { _, err = client.FetchPublishMessageQueues(ctx, topic); return err == nil }) {
			return fmt.Errorf("the name server at %s has no route to %s: %w", c.nameServer, topic, err)
		}
	}
	return nil
}
