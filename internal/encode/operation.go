package encode

import (
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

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
	attrs  []attribute.KeyValue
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
	b = appendHeader(b, &op.SpanContext, &op.Parent, added.Name, op.SpanKind, op.Start, end)
	added.DroppedAttributes += e.mergeAttributes(op, added.Attributes)
	b = appendAttributes(b, spanAttributes, e.attrs, len(op.Custom)+len(added.Attributes) == 0)

	room := Limits.LinkCountLimit
	if op.LinksToParent {
		b, room = appendLink(b, &op.Parent, nil, 0), room-1
	}
	for i := range op.Links[:min(len(op.Links), room)] {
		b = appendLink(b, &op.Links[i].SpanContext, op.Links[i].AppendAttributes(e.attrs[:0]), 0)
	}
	added.DroppedLinks += max(0, len(op.Links)+len(added.Links)-room)
	added.Links = added.Links[:min(len(added.Links), max(0, room-len(op.Links)))]
	if exception := op.Outcome.Exception; exception != nil {
		added.Events = append(added.Events, sdktrace.Event{Name: semconv.ExceptionEventName, Time: end, Attributes: exception.Attributes()})
	}
	if len(added.Events) > Limits.EventCountLimit { // the SDK drops the oldest
		added.Events, added.DroppedEvents = added.Events[1:], added.DroppedEvents+1
	}
	e.Buffer = finish(added.appendRest(b), start, 2)
}

func addedTo(op *operation.Operation) contents {
	if added, ok := op.Added.(sdktrace.ReadOnlySpan); ok {
		return contentsOf(added)
	}
	return contents{Name: op.Name}
}

// mergeAttributes sets e.attrs as the SDK would, where the last value of a key wins. But
// past the limit it drops only the user's, so that nobody can lose the messaging attributes.
func (e *Encoder) mergeAttributes(op *operation.Operation, handlers []attribute.KeyValue) (dropped int) {
	e.attrs = op.AppendStartAttributes(append(e.attrs[:0], op.Labels...))
	e.attrs = e.attrs[:len(e.attrs)-len(op.Custom)]
	outcome := len(e.attrs)
	e.attrs = op.AppendEndAttributes(e.attrs, handlers)
	ours := len(e.attrs)
	for _, kv := range slices.Concat(op.Custom, handlers) {
		switch i := slices.IndexFunc(e.attrs, func(known attribute.KeyValue) bool { return known.Key == kv.Key }); {
		case i >= outcome && i < ours: // which comes after the handler
		case i >= 0:
			e.attrs[i] = kv
		case kv.Valid() && len(e.attrs) < Limits.AttributeCountLimit:
			e.attrs = append(e.attrs, kv)
		default:
			dropped++
		}
	}
	return dropped
}
