package hooks_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/propagation"
)

func TestOneMessageSentUnderThreeContexts(t *testing.T) {
	eachMode(t, func(h *harness.Harness, mode string, send sendFunc) {
		a := propagation.Extract(h.Context(), h.Message("traceparent", traceparent(idA), "tracestate", "v=1", "baggage", "k=a"))
		b := propagation.Extract(h.Context(), h.Message("traceparent", traceparent(idB)))
		p, deliveries, msg := h.Producer(), h.Consume(), h.Message()
		var extras []string
		for _, ctx := range []context.Context{a, b, h.Context()} {
			send(ctx, p, msg)
			got := harness.Next(h, deliveries)
			extras = append(extras, got.GetProperty("tracestate")+" "+baggage.FromContext(got.Ctx).String())
		}
		assert.Equal(h, []string{"v=1 k=a", " ", " "}, extras)
		spans := h.Spans("send", 3)
		assert.Equal(h, []string{idA, idB, ""}, []string{spans[0].Parent(), spans[1].Parent(), spans[2].Parent()})
		if leavesContext(h, mode) {
			assert.Equal(h, spans[2].ID(), carried(msg))
		} else {
			assertOnlyTheID(h, msg)
		}
	})
}

func TestUnusableIncomingContextIsIgnored(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		p := untraced(h).Producer()
		for _, bad := range []string{"nonsense", "00-" + idA, traceparent(strings.ToUpper(idA)), traceparent(idA) + strings.Repeat("-", 20_000)} {
			h.Send(t.Context(), p, h.Message("traceparent", bad))
		}
		h.Send(t.Context(), p, h.Message("traceparent", "00-"+idA+"-03", "tracestate", "===", "baggage", strings.Repeat("k=v,", 5000)))
		h.Consume()

		parents := map[string]int{}
		for _, span := range h.Spans("process", 5) {
			parents[span.Parent()]++
		}
		assert.Equal(t, map[string]int{"": 4, idA: 1}, parents)
	}, harness.Option)
}

func TestWhoseContextAMessageCarries(t *testing.T) {
	const (
		sibling = "4bf92f3577b34da6a3ce929d0e0e4736-1111111111111111" // in idB's trace
		theSend = "the send's"
	)
	t.Parallel()
	for name, test := range map[string]struct {
		has, caller           string
		consumed              bool
		parent, link, carries string
	}{
		"nothing":                {carries: theSend},
		"nothing, with a caller": {caller: idB, parent: idB, carries: theSend},
		"the caller's trace":     {has: sibling, caller: idB, parent: idB, carries: theSend},
		"a forward":              {has: idA, consumed: true, parent: idA, carries: theSend},
		"a forward with a span":  {has: idA, consumed: true, caller: idB, parent: idB, link: idA, carries: theSend},
		"an outbox":              {has: idA, parent: idA, carries: theSend},
		"an outbox with a span":  {has: idA, caller: idB, parent: idB, link: idA, carries: idA},
	} {
		t.Run(name, func(t *testing.T) {
			eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
				msgs := []*primitive.Message{h.Message(), h.Message(), h.Message()}
				if test.has != "" {
					for _, msg := range msgs {
						propagation.Inject(under(h.Context(), test.has), msg)
					}
				}
				if test.consumed {
					source := untraced(h).With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(h) })
					p := source.Producer()
					for _, msg := range msgs {
						msg.Topic = source.Topic
						source.Send(h.Context(), p, msg)
					}
					for i, got := range consumed(source, 3) {
						msgs[i] = h.Message()
						msgs[i].WithProperties(got.GetProperties())
					}
				}
				send(under(h.Context(), test.caller), msgs[0])
				spans := []harness.Span{h.Span("send")}
				stored(h, 1) // a one-way send may be overtaken
				send(under(h.Context(), test.caller), msgs[1:]...)
				spans = append(spans, h.Spans("create", 2)...)

				for i, got := range stored(h, 3) {
					if i == 0 || test.parent != "" { // or else a create is the batch's child
						assert.Equal(h, test.parent, spans[i].Parent(), "message %d", i)
					}
					assert.Equal(h, test.link, strings.Join(spans[i].Linked(), " "), "message %d", i)
					assert.Equal(h, strings.Replace(test.carries, theSend, spans[i].ID(), 1), carried(&got.Message), "message %d", i)
				}
			})
		})
	}
}

