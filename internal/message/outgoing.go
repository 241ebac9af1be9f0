package message

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"
)

// An Outgoing is the properties of a message that is being sent. Call Read, Extract
// and Inject, and then send [Outgoing.Copy], or the message after [Outgoing.PutOn].
type Outgoing struct {
	// Properties are the user's, without any context that an earlier send left,
	// until Inject adds ours.
	Properties Properties
	// Omitted says what Inject left out, and why.
	Omitted error

	mark        mark
	kept        *userMap
	context     []string // the keys of the user's context
	changes     []change
	keepBaggage bool
}

// Reset forgets the message, and keeps some memory for the next.
func (o *Outgoing) Reset() {
	clear(o.changes)
	*o = Outgoing{changes: o.changes[:0]}
}

// Read takes msg's properties as they would be without us.
func (o *Outgoing) Read(msg *primitive.Message) { o.ReadPart(msg, msg.GetProperties()) }

// ReadPart is Read for a message of a batch, whose properties it takes over. msg is
// nil if the batch has been encoded.
func (o *Outgoing) ReadPart(msg *primitive.Message, p Properties) {
	o.Reset()
	if o.Properties = p; mayHaveContext(p) {
		o.mark, o.kept = usersView(msg, p, false)
	}
}

// mayHaveContext spares the usual message all search for one.
func mayHaveContext(p Properties) bool {
	usual := 0
	for _, key := range [...]string{primitive.PropertyTags, primitive.PropertyKeys} {
		if _, ok := p[key]; ok {
			usual++
		}
	}
	return len(p) > usual
}

// usersView makes of p, which is msg's, what it would be without us.
func usersView(msg *primitive.Message, p Properties, taken bool) (mark, *userMap) {
	if c, ok := exposedCopies.Load(msg); ok {
		p.undo(c.(*Copy).context)
	}
	m := p.unmark()
	kept := userMapOf(msg, m)
	if kept == nil {
		m.mapID = ""
	} else {
		kept.addEdits(p, taken)
	}
	return m, kept
}

// IsForward reports whether the message's context is the one that came from a broker.
func (o *Outgoing) IsForward() bool { return o.mark.delivery != "" && !o.mark.outbox }

// Extract returns the context that the user put on the message. A property belongs
// to that only if the propagator can read it; any other is theirs, whatever its name.
func (o *Outgoing) Extract(codec *Codec) context.Context {
	if !mayHaveContext(o.Properties) {
		return context.Background()
	}
	// A propagator may read more fields than it writes, or stop at the first that it finds.
	reader := &Reader{all: o.Properties, read: func(key string) { o.context = append(o.context, key) }}
	ctx := codec.Extract(context.Background(), reader)
	sc := trace.SpanContextFromContext(ctx)
	for _, field := range codec.fields {
		if sc.IsValid() {
			reader.Get(field)
		}
	}
	o.context = slices.DeleteFunc(o.context, func(key string) bool {
		if isBaggage(key) {
			return baggage.FromContext(ctx).Len() == 0
		}
		return !sc.IsValid() || strings.EqualFold(key, "tracestate") && sc.TraceState().Len() == 0
	})
	return ctx
}

// Context is left out in this order, until the rest fits.
var omissionOrder = []struct {
	name    string
	matches func(key string) bool
}{
	{"the baggage", isBaggage},
	{"the baggage and trace state", func(key string) bool { return key == "tracestate" }},
	{"all of it", func(string) bool { return true }},
}

func isBaggage(key string) bool { return strings.Contains(strings.ToLower(key), "baggage") }

// Inject replaces the message's context by that of ctx, and returns the bytes by
// which the properties grow: at most room. With keepBaggage, ctx's baggage is added
// to the message's own. With marked, room is left for the mark.
func (o *Outgoing) Inject(ctx context.Context, codec *Codec, keepBaggage, marked bool, room int) (growth int) {
	o.keepBaggage = keepBaggage
	for _, key := range o.context {
		o.leaveOut(key)
	}
	codec.Inject(ctx, (*writer)(o))
	room = max(0, min(room, MaxProperties-o.Properties.Size()))
	for _, omission := range omissionOrder {
		if o.growth(marked) <= room {
			break
		}
		for _, c := range slices.Clone(o.changes) {
			if omission.matches(c.key) {
				o.leaveOut(c.key)
			}
		}
		o.Omitted = fmt.Errorf("%s was left out, to stay within %d bytes of properties and 4 MiB a batch; "+
			"send less baggage, fewer properties or smaller batches", omission.name, MaxProperties)
	}
	if growth = o.growth(marked); growth > room { // even the mark does not fit
		o.changes, growth = nil, 0
	}
	for _, c := range o.changes {
		o.Properties.set(c.key, c.after)
	}
	return growth
}

func (o *Outgoing) growth(marked bool) (growth int) {
	const markBytes = 64 // beside the changes
	for _, c := range o.changes {
		if c.before != "" {
			growth -= Size(c.key, c.before)
		}
		if c.after != "" {
			growth += Size(c.key, c.after)
		}
		if marked {
			growth += Size(c.key, "") + markBytes + 3*len(c.before) // which escaping may triple
		}
	}
	return growth
}

// leaveOut removes a field, but for the message's own baggage if that is kept.
func (o *Outgoing) leaveOut(key string) {
	if o.change(key, ""); o.keepBaggage && isBaggage(key) {
		o.change(key, o.Properties[key])
	}
}

func (o *Outgoing) change(key, value string) {
	o.changes = slices.DeleteFunc(o.changes, func(c change) bool { return c.key == key })
	if before := o.Properties[key]; before != value {
		o.changes = append(o.changes, change{key, before, value})
	}
}

// Mark adds the mark to a message of a batch whose envelope the user may send again.
func (o *Outgoing) Mark() {
	o.Properties.set(KeyMark, mark{delivery: o.mark.delivery}.encode(o.changes))
}

// A writer is the carrier into which a propagator injects.
type writer Outgoing

func (w *writer) Set(key, value string) {
	own := slices.IndexFunc(w.context, func(k string) bool { return strings.EqualFold(k, key) })
	switch {
	case value == "":
	case !Legal(key, value):
		w.Omitted = fmt.Errorf("%q was left out, because it holds byte 0x01 or 0x02, which separate properties; "+
			"make the propagator escape them", key)
	case own < 0 && w.Properties[key] != "":
		w.Omitted = fmt.Errorf("%q was left out, because the message has a property of that name which is no trace context; rename that", key)
	case own >= 0 && key == "baggage" && w.keepBaggage:
		(*Outgoing)(w).change(w.context[own], w.Properties[w.context[own]]+","+value)
	default:
		(*Outgoing)(w).change(key, value)
	}
}

func (w *writer) Get(key string) string {
	if i := slices.IndexFunc(w.changes, func(c change) bool { return c.key == key }); i >= 0 {
		return w.changes[i].after
	}
	return ""
}

func (w *writer) Keys() []string { return slices.Collect(maps.Keys(w.Properties)) }

// Inject replaces the context on msg by that of ctx, as the user's own, and
// returns what it had to leave out.
func Inject(ctx context.Context, codec *Codec, msg *primitive.Message) (omitted error) {
	current := Properties(msg.GetProperties())
	o := Outgoing{Properties: maps.Clone(current)}
	m := o.Properties.unmark()
	o.Extract(codec)
	o.Inject(ctx, codec, false, false, MaxProperties)
	m.outbox = m.delivery != ""
	o.Properties.set(KeyMark, m.encode(nil))
	apply(msg, current.changesTo(o.Properties)...)
	return o.Omitted
}
