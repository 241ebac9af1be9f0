package operation

import (
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
)

// SchemaURL is that of the conventions which the Java agent emits. Later
// versions rename keys that dashboards use.
const SchemaURL = semconv.SchemaURL

// Keys that other packages look for.
const (
	KeyMessageID                = semconv.MessagingMessageIDKey
	KeyErrorType                = semconv.ErrorTypeKey
	KeyDeadLetter attribute.Key = "messaging.rocketmq.dead_letter"
	KeyKept       attribute.Key = "messaging.rocketmq.kept"
)

const (
	keySystem        = semconv.MessagingSystemKey
	keyOperation     = semconv.MessagingOperationNameKey
	keyOperationType = semconv.MessagingOperationTypeKey
	keyTopic         = semconv.MessagingDestinationNameKey
	keyQueue         = semconv.MessagingDestinationPartitionIDKey
	keyBodySize      = semconv.MessagingMessageBodySizeKey
	keyConversation  = semconv.MessagingMessageConversationIDKey
	keyBatchCount    = semconv.MessagingBatchMessageCountKey
	keyClientID      = semconv.MessagingClientIDKey
	keyConsumerGroup = semconv.MessagingConsumerGroupNameKey
	keyBrokerHost    = semconv.ServerAddressKey
	keyBrokerPort    = semconv.ServerPortKey
	keyNamespace     = semconv.MessagingRocketMQNamespaceKey
	keyModel         = semconv.MessagingRocketMQConsumptionModelKey
	keyTag           = semconv.MessagingRocketMQMessageTagKey
	keyKeys          = semconv.MessagingRocketMQMessageKeysKey
	keyMessageType   = semconv.MessagingRocketMQMessageTypeKey
	keyMessageGroup  = semconv.MessagingRocketMQMessageGroupKey
	keyDelayLevel    = semconv.MessagingRocketMQMessageDelayTimeLevelKey
	keyDeliverAt     = semconv.MessagingRocketMQMessageDeliveryTimestampKey

	keyFirstKey      attribute.Key = "messaging.rocketmq.message.key"
	keyOffset        attribute.Key = "messaging.rocketmq.queue_offset"
	keyProducerGroup attribute.Key = "messaging.rocketmq.producer_group"
	keySendResult    attribute.Key = "messaging.rocketmq.send_result"
	keyConsumeResult attribute.Key = "messaging.rocketmq.consume_result"
	keyReconsumed    attribute.Key = "messaging.rocketmq.reconsume_times"
	keyState         attribute.Key = "messaging.rocketmq.transaction_state"
	keyDuplicate     attribute.Key = "messaging.rocketmq.duplicate"
)

// An AttributeWriter takes an operation's attributes, whose text is valid UTF-8.
// It is either [KeyValues], for the SDK, or the OTLP encoder.
type AttributeWriter interface {
	String(key attribute.Key, value string)
	Int(key attribute.Key, value int64)
	True(key attribute.Key)
	// Words writes an array of the words that spaces separate.
	Words(key attribute.Key, words string)
}

// WriteStartAttributes writes what is known when the operation starts, but for its template.
func (o *Operation) WriteStartAttributes(w AttributeWriter) {
	if o.Kind == SendBatch || o.BatchCount > 0 {
		w.Int(keyBatchCount, int64(o.BatchCount))
	}
	if m := &o.Message; m.Known {
		w.Int(keyBodySize, int64(m.BodyBytes))
		writeText(w, keyTag, m.Tag)
		if keys := ValidText(strings.Trim(m.Keys, " ")); keys != "" {
			first, _, _ := strings.Cut(keys, " ")
			w.String(keyFirstKey, first)
			w.Words(keyKeys, keys)
		}
		writeText(w, keyMessageType, string(m.Type))
		writeText(w, keyMessageGroup, m.ShardingKey)
		writePositive(w, keyDelayLevel, m.DelayLevel)
		writePositive(w, keyDeliverAt, m.DeliverAt)
		writePositive(w, keyReconsumed, int64(m.Reconsumed))
	}
	if o.startsStored() {
		o.writeStored(w)
	}
}

