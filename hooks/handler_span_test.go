package hooks_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// handleOnce sends a message, which handle gets once, and returns its process span.
func handleOnce(h *harness.Harness, handle func(trace.Span) (consumer.ConsumeResult, error)) harness.Span {
	h.Helper()
	h.Send(h.Context(), h.Producer(), h.Message("TAGS", "paid", "KEYS", "order-1"))
	h.Push(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return handle(trace.SpanFromContext(ctx))
	}, consumer.WithMaxReconsumeTimes(0))
	return h.Span("process")
}

func TestAHandlersOwnWordsStand(t *testing.T) {
	outOfStock := attribute.String("error.type", "out_of_stock")
	t.Parallel()
	for name, test := range map[string]struct {
		mark                   func(trace.Span)
		errorType, description string
	}{
		"both": {func(s trace.Span) {
			s.SetStatus(codes.Error, "none left")
			s.SetAttributes(outOfStock)
		}, "out_of_stock", "none left"},
		"the status":     {func(s trace.Span) { s.SetStatus(codes.Error, "none left") }, "RECONSUME_LATER", "none left"},
		"the error type": {func(s trace.Span) { s.SetAttributes(outOfStock) }, "out_of_stock", "returned"},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				span := handleOnce(s.New(t), func(span trace.Span) (consumer.ConsumeResult, error) {
					test.mark(span)
					return consumer.ConsumeRetryLater, errors.New("returned")
				})
				assert.Equal(t, []string{test.errorType, test.description}, []string{span.Failure(), span.GetStatus().GetMessage()})
				assert.Len(t, span.GetAttributes(), len(span.Attrs()), "no key stands twice")
				span.Has(t, "r.consume_result", "RECONSUME_LATER", "r.dead_letter", "true")
			})
		})
	}
}

func TestAHandlerCallsASuccessAnError(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		span := handleOnce(s.New(t), func(span trace.Span) (consumer.ConsumeResult, error) {
			span.SetStatus(codes.Error, "skipped")
			return consumer.ConsumeSuccess, nil
		})
		assert.Equal(t, tracepb.Status_STATUS_CODE_ERROR, span.GetStatus().GetCode())
		assert.Equal(t, "skipped", span.GetStatus().GetMessage())
	})
}

func TestAHandlersAttributesOutrankAllButTheOutcome(t *testing.T) {
	harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
		span := handleOnce(s.New(t), func(span trace.Span) (consumer.ConsumeResult, error) {
			span.SetAttributes(attribute.Int("points", 10), attribute.String("messaging.message.id", "mine"),
				attribute.String("messaging.system", "mine"), attribute.String("messaging.rocketmq.consume_result", "mine"))
			return consumer.ConsumeSuccess, nil
		})
		span.Has(t, "points", "10", "m.message.id", "mine", "m.system", "mine", "r.consume_result", "CONSUME_SUCCESS", "r.message.tag", "paid")
		assert.Len(t, span.GetAttributes(), len(span.Attrs()), "no key stands twice")
	})
}

func TestAHandlerCannotLoseTheMessagingAttributes(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(trace.Span){
		"ends the span": func(span trace.Span) { span.End() },
		"sets 130 attributes": func(span trace.Span) {
			for i := range 130 {
				span.SetAttributes(attribute.Int(fmt.Sprint("own.", i), i))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				span := handleOnce(h, func(span trace.Span) (consumer.ConsumeResult, error) {
					use(span)
					return consumer.ConsumeRetryLater, nil
				})
				send := h.Span("send")
				for _, key := range []string{
					"m.system", "m.destination.name", "m.destination.partition.id", "m.message.id", "m.message.body.size",
					"server.address", "server.port", "r.queue_offset", "r.message.tag", "r.message.key",
				} {
					require.Contains(t, send.Attrs(), key)
					span.Has(t, key, send.Attrs()[key])
				}
				span.Has(t, "m.operation.name", "process", "m.operation.type", "process", "m.consumer.group.name", h.Group)
				assert.Contains(t, span.Attrs(), "m.client.id")
				assert.Equal(t, []string{send.ID()}, span.Linked())
				if s.Pipeline == harness.StartPipeline {
					span.Has(t, "r.consume_result", "RECONSUME_LATER", "error.type", "RECONSUME_LATER", "r.dead_letter", "true")
				}

				require.NoError(t, h.Shutdown(context.Background()))
				assert.Len(t, h.Collector.Spans(), 2, "no span is exported twice")
			})
		})
	}
}

