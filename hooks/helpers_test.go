package hooks_test

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	otelpropagation "go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// Two contexts that a message may carry, as harness.IDOf spells them.
const (
	idA = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331"
	idB = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7"
)

func traceparent(id string) string { return "00-" + id + "-01" }

// carried returns the context on a message, as harness.IDOf spells it.
func carried(msg *primitive.Message) string {
	value := msg.GetProperty("traceparent")
	return strings.TrimPrefix(value[:max(0, len(value)-3)], "00-")
}

func withBaggage(ctx context.Context, t testing.TB, members string) context.Context {
	bag, err := baggage.Parse(members)
	require.NoError(t, err)
	return baggage.ContextWithBaggage(ctx, bag)
}

// withSendFault returns a harness whose broker treats every send as fault says.
func withSendFault(t *testing.T, s harness.Setup, fault broker.Fault) *harness.Harness {
	h := s.On(cluster.Embedded(t)).New(t)
	fault.Request = broker.Send
	h.Cluster.Fake.Inject(fault)
	return h
}

func untraced(h *harness.Harness) *harness.Harness {
	return h.With(func(h *harness.Harness) { h.Way = harness.Untraced })
}

// deadLetters returns a harness for another group that reads h's dead letters.
func deadLetters(h *harness.Harness) *harness.Harness {
	return h.With(func(o *harness.Harness) { o.Topic, o.Group = "%DLQ%"+h.Group, h.Cluster.Group(h) })
}

type callbackCall struct {
	ctx    context.Context
	result *primitive.SendResult
	err    error
}

// sendAsync returns the callback's calls. The test's end waits for the first, and
// does not cancel the send, either of which would crash the client's v2.1.2.
func sendAsync(ctx context.Context, t testing.TB, p rocketmq.Producer, msgs ...*primitive.Message) <-chan callbackCall {
	t.Helper()
	calls := make(chan callbackCall, 4)
	var answered atomic.Bool
	require.NoError(t, p.SendAsync(context.WithoutCancel(ctx), func(ctx context.Context, result *primitive.SendResult, err error) {
		answered.Store(true)
		calls <- callbackCall{ctx, result, err}
	}, msgs...))
	t.Cleanup(func() { harness.Until(t, "the callback", answered.Load) })
	return calls
}

// sendModes send, and return once the broker has the messages, if they can tell.
var sendModes = map[string]func(context.Context, *harness.Harness, rocketmq.Producer, ...*primitive.Message){
	"sync": func(ctx context.Context, h *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		h.Send(ctx, p, msgs...)
	},
	"async": func(ctx context.Context, h *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		require.NoError(h, harness.Next(h, sendAsync(ctx, h, p, msgs...)).err)
	},
	"one-way": func(ctx context.Context, h *harness.Harness, p rocketmq.Producer, msgs ...*primitive.Message) {
		require.NoError(h, p.SendOneWay(ctx, msgs...))
	},
}

// A sendFunc sends with a producer in one of the modes.
type sendFunc func(context.Context, rocketmq.Producer, ...*primitive.Message)

// eachMode runs test for every send mode, way of tracing and pipeline.
func eachMode(t *testing.T, test func(h *harness.Harness, mode string, send sendFunc)) {
	t.Parallel()
	for mode, send := range sendModes {
		t.Run(mode, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, s harness.Setup) {
				h := s.New(t)
				test(h, mode, func(ctx context.Context, p rocketmq.Producer, msgs ...*primitive.Message) { send(ctx, h, p, msgs...) })
			})
		})
	}
}

// eachSendMode is eachMode with a plain producer.
func eachSendMode(t *testing.T, test func(h *harness.Harness, send func(context.Context, ...*primitive.Message))) {
	eachMode(t, func(h *harness.Harness, _ string, send sendFunc) {
		p := h.Producer()
		test(h, func(ctx context.Context, msgs ...*primitive.Message) { send(ctx, p, msgs...) })
	})
}

// leavesContext reports whether a send's context stays on the caller's message.
func leavesContext(h *harness.Harness, mode string) bool {
	return h.Way == harness.Option && mode == "async"
}

// mark is the property by which a later send knows a context that the option left.
const mark = "OTEL_SENT"

// withoutContext returns properties without all that tracing adds.
func withoutContext(properties map[string]string) map[string]string {
	properties = maps.Clone(properties)
	maps.DeleteFunc(properties, func(key, _ string) bool { return key == "traceparent" || key == "baggage" || key == mark })
	return properties
}

// assertOnlyTheID asserts that msg has no context. The option may leave its mark.
func assertOnlyTheID(h *harness.Harness, msg *primitive.Message) {
	h.Helper()
	properties := msg.GetProperties()
	if h.Way == harness.Option {
		delete(properties, mark)
	}
	assert.Equal(h, []string{"UNIQ_KEY"}, slices.Collect(maps.Keys(properties)))
}

// startReplier starts a consumer that replies to each request, and passes on other messages.
func startReplier(h *harness.Harness) <-chan *primitive.MessageExt {
	replier, others := h.Producer(), make(chan *primitive.MessageExt, 4)
	h.Push(func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if msgs[0].GetProperty("CORRELATION_ID") == "" {
			others <- msgs[0]
			return consumer.ConsumeSuccess, nil
		}
		reply, err := consumer.CreateReplyMessage(msgs[0], nil)
		require.NoError(h, err)
		reply.Body = []byte("reply")
		// The broker refuses a reply until the requester's first heartbeat.
		for _, err = replier.SendSync(ctx, reply); err != nil && h.Context().Err() == nil; _, err = replier.SendSync(ctx, reply) {
			time.Sleep(100 * time.Millisecond)
		}
		return consumer.ConsumeSuccess, nil
	})
	return others
}

