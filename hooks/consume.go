package hooks

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/dedupe"
	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A consume is one operation of a consumer: a handler's call, a pull or an ACK.
type consume struct {
	running    inflight.Operation
	client     *client
	deliveries []delivery     // of the messages that pass the filter
	span       *operationSpan // batch or, in a handler's call with one message, that delivery's
	batch      operationSpan
	parent     context.Context // batch's
	reader     message.Reader

	thinned        bool
	wroteSubBefore bool
}

// A delivery is one message in a consumer's hands.
type delivery struct {
	operationSpan
	source   *primitive.Message
	consumer *template       // the consume's operation on this message's topic
	carried  context.Context // what the message carries
	origin   trace.SpanContext
	late     bool // past WithNewTraceAfter
}

// continuesTrace reports whether the message's span is a child of the sender's.
func (d *delivery) continuesTrace() bool { return d.origin.IsValid() && !d.client.linksOnly && !d.late }

var consumes = sync.Pool{New: func() any { return new(consume) }}

// newConsume reads the messages, or returns nil if none is traced. With one
// message, a handler's call is that message's span. Any other operation has a span
// of its own, and each message a deliver span in its own trace.
func (c *client) newConsume(ctx context.Context, kind operation.Kind, msgs []*primitive.MessageExt) *consume {
	k := consumes.Get().(*consume)
	k.client, k.parent = c, ctx
	k.deliveries = slices.Grow(k.deliveries, len(msgs))
	single, metered := kind == operation.Process && len(msgs) == 1, c.metrics.measuresConsumes(ctx)
	base, deliveryKind := ctx, kind
	if !single {
		base, deliveryKind = context.Background(), operation.Deliver
	}
	for _, msg := range msgs {
		if msg == nil || !c.traces(&msg.Message) {
			continue
		}
		k.deliveries = k.deliveries[:len(k.deliveries)+1]
		d, topic := &k.deliveries[len(k.deliveries)-1], c.topicOf(msg)
		d.init(c, deliveryKind, topic, metered)
		d.consumer, d.exposed = c.template(kind, topic), true
		d.source, d.carried = &msg.Message, c.extract(base, &k.reader, &msg.Message)
		d.origin = trace.SpanContextFromContext(d.carried)
		d.late = c.newTraceAfter > 0 && !c.linksOnly && d.origin.IsValid() &&
			msg.BornTimestamp > 0 && time.Since(time.UnixMilli(msg.BornTimestamp)) > c.newTraceAfter
		// The broker stores a delayed message anew when it is due, and so a retry, unless the client makes that itself.
		if d.readStored(msg); !c.Orderly || msg.ReconsumeTimes == 0 || d.Message.FromDeadLetters {
			d.Message.QueuedAt = msg.StoreTimestamp
		}
	}
	if len(k.deliveries) == 0 {
		k.recycle()
		return nil
	}
	first := &k.deliveries[0]
	if k.span = &first.operationSpan; !single {
		k.span = &k.batch
		k.batch.init(c, kind, first.Topic, metered)
		k.batch.BatchCount, k.batch.exposed = len(msgs), kind == operation.Process
		k.batch.Location = operation.Location{Broker: first.Location.Broker, Queue: first.Location.Queue, HasQueue: first.Location.HasQueue}
	}
	return k
}

func (k *consume) recycle() {
	clear(k.deliveries)
	*k = consume{deliveries: k.deliveries[:0]}
	consumes.Put(k)
}

func (k *consume) isBatch() bool { return k.span == &k.batch }

func (k *consume) startSpans() {
	if k.isBatch() {
		k.startBatchSpans()
		return
	}
	switch d := &k.deliveries[0]; {
	case d.late:
		d.Links = linkTo(d.origin)
		d.start(asRootSampledLike(d.carried, d.origin))
	case k.client.linksOnly:
		d.Links = linkTo(d.origin)
		d.start(asRoot(d.carried))
	default:
		d.LinksToParent = true
		d.start(d.carried)
	}
}

func (k *consume) measureArrivals() {
	for i := range k.deliveries {
		k.deliveries[i].measureArrival()
	}
}

// end ends the spans. The consume must not be used again.
func (k *consume) end(o consumeOutcome) {
	if k.running.Claim() {
		k.endClaimed(&o)
	}
}

func (k *consume) endClaimed(o *consumeOutcome) {
	k.finish(o)
	k.running.Done()
	k.recycle()
}

func (k *consume) fail(o operation.Outcome) {
	k.end(consumeOutcome{failure: o.Failure, exception: o.Exception})
}
func (k *consume) Interrupt() { k.finish(&consumeOutcome{failure: interrupted}) }

func (k *consume) finish(o *consumeOutcome) {
	m := &k.client.metrics
	if k.span.Kind == operation.Process {
		k.span.recordDuration(m.processDuration, o.failure)
	}
	for i := range k.deliveries {
		d := &k.deliveries[i]
		d.Outcome = operation.Outcome{Result: o.result, Failure: o.failure, Exception: o.exception}
		if d.Outcome.Duplicate = d.isDuplicate(o.handled); d.Outcome.Duplicate {
			d.count(m.duplicates)
		}
		if d.Outcome.DeadLetter = o.deadLetters(d.Message.Reconsumed); d.Outcome.DeadLetter {
			k.client.countDeadLetters(d.ctx, d.consumer, 1)
			k.batch.Outcome.DeadLetter = true
		}
	}
	if k.thinned && !k.traceIfLastAttempt(o) {
		return
	}
	records := k.subBefore() | operation.SubAfter
	if o.failure.Type == operation.Interrupted {
		records = k.subBefore() // a SubAfter has no way to say that the outcome is unknown
	}
	event := keep.Event{Final: k.batch.Outcome.DeadLetter || o.failure.Type == operation.Interrupted || o.failure.Type == operation.ConsumeTimeout}
	if k.batch.span != nil {
		k.endBatchSpan(o, &event)
	}
	for i := range k.deliveries {
		k.deliveries[i].end(records, &event)
	}
}

// isDuplicate finds out whether the group has consumed the message before. Doing
// so at the end also catches two copies that were handled at the same time.
func (d *delivery) isDuplicate(consumed bool) bool {
	if d.Message.ID == "" || !d.observed() {
		return false
	}
	key := d.consumer.scope.With(d.Message.ID)
	if consumed {
		return dedupe.Add(key)
	}
	return dedupe.Contains(key)
}
