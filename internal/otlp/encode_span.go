package otlp

import (
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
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
	sc, parent := s.SpanContext(), s.Parent()
	b = appendIdentity(b, &sc)
	if id := parent.SpanID(); id.IsValid() {
		b = appendBytes(b, spanParent, id[:])
	}
	b = appendText(b, spanName, s.Name())
	b = appendVarint(b, spanKind, uint64(s.SpanKind())) // numbered alike
	b = appendTime(b, spanStart, s.StartTime())
	b = appendTime(b, spanEnd, s.EndTime())
	b = appendSpanAttributes(b, s.Attributes())
	b = appendCount(b, spanDroppedAttributes, s.DroppedAttributes())
	b = appendEvents(b, s.Events())
	b = appendCount(b, spanDroppedEvents, s.DroppedEvents())
	b = appendLinks(b, s.Links())
	b = appendCount(b, spanDroppedLinks, s.DroppedLinks())
	b = appendStatus(b, s.Status())
	b = appendFlags(b, spanFlags, sc.TraceFlags(), parent.IsRemote())
	return finish(b, start, 2)
}

func appendIdentity(b []byte, sc *trace.SpanContext) []byte {
	tid, sid := sc.TraceID(), sc.SpanID()
	b = appendBytes(b, traceID, tid[:])
	b = appendBytes(b, spanID, sid[:])
	return appendText(b, traceState, sc.TraceState().String())
}

func appendEvents(b []byte, events []sdktrace.Event) []byte {
	for i := range events {
		e := &events[i]
		var start int
		b, start = open(b, spanEvents, 1)
		b = appendTime(b, eventTime, e.Time)
		b = appendText(b, eventName, e.Name)
		b = appendAttributes(b, eventAttributes, e.Attributes)
		b = appendCount(b, eventDropped, e.DroppedAttributeCount)
		b = finish(b, start, 1)
	}
	return b
}

func appendLinks(b []byte, links []sdktrace.Link) []byte {
	for i := range links {
		l := &links[i]
		var start int
		b, start = open(b, spanLinks, 1)
		b = appendIdentity(b, &l.SpanContext)
		b = appendAttributes(b, linkAttributes, l.Attributes)
		b = appendCount(b, linkDropped, l.DroppedAttributeCount)
		b = appendFlags(b, linkFlags, l.SpanContext.TraceFlags(), l.SpanContext.IsRemote())
		b = finish(b, start, 1)
	}
	return b
}

func appendStatus(b []byte, status sdktrace.Status) []byte {
	b, start := open(b, spanStatus, 1)
	b = appendText(b, statusMessage, status.Description)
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
