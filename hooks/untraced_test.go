package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A transcript is all that a program saw, without what differs between any two runs.
type transcript struct {
	*harness.Harness
	mu    sync.Mutex
	lines []string
}

func (tr *transcript) note(what ...any) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.lines = append(tr.lines, strings.NewReplacer(tr.Topic, "TOPIC", tr.Group, "GROUP").Replace(fmt.Sprintln(what...)))
}

// noteMessage leaves out the properties that tracing may add on the wire.
func (tr *transcript) noteMessage(where string, msg *primitive.Message) {
	properties := msg.GetProperties()
	if !strings.HasPrefix(where, "caller") {
		properties = withoutContext(properties)
		delete(properties, "UNIQ_KEY")
	} else if tr.Way == harness.Option && (where == "caller, async" || properties["TRAN_MSG"]+properties["TTL"] != "") {
		properties = withoutContext(properties) // the option leaves it on these
	}
	tr.note(where, msg.Topic, len(msg.Body), msg.Flag, msg.Compress, properties["k"], slices.Sorted(maps.Keys(properties)))
}

func (tr *transcript) noteResult(result *primitive.SendResult, err error) {
	if result == nil {
		tr.note("no result", err)
		return
	}
	tr.note("result", result.Status, result.MsgID != "", strings.Count(result.OffsetMsgID, ","), result.MessageQueue, err != nil)
}

// consume notes deliveries until there were n, giving each the result of handler.
func (tr *transcript) consume(n int32, handler harness.Handler, opts ...consumer.Option) {
	var count atomic.Int32
	tr.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		defer count.Add(int32(len(msgs)))
		for _, msg := range msgs {
			tr.noteMessage(fmt.Sprint("handler ", len(msgs), msg.ReconsumeTimes, msg.QueueOffset), &msg.Message)
		}
		return handler(ctx, msgs...)
	}, opts...)
	harness.Until(tr, "deliveries", func() bool { return count.Load() >= n })
}

func (tr *transcript) messages(n int) (msgs []*primitive.Message) {
	for i := range n {
		msgs = append(msgs, tr.Message("k", fmt.Sprint("v", i), "TAGS", "t"))
		msgs[i].Flag = int32(i + 1)
	}
	return msgs
}

// sendAll sends msgs in each mode, one after the other.
func (tr *transcript) sendAll(build func() []*primitive.Message, opts ...producer.Option) {
	p := tr.Producer(opts...)
	for i, send := range []func([]*primitive.Message){
		func(msgs []*primitive.Message) { tr.noteResult(p.SendSync(tr.Context(), msgs...)) },
		func(msgs []*primitive.Message) {
			call := harness.Next(tr, sendAsync(tr.Context(), tr, p, msgs...))
			tr.noteResult(call.result, nil)
			tr.note("callback", call.err != nil, harness.IDOf(call.ctx))
		},
		func(msgs []*primitive.Message) { tr.note("one-way", p.SendOneWay(tr.Context(), msgs...)) },
	} {
		msgs := build()
		send(msgs)
		for _, msg := range msgs {
			tr.noteMessage("caller, "+[]string{"sync", "async", "one-way"}[i], msg)
		}
	}
}

var accept = harness.Returning(consumer.ConsumeSuccess)

