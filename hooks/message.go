package hooks

import (
	"strconv"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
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
func (s *operationSpan) readMessage(properties message.Properties, body []byte, delayable bool) {
	m := &s.Message
	m.Known, m.BodyBytes = true, len(body)
	var half, delayed bool
	for _, p := range properties {
		m.PropertiesBytes += p.Size()
		switch p.Key {
		case message.KeyID:
			m.ID = p.Value
		case primitive.PropertyTags:
			m.Tag = p.Value
		case primitive.PropertyKeys:
			m.Keys = p.Value
		case primitive.PropertyShardingKey:
			m.ShardingKey = p.Value
		case primitive.PropertyCorrelationID:
			m.CorrelationID = p.Value
		case primitive.PropertyTransactionPrepared:
			half, _ = strconv.ParseBool(p.Value)
		case primitive.PropertyDelayTimeLevel, propertyDeliverAt, propertyDelaySeconds, propertyDelayMillis:
			delayed = delayable
		}
	}
	switch {
	case half:
		m.Type = operation.TypeTransaction
	case delayed && readDelay(m, properties):
		m.Type = operation.TypeDelay
	case m.ShardingKey != "":
		m.Type = operation.TypeFIFO
	}
	if s.client.withoutKeys {
		m.Keys, m.ShardingKey = "", ""
	}
}

func readDelay(m *operation.Message, properties message.Properties) bool {
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(properties.Get(key), 10, 64)
		return n
	}
	if m.DelayLevel = number(primitive.PropertyDelayTimeLevel); m.DelayLevel > 0 {
		return true
	}
	if m.DeliverAt = number(propertyDeliverAt); m.DeliverAt > 0 {
		return true
	}
	if number(propertyDelaySeconds) > 0 || number(propertyDelayMillis) > 0 {
		m.DeliverAt = number(propertyTimerOut) // which the broker adds
		return true
	}
	return false
}

// readStored is readMessage for a message that came from a broker.
func (s *operationSpan) readStored(properties message.Properties, msg *primitive.MessageExt) {
	// A retry waits at a delay level too, but not one that its sender chose.
	s.readMessage(properties, msg.Body, msg.ReconsumeTimes == 0 && properties.Get(primitive.PropertyRealTopic) != "")
	s.source, s.Message.ID, s.Message.Reconsumed = &msg.Message, msg.MsgId, msg.ReconsumeTimes
	s.Location = locationOf(msg.StoreHost, msg.Queue)
	s.Location.Offset, s.Location.HasOffset = msg.QueueOffset, true
	s.Location.Region = properties.Get(primitive.PropertyMsgRegion)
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

// A dead letter keeps the count of another group's failures.
func isDeadLetter(msg *primitive.MessageExt) bool { return strings.HasPrefix(msg.Topic, "%DLQ%") }
