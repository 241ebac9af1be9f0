package operation

import (
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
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
	KeyDuplicate  attribute.Key = "messaging.rocketmq.duplicate"
	KeyKept       attribute.Key = "messaging.rocketmq.kept"
)

// attributes collects those that have a value, whose text it makes valid UTF-8.
type attributes []attribute.KeyValue

func (a *attributes) text(key attribute.Key, value string) {
	if value != "" {
		*a = append(*a, key.String(ValidText(value)))
	}
}

func (a *attributes) number(key attribute.Key, value int64, known bool) {
	if known {
		*a = append(*a, key.Int64(value))
	}
}

func (a *attributes) flag(key attribute.Key, value bool) {
	if value {
		*a = append(*a, key.Bool(true))
	}
}

// AppendStartAttributes appends what is known when the operation starts, but for the
// labels. Custom comes last, so that on every span it replaces ours.
func (o *Operation) AppendStartAttributes(to []attribute.KeyValue) []attribute.KeyValue {
	a, m := append(attributes(to), o.Identity...), &o.Message
	a.number(semconv.MessagingBatchMessageCountKey, int64(o.BatchCount), o.Kind == SendBatch || o.BatchCount > 0)
	a.number(semconv.MessagingMessageBodySizeKey, int64(m.BodyBytes), m.Known)
	a.text(semconv.MessagingRocketMQMessageTagKey, m.Tag)
	if keys := strings.FieldsFunc(ValidText(m.Keys), func(r rune) bool { return r == ' ' }); len(keys) > 0 {
		a.text("messaging.rocketmq.message.key", keys[0])
		a = append(a, semconv.MessagingRocketMQMessageKeys(keys...))
	}
	a.text(semconv.MessagingRocketMQMessageTypeKey, string(m.Type))
	a.text(semconv.MessagingRocketMQMessageGroupKey, m.ShardingKey)
	a.number(semconv.MessagingRocketMQMessageDelayTimeLevelKey, m.DelayLevel, m.DelayLevel > 0)
	a.number(semconv.MessagingRocketMQMessageDeliveryTimestampKey, m.DeliverAt, m.DeliverAt > 0)
	a.number("messaging.rocketmq.reconsume_times", int64(m.Reconsumed), m.Reconsumed > 0)
	a.number("messaging.rocketmq.time_in_queue_ms", o.TimeInQueue().Milliseconds(), m.QueuedAt > 0)
	if o.StartsStored() {
		o.addStored(&a)
	}
	return append(a, o.Custom...)
}

// AppendEndAttributes appends the rest. They replace neither Custom, nor an
// error type among those that the span has already.
func (o *Operation) AppendEndAttributes(to, has []attribute.KeyValue) []attribute.KeyValue {
	a, outcome := attributes(to), &o.Outcome
	if !o.StartsStored() {
		o.addStored(&a)
	}
	if o.Kind.Consumes() {
		a.text("messaging.rocketmq.consume_result", outcome.Result)
	} else {
		a.text("messaging.rocketmq.send_result", outcome.Result)
	}
	a.text("messaging.rocketmq.transaction_state", string(outcome.TransactionState))
	if !HasKey(has, KeyErrorType) {
		a.text(KeyErrorType, outcome.Failure.Type)
	}
	a.text(KeyKept, string(outcome.Kept))
	a.flag(KeyDuplicate, outcome.Duplicate)
	a.flag(KeyDeadLetter, outcome.DeadLetter)
	added := slices.DeleteFunc(a[len(to):], func(kv attribute.KeyValue) bool { return HasKey(o.Custom, kv.Key) })
	return a[:len(to)+len(added)]
}

// StartsStored is false for the sends, which learn a message's ids and location as they end.
func (o *Operation) StartsStored() bool { return o.Kind >= ExecuteTransaction }

func (o *Operation) addStored(a *attributes) {
	l := &o.Location
	host, port := l.HostPort()
	a.text(KeyMessageID, o.Message.ID)
	a.text(semconv.MessagingMessageConversationIDKey, o.Message.CorrelationID)
	a.text(semconv.ServerAddressKey, host)
	a.number(semconv.ServerPortKey, int64(port), host != "")
	if l.HasQueue {
		a.text(semconv.MessagingDestinationPartitionIDKey, strconv.Itoa(l.Queue))
	}
	a.number("messaging.rocketmq.queue_offset", l.Offset, l.HasOffset)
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
	a := attributes{semconv.ExceptionType(e.Type), semconv.ExceptionMessage(e.Message)}
	a.text(semconv.ExceptionStacktraceKey, e.Stack)
	return a
}

// HasKey reports whether one of attrs has key.
func HasKey(attrs []attribute.KeyValue, key attribute.Key) bool {
	return slices.ContainsFunc(attrs, func(kv attribute.KeyValue) bool { return kv.Key == key })
}
