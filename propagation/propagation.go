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
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
)

// Inject replaces the context on msg by that of ctx. What would bring the
// properties too near the broker's limit is left out, baggage first, and
// reported to the global error handler.
func Inject(ctx context.Context, msg *primitive.Message) {
	reportOmitted(message.Inject(ctx, message.Global(), msg))
}

// Extract returns ctx with the span context and baggage that msg carries. It
// ignores what is malformed. If it finds no span context, it tries the propagator
// that this process's hooks were given.
func Extract(ctx context.Context, msg *primitive.Message) context.Context {
	reader := Carrier{msg}.reader()
	defer func() { reportOmitted(reader.Omitted) }()
	extracted := message.Global().Extract(ctx, reader)
	if codec := message.OfHooks.Load(); codec != nil && trace.SpanContextFromContext(extracted).Equal(trace.SpanContextFromContext(ctx)) {
		return codec.Extract(extracted, reader)
	}
	return extracted
}

func reportOmitted(cause error) {
	if cause != nil {
		message.Omissions.Add(1, cause)
	}
}

// Carrier lets any OpenTelemetry propagator read and write a message. Keys match
// in any letter case.
type Carrier struct {
	Message *primitive.Message
}

func (c Carrier) reader() *message.Reader {
	return &message.Reader{Properties: message.Properties(nil).Append(c.Message)}
}

// Get returns a property. Baggage is cut to the whole members that OpenTelemetry
// can read, and any other value that is too long to be trace context is left out.
func (c Carrier) Get(key string) string {
	reader := c.reader()
	defer func() { reportOmitted(reader.Omitted) }()
	return reader.Get(key)
}

// Set replaces a property; an empty value removes it. A value that would harm
// the message is left out, and reported to the global error handler.
func (c Carrier) Set(key, value string) {
	property := message.Property{Key: key, Value: value}
	size := property.Size()
	for _, p := range c.reader().Properties {
		if strings.EqualFold(p.Key, key) {
			c.Message.RemoveProperty(p.Key)
		} else {
			size += p.Size()
		}
	}
	if value != "" && (size > message.MaxProperties || !property.Legal()) {
		reportOmitted(fmt.Errorf("%q was left out, because it holds byte 0x01 or 0x02, "+
			"or would take the properties past %d bytes", key, message.MaxProperties))
		return
	}
	c.Message.WithProperty(key, value)
}

// Keys lists the message's properties.
func (c Carrier) Keys() []string { return c.reader().Keys() }
