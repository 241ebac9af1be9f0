package hooks_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// shutDownWithin does what an application does on SIGTERM, with a fresh context.
func shutDownWithin(h *harness.Harness, deadline time.Duration) error {
	return shutDownFrom(context.Background(), h, deadline)
}

func shutDownFrom(ctx context.Context, h *harness.Harness, deadline time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	switch {
	case h.Tel != nil:
		return h.Tel.Shutdown(ctx)
	case h.Processor != nil && h.Way == harness.Option: // the other ways drain first, as with any provider
		return h.Processor.Shutdown(ctx)
	default:
		_ = h.Hooks().Drain(ctx) // whose error has a test of its own
		return h.Shutdown(context.Background())
	}
}

// arrived returns an operation's spans that the collector has, without a flush.
func arrived(h *harness.Harness, operation string) (spans []harness.Span) {
	for _, span := range h.Collector.Spans() {
		if span.GetName() == operation+" "+h.Topic {
			spans = append(spans, harness.Span{Span: span})
		}
	}
	return spans
}

func arrivedOnce(h *harness.Harness, operation string) harness.Span {
	h.Helper()
	spans := arrived(h, operation)
	require.Len(h, spans, 1, operation)
	return spans[0]
}

func TestShutdownWaitsForAHandler(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, handler := s.New(t), newBlockedHandler(t)
		storeWithParents(h, traceparent(idA))
		tracer := h.TracerProvider().Tracer("test")
		c := tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			_, span := tracer.Start(ctx, "query "+h.Topic)
			defer span.End()
			return handler.handle(ctx, msgs...)
		})
		harness.Next(t, handler.entered)
		require.NoError(t, c.Shutdown())
		time.AfterFunc(2*time.Second, handler.release)
		require.NoError(t, shutDownWithin(h, 20*time.Second))

		process := arrivedOnce(h, "process")
		process.Has(t, "r.consume_result", "CONSUME_SUCCESS", "error.type", "")
		assert.GreaterOrEqual(t, process.Duration(), 2*time.Second)
		assert.Equal(t, process.ID(), arrivedOnce(h, "query").Parent())
	}, threeWays...)
}

func TestShutdownInterruptsAHandlerThatNeverReturns(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, handler := s.New(t, keepsFailures), newBlockedHandler(t)
		storeWithParents(h, traceparent(idA), unsampledParent(idB))
		c := tracedPush(h, handler.handle, noRetries)
		for range 2 {
			trace.SpanFromContext(harness.Next(t, handler.entered)).SetAttributes(attribute.String("step", "payment"))
		}
		require.NoError(t, c.Shutdown())
		// A third of this is for the export, which on a busy machine can take seconds.
		require.NoError(t, shutDownWithin(h, 12*time.Second))

		byParent := map[string]harness.Span{}
		for _, span := range arrived(h, "process") {
			byParent[span.Parent()] = span
			assert.Equal(t, "interrupted", span.Failure())
			span.Has(t, "m.consumer.group.name", h.Group, "m.destination.partition.id", "0", "r.consume_result", "", "r.dead_letter", "")
			assert.NotEmpty(t, span.Attr("messaging.message.id"))
			assert.Greater(t, span.Duration(), time.Second)
		}
		require.Len(t, byParent, 2)
		byParent[idA].Has(t, "r.message.key", "key-0", "r.queue_offset", "0", "r.kept", "", "step", "payment")
		byParent[idB].Has(t, "r.message.key", "key-1", "r.queue_offset", "1", "r.kept", "failure")
	}, threeWays...)
}

func TestProvidersShutdownWithoutDrainTellsOfTheLoss(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		reports, s := harness.Listen(t), harness.Setup{Way: way, Pipeline: harness.ProcessorPipeline}
		h, handler := s.New(t), newBlockedHandler(t)
		storeWithParents(h, traceparent(idA))
		tracedPush(h, handler.handle)
		harness.Next(t, handler.entered)
		require.ErrorContains(t, h.Shutdown(context.Background()), "call Hooks.Drain")
		reports.Wait("call Hooks.Drain")

		inside, returned := s.New(t), make(chan error, 1)
		storeWithParents(inside, traceparent(idA))
		tracedPush(inside, func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			returned <- inside.Shutdown(context.Background())
			return consumer.ConsumeSuccess, nil
		})
		assert.ErrorContains(t, harness.Next(t, returned), "call Hooks.Drain", "from inside the only handler")
	}, threeWays...)
}

