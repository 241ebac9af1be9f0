package message

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// A Codec is a propagator with its field names, which are slow to list.
type Codec struct {
	propagation.TextMapPropagator
	fields []string // marked
}

// W3C carries trace context and baggage.
var W3C = NewCodec(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))

// NewCodec returns p's codec.
func NewCodec(p propagation.TextMapPropagator) *Codec {
	c := &Codec{TextMapPropagator: p}
	for _, field := range p.Fields() {
		c.fields = append(c.fields, mark(field))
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

// OfHooks is the codec of the latest hooks that were given a propagator, if any.
// Package propagation falls back on it, to read what those hooks wrote.
var OfHooks atomic.Pointer[Codec]

// NewOmissions returns a throttle for messages that lost some of their context.
func NewOmissions() *report.Throttle {
	return report.New(func(n int, cause error) error {
		return fmt.Errorf("rocketmq-otel: %d messages did not get their whole trace context: %w", n, cause)
	})
}

// Omissions counts those of package propagation, which has no hooks to do so.
var Omissions = NewOmissions()

// HasSpan reports whether ctx holds a valid span context.
func HasSpan(ctx context.Context) bool { return trace.SpanContextFromContext(ctx).IsValid() }

// What the W3C requires to pass, and the most that OpenTelemetry parses.
const maxValueBytes, maxBaggageMembers = 8192, 64

// A Reader is the carrier from which a propagator extracts.
type Reader struct {
	Properties Properties
	// Omitted says what was too large to be read.
	Omitted error
}

// Get reads a key in any letter case, as Java's propagators spell some otherwise.
func (r *Reader) Get(key string) string {
	i := r.Properties.indexFold(key)
	if i < 0 {
		return ""
	}
	value := r.Properties[i].Value
	switch {
	case key == "baggage" && (len(value) > maxValueBytes || strings.Count(value, ",") >= maxBaggageMembers):
		return r.fitBaggage(value)
	case len(value) > maxValueBytes:
		r.Omitted = fmt.Errorf("%q was not read, because it is longer than %d bytes", key, maxValueBytes)
		return ""
	}
	return value
}

// fitBaggage keeps as many whole members as fit: the parser would drop them all.
func (r *Reader) fitBaggage(value string) string {
	var kept []string
	size, omitted := -1, 0
	for member := range strings.SplitSeq(value, ",") {
		if len(kept) < maxBaggageMembers && size+1+len(member) <= maxValueBytes {
			kept, size = append(kept, member), size+1+len(member)
		} else {
			omitted++
		}
	}
	r.Omitted = fmt.Errorf("%d members of the incoming baggage were left out, because OpenTelemetry reads at most %d members "+
		"in %d bytes; send less baggage", omitted, maxBaggageMembers, maxValueBytes)
	return strings.Join(kept, ",")
}

// Set does nothing, as a reader is only read.
func (*Reader) Set(_, _ string) {}

// Keys lists the properties.
func (r *Reader) Keys() []string { return r.Properties.keys() }
