package hooks_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

var inBatches = consumer.WithConsumeMessageBatchMaxSize(10)

func unsampledParent(id string) string { return "00-" + id + "-00" }

// storeWithParents stores a message for each traceparent, all at once, so that one call gets them all.
func storeWithParents(h *harness.Harness, parents ...string) {
	var msgs []*primitive.Message
	for i, parent := range parents {
		msgs = append(msgs, h.Message("traceparent", parent, "KEYS", fmt.Sprint("key-", i), "baggage", fmt.Sprintf("n=%d,only%d=1", i, i)))
	}
	h.Send(h.Context(), untraced(h).Producer(), msgs...)
}

// query makes a span as instrumentation does that takes its provider from the context.
func query(ctx context.Context) {
	_, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("database").Start(ctx, "query")
	span.End()
}

func TestBatchIsSampledIfAMessageIs(t *testing.T) {
	t.Parallel()
	on, off := sdktrace.ParentBased(sdktrace.AlwaysSample()), sdktrace.ParentBased(sdktrace.NeverSample())
	for name, test := range map[string]struct {
		sampler  sdktrace.Sampler
		parents  []string
		sampled  bool
		delivers int
	}{
		"the last is":             {off, []string{unsampledParent(idA), traceparent(idB)}, true, 1},
		"the first is":            {off, []string{traceparent(idA), unsampledParent(idB)}, true, 1},
		"none is":                 {on, []string{unsampledParent(idA), unsampledParent(idB)}, false, 0},
		"one has no context":      {on, []string{"", unsampledParent(idB)}, false, 0},
		"no context, sampler on":  {on, []string{"", ""}, true, 2},
		"no context, sampler off": {off, []string{"", ""}, false, 0},
		"not parent-based":        {sdktrace.AlwaysSample(), []string{unsampledParent(idA), unsampledParent(idB)}, true, 2},
	} {
		t.Run(name, func(t *testing.T) {
			eachExportPath(t, func(t *testing.T, s harness.Setup) {
				h := s.WithSampler(test.sampler).New(t)
				storeWithParents(h, test.parents...)
				calls := make(chan context.Context, 2)
				tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
					assert.Len(t, msgs, 2)
					query(ctx)
					calls <- ctx
					return consumer.ConsumeSuccess, nil
				}, inBatches)
				ctx := harness.Next(t, calls)
				require.NoError(t, h.Hooks().Drain(t.Context()))

				require.Equal(t, test.sampled, trace.SpanContextFromContext(ctx).IsSampled())
				assert.NotContains(t, []string{idA[:32], idB[:32]}, harness.IDOf(ctx)[:32], "a batch has a trace of its own")
				if !test.sampled {
					assert.Empty(t, h.Exported())
					return
				}
				process := h.Span("process")
				assert.Equal(t, harness.IDOf(ctx), process.ID())
				assert.Empty(t, process.Parent())
				assert.Equal(t, process.ID(), h.Named("query", 1)[0].Parent())
				h.Spans("deliver", test.delivers)
			}, threeWays...)
		})
	}
}

// A parentReadingProvider is not the SDK's: its tracers look at the parent, and then pass it on.
type parentReadingProvider struct{ trace.TracerProvider }

type parentReadingTracer struct{ trace.Tracer }

func (p parentReadingProvider) Tracer(name string, opts ...trace.TracerOption) trace.Tracer {
	return parentReadingTracer{p.TracerProvider.Tracer(name, opts...)}
}

func (t parentReadingTracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	_ = trace.SpanContextFromContext(ctx)
	return t.Tracer.Start(ctx, name, opts...)
}

func TestBatchFollowsItsMessagesOnAnotherProvider(t *testing.T) {
	t.Parallel()
	for _, sampled := range []bool{true, false} {
		root := map[bool]sdktrace.Sampler{true: sdktrace.NeverSample(), false: sdktrace.AlwaysSample()}[sampled]
		provider := parentReadingProvider{sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.ParentBased(root)))}
		first, second := handMadeMessage(), handMadeMessage()
		first.WithProperty("traceparent", unsampledParent(idA))
		second.WithProperty("traceparent", map[bool]string{true: traceparent(idB), false: unsampledParent(idB)}[sampled])
		var batch trace.SpanContext
		_, err := hooks.New(hooks.WithTracerProvider(provider)).WrapHandler(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			batch = trace.SpanContextFromContext(ctx)
			return consumer.ConsumeSuccess, nil
		})(t.Context(), first, second)
		require.NoError(t, err)
		assert.True(t, batch.IsValid())
		assert.Equal(t, sampled, batch.IsSampled())
	}
}