func TestInterruptedSpanNeverEndsTwice(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		var records func(*harness.Harness, string) [][]string
		if s.Pipeline != harness.SDKPipeline {
			s, records = withRecords(t, s)
		}
		h, handler := withMetrics(t, s), newBlockedHandler(t)
		storeWithParents(h.Harness, traceparent(idA), traceparent(idB))
		c := tracedPush(h.Harness, handler.handle, inBatches)
		harness.Next(t, handler.entered)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, h.Hooks().Drain(ctx), context.Canceled)
		require.NoError(t, h.Hooks().Drain(ctx), "nothing is left")

		handler.release()
		harness.Until(t, "the client to take the handler's result", func() bool {
			behind, known := c.GetOffsetDiffMap()[h.Topic]
			return known && behind == 0
		})
		for _, span := range append(h.Spans("deliver", 2), h.Span("process")) {
			assert.Equal(t, "interrupted", span.Failure())
		}
		assert.Equal(t, 1, h.counts()["process.duration interrupted G T process"])
		assert.Zero(t, h.counts()["process.duration G T process"])
		if records != nil {
			assert.Len(t, records(h.Harness, "SubBefore"), 2)
			assert.Empty(t, records(h.Harness, "SubAfter"))
		}
	}, threeWays...)
}

func TestShutdownWaitsForSends(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.On(cluster.Embedded(t)).New(t)
		h.Cluster.Fake.Inject(broker.Fault{Request: broker.Send, Delay: 500 * time.Millisecond})
		p := tracedProducer(h)
		if h.Way == harness.Option { // which does not see the end of an async send
			go func() { _, _ = p.SendSync(t.Context(), h.Message()) }()
		} else {
			sendAsync(t.Context(), t, p, h.Message())
		}
		harness.Until(t, "the request", func() bool { return h.Cluster.Fake.Requests(broker.Send, h.Topic) > 0 })
		require.NoError(t, shutDownWithin(h, harness.Patience))
		arrivedOnce(h, "send").Has(t, "r.send_result", "SEND_OK")
	}, threeWays...)
}

func TestDrainInterruptsRequestsAndListeners(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, blocked := s.New(t), newBlockedHandler(t)
		require.NoError(t, h.Producer().RequestAsync(t.Context(), time.Hour, func(context.Context, *primitive.Message, error) {}, h.Message("KEYS", "a")))
		p := h.TransactionProducer(harness.Listener{
			Execute: func(*primitive.Message) primitive.LocalTransactionState {
				_, _ = blocked.handle(t.Context())
				return commit
			},
			Check: func(*primitive.MessageExt) primitive.LocalTransactionState { return harness.Undecided },
		})
		returned := make(chan error)
		go func() {
			_, err := p.SendMessageInTransaction(t.Context(), h.Message("KEYS", "b"))
			returned <- err
		}()
		harness.Next(t, blocked.entered)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, h.Hooks().Drain(ctx), context.DeadlineExceeded)
		blocked.release()
		require.NoError(t, harness.Next(t, returned))

		h.Span("request").Has(t, "error.type", "interrupted", "r.message.key", "a")
		h.Span("execute_transaction").Has(t, "error.type", "interrupted", "r.message.key", "b", "r.transaction_state", "")
	}, harness.Constructor)
}

func TestShutdownWithNothingRunningDoesNotWait(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h := s.New(t)
		h.Send(t.Context(), h.Producer(), h.Message())
		harness.Next(t, h.Consume())
		returned := make(chan error)
		go func() { returned <- shutDownWithin(h, time.Hour) }()
		require.NoError(t, harness.Next(t, returned))
		arrivedOnce(h, "process").Has(t, "error.type", "")
	})
}

