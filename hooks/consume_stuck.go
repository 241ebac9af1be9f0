package hooks

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// Stuck copies each message's span, as the handler may end at any moment. What it
// returns makes a span for each that lasts from the handler's start until then.
func (k *consume) Stuck() (export func()) {
	spans, records := make([]operationSpan, len(k.deliveries)), k.subBefore()
	for i := range k.deliveries {
		d := &k.deliveries[i]
		if spans[i] = d.operationSpan; k.thinned && d.continuesTrace() {
			spans[i].SpanContext = d.origin // as the attempt has no span
		}
	}
	if k.wroteSubBefore = !k.thinned; k.thinned {
		records = 0
	}
	return func() {
		event := keep.Event{Final: true}
		for i := range spans {
			running, stuck := &spans[i], operationSpan{}
			running.handOver(records)
			stuck.init(running.client, operation.Stuck, running.Topic, running.metered)
			stuck.Start, stuck.Message, stuck.Location, stuck.Custom = running.Start, running.Message, running.Location, running.Custom
			stuck.start(trace.ContextWithSpanContext(context.WithoutCancel(running.ctx), running.SpanContext))
			stuck.end(0, &event)
		}
	}
}

// subBefore returns that record unless it was written when the handler got stuck.
func (k *consume) subBefore() operation.Records {
	if k.wroteSubBefore {
		return 0
	}
	return operation.SubBefore
}
