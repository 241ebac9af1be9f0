package hooks

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/dedupe"
	"github.com/rocketmqotel/rocketmq-otel/internal/isolate"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// maxTemplates bounds a client's cache, which starts again when it is full.
const maxTemplates = 1 << 14

// A client is one producer or consumer, as the hooks know it.
type client struct {
	*Hooks
	clientcompat.Settings
	// scope is that within which a consumed message is a duplicate.
	scope dedupe.Key
	// state is a push consumer's.
	state clientcompat.ConsumerState
	// callsUserCode says that a producer may show our copy of a message to code that keeps it.
	callsUserCode bool

	latest        [operation.KindCount]atomic.Pointer[template]
	templates     [operation.KindCount]sync.Map // topic to *template
	templateCount atomic.Int32
}

var privateScopes atomic.Uint64

func (h *Hooks) newClient(settings clientcompat.Settings) *client {
	c := &client{Hooks: h, Settings: settings}
	// Each broadcast consumer is meant to get every message, and one that we cannot read may be one.
	if c.Broadcast || !c.KnowsRetries {
		c.scope = dedupe.Key(privateScopes.Add(1))
	}
	c.scope = c.scope.With(strings.Join(c.NameServers, ";")).With(c.Namespace).With(c.Group)
	warnOfBuiltInTrace(settings)
	return c
}

var warned sync.Map // by Settings.BuiltInTrace

func warnOfBuiltInTrace(c clientcompat.Settings) {
	if c.BuiltInTrace == 0 {
		return
	}
	if _, already := warned.LoadOrStore(c.BuiltInTrace, true); !already {
		// Not on this goroutine: the handler may well send through this client.
		go report.Handle(fmt.Errorf("rocketmq-otel: the client of group %q also has WithTrace, which breaks async, one-way "+
			"and request sends and doubles trace records; remove it, and give its config to otelmq.WithTraceTopic", c.Group))
	}
}

// A template is built once for each kind of operation and topic.
type template struct {
	*operation.Template
	client       *client
	startOptions []trace.SpanStartOption // the kind, and then the labels
	scope        dedupe.Key
	series       series
}

// template takes the topic without its namespace.
func (c *client) template(kind operation.Kind, topic string) *template {
	if t := c.latest[kind].Load(); t != nil && t.Topic == topic {
		return t
	}
	cached, ok := c.templates[kind].Load(topic)
	if !ok {
		if c.templateCount.Add(1) > maxTemplates {
			c.templateCount.Store(0)
			for i := range c.templates {
				c.templates[i].Clear()
			}
		}
		t := operation.NewTemplate(kind, &c.Settings, topic)
		options := []trace.SpanStartOption{trace.WithSpanKind(t.SpanKind), trace.WithAttributes(t.Labels...)}
		cached, _ = c.templates[kind].LoadOrStore(topic, &template{Template: t, client: c, startOptions: options, scope: c.scope.With(topic)})
	}
	c.latest[kind].Store(cached.(*template))
	return cached.(*template)
}

// isolate returns the name that a broadcast consumer holds, or nil.
func (h *Hooks) isolate(options clientcompat.Options) *isolate.Name {
	if !h.isolated {
		return nil
	}
	return isolate.Client(options)
}

// newConsumer calls construct with opts and a last one, which sets the client's
// instance name and calls then.
func newConsumer[C any](
	h *Hooks, construct func(...consumer.Option) (C, error), opts []consumer.Option, then func(clientcompat.Options),
) (inner C, name *isolate.Name, err error) {
	inner, err = construct(append(slices.Clip(opts), clientcompat.ConsumerOption(func(o clientcompat.Options) {
		name = h.isolate(o)
		then(o)
	}))...)
	return inner, name, name.ReleaseIfFailed(err)
}
