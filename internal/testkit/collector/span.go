package collector

import (
	"fmt"
	"strconv"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// A Span is one that was received, with where it came from.
type Span struct {
	*tracepb.Span
	Service  string
	Resource *tracepb.ResourceSpans
	Scope    *tracepb.ScopeSpans
}

// Flatten returns a request's spans.
func Flatten(request []*tracepb.ResourceSpans) (spans []Span) {
	for _, rs := range request {
		service := Attr(rs.GetResource().GetAttributes(), "service.name")
		for _, ss := range rs.GetScopeSpans() {
			for _, s := range ss.GetSpans() {
				spans = append(spans, Span{s, service, rs, ss})
			}
		}
	}
	return spans
}

// Attr returns an attribute of the span as text, or "" if it has none such.
func (s Span) Attr(key string) string { return Attr(s.GetAttributes(), key) }

// Attr returns one of attrs as text, or "" if there is none such.
func Attr(attrs []*commonpb.KeyValue, key string) string {
	for _, kv := range attrs {
		if kv.GetKey() == key {
			return format(kv.GetValue())
		}
	}
	return ""
}

func format(value *commonpb.AnyValue) string {
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_StringValue:
		return v.StringValue
	case *commonpb.AnyValue_IntValue:
		return strconv.FormatInt(v.IntValue, 10)
	case *commonpb.AnyValue_BoolValue:
		return strconv.FormatBool(v.BoolValue)
	case *commonpb.AnyValue_ArrayValue:
		var items []string
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, format(item))
		}
		return fmt.Sprint(items)
	default:
		return value.String()
	}
}
