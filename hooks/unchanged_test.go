package hooks_test

import (
	"context"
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
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// A diary is all that a program saw, without what differs between any two runs.
type diary struct {
	*harness.Harness
	mu    sync.Mutex
	lines []string
}

func (d *diary) note(what ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, strings.NewReplacer(d.Topic, "TOPIC", d.Group, "GROUP").Replace(fmt.Sprintln(what...)))
}

// noteMessage leaves out the two properties that tracing may add on the wire.
func (d *diary) noteMessage(where string, msg *primitive.Message) {
	properties := msg.GetProperties()
	if where != "caller" {
		delete(properties, "traceparent")
		delete(properties, "UNIQ_KEY")
	} else if d.Way == harness.Option && properties["TRAN_MSG"]+properties["TTL"] != "" {
		delete(properties, "traceparent") // the client needs it after the option returns
	}
	d.note(where, msg.Topic, len(msg.Body), msg.Flag, msg.Compress, properties["k"], slices.Sorted(maps.Keys(properties)))
}

func (d *diary) noteResult(result *primitive.SendResult, err error) {
	if result == nil {
		d.note("no result", err)
		return
	}
	d.note("result", result.Status, result.MsgID != "", strings.Count(result.OffsetMsgID, ","), result.MessageQueue, err != nil)
}

// consume notes deliveries until there were n, giving each the result of handler.
func (d *diary) consume(n int32, handler harness.Handler, opts ...consumer.Option) {
	var count atomic.Int32
	d.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		defer count.Add(int32(len(msgs)))
		for _, msg := range msgs {
			d.noteMessage(fmt.Sprint("handler ", len(msgs), msg.ReconsumeTimes, msg.QueueOffset), &msg.Message)
		}
		return handler(ctx, msgs...)
	}, opts...)
	harness.Until(d, "deliveries", func() bool { return count.Load() >= n })
}

func (d *diary) messages(n int) (msgs []*primitive.Message) {
	for i := range n {
		msgs = append(msgs, d.Message("k", fmt.Sprint("v", i), "TAGS", "t"))
		msgs[i].Flag = int32(i + 1)
	}
	return msgs
}

// sendAll sends msgs in each mode, one after the other.
func (d *diary) sendAll(build func() []*primitive.Message, opts ...producer.Option) {
	p := d.Producer(opts...)
	for _, send := range []func([]*primitive.Message){
		func(msgs []*primitive.Message) { d.noteResult(p.SendSync(d.Context(), msgs...)) },
		func(msgs []*primitive.Message) {
			call := harness.Next(d, sendAsync(d.Context(), d, p, msgs...))
			d.noteResult(call.result, nil)
			d.note("callback", call.err != nil, harness.IDOf(call.ctx))
		},
		func(msgs []*primitive.Message) { d.note("one-way", p.SendOneWay(d.Context(), msgs...)) },
	} {
		msgs := build()
		send(msgs)
		for _, msg := range msgs {
			d.noteMessage("caller", msg)
		}
	}
}

var accept = harness.Returning(consumer.ConsumeSuccess)

var programs = map[string]func(*diary){
	"single": func(d *diary) {
		d.sendAll(func() []*primitive.Message { return d.messages(1) })
		d.consume(3, accept)
	},
	"batch": func(d *diary) {
		d.sendAll(func() []*primitive.Message { return d.messages(2) })
		d.consume(6, accept)
	},
	"compressed, in a namespace": func(d *diary) {
		d.Cluster.CreateTopic(d, "ns%"+d.Topic, 1)
		d.sendAll(func() []*primitive.Message {
			return []*primitive.Message{primitive.NewMessage(d.Topic, make([]byte, 5000))}
		}, producer.WithNamespace("ns"))
		d.consume(3, accept, consumer.WithNamespace("ns"))
	},
	"refused": func(d *diary) {
		d.sendAll(func() []*primitive.Message { return []*primitive.Message{d.Message("k", strings.Repeat("v", 33_000))} })
	},
	"another interceptor": func(d *diary) {
		d.sendAll(func() []*primitive.Message { return d.messages(1) },
			producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
				req.(*primitive.Message).WithProperty("theirs", "1")
				return next(ctx, req, reply)
			}))
		d.consume(3, accept)
	},
	"delayed, retried and dead-lettered": func(d *diary) {
		d.noteResult(d.Producer().SendSync(d.Context(), d.Message().WithDelayTimeLevel(1)))
		d.consume(2, failing(9), consumer.WithMaxReconsumeTimes(1))
		d.noteMessage("dead", &harness.Next(d, deadLetters(d.Harness).Consume()).Message)
	},
	"orderly": func(d *diary) {
		d.noteResult(d.Producer().SendSync(d.Context(), d.messages(4)...))
		d.consume(4, accept, consumer.WithConsumerOrder(true), consumer.WithConsumeMessageBatchMaxSize(2))
	},
	"broadcast": func(d *diary) {
		d.noteResult(d.Producer().SendSync(d.Context(), d.messages(2)...))
		d.consume(2, failing(1), consumer.WithConsumerModel(consumer.BroadCasting))
	},
	"transaction": func(d *diary) {
		var checked sync.Once
		msg := d.Message()
		result, err := d.TransactionProducer(harness.Listener{
			Execute: func(m *primitive.Message) primitive.LocalTransactionState {
				d.noteMessage("execute", m)
				return harness.Undecided
			},
			Check: func(m *primitive.MessageExt) primitive.LocalTransactionState {
				checked.Do(func() { d.noteMessage("check", &m.Message) })
				return commit
			},
		}).SendMessageInTransaction(d.Context(), msg)
		d.noteResult(result.SendResult, err)
		d.note(result.State, msg.TransactionId == result.MsgID)
		d.noteMessage("caller", msg)
		d.noteMessage("consumer", &harness.Next(d, d.Consume()).Message)
	},
	"request": func(d *diary) {
		answer(d.Harness)
		p, msg := d.Producer(), d.Message()
		replies := requestAsync(d.Context(), d, p, harness.Patience, msg)
		for range 2 { // the client calls back twice
			d.noteMessage("reply", harness.Next(d, replies))
		}
		d.noteMessage("caller", msg)
		if d.Way == harness.Option { // which refuses Request
			p = untraced(d.Harness).Producer()
		}
		reply, err := p.Request(d.Context(), harness.Patience, d.Message())
		require.NoError(d, err)
		d.noteMessage("reply", reply)
		d.note(d.Send(d.Context(), p, d.Message()).QueueOffset, "requests were stored", len(replies))
	},
	"pull": func(d *diary) {
		queue := queueOf(d.Harness, d.Send(d.Context(), d.Producer(), d.Message()))
		c := d.Pull(consumer.WithMaxReconsumeTimes(1))
		for _, result := range []consumer.ConsumeResult{consumer.ConsumeRetryLater, consumer.ConsumeSuccess} {
			request := poll(d.Context(), d, c)
			d.noteMessage("poll", &request.GetMsgList()[0].Message)
			c.ACK(d.Context(), request, result)
		}
		c.ACK(d.Context(), nil, consumer.ConsumeSuccess)
		pulled, err := c.PullFrom(d.Context(), queue, 0, 8)
		d.note(pulled.Status, pulled.NextBeginOffset, len(pulled.GetMessageExts()), err)
		d.note(c.PullFrom(d.Context(), queue, -1, 8))
	},
}

