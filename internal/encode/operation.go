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

// MaxLinks lets a large batch link to all its messages; the SDK keeps 128.
const MaxLinks = 1024

// An Encoder writes operations as spans, into a buffer that it reuses.
type Encoder struct {
	Buffer []byte
	// replaced are the user's attributes, which outrank ours.
	replaced []attribute.KeyValue
}

// Encode replaces Buffer by op's span, as [AppendSpan] would write it if the SDK
// had been given all of op. user, if not nil, is what the user's code added.
func (e *Encoder) Encode(op *operation.Operation, user sdktrace.ReadOnlySpan) {
	name, end, status, droppedLinks := op.Name, op.Start.Add(op.Duration), sdktrace.Status{}, 0
	if e.replaced = nil; user != nil {
		name, status, droppedLinks, e.replaced = user.Name(), user.Status(), user.DroppedLinks(), user.Attributes()
	}
	if failure := op.Outcome.Failure; failure.Type != "" && status.Code != codes.Ok && status.Description == "" {
		status = sdktrace.Status{Code: codes.Error, Description: failure.Description}
	}
	b, start := open(e.Buffer[:0], scopeSpansSpans, 2)
	e.Buffer = appendHeader(b, &op.SpanContext, &op.Parent, name, op.SpanKind, op.Start, end)
	e.writeAttributes(op)

	b = e.Buffer
	if op.LinksToParent {
		b = appendLink(b, &op.Parent, nil, 0)
	}
	for i := range op.Links[:min(len(op.Links), MaxLinks)] {
		l, attrs := &op.Links[i], [1]attribute.KeyValue{}
		if attrs[0] = operation.KeyMessageID.String(operation.ValidText(l.MessageID)); l.MessageID == "" {
			b = appendLink(b, &l.SpanContext, nil, 0)
		} else {
			b = appendLink(b, &l.SpanContext, attrs[:], 0)
		}
	}
	if user != nil {
		b = appendEventsAndLinks(b, user)
	}
	if exception := op.Outcome.Exception; exception != nil {
		b = appendEvent(b, &sdktrace.Event{Name: semconv.ExceptionEventName, Time: end, Attributes: exception.Attributes()})
	}
	b = appendCount(b, spanDroppedLinks, droppedLinks+max(0, len(op.Links)-MaxLinks))
	e.Buffer, e.replaced = finish(appendStatus(b, status), start, 2), nil
}

func (e *Encoder) writeAttributes(op *operation.Operation) {
	if slices.ContainsFunc(e.replaced, mayReplaceOurs) {
		// The outcome comes after the handler, as it does in the SDK, and leaves it only its own error type.
		var outcome operation.KeyValues
		op.WriteEndAttributes(&outcome)
		e.replaced = slices.DeleteFunc(slices.Clone(e.replaced), func(kv attribute.KeyValue) bool {
			return kv.Key != operation.KeyErrorType && operation.HasKey(outcome, kv.Key)
		})
	}
	e.Buffer = appendAttributes(e.Buffer, spanAttributes, e.replaced)
	if len(op.Custom) > 0 {
		e.replaced = slices.Clip(e.replaced)
		for _, kv := range slices.Backward(op.Custom) { // the last of a key wins, as in the SDK
			if kv.Valid() && e.keeps(kv.Key) {
				e.Buffer, e.replaced = appendAttributes(e.Buffer, spanAttributes, []attribute.KeyValue{kv}), append(e.replaced, kv)
			}
		}
	}
	if !slices.ContainsFunc(e.replaced, mayReplaceOurs) {
		e.replaced = nil
		e.Buffer = append(e.Buffer, encodedAttributes(op.Template)...)
	} else {
		for _, kv := range op.Attributes {
			e.String(kv.Key, kv.Value.AsString())
		}
	}
	op.WriteStartAttributes(e)
	op.WriteEndAttributes(e)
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

func (e *Encoder) keeps(key attribute.Key) bool { return !operation.HasKey(e.replaced, key) }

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
