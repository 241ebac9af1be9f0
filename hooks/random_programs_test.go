package hooks_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

var seeds = flag.Int("seeds", 20, "how many random programs to run on each pipeline")

func TestRandomProgramsSeeTheSameTracedAndUntraced(t *testing.T) {
	const steps = 30
	alone(t, func(t *testing.T) {
		harness.EachSetup(t, func(t *testing.T, s harness.Setup) {
			base := s.On(cluster.Embedded(t)).New(t)
			for i := range *seeds {
				seed := i*len(harness.Pipelines) + slices.Index(harness.Pipelines, s.Pipeline)
				passed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					h := base.With(func(h *harness.Harness) { h.TB = t })
					plain, traced := newRandomProgram(untraced(h), seed), newRandomProgram(h, seed)
					traces := map[string]bool{}
					for range steps {
						want, got := plain.step(), traced.step()
						for i, m := range traced.messages {
							m.detached = m.userMap != nil && strings.Contains(m.GetProperty(mark), "!map")
							plain.messages[i].detached = m.detached
						}
						history := strings.Join(traced.history, "\n")
						require.Equal(t, plain.view(s.Way), traced.view(s.Way), history)
						require.Len(t, got, len(want), history)
						for i := range got {
							checkContext(t, traced, want[i].Properties, got[i].Properties, traces, history)
						}
						for _, msg := range got {
							traces[traceOf(msg.Properties["traceparent"][3:])] = true
						}
					}
				})
				if !passed {
					return
				}
			}
		})
	})
}

// checkContext checks a stored message's context against the one that the user
// put on it, which is what the untraced program stored.
func checkContext(t *testing.T, p *randomProgram, users, got map[string]string, earlierTraces map[string]bool, history string) {
	own, caller := users["traceparent"], harness.IDOf(p.ctx)
	switch {
	case own != "" && caller != "":
		require.Equal(t, own, got["traceparent"], history)
	case own != "":
		require.Contains(t, got["traceparent"], traceOf(own[3:]), history)
	case caller != "":
		require.Contains(t, got["traceparent"], traceOf(caller), history)
	default:
		require.NotEmpty(t, got["traceparent"], history)
		require.NotContains(t, earlierTraces, traceOf(got["traceparent"][3:]), history)
	}
	merged := members(users["baggage"] + "," + baggage.FromContext(p.ctx).String())
	if own == "" {
		require.Equal(t, merged, members(got["baggage"]), history)
	} else {
		require.Subset(t, merged, members(got["baggage"]), history)
		require.Subset(t, members(got["baggage"]), members(users["baggage"]), history)
	}
}

// A randomProgram does the same for one seed, however it is traced.
type randomProgram struct {
	*harness.Harness
	random       *rand.Rand
	producer     rocketmq.Producer
	transactions rocketmq.TransactionProducer
	interceptors []string
	messages     []*programMessage
	userMaps     []map[string]string
	ids          map[string]int // message ids, numbered as they appear
	stored       int
	history      []string // for a failure's report
	seen         []string // in the latest step

	// The latest send.
	ctx        context.Context
	mode       string
	refuse     bool
	calledBack chan struct{}
	// It is unset where the option may detach the message in this send.
	writesAfterTheOption bool
}

type programMessage struct {
	*primitive.Message
	userMap map[string]string // the one of userMaps that it was given, if any
	// detached says that the option has given it a map of its own in place of that one. The client
	// has no way to give a map back, so only a send then sees the two together.
	detached bool
}

var errRefused = errors.New("refused")

func pickOne[T any](p *randomProgram, choices ...T) T { return choices[p.random.IntN(len(choices))] }

func newRandomProgram(h *harness.Harness, seed int) *randomProgram {
	p := &randomProgram{
		Harness: h.With(func(o *harness.Harness) { o.Topic = h.Cluster.Topic(h) }),
		random:  rand.New(rand.NewPCG(uint64(seed), 0)), ids: map[string]int{},
		userMaps: []map[string]string{{}, {"k": "shared"}},
	}
	for range 3 {
		p.messages = append(p.messages, &programMessage{Message: p.Message()})
	}
	available := p.availableInterceptors()
	names := slices.Sorted(maps.Keys(available))
	p.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	p.interceptors = names[:p.random.IntN(4)]
	var opts []producer.Option
	for _, name := range p.interceptors {
		opts = append(opts, producer.WithInterceptor(available[name]))
	}
	position, selector := p.random.IntN(len(opts)+1), pickOne(p, true, false)
	maker := p.Harness
	if p.Way == harness.Option {
		maker, opts = untraced(maker), slices.Insert(opts, position, p.Hooks().ProducerOption())
	}
	if selector {
		opts = append(opts, producer.WithQueueSelector(selectorFunc(func(m *primitive.Message) {
			p.see("selector", m.GetProperty("k"), m.Flag)
			if p.writesAfterTheOption {
				m.WithProperty("selector", p.value())
			}
		})))
	}
	p.log("interceptors", p.interceptors, "ours at", position, "selector", selector)
	p.producer, p.transactions = maker.Producer(opts...), maker.TransactionProducer(harness.Deciding(commit, commit), opts...)
	return p
}

