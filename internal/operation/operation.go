// Package operation is the one seam between the hooks and otelmq. The hooks
// describe each thing that a client does as an [Operation], and hand it to the
// [Pipeline] of their tracer provider, if that has one.
package operation

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// An Operation is one span of the hooks, and the native records that go with it.
// It holds no message body, and nothing that the user can change.
type Operation struct {
	*Template
	SpanContext, Parent trace.SpanContext
	Start               time.Time
	Duration            time.Duration
	Links               []Link
	// LinksToParent stands for the usual link, which so needs no slice.
	LinksToParent bool

	Message    Message
	Location   Location
	Outcome    Outcome
	BatchCount int
	// Custom is what the function of hooks.WithAttributes returned.
	Custom []attribute.KeyValue

	// Added holds what the user's code added to the span, if anything, on a direct pipeline.
	Added trace.Span
	// Export asks a direct pipeline to export the operation as a span.
	Export  bool
	Records Records
}

// A Link leads to another span, and names its message if it has one.
type Link struct {
	SpanContext trace.SpanContext
	MessageID   string
}

// AppendAttributes appends the link's.
func (l *Link) AppendAttributes(to attributes) []attribute.KeyValue {
	to.text(KeyMessageID, l.MessageID)
	return to
}

// SpanLinks returns Links as OpenTelemetry's API takes them.
func (o *Operation) SpanLinks() []trace.Link {
	links := make([]trace.Link, 0, len(o.Links))
	for _, l := range o.Links {
		links = append(links, trace.Link{SpanContext: l.SpanContext, Attributes: l.AppendAttributes(nil)})
	}
	return links
}

// Message is what spans and records say of one message.
type Message struct {
	ID, Tag, Keys string
	ShardingKey   string
	CorrelationID string
	Type          MessageType
	DelayLevel    int64
	DeliverAt     int64 // Unix milliseconds
	QueuedAt      int64 // since when it has waited for this consume, or 0
	BodyBytes     int
	Reconsumed    int32
	// FromDeadLetters says that Reconsumed counts the failures of another group.
	FromDeadLetters bool
	// Known is false for an operation on several messages, or on none.
	Known bool
}

// TimeInQueue is how long the message waited for the operation, if it has a QueuedAt.
func (o *Operation) TimeInQueue() time.Duration {
	return max(0, o.Start.Sub(time.UnixMilli(o.Message.QueuedAt)))
}

// TextBytes is the length of the message's texts.
func (m *Message) TextBytes() int {
	return len(m.ID) + len(m.Tag) + len(m.Keys) + len(m.ShardingKey) + len(m.CorrelationID)
}

// MessageType is empty for a normal message.
type MessageType string

// The other types.
const (
	TypeDelay       MessageType = "delay"
	TypeTransaction MessageType = "transaction"
	TypeFIFO        MessageType = "fifo"
)

// A Location is where a message is stored, as far as that is known.
type Location struct {
	Broker              string // host:port; if empty, OffsetID has it
	OffsetID            string
	Region              string
	Queue               int
	Offset              int64
	HasQueue, HasOffset bool
}

// An Outcome is how an operation ended. The zero value claims nothing.
type Outcome struct {
	// Result is a send's, or a consume's, in the words of RocketMQ's Java client.
	Result           string
	TransactionState TransactionState
	Failure          Failure
	Exception        *Exception
	Kept             KeepReason
	Duplicate        bool
	DeadLetter       bool
	// Sent says that the message went out, although the operation failed later.
	Sent bool
}

// A Failure is why an operation went wrong. The zero value is none.
type Failure struct {
	Type        string // one of a few values, fit for a metric
	Description string
}

// Types of failure that more than one package acts on.
const (
	Interrupted    = "interrupted"
	ConsumeTimeout = "consume_timeout"
)

// An Exception is the error that a handler returned, or a panic.
type Exception struct{ Type, Message, Stack string }

// TransactionState is empty unless a transaction was decided.
type TransactionState string

// The states.
const (
	Commit    TransactionState = "COMMIT_MESSAGE"
	Rollback  TransactionState = "ROLLBACK_MESSAGE"
	Undecided TransactionState = "UNKNOWN"
)

// A KeepReason says why a span is exported against the sampler.
type KeepReason string

// The reasons.
const (
	KeptFailure     KeepReason = "failure"
	KeptDuplicate   KeepReason = "duplicate"
	KeptStuck       KeepReason = "stuck"
	KeptRecovered   KeepReason = "recovered"
	KeptLastAttempt KeepReason = "last_attempt"
)

// Records is a set of RocketMQ's native trace records.
type Records uint8

// The records.
const (
	Pub Records = 1 << iota
	SubBefore
	SubAfter
	EndTransaction
)
