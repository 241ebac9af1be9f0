package message

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"
)

// An Outgoing is the properties of a message that is being sent: the user's, and
// the context that we add. Call Read, Extract and Inject, and then send [Outgoing.Copy],
// [Outgoing.Swap] or [Outgoing.AppendWire].
type Outgoing struct {
	// Properties are the user's, without any context that an earlier send left.
	Properties Properties
	// Omitted says what Inject left out, and why.
	Omitted error
	// SpanID is that of the send, if it has a span of its own.
	SpanID trace.SpanID

	codec       *Codec
	stale       []string // keys of Properties that belong to the context which is replaced
	added       Properties
	keepBaggage bool
}

// Reset forgets the message, and keeps the memory for the next.
func (o *Outgoing) Reset() {
	clear(o.Properties)
	clear(o.added)
	*o = Outgoing{Properties: o.Properties[:0], added: o.added[:0]}
}

// Extract returns the context that the user put on the message. If codec finds
// none, it tries that of propagation.Inject, and says whether that found it.
func (o *Outgoing) Extract(codec *Codec) (ctx context.Context, otherFormat bool) {
	o.codec = codec
	if !slices.ContainsFunc(o.Properties, mayBeContext) {
		return context.Background(), false
	}
	ctx = codec.Extract(context.Background(), (*staleReader)(o))
	if codec == W3C || len(codec.fields) == 0 || HasSpan(ctx) {
		return ctx, false
	}
	ctx = Global().Extract(ctx, &Reader{Properties: o.Properties})
	return ctx, HasSpan(ctx)
}

// mayBeContext spares the usual message an extraction.
func mayBeContext(p Property) bool {
	return p.Key != primitive.PropertyTags && p.Key != primitive.PropertyKeys
}

// A staleReader notes which properties a propagator reads. It may read more
// fields than it writes, and a consumer would take those for the new context.
type staleReader Outgoing

func (r *staleReader) Get(key string) string {
	value := (&Reader{Properties: r.Properties}).Get(key)
	if value != "" {
		r.stale = append(r.stale, key)
	}
	return value
}

func (*staleReader) Set(_, _ string)  {}
func (r *staleReader) Keys() []string { return r.Properties.keys() }

// KeepContext leaves the user's context on the message, in place of an Inject.
func (o *Outgoing) KeepContext() { o.stale = nil }

// Context is left out in this order, until the rest fits.
var omissionOrder = []struct {
	name    string
	matches func(Property) bool
}{
	{"the baggage", func(p Property) bool { return isBaggage(p.Key) }},
	{"the baggage and trace state", func(p Property) bool { return p.Key == "tracestate" }},
	{"all of it", func(Property) bool { return true }},
}

func isBaggage(key string) bool { return strings.Contains(strings.ToLower(key), "baggage") }

// Inject replaces the message's context by that of ctx, and returns the bytes by
// which the properties grow: at most room. With keepBaggage, ctx's baggage is
// added to the message's own.
func (o *Outgoing) Inject(ctx context.Context, keepBaggage bool, room int) (growth int) {
	o.keepBaggage = keepBaggage
	for _, field := range o.codec.fields {
		if o.Properties.indexFold(field) >= 0 {
			o.stale = append(o.stale, field)
		}
	}
	if keepBaggage {
		o.stale = slices.DeleteFunc(o.stale, isBaggage)
	}
	o.codec.Inject(ctx, (*writer)(o))
	room = max(0, min(room, MaxProperties-o.Properties.Size()))
	for _, omission := range omissionOrder {
		if growth = o.growth(); growth <= room {
			return growth
		}
		o.added = slices.DeleteFunc(o.added, omission.matches)
		o.Omitted = fmt.Errorf("%s was left out, to stay within %d bytes of properties and 4 MiB a batch; "+
			"send less baggage, fewer properties or smaller batches", omission.name, MaxProperties)
	}
	return o.growth()
}

func (o *Outgoing) growth() int {
	growth := o.added.Size()
	for _, p := range o.Properties {
		if o.replaces(p.Key) {
			growth -= p.Size()
		}
	}
	return growth
}

func (o *Outgoing) replaces(key string) bool {
	return o.added.indexFold(key) >= 0 || slices.ContainsFunc(o.stale, func(stale string) bool { return equalFold(stale, key) })
}

// AppendWire appends the properties to send.
func (o *Outgoing) AppendWire(wire Properties) Properties {
	for _, p := range o.Properties {
		if !o.replaces(p.Key) {
			wire = append(wire, p)
		}
	}
	return append(wire, o.added...)
}

// A writer is the carrier into which a propagator injects.
type writer Outgoing

func (w *writer) Set(key, value string) {
	if !(Property{key, value}).Legal() {
		w.Omitted = fmt.Errorf("%q was left out, because it holds byte 0x01 or 0x02, which separate properties; "+
			"make the propagator escape them", key)
		return
	}
	if key == "baggage" && w.keepBaggage {
		if i := w.Properties.indexFold(key); i >= 0 && w.Properties[i].Value != "" {
			value = w.Properties[i].Value + "," + value
		}
	}
	if i := slices.Index(w.codec.fields, key); i >= 0 {
		key = w.codec.fields[i]
	}
	if value != "" {
		w.added = w.added.with(key, value)
	}
}

func (w *writer) Get(key string) string { return w.added.Get(key) }
func (w *writer) Keys() []string        { return w.added.keys() }

// Inject replaces the context on msg by that of ctx, as the user's own, and
// returns what it had to leave out.
func Inject(ctx context.Context, codec *Codec, msg *primitive.Message) (omitted error) {
	o := Outgoing{Properties: Properties(nil).Append(msg)}
	o.Extract(codec)
	o.Inject(ctx, false, MaxProperties)
	for _, p := range o.Properties {
		if o.replaces(p.Key) || isMarked(p.Key) {
			msg.RemoveProperty(p.Key)
		}
	}
	for _, p := range o.added {
		msg.WithProperty(plain(p.Key), p.Value)
	}
	return o.Omitted
}
