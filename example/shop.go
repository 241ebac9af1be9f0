package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// Each order after the first goes wrong in one way.
var checkouts = []struct {
	order order
	sends int
}{
	{order{ID: "order-1001", Customer: "alice", Points: 10}, 1},
	{order{ID: "order-1002", Customer: "bob", Points: 20, FailOnce: true}, 1},
	{order{ID: "order-1003", Customer: "alice", Points: 30}, 2},
	{order{ID: "order-1004", Customer: "nobody", Points: 40}, 1},
}

// runShop places the orders, and returns once its spans have been exported.
func runShop(ctx context.Context, out io.Writer, nameServer string, export ...otelmq.Option) (placed []placedOrder, err error) {
	// In production each service is a process of its own, with one handle.
	ordersTel, err := otelmq.Start(ctx, append(export, otelmq.WithServiceName("orders"))...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, ordersTel.Shutdown(context.Background())) }()
	pointsTel, err := otelmq.Start(ctx, append(export, otelmq.WithServiceName("points"))...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, pointsTel.Shutdown(context.Background())) }()

	logger := newLogger(out)
	points, err := startPoints(ctx, pointsTel, logger, nameServer)
	if err != nil {
		return nil, fmt.Errorf("start the points service: %w", err)
	}
	defer points.close()
	orders, err := startOrders(ctx, ordersTel, logger, nameServer)
	if err != nil {
		return nil, fmt.Errorf("start the order service: %w", err)
	}
	defer orders.close()

	for _, c := range checkouts {
		o, err := orders.checkout(ctx, c.order, c.sends)
		if err != nil {
			return placed, fmt.Errorf("check out %s: %w", c.order.ID, err)
		}
		placed = append(placed, o)
	}
	if !eventually(ctx, func() bool { return points.finished(placed) }) {
		return placed, fmt.Errorf("not every order was consumed: %w", ctx.Err())
	}

	balances, err := points.balances(ctx)
	if err != nil {
		return placed, err
	}
	fmt.Fprintf(out, "\nBalances: %s\n\n", balances)
	return placed, nil
}

// newLogger returns a logger that adds the trace id and span id to each line.
func newLogger(out io.Writer) *slog.Logger {
	return slog.New(otelmq.NewLogHandler(slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: withoutTime})))
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}
