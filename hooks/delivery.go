package hooks

import (
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/dedupe"
	"github.com/rocketmqotel/rocketmq-otel/internal/record"
)

// A delivery is one message in a consumer's hands.
type delivery struct {
	activity   // whose span is the message's own, or else the one that it shares
	facts      facts
	origin     trace.SpanContext
	key        dedupe.Key
	reconsumed int32
	duplicate  bool
	deadLetter bool
}

// topicOf returns the topic that the message was sent to, also on a retry.
func (c *client) topicOf(msg *primitive.MessageExt) string {
	if strings.HasPrefix(msg.Topic, "%RETRY%") {
		if topic := msg.GetProperty(primitive.PropertyRetryTopic); topic != "" {
			return c.Local(topic)
		}
	}
	return c.Local(msg.Topic)
}

// note reads msg, before a handler can change it.
func (c *client) note(d *delivery, msg *primitive.MessageExt) {
	c.readStored(&d.facts, &d.activity, msg)
	d.key, d.reconsumed = d.series.consumed.With(msg.MsgId), msg.ReconsumeTimes
}

// arrive measures a message as it reaches the application.
func (c *client) arrive(d *delivery, msg *primitive.MessageExt) {
	if !d.metered {
		return
	}
	d.count(c.metrics.consumed, 1, failure{})
	// A dead letter keeps the count of another group's failures.
	if d.reconsumed > 0 && !strings.HasPrefix(msg.Topic, "%DLQ%") {
		d.count(c.metrics.redeliveries, 1, failure{})
		if c.Orderly {
			return // retried in the client, with no second stay in a queue
		}
	}
	// The broker stores a delayed message anew when it is due, and so a retry.
	waited := max(0, time.Since(time.UnixMilli(msg.StoreTimestamp)))
	c.metrics.timeInQueue.Record(d.ctx, waited.Seconds(), d.series.labelsFor(failure{}).record...)
}

// recognise finds out whether the group has consumed the message before. Doing
// so at the end also catches two copies that were handled at the same time.
func (c *client) recognise(d *delivery, v *verdict) {
	if d.duplicate = d.key.Before(v.succeeded()); d.duplicate {
		d.count(c.metrics.duplicates, 1, failure{})
	}
}

// settle accounts for what the client will do with the message.
func (c *client) settle(d *delivery, v *verdict) {
	if d.deadLetter = v.deadLetters(d.reconsumed); d.deadLetter {
		d.count(c.metrics.deadLetters, 1, failure{})
	}
	if d.recorder != nil {
		e := c.event(record.Sub, &d.activity, &d.facts)
		e.Failed, e.Threw, e.Reconsumed = v.fail.kind != "", v.threw, d.reconsumed
		if d.origin.IsValid() && !c.linksOnly {
			e.Span = e.Span.WithTraceID(d.origin.TraceID()) // an ack's span is in the caller's trace
		}
		d.recorder.Record(e)
	}
}

func (c *client) endDelivery(d *delivery, v *verdict) {
	var buffer [4]attribute.KeyValue
	outcome := appendString(buffer[:0], keyConsumeResult, v.result)
	if d.reconsumed > 0 {
		outcome = append(outcome, keyReconsumed.Int(int(d.reconsumed)))
	}
	if d.duplicate {
		outcome = append(outcome, keyDuplicate.Bool(true))
	}
	if d.deadLetter {
		outcome = append(outcome, keyDeadLetter.Bool(true))
	}
	c.endSpan(&d.activity, &d.facts, v.fail, outcome...)
}
