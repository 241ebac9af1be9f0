//go:build unix

package bench

import (
	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// Leave this file out to build BENCH_OTHER from 0.1.0, which lacks these names.
func init() {
	wrapProducer, wrapHandler = (*hooks.Hooks).WrapProducer, (*hooks.Hooks).WrapHandler
	withSpanProcessor = otelmq.WithSpanProcessor
}
