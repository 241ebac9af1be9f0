package hooks

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// startBatchSpans starts the shared span, linked to each message, and each message's own.
func (k *consume) startBatchSpans() {
	batch, linksOnly := &k.batch, k.client.linksOnly
	batch.Links = make([]operation.Link, 0, len(k.deliveries))
	for i := range k.deliveries {
		if d := &k.deliveries[i]; d.origin.IsValid() {
			batch.Links = append(batch.Links, operation.Link{SpanContext: d.origin, MessageID: d.Message.ID})
		}
	}
	switch {
	case batch.Kind != operation.Process:
		batch.start(k.parent)
	case linksOnly:
		batch.start(asRoot(k.parent))
	default:
		batch.start(sampledLike(k.parent, batch.Links))
	}

	toBatch := linkTo(batch.SpanContext)
	for i := range k.deliveries {
		switch d := &k.deliveries[i]; {
		case d.late:
			d.Links = append(linkTo(d.origin), toBatch...)
			d.start(asRootSampledLike(d.carried, d.origin))
		case !d.continuesTrace():
			d.Links = linkTo(d.origin)
			d.start(trace.ContextWithSpan(d.carried, batch.span))
		default:
			d.Links = toBatch
			d.start(d.carried)
		}
	}
}

// endBatchSpan comes before the messages' spans end. If it is kept as a new span,
// theirs then lead to that one.
func (k *consume) endBatchSpan(o *consumeOutcome, event *keep.Event) {
	batch, now := &k.batch, time.Now()
	batch.Outcome.Result, batch.Outcome.Failure, batch.Outcome.Exception = o.result, o.failure, o.exception
	started := batch.SpanContext.SpanID()
	batch.end(0, event)
	for i := range k.deliveries {
		d := &k.deliveries[i]
		d.Duration = now.Sub(d.Start)
		d.follow(started, batch.SpanContext)
	}
}

// sampledLike returns the parent for a new trace that is sampled if one of the
// messages is. If none has a context, the sampler decides.
func sampledLike(ctx context.Context, messages []operation.Link) context.Context {
	if len(messages) == 0 {
		return asRoot(ctx)
	}
	model := messages[0].SpanContext
	for _, m := range messages {
		if m.SpanContext.IsSampled() {
			model = m.SpanContext
			break
		}
	}
	return asRootSampledLike(ctx, model)
}
