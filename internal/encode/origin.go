package encode

import (
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/resource"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Field numbers of ResourceSpans, ScopeSpans, Resource and InstrumentationScope.
const (
	resourceSpansResource, resourceSpansScopes = 1, 2
	scopeSpansScope                            = 1
	schemaURL                                  = 3
	resourceAttributes                         = 1
	scopeName, scopeVersion, scopeAttributes   = 1, 2, 3
)

// Origins labels spans with where they came from: a ResourceSpans, encoded,
// that has their resource, their scope and no span. It holds one label for each
// tracer, as the provider holds the tracer.
type Origins struct {
	last atomic.Pointer[labelled]
	all  sync.Map // origin to *labelled
}

type origin struct {
	resource *resource.Resource
	scope    instrumentation.Scope
}

type labelled struct {
	origin
	label string
}

// Label returns the label of a tracer's spans.
func (o *Origins) Label(res *resource.Resource, scope instrumentation.Scope) string {
	from := origin{res, scope}
	if last := o.last.Load(); last != nil && last.origin == from {
		return last.label
	}
	known, ok := o.all.Load(from)
	if !ok {
		known, _ = o.all.LoadOrStore(from, &labelled{from, from.encode()})
	}
	o.last.Store(known.(*labelled))
	return known.(*labelled).label
}

func (o origin) encode() string {
	b, start := open(nil, resourceSpansResource, 1)
	b = finish(appendAttributes(b, resourceAttributes, o.resource.Attributes(), false), start, 1)
	b = appendText(b, schemaURL, o.resource.SchemaURL())

	b, scopes := open(b, resourceSpansScopes, 1)
	b, start = open(b, scopeSpansScope, 1)
	b = appendText(b, scopeName, o.scope.Name)
	b = appendText(b, scopeVersion, o.scope.Version)
	b = finish(appendAttributes(b, scopeAttributes, o.scope.Attributes.ToSlice(), false), start, 1)
	b = appendText(b, schemaURL, o.scope.SchemaURL)
	return string(finish(b, scopes, 1))
}

// ResourceSpans returns what the official clients upload. The spans stay encoded,
// as unknown fields, which protobuf copies out as they are.
func ResourceSpans(label string, spans []byte) *tracepb.ResourceSpans {
	rs := new(tracepb.ResourceSpans)
	_ = proto.Unmarshal([]byte(label), rs) // which Label wrote
	rs.ScopeSpans[0].ProtoReflect().SetUnknown(spans)
	return rs
}