var programs = map[string]func(*transcript){
	"single": func(tr *transcript) {
		tr.sendAll(func() []*primitive.Message { return tr.messages(1) })
		tr.consume(3, accept)
	},
	"batch": func(tr *transcript) {
		tr.sendAll(func() []*primitive.Message { return tr.messages(2) })
		tr.consume(6, accept)
	},
	"compressed, in a namespace": func(tr *transcript) {
		tr.Cluster.CreateTopic(tr, "ns%"+tr.Topic, 1)
		tr.sendAll(func() []*primitive.Message {
			return []*primitive.Message{primitive.NewMessage(tr.Topic, make([]byte, 5000))}
		}, producer.WithNamespace("ns"))
		tr.consume(3, accept, consumer.WithNamespace("ns"))
	},
	"a batch, in a namespace": func(tr *transcript) {
		tr.Cluster.CreateTopic(tr, "ns%"+tr.Topic, 1)
		tr.sendAll(func() []*primitive.Message { return tr.messages(2) }, producer.WithNamespace("ns"))
		tr.consume(6, accept, consumer.WithNamespace("ns"))
	},
	"refused": func(tr *transcript) {
		tr.sendAll(func() []*primitive.Message { return []*primitive.Message{tr.Message("k", strings.Repeat("v", 33_000))} })
	},
	"another interceptor": func(tr *transcript) {
		tr.sendAll(func() []*primitive.Message { return tr.messages(1) },
			producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
				req.(*primitive.Message).WithProperty("theirs", "1")
				return next(ctx, req, reply)
			}))
		tr.consume(3, accept)
	},
	"delayed, retried and dead-lettered": func(tr *transcript) {
		tr.noteResult(tr.Producer().SendSync(tr.Context(), tr.Message().WithDelayTimeLevel(1)))
		tr.consume(2, failing(9), consumer.WithMaxReconsumeTimes(1))
		tr.noteMessage("dead", &harness.Next(tr, deadLetters(tr.Harness).Consume()).Message)
	},
	"a handler that uses its span": func(tr *transcript) {
		uses := []func(trace.Span){
			func(s trace.Span) { s.SetName("renamed") },
			func(s trace.Span) { s.SetStatus(codes.Ok, "") },
			func(s trace.Span) { s.SetStatus(codes.Error, "") },
			func(s trace.Span) { s.RecordError(errors.New("recorded")) },
			func(s trace.Span) { s.AddEvent("reserved", trace.WithAttributes(attribute.Int("items", 2))) },
			func(s trace.Span) { s.AddLink(trace.LinkFromContext(under(tr.Context(), idA))) },
			func(s trace.Span) {
				_, child := s.TracerProvider().Tracer("test").Start(trace.ContextWithSpan(tr.Context(), s), "child")
				child.End()
			},
		}
		tr.noteResult(tr.Producer().SendSync(tr.Context(), tr.messages(len(uses))...))
		tr.consume(int32(len(uses)), func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			span := trace.SpanFromContext(ctx)
			span.SetAttributes(attribute.Int64("use", msgs[0].QueueOffset))
			uses[msgs[0].QueueOffset](span)
			return consumer.ConsumeRetryLater, errors.New("returned")
		}, consumer.WithMaxReconsumeTimes(0))
	},
	"orderly": func(tr *transcript) {
		tr.noteResult(tr.Producer().SendSync(tr.Context(), tr.messages(4)...))
		tr.consume(4, accept, consumer.WithConsumerOrder(true), consumer.WithConsumeMessageBatchMaxSize(2))
	},
	"broadcast": func(tr *transcript) {
		tr.noteResult(tr.Producer().SendSync(tr.Context(), tr.messages(2)...))
		tr.consume(2, failing(1), consumer.WithConsumerModel(consumer.BroadCasting))
	},
	"transaction": func(tr *transcript) {
		var checked sync.Once
		msg := tr.Message()
		result, err := tr.TransactionProducer(harness.Listener{
			Execute: func(m *primitive.Message) primitive.LocalTransactionState {
				tr.noteMessage("execute", m)
				return harness.Undecided
			},
			Check: func(m *primitive.MessageExt) primitive.LocalTransactionState {
				checked.Do(func() { tr.noteMessage("check", &m.Message) })
				return commit
			},
		}).SendMessageInTransaction(tr.Context(), msg)
		tr.noteResult(result.SendResult, err)
		tr.note(result.State, msg.TransactionId == result.MsgID)
		tr.noteMessage("caller", msg)
		tr.noteMessage("consumer", &harness.Next(tr, tr.Consume()).Message)
	},
	"request": func(tr *transcript) {
		others := startReplier(tr.Harness)
		p, msg := tr.Producer(), tr.Message()
		replies := requestAsync(tr.Context(), tr, p, harness.Patience, msg)
		for range 2 { // the client calls back twice
			tr.noteMessage("reply", harness.Next(tr, replies))
		}
		tr.noteMessage("caller", msg)
		if tr.Way == harness.Option { // which refuses Request
			p = untraced(tr.Harness).Producer()
		}
		reply, err := p.Request(tr.Context(), harness.Patience, tr.Message())
		require.NoError(tr, err)
		tr.noteMessage("reply", reply)
		tr.Send(tr.Context(), p, tr.Message())
		tr.note(harness.Next(tr, others).QueueOffset, "requests were stored", len(replies))
	},
	"pull": func(tr *transcript) {
		queue := queueOf(tr.Harness, tr.Send(tr.Context(), tr.Producer(), tr.Message()))
		c := tr.Pull(consumer.WithMaxReconsumeTimes(1))
		for _, result := range []consumer.ConsumeResult{consumer.ConsumeRetryLater, consumer.ConsumeSuccess} {
			request := poll(tr.Context(), tr, c)
			tr.noteMessage("poll", &request.GetMsgList()[0].Message)
			c.ACK(tr.Context(), request, result)
		}
		c.ACK(tr.Context(), nil, consumer.ConsumeSuccess)
		pulled, err := c.PullFrom(tr.Context(), queue, 0, 8)
		tr.note(pulled.Status, pulled.NextBeginOffset, len(pulled.GetMessageExts()), err)
		tr.note(c.PullFrom(tr.Context(), queue, -1, 8))
	},
}