func (p *randomProgram) availableInterceptors() map[string]primitive.Interceptor {
	return map[string]primitive.Interceptor{
		"reads":           before(func(m *primitive.Message) { p.see("interceptor", m.Flag, m.Batch, m.GetProperty("UNIQ_KEY") != "") }),
		"sets a property": before(func(m *primitive.Message) { m.WithProperty("interceptor", p.value()) }),
		"removes one":     before(func(m *primitive.Message) { m.RemoveProperty("k") }),
		"removes the id":  before(func(m *primitive.Message) { m.RemoveProperty("UNIQ_KEY") }),
		"sets the flag":   before(func(m *primitive.Message) { m.Flag++ }),
		"copies the map":  before(func(m *primitive.Message) { m.WithProperties(m.GetProperties()) }),
		"uses goroutines": onAnotherGoroutine,
		"refuses": func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			if p.refuse {
				return errRefused
			}
			return next(ctx, req, reply)
		},
		"copies the message": func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			if p.mode == "sync" { // the other modes ignore a new request
				req = copyOf(req.(*primitive.Message))
			}
			return next(ctx, req, reply)
		},
		"sends twice": func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			if p.mode == "sync" {
				_ = next(ctx, req, reply)
			}
			return next(ctx, req, reply)
		},
		"acts afterwards": func(ctx context.Context, req, reply any, next primitive.Invoker) error {
			err := next(ctx, req, reply)
			if p.mode == "sync" || p.mode == "one-way" && p.writesAfterTheOption {
				req.(*primitive.Message).WithProperty("afterwards", p.value())
			} else if p.mode == "async" && err == nil {
				harness.Next(p, p.calledBack)
			}
			return err
		},
	}
}

func (p *randomProgram) log(what ...any) {
	p.history = append(p.history, strings.TrimSpace(fmt.Sprintln(what...)))
}
func (p *randomProgram) see(what ...any) { p.seen = append(p.seen, fmt.Sprintln(what...)) }

// value returns a text that no other step uses.
func (p *randomProgram) value() string { return fmt.Sprint("v", len(p.history)) }

// step changes or sends a message, and returns what the broker stored.
func (p *randomProgram) step() []broker.Message {
	p.seen = nil
	i, j, k := p.random.IntN(len(p.messages)), p.random.IntN(len(p.messages)), p.random.IntN(len(p.userMaps))
	m, other := p.messages[i], p.messages[j]
	key := pickOne(p, "k", "TAGS", "UNIQ_KEY", "baggage", "traceparent")
	value := cmp.Or(map[string]string{
		"baggage":     "own=" + p.value(),
		"traceparent": traceparent(fmt.Sprintf("%032x-%016x", len(p.history), len(p.history))),
	}[key], p.value())

	action := p.random.IntN(16)
	switch {
	case action == 0:
		p.log("message", i, "takes map", k)
		m.WithProperties(p.userMaps[k])
		m.userMap = p.userMaps[k]
	case action == 1 && !other.detached:
		p.log("message", i, "takes a copy of the properties of message", j)
		m.WithProperties(other.GetProperties())
		m.userMap = nil
	case action == 2:
		p.log("map", k, "sets", key, value)
		p.userMaps[k][key] = value
	case action == 3:
		p.log("map", k, "loses", key)
		delete(p.userMaps[k], key)
	case action == 4 && !m.detached:
		p.log("message", i, "sets", key, value)
		m.WithProperty(key, value)
	case action == 5 && !m.detached:
		p.log("message", i, "loses", key)
		m.RemoveProperty(key)
	case action == 6:
		p.log("message", i, "gets a body to compress")
		m.Body, m.Compress = []byte(strings.Repeat(p.value(), 3000)), false
	case action == 7:
		return p.send(pickOne(p, "sync", "async", "one-way"), i, j)
	default:
		return p.send(pickOne(p, "sync", "sync", "async", "async", "one-way", "transaction"), i)
	}
	return nil
}

