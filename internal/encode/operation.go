package encode

import (
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// Limits are the ones that an [Encoder] applies. They are the SDK's defaults, but a
// large batch may link to all its messages.
var Limits = sdktrace.SpanLimits{
	AttributeValueLengthLimit: sdktrace.DefaultAttributeValueLengthLimit, AttributeCountLimit: sdktrace.DefaultAttributeCountLimit,
	EventCountLimit: sdktrace.DefaultEventCountLimit, AttributePerEventCountLimit: sdktrace.DefaultAttributePerEventCountLimit,
	AttributeValueDepthLimit: sdktrace.DefaultAttributeValueDepthLimit,
	LinkCountLimit:           1024, AttributePerLinkCountLimit: sdktrace.DefaultAttributePerLinkCountLimit,
}

// An Encoder writes operations as spans, into a buffer that it reuses.
type Encoder struct {
	Buffer []byte
	// replaced are the user's attributes, which outrank ours.
	replaced []attribute.KeyValue
	written  int // of ours
}

// Encode replaces Buffer by op's span, as [AppendSpan] would write it if the SDK
// had been given all of op.
func (e *Encoder) Encode(op *operation.Operation) {
	added := addedTo(op)
	if failure := op.Outcome.Failure; failure.Type != "" && added.Status.Code != codes.Ok && added.Status.Description == "" {
		added.Status = sdktrace.Status{Code: codes.Error, Description: failure.Description}
	}
	end := op.Start.Add(op.Duration)
	b, start := open(e.Buffer[:0], scopeSpansSpans, 2)
	e.Buffer = appendHeader(b, &op.SpanContext, &op.Parent, added.Name, op.SpanKind, op.Start, end)
	added.DroppedAttributes += e.writeAttributes(op, added.Attributes)

	b, room := e.Buffer, Limits.LinkCountLimit
	if op.LinksToParent {
		b, room = appendLink(b, &op.Parent, nil, 0), room-1
	}
	for i := range op.Links[:min(len(op.Links), room)] {
		l, attrs := &op.Links[i], [1]attribute.KeyValue{}
		if attrs[0] = operation.KeyMessageID.String(operation.ValidText(l.MessageID)); l.MessageID == "" {
			b = appendLink(b, &l.SpanContext, nil, 0)
		} else {
			b = appendLink(b, &l.SpanContext, attrs[:], 0)
		}
	}
	added.DroppedLinks += max(0, len(op.Links)+len(added.Links)-room)
	added.Links = added.Links[:min(len(added.Links), max(0, room-len(op.Links)))]
	if exception := op.Outcome.Exception; exception != nil {
		added.Events = append(added.Events, sdktrace.Event{Name: semconv.ExceptionEventName, Time: end, Attributes: exception.Attributes()})
	}
	if len(added.Events) > Limits.EventCountLimit { // the SDK drops the oldest
		added.Events, added.DroppedEvents = added.Events[1:], added.DroppedEvents+1
	}
	e.Buffer, e.replaced = finish(added.appendRest(b), start, 2), nil
}

func addedTo(op *operation.Operation) contents {
	if added, ok := op.Added.(sdktrace.ReadOnlySpan); ok {
		return contentsOf(added)
	}
	return contents{Name: op.Name}
}

// writeAttributes lets the handler's outrank Custom, and those outrank ours.
// Past the limit it drops the user's, so that nobody can lose the messaging attributes.
func (e *Encoder) writeAttributes(op *operation.Operation, handlers []attribute.KeyValue) (dropped int) {
	if slices.ContainsFunc(handlers, mayReplaceOurs) {
		// The outcome comes after the handler, as it does in the SDK, and leaves it only its own error type.
		var outcome operation.KeyValues
		op.WriteEndAttributes(&outcome)
		handlers = slices.DeleteFunc(slices.Clone(handlers), func(kv attribute.KeyValue) bool {
			return kv.Key != operation.KeyErrorType && operation.HasKey(outcome, kv.Key)
		})
	}
	e.replaced = slices.Clip(handlers)
	for _, kv := range slices.Backward(op.Custom) { // the last of a key wins, as in the SDK
		if kv.Valid() && !operation.HasKey(e.replaced, kv.Key) {
			e.replaced = append(e.replaced, kv)
		}
	}
	users := e.replaced
	if e.written = 0; slices.ContainsFunc(users, mayReplaceOurs) {
		for _, kv := range op.Attributes {
			e.String(kv.Key, kv.Value.AsString())
		}
	} else {
		e.Buffer, e.replaced, e.written = append(e.Buffer, encodedAttributes(op.Template)...), nil, len(op.Attributes)
	}
	op.WriteStartAttributes(e)
	op.WriteEndAttributes(e)
	kept := min(len(users), Limits.AttributeCountLimit-e.written)
	e.Buffer = appendAttributes(e.Buffer, spanAttributes, users[:kept])
	return len(users) - kept
}

func mayReplaceOurs(kv attribute.KeyValue) bool {
	area, _, _ := strings.Cut(string(kv.Key), ".")
	return area == "messaging" || area == "server" || area == "error"
}

func encodedAttributes(t *operation.Template) []byte {
	if t.Encoded.Load() == nil {
		t.Encoded.Store(new(appendAttributes(nil, spanAttributes, t.Attributes)))
	}
	return *t.Encoded.Load()
}

// keeps reports whether one of ours is to be written, and counts it.
func (e *Encoder) keeps(key attribute.Key) bool {
	if operation.HasKey(e.replaced, key) {
		return false
	}
	e.written++
	return true
}

// String implements [operation.AttributeWriter].
func (e *Encoder) String(key attribute.Key, value string) {
	if e.keeps(key) {
		e.Buffer = appendStringAttribute(e.Buffer, spanAttributes, key, value)
	}
}

// Int implements [operation.AttributeWriter].
func (e *Encoder) Int(key attribute.Key, value int64) { e.writeVarint(key, anyInt, uint64(value)) }

// True implements [operation.AttributeWriter].
func (e *Encoder) True(key attribute.Key) { e.writeVarint(key, anyBool, 1) }

func (e *Encoder) writeVarint(key attribute.Key, field byte, value uint64) {
	if e.keeps(key) {
		e.Buffer = appendVarint(appendKey(e.Buffer, spanAttributes, key, 1+protowire.SizeVarint(value)), field, value)
	}
}

// Words implements [operation.AttributeWriter].
func (e *Encoder) Words(key attribute.Key, words string) {
	if !e.keeps(key) {
		return
	}
	b, pair := open(e.Buffer, spanAttributes, 1)
	b, value := open(appendString(b, pairKey, string(key)), pairValue, 1)
	b, array := open(b, anyArray, 1)
	for word := range strings.SplitSeq(words, " ") {
		if word != "" {
			var item int
			b, item = open(b, listValues, 1)
			b = finish(appendString(b, anyString, word), item, 1)
		}
	}
	e.Buffer = finish(finish(finish(b, array, 1), value, 1), pair, 1)
}