// WriteEndAttributes writes the rest.
func (o *Operation) WriteEndAttributes(w AttributeWriter) {
	if !o.startsStored() {
		o.writeStored(w)
	}
	outcome := &o.Outcome
	if o.Kind.Consumes() {
		writeText(w, keyConsumeResult, outcome.Result)
	} else {
		writeText(w, keySendResult, outcome.Result)
	}
	writeText(w, keyState, string(outcome.TransactionState))
	writeText(w, KeyErrorType, outcome.Failure.Type)
	writeText(w, KeyKept, string(outcome.Kept))
	if outcome.Duplicate {
		w.True(keyDuplicate)
	}
	if outcome.DeadLetter {
		w.True(KeyDeadLetter)
	}
}

// startsStored is false for the sends, which learn a message's ids and location as they end.
func (o *Operation) startsStored() bool { return o.Kind >= ExecuteTransaction }

func (o *Operation) writeStored(w AttributeWriter) {
	writeText(w, KeyMessageID, o.Message.ID)
	writeText(w, keyConversation, o.Message.CorrelationID)
	l := &o.Location
	if host, port := l.HostPort(); host != "" {
		writeText(w, keyBrokerHost, host)
		w.Int(keyBrokerPort, int64(port))
	}
	if l.HasQueue {
		w.String(keyQueue, strconv.Itoa(l.Queue))
	}
	if l.HasOffset {
		w.Int(keyOffset, l.Offset)
	}
}

func writeText(w AttributeWriter, key attribute.Key, value string) {
	if value != "" {
		w.String(key, ValidText(value))
	}
}

func writePositive(w AttributeWriter, key attribute.Key, value int64) {
	if value > 0 {
		w.Int(key, value)
	}
}

// HostPort returns the broker's address, or nothing.
func (l *Location) HostPort() (host string, port int) {
	if l.Broker != "" {
		host, number, _ := net.SplitHostPort(l.Broker)
		port, _ = strconv.Atoi(number)
		return host, port
	}
	// An offset id is an address (4 or 16 bytes), a port (4) and an offset (8), in hex.
	var id [16 + 4 + 8]byte
	if len(l.OffsetID) != 2*(4+4+8) && len(l.OffsetID) != 2*len(id) {
		return "", 0
	}
	n, err := hex.Decode(id[:], []byte(l.OffsetID))
	if err != nil {
		return "", 0
	}
	address, _ := netip.AddrFromSlice(id[:n-12])
	return address.String(), int(binary.BigEndian.Uint32(id[n-12:]))
}

// Attributes returns those of the exception's event.
func (e *Exception) Attributes() []attribute.KeyValue {
	return []attribute.KeyValue{semconv.ExceptionType(e.Type), semconv.ExceptionMessage(e.Message)}
}

// KeyValues collects attributes as OpenTelemetry's API takes them.
type KeyValues []attribute.KeyValue

// String implements [AttributeWriter].
func (k *KeyValues) String(key attribute.Key, value string) { *k = append(*k, key.String(value)) }

// Int implements [AttributeWriter].
func (k *KeyValues) Int(key attribute.Key, value int64) { *k = append(*k, key.Int64(value)) }

// True implements [AttributeWriter].
func (k *KeyValues) True(key attribute.Key) { *k = append(*k, key.Bool(true)) }

// Words implements [AttributeWriter].
func (k *KeyValues) Words(key attribute.Key, words string) {
	*k = append(*k, key.StringSlice(strings.FieldsFunc(words, func(r rune) bool { return r == ' ' })))
}

// HasKey reports whether one of attrs has key.
func HasKey(attrs []attribute.KeyValue, key attribute.Key) bool {
	for i := range attrs {
		if attrs[i].Key == key {
			return true
		}
	}
	return false
}