func (p *randomProgram) send(mode string, indexes ...int) []broker.Message {
	p.mode, p.ctx, p.calledBack = mode, p.Context(), make(chan struct{})
	p.refuse = p.random.IntN(4) == 0 && slices.Contains(p.interceptors, "refuses")
	withSpan, withMembers, recycle := pickOne(p, true, false), pickOne(p, true, false), pickOne(p, true, false)
	p.log("send", mode, indexes, "span", withSpan, "baggage", withMembers, "recycle", recycle, "refuse", p.refuse)
	if withSpan {
		p.ctx = p.Caller()
	}
	if withMembers {
		p.ctx = withBaggage(p.ctx, p, "caller="+p.value())
	}
	var msgs []*primitive.Message
	for _, i := range indexes {
		m := p.messages[i]
		if m.detached && len(p.interceptors) > 0 { // which would work on the option's map
			m.WithProperties(m.userMap)
		}
		msgs = append(msgs, m.Message)
	}
	first := p.messages[indexes[0]]
	p.writesAfterTheOption = first.userMap == nil || mode == "sync" || mode == "transaction" || len(msgs) > 1

	var err error
	switch mode {
	case "sync":
		var result *primitive.SendResult
		result, err = p.producer.SendSync(p.ctx, msgs...)
		p.see("result", result.Status, result.QueueOffset, p.id(result.MsgID))
	case "one-way":
		err = p.producer.SendOneWay(p.ctx, msgs...)
	case "async":
		var id string
		err = p.producer.SendAsync(p.ctx, func(_ context.Context, result *primitive.SendResult, err error) {
			defer close(p.calledBack)
			if assert.NoError(p, err) {
				id = result.MsgID + " " + first.GetProperty("UNIQ_KEY")
			}
			if recycle {
				*first.Message = primitive.Message{Topic: p.Topic, Body: []byte("recycled")}
				first.userMap = nil
			}
		}, msgs...)
		if err == nil {
			harness.Next(p, p.calledBack)
			resultID, messageID, _ := strings.Cut(id, " ")
			p.see("callback", p.id(resultID), len(msgs) == 1 && resultID == messageID)
		}
	case "transaction":
		_, err = p.transactions.SendMessageInTransaction(p.ctx, first.Message)
		// With these, a later send would be a half message too.
		for _, key := range []string{"TRAN_MSG", "PGROUP", "__transactionId__"} {
			first.RemoveProperty(key)
			for _, m := range p.userMaps {
				delete(m, key)
			}
		}
	}
	p.see("error", err)
	if err != nil {
		return nil
	}
	return p.awaitStored(len(msgs))
}

func (p *randomProgram) awaitStored(batchSize int) (all []broker.Message) {
	from := p.stored
	if p.stored += batchSize; p.mode == "sync" && slices.Contains(p.interceptors, "sends twice") {
		p.stored += batchSize
	}
	harness.Until(p, "the broker to store a message", func() bool {
		all = p.Cluster.Fake.Messages(p.Topic)
		return len(all) >= p.stored
	})
	for _, msg := range all[from:] {
		properties := withoutContext(msg.Properties)
		if _, known := p.ids[properties["UNIQ_KEY"]]; batchSize > 1 && !known {
			delete(properties, "UNIQ_KEY") // tracing gives one to each message of a batch
		}
		delete(properties, "PGROUP")
		delete(properties, "__transactionId__")
		p.see("stored", len(msg.Body), string(msg.Body[:4]), msg.Flag, msg.Header["sysFlag"], p.describe(properties))
	}
	return all[from:]
}

func (p *randomProgram) id(id string) int {
	if _, known := p.ids[id]; id != "" && !known {
		p.ids[id] = len(p.ids) + 1
	}
	return p.ids[id]
}

func (p *randomProgram) describe(properties map[string]string) string {
	properties = maps.Clone(properties)
	if id := properties["UNIQ_KEY"]; id != "" {
		properties["UNIQ_KEY"] = fmt.Sprint(p.id(id))
	}
	return fmt.Sprint(properties)
}

// view returns all that the program can see, less what tracing in this way may change.
func (p *randomProgram) view(way harness.Way) []string {
	visible := func(properties map[string]string) map[string]string {
		if way == harness.Option { // what the user's context has become shows at the next send
			return withoutContext(properties)
		}
		return properties
	}
	for k, m := range p.userMaps {
		p.see("map", k, p.describe(visible(m)))
	}
	for i, m := range p.messages {
		properties := visible(m.GetProperties())
		if m.detached {
			properties = nil
		}
		p.see("message", i, m.Topic == p.Topic, len(m.Body), m.Flag, m.Compress, len(m.CompressedBody), m.TransactionId != "", p.describe(properties))
	}
	return p.seen
}
