package message

import (
	"context"
	"net/textproto"
	"reflect"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// A Codec is a propagator with its field names, which are slow to list.
type Codec struct {
	propagation.TextMapPropagator
	fields    []string
	spellings map[string][2]string // each field's two other usual ones
}

// W3C carries trace context and baggage.
var W3C = NewCodec(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))

// NewCodec returns p's codec.
func NewCodec(p propagation.TextMapPropagator) *Codec {
	c := &Codec{p, p.Fields(), map[string][2]string{}}
	for _, field := range c.fields {
		c.spellings[field] = [2]string{textproto.CanonicalMIMEHeaderKey(field), strings.ToUpper(field)}
	}
	return c
}

// Global returns the global propagator's codec, or [W3C] if none is set: the
// default one does nothing, and would cut every trace.
func Global() *Codec {
	if p := otel.GetTextMapPropagator(); p != unset && len(p.Fields()) > 0 {
		return NewCodec(p)
	}
	return W3C
}

// unset is the default global propagator, to spare asking it for every message.
var unset = func() propagation.TextMapPropagator {
	if p := otel.GetTextMapPropagator(); len(p.Fields()) == 0 && reflect.TypeOf(p).Comparable() {
		return p
	}
	return nil
}()

// HasSpan reports whether ctx holds a valid span context.
func HasSpan(ctx context.Context) bool { return trace.SpanContextFromContext(ctx).IsValid() }