func TestShutdownFromInsideAHandler(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, other := s.New(t), newBlockedHandler(t)
		storeWithParents(h, traceparent(idA), traceparent(idB))
		returned := make(chan error, 1)
		tracedPush(h, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if msgs[0].GetKeys() == "key-0" {
				return other.handle(ctx, msgs...)
			}
			<-other.entered
			time.AfterFunc(400*time.Millisecond, other.release)
			returned <- shutDownFrom(ctx, h, time.Hour)
			return consumer.ConsumeSuccess, nil
		})
		require.NoError(t, harness.Next(t, returned))
		failures := map[string]string{}
		for _, span := range arrived(h, "process") {
			failures[span.Parent()] = span.Failure()
		}
		assert.Equal(t, map[string]string{idA: "", idB: "interrupted"}, failures)
	}, threeWays...)
}

// callHandler calls a handler that does work, for a message with that key.
func callHandler(h *hooks.Hooks, key string, work func(context.Context)) {
	msg := handMadeMessage()
	msg.WithKeys([]string{key})
	_, _ = h.WrapHandler(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		work(ctx)
		return consumer.ConsumeSuccess, nil
	})(context.Background(), msg)
}

func errorTypesByKey(recorder *tracetest.SpanRecorder) map[string]string {
	types := map[string]string{}
	for _, span := range recorder.Ended() {
		attrs := recordedAttributes(span)
		types[attrs["messaging.rocketmq.message.key"]] = attrs["error.type"]
	}
	return types
}

// These run on the test's own clock, which shows exactly how long Drain waits.
func TestWhatDrainWaitsFor(t *testing.T) {
	t.Parallel()
	type work = func(context.Context)
	type program struct {
		*hooks.Hooks
		start func(key string, w work) // a handler, which has begun when this returns
		drain work
	}
	lasting := func(seconds time.Duration) work { return func(context.Context) { time.Sleep(seconds * time.Second) } }
	sending := func(p program, seconds time.Duration) {
		_, _ = p.WrapProducer(syncProducer{send: func(ctx context.Context, _ ...*primitive.Message) (*primitive.SendResult, error) {
			lasting(seconds)(ctx)
			return &primitive.SendResult{}, nil
		}}).SendSync(context.Background(), primitive.NewMessage("orders", nil).WithKeys([]string{"send"}))
	}
	fresh := context.Background()
	for name, test := range map[string]struct {
		run   func(program)
		waits time.Duration
		want  map[string]string
	}{
		"nothing": {func(p program) { p.drain(fresh) }, 0, map[string]string{}},
		"not a later handler": {func(p program) {
			p.start("earlier", lasting(2))
			time.AfterFunc(time.Second, func() { p.start("later", lasting(40)) })
			p.drain(fresh)
		}, 2 * time.Second, map[string]string{"earlier": "", "later": ""}},
		"no longer than 30 seconds": {func(p program) {
			p.start("quick", lasting(2))
			p.start("slow", lasting(40))
			p.drain(fresh)
		}, 30 * time.Second, map[string]string{"quick": "", "slow": "interrupted"}},
		"no longer than its deadline": {func(p program) {
			p.start("slow", lasting(50))
			ctx, cancel := context.WithTimeout(fresh, 40*time.Second)
			defer cancel()
			p.drain(ctx)
		}, 40 * time.Second, map[string]string{"slow": "interrupted"}},
		"a send that outlasts its handler": {func(p program) {
			p.start("handler", func(ctx context.Context) { lasting(1)(ctx); go sending(p, 3); lasting(1)(ctx) })
			p.drain(fresh)
		}, 4 * time.Second, map[string]string{"handler": "", "send": ""}},
		"a handler's send that hangs": {func(p program) {
			p.start("handler", func(ctx context.Context) { lasting(1)(ctx); sending(p, 40) })
			p.drain(fresh)
		}, 30 * time.Second, map[string]string{"handler": "interrupted", "send": "interrupted"}},
		"not the handler that gives its context": {func(p program) {
			callHandler(p.Hooks, "caller", p.drain)
		}, 0, map[string]string{"caller": "interrupted"}},
		"the handler that gives another": {func(p program) {
			callHandler(p.Hooks, "caller", func(context.Context) { p.drain(fresh) })
		}, 30 * time.Second, map[string]string{"caller": "interrupted"}},
		"not another handler that drains": {func(p program) {
			p.start("other", func(ctx context.Context) { time.Sleep(time.Second); _ = p.Drain(ctx) })
			callHandler(p.Hooks, "caller", p.drain)
		}, time.Second, map[string]string{"caller": "interrupted", "other": "interrupted"}},
		"a handler, when called from one of other hooks": {func(p program) {
			p.start("running", lasting(2))
			others, _ := recordedHooks()
			callHandler(others, "caller", p.drain)
		}, 2 * time.Second, map[string]string{"running": ""}},
		"a handler, when called twice from another": {func(p program) {
			callHandler(p.Hooks, "caller", func(ctx context.Context) {
				_ = p.Drain(ctx)
				p.start("running", lasting(2))
				p.drain(ctx)
			})
		}, 2 * time.Second, map[string]string{"caller": "interrupted", "running": ""}},
		"a handler, while a later one drains": {func(p program) {
			p.start("running", lasting(2))
			time.AfterFunc(time.Second, func() { p.start("later", func(ctx context.Context) { _ = p.Drain(ctx) }) })
			p.drain(fresh)
		}, 2 * time.Second, map[string]string{"later": "interrupted", "running": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, recorder := recordedHooks()
				var handlers sync.WaitGroup
				test.run(program{h, func(key string, w work) {
					entered := make(chan struct{})
					handlers.Go(func() { callHandler(h, key, func(ctx context.Context) { close(entered); w(ctx) }) })
					<-entered
				}, func(ctx context.Context) {
					began, err := time.Now(), h.Drain(ctx)
					assert.Equal(t, test.waits, time.Since(began))
					assert.Equal(t, test.waits >= 30*time.Second, err != nil, "%v", err)
				}})
				time.Sleep(time.Minute)
				handlers.Wait()
				assert.Equal(t, test.want, errorTypesByKey(recorder))
				assert.Len(t, recorder.Ended(), len(test.want))
			})
		})
	}
}