func TestAnOutboxsConsumersJoinTheRequest(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		msg, relay := h.Message("traceparent", traceparent(idA), "tracestate", "v=1", "baggage", "k=a"), h.Caller()
		send(relay, msg)
		got := harness.Next(h, h.Consume())
		assert.Equal(h, []string{idA, "v=1"}, []string{h.Span("process").Parent(), h.Span("process").GetTraceState()})
		assert.Equal(h, "k=a", baggage.FromContext(got.Ctx).String())
		assert.Equal(h, harness.IDOf(relay), h.Span("send").Parent())

		send(h.Context(), msg)
		assert.Equal(h, idA, h.Spans("send", 2)[1].Parent())
		send(relay, msg)
		assert.Equal(h, []string{idA}, h.Spans("send", 3)[2].Linked(), "the request's context outlasts any send")
	})
}

func TestAHandlerForwardsTheMessageItself(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		untraced(h).Send(h.Context(), untraced(h).Producer(), h.Message("traceparent", traceparent(idA), "tracestate", "v=1", "baggage", "user=a"))
		got := harness.Next(h, h.Consume())
		next := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(h) })
		got.Topic = next.Topic

		send(got.Ctx, &got.Message)
		assert.Equal(h, harness.IDOf(got.Ctx), next.Span("send").Parent())
		assert.Empty(h, next.Span("send").Linked())
		assert.Equal(h, "user=a", stored(next, 1)[0].GetProperty("baggage"))

		send(under(h.Context(), idB), &got.Message)
		span, forwarded := next.Spans("send", 2)[1], stored(next, 2)[1]
		assert.Equal(h, []string{idA}, span.Linked())
		assert.Equal(h, []string{idB, span.ID(), ""}, []string{span.Parent(), carried(&forwarded.Message), forwarded.GetProperty("tracestate")})
	})
}

func TestBaggageOnANewMessageIsKept(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		const own, callers = "tenant=blue,tier=gold", "tier=free,user=7"
		msg := h.Message("baggage", own)
		n := 0
		expect := func(count int, want ...string) {
			h.Helper()
			n += count
			for _, got := range stored(h, n)[n-count:] {
				assert.Equal(h, want, members(got.GetProperty("baggage")), "message %d", got.QueueOffset)
			}
		}
		for _, ctx := range []context.Context{h.Caller(), h.Context()} {
			send(withBaggage(ctx, h, callers), msg)
			expect(1, "tenant=blue", "tier=gold", "user=7")
			send(ctx, msg)
			expect(1, "tenant=blue", "tier=gold")
		}
		send(withBaggage(h.Caller(), h, callers), h.Message("baggage", own), h.Message("baggage", own))
		expect(2, "tenant=blue", "tier=gold", "user=7")
	})
}

// leavers send with the option in the ways that leave a context on the message.
var leavers = map[string]func(context.Context, *harness.Harness, *primitive.Message){
	"async": func(ctx context.Context, h *harness.Harness, msg *primitive.Message) {
		sendModes["async"](ctx, h, h.Producer(), msg)
	},
	"request": func(ctx context.Context, h *harness.Harness, msg *primitive.Message) {
		requestAsync(ctx, h, h.Producer(), harness.Patience, msg)
	},
	"transaction": func(ctx context.Context, h *harness.Harness, msg *primitive.Message) {
		_, err := h.TransactionProducer(harness.Deciding(commit, commit)).SendMessageInTransaction(ctx, msg)
		require.NoError(h, err)
		msg.RemoveProperty("TRAN_MSG")
	},
}

