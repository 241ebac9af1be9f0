package hooks

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// The timers of RocketMQ 5, which the client's last release does not name.
const (
	propertyDeliverAt    = "TIMER_DELIVER_MS"
	propertyDelaySeconds = "TIMER_DELAY_SEC"
	propertyDelayMillis  = "TIMER_DELAY_MS"
	propertyTimerOut     = "TIMER_OUT_MS"
)

// readMessage takes what a message has on either side, before user code can
// change it. delayable says whether the broker honours a delay on it.
func (s *operationSpan) readMessage(property func(key string) string, body []byte, delayable bool) {
	m := &s.Message
	m.Known, m.BodyBytes, m.Tag, m.Keys = true, len(body), property(primitive.PropertyTags), property(primitive.PropertyKeys)
	m.ShardingKey, m.CorrelationID = property(primitive.PropertyShardingKey), property(primitive.PropertyCorrelationID)
	half := property(primitive.PropertyTransactionPrepared)
	switch {
	case half == "1" || strings.EqualFold(half, "true"):
		m.Type = operation.TypeTransaction
	case delayable && s.readDelay(property):
		m.Type = operation.TypeDelay
	case m.ShardingKey != "":
		m.Type = operation.TypeFIFO
	}
	if s.client.withoutKeys {
		m.Keys, m.ShardingKey = "", ""
	}
}

// readDelay reads the delays in the broker's order.
func (s *operationSpan) readDelay(property func(key string) string) bool {
	m, number := &s.Message, func(key string) (n int64) {
		if value := property(key); value != "" { // as an error would be allocated
			n, _ = strconv.ParseInt(value, 10, 64)
		}
		return n
	}
	if m.DelayLevel = number(primitive.PropertyDelayTimeLevel); m.DelayLevel > 0 {
		return true
	}
	delay, at := cmp.Or(number(propertyDelaySeconds)*1000, number(propertyDelayMillis)), number(propertyDeliverAt)
	switch {
	case delay <= 0 && at <= 0, !s.StartsStored() && property(propertyTimerOut) != "": // a broker runs a timer only once
		return false
	case delay <= 0:
		m.DeliverAt = at
	case s.StartsStored():
		m.DeliverAt = number(propertyTimerOut)
	default:
		m.DeliverAt = time.Now().UnixMilli() + delay
	}
	return true
}

// readStored is readMessage for a message that came from a broker.
func (s *operationSpan) readStored(msg *primitive.MessageExt) {
	// A retry waits at a delay level too, but not one that its sender chose.
	s.readMessage(msg.GetProperty, msg.Body, msg.ReconsumeTimes == 0 && msg.GetProperty(primitive.PropertyRealTopic) != "")
	s.readCustomAttributes(&msg.Message)
	s.Message.ID, s.Message.Reconsumed, s.Message.FromDeadLetters = msg.MsgId, msg.ReconsumeTimes, strings.HasPrefix(msg.Topic, "%DLQ%")
	s.Location = locationOf(msg.StoreHost, msg.Queue)
	s.Location.Offset, s.Location.HasOffset = msg.QueueOffset, true
	s.Location.Region = msg.GetProperty(primitive.PropertyMsgRegion)
}

func locationOf(broker string, queue *primitive.MessageQueue) operation.Location {
	if queue == nil {
		return operation.Location{Broker: broker}
	}
	return operation.Location{Broker: broker, Queue: queue.QueueId, HasQueue: true}
}

// topicOf returns the topic that the message was sent to, also on a retry.
func (c *client) topicOf(msg *primitive.MessageExt) string {
	if strings.HasPrefix(msg.Topic, "%RETRY%") {
		if topic := msg.GetProperty(primitive.PropertyRetryTopic); topic != "" {
			return c.WithoutNamespace(topic)
		}
	}
	return c.WithoutNamespace(msg.Topic)
}