func TestAUsersCodeMeetsOnlyOrdinaryAttributes(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a cast", "a sampler", "a processor"} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				recorder := tracetest.NewSpanRecorder()
				var seen sync.Map
				read := func(attrs []attribute.KeyValue) {
					for _, kv := range attrs {
						seen.Store(string(kv.Key), kv.Value.String())
					}
				}
				cast := func(span trace.Span) {
					if readable, ok := span.(sdktrace.ReadOnlySpan); ok {
						read(readable.Attributes())
					}
				}
				if name == "a sampler" {
					s.Sampler = samplerFunc(func(p sdktrace.SamplingParameters) { read(p.Attributes) })
				}
				if name == "a processor" {
					s.Processor = recorder
				}
				h, spans := s.New(t), make(chan trace.Span, 1)
				exported := handleOnce(h, func(span trace.Span) (consumer.ConsumeResult, error) {
					cast(span)
					spans <- span
					return consumer.ConsumeSuccess, nil
				})
				cast(harness.Next(t, spans))
				harness.Until(t, "the user's processor", func() bool { return s.Processor == nil || len(recorder.Ended()) == 2 })
				for _, span := range recorder.Ended() {
					read(span.Attributes())
				}

				for key, value := range seen.Range {
					assert.NotEmpty(t, exported.Attr(key.(string))+h.Span("send").Attr(key.(string)), "%s is not exported", key)
					assert.False(t, strings.ContainsFunc(value.(string), unicode.IsControl), "%s is %q", key, value)
				}
			})
		})
	}
}

// A typedError names its own error.type.
type typedError struct{ kind string }

func (*typedError) Error() string       { return "none left" }
func (e *typedError) ErrorType() string { return e.kind }

func TestAnErrorNamesItsType(t *testing.T) {
	outOfStock := &typedError{"out_of_stock"}
	t.Parallel()
	for name, test := range map[string]struct {
		err  error
		want string
	}{
		"itself":        {outOfStock, "out_of_stock"},
		"wrapped":       {fmt.Errorf("reserving: %w", outOfStock), "out_of_stock"},
		"joined":        {errors.Join(errors.New("first"), outOfStock), "out_of_stock"},
		"not UTF-8":     {&typedError{"bad\xff"}, "bad\uFFFD"},
		"empty":         {&typedError{}, ""},
		"a nil pointer": {(*typedError)(nil), ""},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				span := handleOnce(h, func(trace.Span) (consumer.ConsumeResult, error) { return consumer.ConsumeRetryLater, test.err })
				assert.Equal(t, cmp.Or(test.want, "RECONSUME_LATER"), span.Failure())
				span.Has(t, "r.consume_result", "RECONSUME_LATER", "r.dead_letter", "true")

				_, err := h.Producer(refusing(test.err)).SendSync(t.Context(), h.Message())
				assert.Equal(t, test.err, err)
				assert.Equal(t, cmp.Or(test.want, "_OTHER"), h.Spans("send", 2)[1].Failure())
			})
		})
	}
}

// refusing returns an option that fails every send with err.
func refusing(err error) producer.Option {
	return producer.WithInterceptor(func(context.Context, any, any, primitive.Invoker) error { return err })
}

func TestALongErrorIsCut(t *testing.T) {
	long := errors.New("x" + strings.Repeat("订", 1<<20) + "\xff") // the cut falls inside a character
	// Not parallel; see alone.
	for name, fail := range map[string]func(*harness.Harness) string{
		"a failure": func(h *harness.Harness) string {
			return handleOnce(h, func(trace.Span) (consumer.ConsumeResult, error) { return consumer.ConsumeRetryLater, long }).GetStatus().GetMessage()
		},
		"a success": func(h *harness.Harness) string {
			span := handleOnce(h, func(trace.Span) (consumer.ConsumeResult, error) { return consumer.ConsumeSuccess, long })
			require.Len(h, span.GetEvents(), 1)
			return collector.Attr(span.GetEvents()[0].GetAttributes(), "exception.message")
		},
		"a panic": func(h *harness.Harness) string {
			return handleOnce(h, func(trace.Span) (consumer.ConsumeResult, error) { panic(long) }).GetStatus().GetMessage()
		},
		"a send": func(h *harness.Harness) string {
			require.Same(h, long, h.Producer(refusing(long)).SendOneWay(h.Context(), h.Message()))
			return h.Span("send").GetStatus().GetMessage()
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				text := fail(h)
				require.LessOrEqual(t, len(text), 4<<10)
				assert.Contains(t, text, long.Error()[:3001])
				assert.NotContains(t, text, "\uFFFD")
				for _, span := range h.Exported() {
					assert.Less(t, proto.Size(span.Span.Span), 32<<10)
				}
			})
		})
	}
}

func TestAHandlerRecordsALongErrorItself(t *testing.T) {
	long := errors.New(strings.Repeat("x", 3<<20))
	t.Parallel()
	for _, pipeline := range []harness.Pipeline{harness.StartPipeline, harness.ProcessorPipeline} {
		t.Run(string(pipeline), func(t *testing.T) {
			t.Parallel()
			span := handleOnce(harness.Setup{Way: harness.Option, Pipeline: pipeline}.New(t), func(span trace.Span) (consumer.ConsumeResult, error) {
				span.RecordError(long)
				span.SetStatus(codes.Error, long.Error())
				return consumer.ConsumeRetryLater, long
			})
			assert.Equal(t, "RECONSUME_LATER", span.Failure())
			assert.Less(t, proto.Size(span.Span.Span), 64<<10)
		})
	}
}