func TestAContextThatWeLeftIsNeverAParent(t *testing.T) {
	t.Parallel()
	for name, leave := range leavers {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				p := h.Producer()
				next := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) })
				changes := []func(*primitive.Message) *primitive.Message{
					func(m *primitive.Message) *primitive.Message { return m },
					func(m *primitive.Message) *primitive.Message { m.RemoveProperty("UNIQ_KEY"); return m },
					func(m *primitive.Message) *primitive.Message { return m.WithTag("other") },
					func(m *primitive.Message) *primitive.Message { m.WithProperties(m.GetProperties()); return m },
					func(m *primitive.Message) *primitive.Message {
						other := h.Message()
						other.WithProperties(m.GetProperties())
						other.RemoveProperty("UNIQ_KEY")
						leave(t.Context(), h, m) // which then has another context
						return other
					},
				}
				for _, change := range changes {
					msgs := []*primitive.Message{h.Message(), h.Message(), h.Message()}
					for i, msg := range msgs {
						leave(withBaggage(under(t.Context(), idA), t, "user=a"), h, msg)
						assert.Equal(t, s.Way == harness.Option, carried(msg) != "")
						if name == "request" {
							msg = h.Message() // the client may still be reading the other's topic
							msg.WithProperties(msgs[i].GetProperties())
						}
						msgs[i] = change(msg)
						msgs[i].Topic = next.Topic
					}
					h.Send(t.Context(), p, msgs[0])
					h.Send(t.Context(), p, msgs[1:]...)
				}
				for _, got := range stored(next, 3*len(changes)) {
					assert.NotContains(t, []string{"", traceOf(idA)}, traceOf(carried(&got.Message)), "message %d", got.QueueOffset)
					assert.Empty(t, got.GetProperty("baggage"), "message %d", got.QueueOffset)
				}
				for _, span := range next.Spans("send", 2*len(changes)) {
					assert.Empty(t, span.Parent())
				}
			})
		})
	}
}

func TestTheUserReplacesAContextThatWeLeft(t *testing.T) {
	t.Parallel()
	for name, leave := range leavers {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				p := h.Producer()
				for _, put := range []func(*primitive.Message){
					func(m *primitive.Message) { propagation.Inject(under(t.Context(), idB), m) },
					func(m *primitive.Message) { m.WithProperty("traceparent", traceparent(idB)) },
				} {
					msg := h.Message()
					leave(withBaggage(under(t.Context(), idA), t, "user=a"), h, msg)
					put(msg)
					h.Send(t.Context(), p, msg.WithTag("again"))
				}
				for _, got := range stored(h, 4) {
					if got.GetTags() == "again" {
						assert.Equal(t, []string{traceOf(idB), ""}, []string{traceOf(carried(&got.Message)), got.GetProperty("baggage")})
					}
				}
			})
		})
	}
}

// javaB3 is idA as Java's B3 propagator writes it.
var javaB3 = []string{"X-B3-TraceId", traceOf(idA), "X-B3-SpanId", idA[33:], "X-B3-Sampled", "1"}

func TestFieldsAreReadInAnyLetterCase(t *testing.T) {
	propagator, err := autoprop.TextMapPropagator("b3multi", "tracecontext", "baggage")
	require.NoError(t, err)
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t, hooks.WithPropagator(propagator))
		spellings := [][]string{javaB3, {"Traceparent", traceparent(idA)}, {"TRACEPARENT", traceparent(idA)}}
		p := untraced(h).Producer()
		for _, properties := range spellings {
			h.Send(t.Context(), p, h.Message(append([]string{"Baggage", "k=v"}, properties...)...))
		}
		deliveries := h.Consume()
		for _, span := range h.Spans("process", len(spellings)) {
			assert.Equal(t, idA, span.Parent())
			assert.Equal(t, "k=v", baggage.FromContext(harness.Next(t, deliveries).Ctx).String())
		}
	})
}

func TestAStaleFieldInAnotherCaseIsReplaced(t *testing.T) {
	t.Setenv("OTEL_PROPAGATORS", "b3multi")
	for _, way := range []harness.Way{harness.Option, harness.Constructor} {
		h := harness.New(t, way)
		h.Send(t.Context(), untraced(h).Producer(), h.Message(javaB3...))
		got := harness.Next(t, h.Consume())
		assert.Equal(t, idA, h.Span("process").Parent())

		next := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) })
		got.Topic = next.Topic
		p := h.Producer()
		for _, send := range sendModes {
			send(under(t.Context(), idB), h, p, &got.Message)
			send(under(t.Context(), idB), h, p, &got.Message, &got.Message)
		}
		for _, forwarded := range stored(next, 9) {
			var traces []string
			for key, value := range forwarded.GetProperties() {
				if strings.EqualFold(key, "X-B3-TraceId") {
					traces = append(traces, value)
				}
			}
			assert.Equal(t, []string{traceOf(idB)}, traces)
		}
	}
}

