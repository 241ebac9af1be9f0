package hooks

import (
	"context"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// A sendContext says whose child a send is, and whose context its message carries.
type sendContext struct {
	parent context.Context
	links  []operation.Link
	own    context.Context // what the user put on the message

	keepsContext bool // the message goes out with own
	keepsBaggage bool
}

func (c *client) sendContextOf(ctx context.Context, out *message.Outgoing) sendContext {
	own := out.Extract(c.codec())
	sc := sendContext{parent: ctx, own: own, keepsBaggage: true}
	if user := trace.SpanContextFromContext(own); user.IsValid() {
		switch caller := trace.SpanContextFromContext(ctx); {
		case !caller.IsValid():
			sc.parent = trace.ContextWithSpanContext(ctx, user)
		case caller.TraceID() == user.TraceID():
			sc.keepsBaggage = false
		case out.IsForward():
			sc.keepsBaggage, sc.links = false, []operation.Link{{SpanContext: user}}
		default: // an outbox, whose consumers belong to the request that made the message
			sc.keepsContext, sc.links = true, []operation.Link{{SpanContext: user}}
		}
	}
	if members := baggage.FromContext(own); sc.keepsBaggage && members.Len() > 0 { // for a sampler or a processor
		merged := baggage.FromContext(ctx)
		for _, member := range members.Members() {
			merged, _ = merged.SetMember(member) // which was parsed, and so is valid
		}
		sc.parent = baggage.ContextWithBaggage(sc.parent, merged)
	}
	return sc
}

// inject chooses the properties that put ctx on the message, within room more
// bytes, and returns how many they take.
func (s *send) inject(ctx context.Context, sc *sendContext, room int) (growth int) {
	if sc.keepsContext || !message.HasSpan(ctx) && baggage.FromContext(ctx).Len() == 0 {
		return 0
	}
	if sc.keepsBaggage {
		ctx = withoutMembers(ctx, baggage.FromContext(sc.own))
	}
	growth = s.outgoing.Inject(ctx, s.client.codec(), sc.keepsBaggage, s.inPlace, room)
	s.client.reportOmitted(s.outgoing.Omitted)
	return growth
}

// withoutMembers lets the message's own baggage stand where the caller's has the same key.
func withoutMembers(ctx context.Context, own baggage.Baggage) context.Context {
	if own.Len() == 0 {
		return ctx
	}
	rest := baggage.FromContext(ctx)
	for _, member := range own.Members() {
		rest = rest.DeleteMember(member.Key())
	}
	return baggage.ContextWithBaggage(ctx, rest)
}