func TestExtractGivesEachMessageOfABatchItsOwnContext(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		next := h.With(func(o *harness.Harness) { o.Topic, o.Group = h.Cluster.Topic(t), h.Cluster.Group(t) })
		p, forwarded := tracedProducer(next), untraced(next).Consume()
		storeWithParents(h, traceparent(idA), traceparent(idB), "")
		tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			assert.Zero(t, baggage.FromContext(ctx).Len(), "the batch has no message's baggage")
			for i, msg := range msgs {
				ctx = h.Hooks().Extract(ctx, &msg.Message) // each from the one before
				bag := baggage.FromContext(ctx)
				assert.Equal(t, fmt.Sprint(i, 2), fmt.Sprint(bag.Member("n").Value(), " ", bag.Len()))
				_, ok := primitive.GetConcurrentlyCtx(ctx)
				assert.True(t, ok, "the client's values stay")
				query(ctx)
				forward := next.Message("KEYS", msg.GetKeys())
				if i == 1 {
					forward.WithProperties(msg.GetProperties())
				}
				_, err := p.SendSync(ctx, forward)
				assert.NoError(t, err)
			}
			return consumer.ConsumeSuccess, nil
		}, inBatches)

		process, sends, queries := h.Span("process"), next.Spans("send", 3), h.Named("query", 3)
		assert.Equal(t, []string{idA, idB}, process.Linked())
		for i, deliver := range h.Spans("deliver", 3) {
			deliver.Has(t, "r.message.key", fmt.Sprint("key-", i))
			assert.Equal(t, []string{idA, idB, process.ID()}[i], deliver.Parent())
			assert.Equal(t, deliver.ID(), sends[i].Parent())
			assert.Equal(t, deliver.ID(), queries[i].Parent())
		}
		for range 3 {
			got := harness.Next(t, forwarded)
			assert.Equal(t, byID(sends)[got.MsgId].ID(), carried(&got.Message))
		}
	}, threeWays...)
}

func TestExtractFollowsEachMessagesSampling(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		storeWithParents(h, unsampledParent(idA), traceparent(idB))
		tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			for _, msg := range msgs {
				query(h.Hooks().Extract(ctx, &msg.Message))
			}
			return consumer.ConsumeSuccess, nil
		}, inBatches)
		h.Span("process")
		assert.Equal(t, idB, h.Span("deliver").Parent())
		assert.Equal(t, h.Span("deliver").ID(), h.Named("query", 1)[0].Parent())
	})
}

func TestExtractGivesALoneMessageItsProcessSpan(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		storeWithParents(h, traceparent(idA))
		tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			query(ctx)
			query(h.Hooks().Extract(ctx, &msgs[0].Message))
			return consumer.ConsumeSuccess, nil
		}, inBatches)
		process := h.Span("process")
		assert.Equal(t, idA, process.Parent())
		for _, child := range h.Named("query", 2) {
			assert.Equal(t, process.ID(), child.Parent())
		}
	}, threeWays...)
}

func TestExtractServesPulledMessages(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		storeWithParents(h, traceparent(idA), traceparent(idB))
		var msgs []*primitive.MessageExt
		for c := h.Pull(); len(msgs) < 2; {
			msgs = append(msgs, poll(t.Context(), t, c).GetMsgList()...)
		}
		for i, msg := range msgs {
			ctx := h.Hooks().Extract(h.Caller(), &msg.Message)
			assert.Equal(t, traceOf([]string{idA, idB}[i]), traceOf(harness.IDOf(ctx)))
			assert.Equal(t, fmt.Sprint(i), baggage.FromContext(ctx).Member("n").Value())
		}
	})
}

func TestExtractServesTransactionListeners(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		contexts := make(chan context.Context, 16)
		p := h.TransactionProducer(harness.Listener{
			Execute: func(msg *primitive.Message) primitive.LocalTransactionState {
				contexts <- h.Hooks().Extract(context.Background(), msg)
				return harness.Undecided
			},
			Check: func(msg *primitive.MessageExt) primitive.LocalTransactionState {
				contexts <- h.Hooks().Extract(context.Background(), &msg.Message)
				return commit
			},
		})
		_, err := p.SendMessageInTransaction(withBaggage(t.Context(), t, "tenant=a"), h.Message())
		require.NoError(t, err)
		for _, operation := range []string{"execute_transaction", "check_transaction"} {
			ctx := harness.Next(t, contexts)
			if !h.Way.Constructs() {
				operation = "send" // as the option makes no span for a listener
			}
			harness.Until(t, "the "+operation+" span of that context", func() bool { // a broker may check back twice
				return slices.ContainsFunc(h.Exported(), func(s harness.Span) bool {
					return s.ID() == harness.IDOf(ctx) && s.GetName() == operation+" "+h.Topic
				})
			})
			assert.Equal(t, "tenant=a", baggage.FromContext(ctx).String())
		}
	})
}