// Not parallel, because other tests report baggage too.
func TestIncomingBaggageIsCutToWholeMembers(t *testing.T) {
	for name, test := range map[string]struct{ members, size, kept int }{
		"at the limits":  {64, 127, 64},
		"too many bytes": {9, 1000, 8},
		"too many":       {100, 10, 64},
	} {
		for _, way := range []harness.Way{harness.Option, harness.Constructor} {
			t.Run(name+"/"+string(way), func(t *testing.T) {
				reports, h := harness.Listen(t), harness.New(t, way)
				all := make([]string, test.members)
				for i := range all {
					all[i] = fmt.Sprintf("k%02d=%s", i, strings.Repeat("v", test.size-4))
				}
				h.Send(t.Context(), untraced(h).Producer(), h.Message("traceparent", traceparent(idA), "baggage", strings.Join(all, ",")))
				got := harness.Next(t, h.Consume())
				assert.Equal(t, all[:test.kept], members(baggage.FromContext(got.Ctx).String()))
				assert.Equal(t, idA, h.Span("process").Parent())

				ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
				defer cancel()
				require.NoError(t, h.Shutdown(ctx))
				assert.Equal(t, test.kept < test.members, len(reports.With("baggage")) > 0, reports.With())
			})
		}
	}
}

func TestPropertiesThatWereStoredAfterASendAreTheUsers(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		plain, outbox := h.Message(), h.Message("traceparent", traceparent(idB), "baggage", "own=1")
		next := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(h) })
		first := withBaggage(h.Context(), h, "user=first")
		send(under(first, idA), plain)
		send(first, outbox)

		second := h.Caller()
		for i, msg := range []*primitive.Message{plain, outbox} {
			again := next.Message()
			again.UnmarshalProperties([]byte(msg.MarshallProperties()))
			send(second, again)
			stored(next, i+1) // a one-way send may be overtaken
		}
		got := stored(next, 2)
		assert.Equal(h, []string{traceOf(harness.IDOf(second)), ""}, []string{traceOf(carried(&got[0].Message)), got[0].GetProperty("baggage")})
		assert.Equal(h, []string{idB, "own=1"}, []string{carried(&got[1].Message), got[1].GetProperty("baggage")})
	})
}

func TestABatchHasNoEarlierCallersBaggage(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		msg := h.Message()
		send(withBaggage(h.Caller(), h, "user=first"), msg)
		stored(h, 1)
		msg.RemoveProperty("traceparent")
		send(h.Caller(), msg, h.Message())
		assert.Empty(h, stored(h, 3)[1].GetProperty("baggage"))
	})
}

func TestAPropertyThatIsNoContextGoesOutUnchanged(t *testing.T) {
	eachSendMode(t, func(h *harness.Harness, send func(context.Context, ...*primitive.Message)) {
		for i, key := range []string{"Baggage", "baggage", "TraceParent", "tracestate"} {
			send(withBaggage(h.Caller(), h, "tenant=blue"), h.Message(key, "checked"))
			got := stored(h, i+1)[i]
			assert.Equal(h, "checked", got.GetProperty(key))
			assert.Equal(h, h.Spans("send", i+1)[i].ID(), carried(&got.Message))
			assert.Equal(h, key != "baggage", got.GetProperty("baggage") == "tenant=blue")
		}
	})
}

func TestAForwardDoesNotPassTheMarkOn(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Option)
	p, next := h.Producer(), h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) })
	sendModes["async"](under(t.Context(), idA), h, p, h.Message())
	got := consumed(h, 1)[0]
	require.Regexp(t, `^traceparent=\w+:$`, got.GetProperty(mark))

	got.Topic = next.Topic
	h.Send(t.Context(), p, &got.Message)
	assert.Equal(t, h.Span("send").ID(), next.Span("send").Parent(), "what came from the broker is the user's context")
	assert.Empty(t, stored(next, 1)[0].GetProperty(mark))
}

// Messages with a mark outlive releases in an outbox, so these bytes must always be read.
func TestTheStoredFormOfTheMark(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Option)
	h.Send(t.Context(), h.Producer(), h.Message("traceparent", traceparent(idA), "baggage", "own=1,user=first",
		mark, "traceparent=wdu8b8:"+traceparent(idB)+" baggage=5myho5:own%3D1 !map=GONE !later=unknown"))
	assert.Equal(t, idB, h.Span("send").Parent())
	assert.Equal(t, "own=1", stored(h, 1)[0].GetProperty("baggage"))
}
