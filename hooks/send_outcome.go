package hooks

import (
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A sendOutcome is how a send ended. With neither result nor failure it claims nothing.
type sendOutcome struct {
	result     *primitive.SendResult
	failure    operation.Failure
	exception  *operation.Exception
	broker     string // the address that was tried, if the client tells
	sent       bool   // despite the failure, which came later
	unfinished bool   // the client goes on without us, so the duration is unknown
	rolledBack bool
	reply      []operation.Link
}

func sendOutcomeOf(result *primitive.SendResult, err error) sendOutcome {
	if err != nil || result == nil || sendResults[result.Status] == "" {
		return sendOutcome{failure: failureOf(err)}
	}
	o := sendOutcome{result: result}
	if result.Status != primitive.SendOK {
		o.failure = operation.Failure{
			Type: sendResults[result.Status], Description: "the broker took the message, but may not have stored it safely",
		}
	}
	return o
}

// location returns where the message went, or the first of a batch.
func (o *sendOutcome) location() operation.Location {
	if o.result == nil {
		return operation.Location{Broker: o.broker}
	}
	l := locationOf(o.broker, o.result.MessageQueue)
	l.OffsetID, _, _ = strings.Cut(o.result.OffsetMsgID, ",")
	l.Region, l.Offset, l.HasOffset = o.result.RegionID, o.result.QueueOffset, true
	return l
}

// Results are spelled as in RocketMQ's Java client and its tools.
var sendResults = map[primitive.SendStatus]string{
	primitive.SendOK:                "SEND_OK",
	primitive.SendFlushDiskTimeout:  "FLUSH_DISK_TIMEOUT",
	primitive.SendFlushSlaveTimeout: "FLUSH_SLAVE_TIMEOUT",
	primitive.SendSlaveNotAvailable: "SLAVE_NOT_AVAILABLE",
}

// end ends the spans, and reports whether this call was the first to.
func (s *send) end(o sendOutcome) bool {
	if !s.running.Claim() {
		return false
	}
	s.finish(&o)
	s.running.Done()
	return true
}

func (s *send) endAndRecycle(o sendOutcome) {
	if s.end(o) {
		s.recycle()
	}
}

func (s *send) fail(o operation.Outcome) {
	s.end(sendOutcome{failure: o.Failure, exception: o.Exception})
}
func (s *send) Interrupt() { s.finish(&sendOutcome{failure: interrupted}) }

func (s *send) finish(o *sendOutcome) {
	span := &s.span
	if span.span == nil {
		return
	}
	span.Outcome, span.Location = operation.Outcome{Failure: o.failure, Exception: o.exception, Sent: o.sent}, o.location()
	offsetIDs := ""
	if o.result != nil {
		span.Outcome.Result, offsetIDs = sendResults[o.result.Status], o.result.OffsetMsgID
	}
	if !o.unfinished || o.failure.Type != "" {
		span.recordDuration(s.client.metrics.operationDuration, o.failure)
	}
	records, event := operation.Pub, keep.Event{Final: o.failure == interrupted}
	if event.Final {
		records = 0 // a record has no way to say that the outcome is unknown
	}
	if span.Kind == operation.SendBatch {
		span.count(s.client.metrics.sent, len(span.Links), o.failure)
		s.endBatch(offsetIDs, records, &event)
		return
	}
	s.readSentMessage(o.result)
	if span.Links = append(span.Links, o.reply...); o.rolledBack {
		span.Outcome.TransactionState, records = operation.Rollback, records|operation.EndTransaction
	}
	span.count(s.client.metrics.sent, 1, o.failure)
	span.end(records, &event)
}

// readSentMessage takes the ids that the client added, without touching the user's message.
func (s *send) readSentMessage(result *primitive.SendResult) {
	m := &s.span.Message
	switch inPlace := s.inPlaceID.Load(); {
	case result != nil && result.MsgID != "":
		m.ID = result.MsgID
	case inPlace != nil:
		m.ID = *inPlace
	case len(s.wire) > 0:
		m.ID = s.wire[0].GetProperty(message.KeyID)
	}
	if s.span.Kind == operation.Request && len(s.wire) > 0 {
		m.CorrelationID = s.wire[0].GetProperty(primitive.PropertyCorrelationID)
	}
	// The offset of a message that is held back is one in a system topic.
	if m.Type == operation.TypeDelay || m.Type == operation.TypeTransaction {
		s.span.Location.HasOffset = false
	}
}
