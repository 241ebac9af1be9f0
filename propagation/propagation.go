// Package propagation moves trace context in and out of a RocketMQ message's
// properties.
//
// The hooks do this for every send and every push handler, and their own Inject
// and Extract do it elsewhere. Use this package in code that has no hooks, such as
// code that only stores messages in an outbox.
//
// [Inject] and [Extract] use the global propagator, or W3C trace context and
// baggage if none is set. To use another, give it a [Carrier].
package propagation

import (
	"context"
	"fmt"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// Inject replaces the context on msg by that of ctx. What would bring the
// properties too near the broker's limit is left out, baggage first, and
// reported to the global error handler.
func Inject(ctx context.Context, msg *primitive.Message) {
	reportOmitted(message.Inject(ctx, message.Global(), msg))
}

// Extract returns ctx with the span context and baggage that msg carries. It
// ignores what is malformed.
func Extract(ctx context.Context, msg *primitive.Message) context.Context {
	var reader message.Reader
	defer func() { reportOmitted(reader.Omitted) }()
	return reader.Extract(ctx, message.Global(), msg)
}

func reportOmitted(cause error) {
	if cause != nil {
		report.Omissions.Add(1, cause)
	}
}

// Carrier lets any OpenTelemetry propagator read and write a message. Keys match
// in any letter case.
type Carrier struct {
	Message *primitive.Message
}

// Get returns a property. Baggage is cut to the whole members that OpenTelemetry
// can read, and any other value that is too long to be trace context is left out.
func (c Carrier) Get(key string) string {
	reader := message.Reader{Message: c.Message}
	defer func() { reportOmitted(reader.Omitted) }()
	return reader.Get(key)
}

// Set replaces a property; an empty value removes it. A value that would harm
// the message is left out, and reported to the global error handler.
func (c Carrier) Set(key, value string) {
	size := message.Size(key, value)
	for other, value := range c.Message.GetProperties() {
		if strings.EqualFold(other, key) {
			c.Message.RemoveProperty(other)
		} else {
			size += message.Size(other, value)
		}
	}
	if value != "" && (size > message.MaxProperties || !message.Legal(key, value)) {
		reportOmitted(fmt.Errorf("%q was left out, because it holds byte 0x01 or 0x02, "+
			"or would take the properties past %d bytes", key, message.MaxProperties))
		return
	}
	c.Message.WithProperty(key, value)
}

// Keys lists the message's properties.
func (c Carrier) Keys() []string { return (&message.Reader{Message: c.Message}).Keys() }
