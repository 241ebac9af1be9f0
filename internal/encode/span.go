// Package encode writes spans as OTLP bytes, without the tree of structs that
// the stock exporter builds first.
package encode

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// Field numbers of opentelemetry/proto/trace/v1/trace.proto.
const (
	scopeSpansSpans = 2

	traceID, spanID, traceState = 1, 2, 3 // in a span and in a link

	spanParent, spanName, spanKind, spanStart, spanEnd = 4, 5, 6, 7, 8
	spanAttributes, spanDroppedAttributes              = 9, 10
	spanEvents, spanDroppedEvents                      = 11, 12
	spanLinks, spanDroppedLinks                        = 13, 14
	spanStatus, spanFlags                              = 15, 16

	eventTime, eventName, eventAttributes, eventDropped = 1, 2, 3, 4
	linkAttributes, linkDropped, linkFlags              = 4, 5, 6
	statusMessage, statusCode                           = 2, 3
)

// AppendSpan appends s as one more element of a ScopeSpans' spans.
func AppendSpan(b []byte, s sdktrace.ReadOnlySpan) []byte {
	b, start := open(b, scopeSpansSpans, 2)
	sc, parent, c := s.SpanContext(), s.Parent(), contentsOf(s)
	b = appendHeader(b, &sc, &parent, c.Name, s.SpanKind(), s.StartTime(), s.EndTime())
	return finish(c.appendRest(appendAttributes(b, spanAttributes, c.Attributes, false)), start, 2)
}

// contents are what can be added to a span once it has started.
type contents struct {
	Name                                           string
	Attributes                                     []attribute.KeyValue
	Events                                         []sdktrace.Event
	Links                                          []sdktrace.Link
	Status                                         sdktrace.Status
	DroppedAttributes, DroppedEvents, DroppedLinks int
}

func contentsOf(s sdktrace.ReadOnlySpan) contents {
	return contents{s.Name(), s.Attributes(), s.Events(), s.Links(), s.Status(), s.DroppedAttributes(), s.DroppedEvents(), s.DroppedLinks()}
}

// SpanLength returns the length of the first of some encoded spans.
func SpanLength(spans []byte) int {
	_, _, n := protowire.ConsumeField(spans)
	return n
}

func appendHeader(b []byte, sc, parent *trace.SpanContext, name string, kind trace.SpanKind, start, end time.Time) []byte {
	b = appendIdentity(b, sc)
	if id := parent.SpanID(); id.IsValid() {
		b = appendBytes(b, spanParent, id[:])
	}
	b = appendText(b, spanName, name)
	b = appendVarint(b, spanKind, uint64(kind)) // numbered alike
	b = appendTime(b, spanStart, start)
	b = appendTime(b, spanEnd, end)
	return appendFlags(b, spanFlags, sc.TraceFlags(), parent.IsRemote())
}

// appendRest appends all but the name and the attributes.
func (c *contents) appendRest(b []byte) []byte {
	for i := range c.Events {
		b = appendEvent(b, &c.Events[i])
	}
	for _, l := range c.Links {
		b = appendLink(b, &l.SpanContext, l.Attributes, l.DroppedAttributeCount)
	}
	b = appendCount(b, spanDroppedAttributes, c.DroppedAttributes)
	b = appendCount(b, spanDroppedEvents, c.DroppedEvents)
	return appendStatus(appendCount(b, spanDroppedLinks, c.DroppedLinks), c.Status)
}

func appendIdentity(b []byte, sc *trace.SpanContext) []byte {
	tid, sid := sc.TraceID(), sc.SpanID()
	b = appendBytes(b, traceID, tid[:])
	b = appendBytes(b, spanID, sid[:])
	return appendText(b, traceState, sc.TraceState().String())
}

func appendEvent(b []byte, e *sdktrace.Event) []byte {
	b, start := open(b, spanEvents, 1)
	b = appendTime(b, eventTime, e.Time)
	b = appendText(b, eventName, e.Name)
	for _, kv := range e.Attributes {
		if kv.Key == semconv.ExceptionMessageKey && kv.Value.Type() == attribute.STRING {
			kv = kv.Key.String(operation.ErrorText(kv.Value.AsString()))
		}
		b = appendAttributes(b, eventAttributes, []attribute.KeyValue{kv}, false)
	}
	return finish(appendCount(b, eventDropped, e.DroppedAttributeCount), start, 1)
}

func appendLink(b []byte, sc *trace.SpanContext, attrs []attribute.KeyValue, dropped int) []byte {
	b, start := open(b, spanLinks, 1)
	b = appendIdentity(b, sc)
	b = appendAttributes(b, linkAttributes, attrs, false)
	b = appendCount(b, linkDropped, dropped)
	return finish(appendFlags(b, linkFlags, sc.TraceFlags(), sc.IsRemote()), start, 1)
}

func appendStatus(b []byte, status sdktrace.Status) []byte {
	b, start := open(b, spanStatus, 1)
	b = appendText(b, statusMessage, operation.ErrorText(status.Description))
	switch status.Code {
	case codes.Ok:
		b = appendVarint(b, statusCode, uint64(tracepb.Status_STATUS_CODE_OK))
	case codes.Error:
		b = appendVarint(b, statusCode, uint64(tracepb.Status_STATUS_CODE_ERROR))
	case codes.Unset:
	}
	return finish(b, start, 1)
}

func appendFlags(b []byte, field protowire.Number, flags trace.TraceFlags, remote bool) []byte {
	v := uint32(flags) | uint32(tracepb.SpanFlags_SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK)
	if remote {
		v |= uint32(tracepb.SpanFlags_SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)
	}
	return protowire.AppendFixed32(protowire.AppendTag(b, field, protowire.Fixed32Type), v)
}