func TestTracingChangesNothingThatAProgramSees(t *testing.T) {
	t.Parallel()
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			transcripts := map[harness.Way][]string{}
			t.Cleanup(func() {
				require.NotEmpty(t, transcripts[harness.Untraced])
				assert.Equal(t, transcripts[harness.Untraced], transcripts[harness.Option], "with the option")
				assert.Equal(t, transcripts[harness.Untraced], transcripts[harness.Constructor], "with the constructors")
			})
			for _, way := range []harness.Way{harness.Untraced, harness.Option, harness.Constructor} {
				t.Run(string(way), func(t *testing.T) {
					t.Parallel()
					tr := &transcript{Harness: harness.New(t, way)}
					program(tr)
					assert.Equal(t, way != harness.Untraced, len(tr.Exported()) > 0)
					tr.mu.Lock()
					defer tr.mu.Unlock()
					mu.Lock()
					defer mu.Unlock()
					transcripts[way] = slices.Sorted(slices.Values(tr.lines))
				})
			}
		})
	}
}

func TestASendWithoutASpanGoesOutOnce(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"unsampled", "filtered", "after shutdown", "trace topic"} {
		t.Run(name, func(t *testing.T) {
			harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
				if name == "unsampled" {
					s.Sampler = sdktrace.NeverSample()
				}
				h := s.On(cluster.Embedded(t)).New(t, hooks.WithFilter(func(*primitive.Message) bool { return name != "filtered" }))
				switch name {
				case "after shutdown":
					require.NoError(t, h.Shutdown(t.Context()))
				case "trace topic":
					h.Topic = "RMQ_SYS_TRACE_TOPIC"
				}
				msg := h.Message()
				result := h.Send(t.Context(), h.Producer(), msg)
				assert.Equal(t, primitive.SendOK, result.Status)
				assert.Equal(t, msg.GetProperty("UNIQ_KEY"), result.MsgID)
				assert.Equal(t, 1, h.Cluster.Fake.Requests(broker.Send, h.Topic))
			})
		})
	}
}

func TestCallbacksThatSendAgainDuringShutdown(t *testing.T) {
	const sends = 1000
	type key struct{}
	alone(t, func(t *testing.T) {
		harness.Each(t, func(t *testing.T, way harness.Way) {
			h := harness.On(t, cluster.Embedded(t), way)
			refusing := h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(t) })
			h.Cluster.Fake.Inject(broker.Fault{Request: broker.Send, Topic: refusing.Topic, Code: 13})
			p, ctx := h.Producer(), context.WithValue(t.Context(), key{}, "mine")

			// v2.1.2 crashes if an answer takes three seconds, so only some are in flight.
			inFlight := make(chan struct{}, 50)
			var callbacks, refusals atomic.Int32
			var send func(on *harness.Harness, again bool)
			send = func(on *harness.Harness, again bool) {
				assert.NoError(t, p.SendAsync(ctx, func(ctx context.Context, _ *primitive.SendResult, err error) {
					assert.Equal(t, "mine", ctx.Value(key{}))
					if err != nil && assert.ErrorContains(t, err, "CODE: 13") {
						refusals.Add(1)
					}
					if again {
						send(on, false)
					} else {
						<-inFlight
					}
					callbacks.Add(1)
				}, on.Message()))
			}
			for i := range sends {
				inFlight <- struct{}{}
				send([]*harness.Harness{h, refusing}[i%2], true)
				if i == sends*3/4 {
					_ = h.Tel.Shutdown(t.Context()) // fails if a span ends meanwhile
				}
			}
			harness.Until(t, "every callback", func() bool { return callbacks.Load() == 2*sends })
			assert.EqualValues(t, sends, refusals.Load())
			harness.Until(t, "every span", func() bool { return h.Tel.Stats().Ended >= 2*sends })
			stats := h.Tel.Stats()
			assert.Equal(t, otelmq.Stats{Ended: 2 * sends, Exported: uint64(len(h.Collector.Spans())), Dropped: stats.Dropped}, stats)
		})
	})
}
