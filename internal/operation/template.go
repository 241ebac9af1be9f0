package operation

import (
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// Kind is what a client does.
type Kind uint8

// The kinds.
const (
	Send Kind = iota
	Reply
	SendBatch
	Create
	Request
	ExecuteTransaction
	CheckTransaction
	Process
	Receive
	Ack
	Deliver
	Stuck
	KindCount
)

// Consumes reports whether the operation is a consumer's.
func (k Kind) Consumes() bool { return k >= Process }

var kinds = [KindCount]struct {
	name, operationType string
	spanKind            trace.SpanKind
}{
	Send:               {"send", "send", trace.SpanKindProducer},
	Reply:              {"send", "send", trace.SpanKindProducer},
	SendBatch:          {"send", "send", trace.SpanKindClient},
	Create:             {"create", "create", trace.SpanKindProducer},
	Request:            {"request", "send", trace.SpanKindProducer},
	ExecuteTransaction: {"execute_transaction", "", trace.SpanKindInternal},
	CheckTransaction:   {"check_transaction", "", trace.SpanKindInternal},
	Process:            {"process", "process", trace.SpanKindConsumer},
	Receive:            {"receive", "receive", trace.SpanKindClient},
	Ack:                {"ack", "settle", trace.SpanKindClient},
	Deliver:            {"deliver", "", trace.SpanKindConsumer},
	Stuck:              {"stuck", "", trace.SpanKindInternal},
}

// A Template is what never changes about one kind of operation of one client on one topic.
type Template struct {
	Kind     Kind
	SpanKind trace.SpanKind
	Name     string
	Topic    string
	Client   *clientcompat.Settings
	// Labels are the attributes that metrics get, and that every sampler sees.
	Labels []attribute.KeyValue
	// Identity says which client it is.
	Identity []attribute.KeyValue
}

// NewTemplate takes the topic without its namespace.
func NewTemplate(kind Kind, client *clientcompat.Settings, topic string) *Template {
	k, topic := kinds[kind], ValidText(topic)
	t := &Template{Kind: kind, SpanKind: k.spanKind, Name: strings.TrimSpace(k.name + " " + topic), Topic: topic, Client: client}
	if kind == Reply {
		t.Name = k.name + " (reply)"
	}
	var labels, identity attributes
	labels.text(semconv.MessagingSystemKey, "rocketmq")
	labels.text(semconv.MessagingOperationNameKey, k.name)
	labels.text(semconv.MessagingOperationTypeKey, k.operationType)
	labels.text(semconv.MessagingDestinationNameKey, topic)
	labels.text(semconv.MessagingRocketMQNamespaceKey, client.Namespace)
	identity.text(semconv.MessagingClientIDKey, client.ID)
	if kind.Consumes() {
		labels.text(semconv.MessagingConsumerGroupNameKey, client.Group)
	} else {
		identity.text("messaging.rocketmq.producer_group", client.Group)
	}
	if client.Broadcast {
		identity.text(semconv.MessagingRocketMQConsumptionModelKey, "broadcasting")
	}
	t.Labels, t.Identity = slices.Clip(labels), identity
	return t
}