func TestTracingChangesNothingThatAProgramSees(t *testing.T) {
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			diaries := map[harness.Way][]string{}
			t.Cleanup(func() {
				require.NotEmpty(t, diaries[harness.Untraced])
				assert.Equal(t, diaries[harness.Untraced], diaries[harness.Option], "with the option")
				assert.Equal(t, diaries[harness.Untraced], diaries[harness.Constructor], "with the constructors")
			})
			for _, way := range []harness.Way{harness.Untraced, harness.Option, harness.Constructor} {
				t.Run(string(way), func(t *testing.T) {
					t.Parallel()
					d := &diary{Harness: harness.New(t, way)}
					program(d)
					assert.Equal(t, way != harness.Untraced, len(d.Exported()) > 0)
					d.mu.Lock()
					defer d.mu.Unlock()
					mu.Lock()
					defer mu.Unlock()
					diaries[way] = slices.Sorted(slices.Values(d.lines))
				})
			}
		})
	}
}

func TestASendWithoutASpanGoesOutOnce(t *testing.T) {
	for name, opts := range map[string][]otelmq.Option{
		"unsampled":      {otelmq.WithSampler(sdktrace.NeverSample())},
		"filtered":       {otelmq.WithHooks(hooks.WithFilter(func(*primitive.Message) bool { return false }))},
		"after shutdown": nil,
		"trace topic":    nil,
	} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				r := harness.On(t, cluster.Embedded(t), way, opts...)
				switch name {
				case "after shutdown":
					require.NoError(t, r.Tel.Shutdown(t.Context()))
				case "trace topic":
					r.Topic = "RMQ_SYS_TRACE_TOPIC"
				}
				msg := r.Message()
				result := r.Send(t.Context(), r.Producer(), msg)
				assert.Equal(t, primitive.SendOK, result.Status)
				assert.Equal(t, msg.GetProperty("UNIQ_KEY"), result.MsgID)
				assert.Equal(t, 1, r.Cluster.Fake.Requests(broker.Send, r.Topic))
			})
		})
	}
}

func TestCallbacksThatSendAgainDuringShutdown(t *testing.T) {
	const sends = 1000
	type key struct{}
	harness.Each(t, func(t *testing.T, way harness.Way) {
		r := harness.On(t, cluster.Embedded(t), way)
		refusing := r.With(func(o *harness.Harness) { o.Topic = r.Cluster.Topic(t) })
		r.Cluster.Fake.Inject(broker.Fault{Request: broker.Send, Topic: refusing.Topic, Code: 13})
		p, ctx := r.Producer(), context.WithValue(t.Context(), key{}, "mine")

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
			send([]*harness.Harness{r, refusing}[i%2], true)
			if i == sends*3/4 {
				_ = r.Tel.Shutdown(t.Context()) // fails if a span ends meanwhile
			}
		}
		harness.Until(t, "every callback", func() bool { return callbacks.Load() == 2*sends })
		assert.EqualValues(t, sends, refusals.Load())
		harness.Until(t, "every span", func() bool { return r.Tel.Stats().Ended >= 2*sends })
		stats := r.Tel.Stats()
		assert.Equal(t, otelmq.Stats{Ended: 2 * sends, Exported: uint64(len(r.Collector.Spans())), Dropped: stats.Dropped}, stats)
	})
}