func TestShutdownWaitsForAnAsyncSendThatAHandlerMakesMeanwhile(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		h, handler := s.On(cluster.Embedded(t)).New(t), newBlockedHandler(t)
		next := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) })
		storeWithParents(h, traceparent(idA))
		h.Cluster.Fake.Inject(broker.Fault{Request: broker.Send, Delay: 400 * time.Millisecond})
		p := h.Producer()
		h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			defer sendAsync(ctx, t, p, next.Message())
			return handler.handle(ctx, msgs...)
		})
		harness.Next(t, handler.entered)
		time.AfterFunc(100*time.Millisecond, handler.release)
		require.NoError(t, shutDownWithin(h, harness.Patience))
		arrivedOnce(next, "send").Has(t, "r.send_result", "SEND_OK")
	}, harness.Constructor)
}

func TestDrainRacesWithHandlersThatEnd(t *testing.T) {
	eachExportPath(t, func(t *testing.T, s harness.Setup) {
		const goroutines, calls = 4, 50
		h := s.On(cluster.Embedded(t)).New(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		handler := h.Hooks().WrapHandler(func(ctx context.Context, _ ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			trace.SpanFromContext(ctx).AddEvent("working")
			time.Sleep(100 * time.Microsecond)
			trace.SpanFromContext(ctx).SetAttributes(attribute.Bool("done", true))
			return consumer.ConsumeSuccess, nil
		})
		var wg sync.WaitGroup
		for range goroutines {
			wg.Go(func() {
				for range calls {
					_, _ = handler(t.Context(), handMadeMessage())
					_ = h.Hooks().Drain(ctx)
				}
			})
		}
		wg.Wait()
		ids := map[string]bool{}
		for _, span := range h.Named("process orders", goroutines*calls) {
			ids[span.ID()] = true
			assert.NotEqual(t, span.Failure() == "", span.Attrs()["r.consume_result"] == "", "it has a result or was interrupted")
		}
		assert.Len(t, ids, goroutines*calls)
	}, byWrapper)
}