// afterShutdown returns what the group's next consumer gets. That one takes every queue,
// because a broker may list a consumer for two minutes after its Shutdown.
func afterShutdown(h *harness.Harness) harness.Delivery {
	h.Helper()
	everyQueue := func(_, _ string, queues []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
		return queues
	}
	return harness.Next(h, untraced(h).Consume(consumer.WithStrategy(everyQueue)))
}

func poll(ctx context.Context, t testing.TB, c rocketmq.PullConsumer) *consumer.ConsumeRequest {
	t.Helper()
	request, err := c.Poll(ctx, harness.Patience)
	require.NoError(t, err)
	return request
}

func queueOf(h *harness.Harness, result *primitive.SendResult) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: h.Topic, BrokerName: result.MessageQueue.BrokerName}
}

// byID indexes spans by their message's id.
func byID(spans []harness.Span) map[string]harness.Span {
	index := map[string]harness.Span{}
	for _, s := range spans {
		index[s.Attr("messaging.message.id")] = s
	}
	return index
}

// alone runs a test that keeps the processor busy while no other runs. The
// client's v2.1.2 ends the process if an async send's answer takes three seconds.
func alone(t *testing.T, test func(*testing.T)) { t.Run("alone", test) }

// stored is consumed, less what a consumer adds. It starts none on an embedded
// broker, because each leaves dozens of goroutines behind.
func stored(h *harness.Harness, n int) (msgs []*primitive.MessageExt) {
	h.Helper()
	if h.Cluster.Fake == nil {
		return consumed(h, n)
	}
	harness.Until(h, "stored messages", func() bool { return len(h.Cluster.Fake.Messages(h.Topic)) >= n })
	for i, m := range h.Cluster.Fake.Messages(h.Topic)[:n] {
		msg := &primitive.MessageExt{MsgId: m.Properties["UNIQ_KEY"], QueueOffset: int64(i)}
		msg.Topic, msg.Body, msg.Flag = h.Topic, m.Body, m.Flag
		msg.WithProperties(m.Properties)
		msgs = append(msgs, msg)
	}
	return msgs
}

// consumed returns the first n messages of h's topic, in their queue's order.
func consumed(h *harness.Harness, n int) []*primitive.MessageExt {
	h.Helper()
	deliveries := untraced(h).With(func(o *harness.Harness) { o.Group = cluster.Name("reader") }).Consume()
	msgs := make([]*primitive.MessageExt, n)
	for i := range msgs {
		msgs[i] = harness.Next(h, deliveries).MessageExt
	}
	slices.SortFunc(msgs, func(a, b *primitive.MessageExt) int { return int(a.QueueOffset - b.QueueOffset) })
	return msgs
}

// under returns a context with the span id, as a caller's would be.
func under(ctx context.Context, id string) context.Context {
	return otelpropagation.TraceContext{}.Extract(ctx, otelpropagation.MapCarrier{"traceparent": traceparent(id)})
}

// fieldsOf returns a message's own map and lock, which are private.
func fieldsOf(msg *primitive.Message) (map[string]string, *sync.RWMutex) {
	field := func(name string) unsafe.Pointer {
		return reflect.ValueOf(msg).Elem().FieldByName(name).Addr().UnsafePointer()
	}
	return *(*map[string]string)(field("properties")), (*sync.RWMutex)(field("mutex"))
}

// traceOf returns the trace id in an id that harness.IDOf spelled.
func traceOf(id string) string {
	traceID, _, _ := strings.Cut(id, "-")
	return traceID
}

// members returns a baggage property's members, sorted.
func members(value string) []string {
	return slices.Sorted(strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }))
}

// before returns an interceptor that calls do, and then goes on.
func before(do func(*primitive.Message)) primitive.Interceptor {
	return func(ctx context.Context, req, reply any, next primitive.Invoker) error {
		do(req.(*primitive.Message))
		return next(ctx, req, reply)
	}
}

// onAnotherGoroutine is an interceptor such as one that enforces a time-out.
func onAnotherGoroutine(ctx context.Context, req, reply any, next primitive.Invoker) error {
	done := make(chan error)
	go func() { done <- next(ctx, req, reply) }()
	return <-done
}

// A selectorFunc is a queue selector that is called, and then picks the first queue.
type selectorFunc func(*primitive.Message)

func (f selectorFunc) Select(msg *primitive.Message, queues []*primitive.MessageQueue, _ string) *primitive.MessageQueue {
	f(msg)
	return queues[0]
}

// A samplerFunc is a sampler that is called, and then samples.
type samplerFunc func(sdktrace.SamplingParameters)

func (samplerFunc) Description() string { return "a function" }

func (f samplerFunc) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	f(p)
	return sdktrace.AlwaysSample().ShouldSample(p)
}

// producerBehind starts a producer whose interceptors come before ours.
func producerBehind(h *harness.Harness, interceptors ...primitive.Interceptor) rocketmq.Producer {
	if h.Way == harness.Option {
		return untraced(h).Producer(producer.WithInterceptor(interceptors...), h.Hooks().ProducerOption())
	}
	return h.Producer(producer.WithInterceptor(interceptors...))
}
