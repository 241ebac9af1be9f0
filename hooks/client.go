package hooks

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/dedupe"
	"github.com/rocketmqotel/rocketmq-otel/internal/text"
)

// maxSites bounds a client's cache, which starts again when it is full.
const maxSites = 1 << 14

// A client is one producer or consumer, as the hooks know it.
type client struct {
	*Hooks
	clientcompat.Client
	identity []attribute.KeyValue // on every span, and on no metric
	consumed dedupe.Key           // the scope within which a message is a duplicate

	sites     [operationCount]sync.Map // topic to *site
	siteCount atomic.Int32
}

var broadcastConsumers atomic.Uint64

func (h *Hooks) newProducerClient(options clientcompat.Options) *client {
	c := h.newClient(options)
	c.identity = append(c.identity, keyProducerGroup.String(text.Valid(c.Group)))
	return c
}

func (h *Hooks) newConsumerClient(options clientcompat.Options) *client {
	c := h.newClient(options)
	if c.Broadcast {
		c.identity = append(c.identity, keyModel.String("broadcasting"))
		// Each broadcast consumer is meant to get every message.
		c.consumed = dedupe.Key(broadcastConsumers.Add(1))
	}
	c.consumed = c.consumed.With(strings.Join(c.NameServers, ";")).With(c.Namespace).With(c.Group)
	return c
}

func (h *Hooks) newClient(options clientcompat.Options) *client {
	c := &client{Hooks: h, Client: options.Client()}
	c.identity = []attribute.KeyValue{keyClientID.String(text.Valid(c.ID))}
	warnOfBuiltInTrace(&c.Client)
	return c
}

var warned sync.Map // by clientcompat.Client.BuiltInTrace

func warnOfBuiltInTrace(c *clientcompat.Client) {
	if c.BuiltInTrace == 0 {
		return
	}
	if _, already := warned.LoadOrStore(c.BuiltInTrace, true); !already {
		// Not on this goroutine: the handler may well send through this client.
		go otel.Handle(fmt.Errorf("rocketmq-otel: the client of group %q also has WithTrace, which breaks async, one-way "+
			"and request sends and doubles trace records; remove it, and give its config to otelmq.WithTraceTopic", c.Group))
	}
}

// without removes from chain the interceptors that run the same code as ours,
// so that a client is traced once however often it was asked to be.
func without(chain *[]primitive.Interceptor, ours primitive.Interceptor) {
	*chain = slices.DeleteFunc(*chain, func(i primitive.Interceptor) bool {
		return reflect.ValueOf(i).Pointer() == reflect.ValueOf(ours).Pointer()
	})
}

// A site is what never changes about one operation of one client on one topic.
type site struct {
	name  string
	topic string
	// Samplers see these, and they are all that metrics get.
	attributes []attribute.KeyValue
	consumed   dedupe.Key

	start  []trace.SpanStartOption
	late   []attribute.KeyValue // what start leaves for the span's end
	packed attribute.KeyValue   // late, as one

	labelled sync.Once
	labels   labels
}

type labels struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

// siteOf takes the topic without its namespace.
func (c *client) siteOf(op operation, topic string) *site {
	if s, ok := c.sites[op].Load(topic); ok {
		return s.(*site)
	}
	if c.siteCount.Add(1) > maxSites {
		c.siteCount.Store(0)
		for i := range c.sites {
			c.sites[i].Clear()
		}
	}
	s := c.newSite(op, text.Valid(topic))
	c.sites[op].Store(topic, s)
	return s
}

func (c *client) newSite(op operation, topic string) *site {
	o := operations[op]
	s := &site{name: strings.TrimSpace(o.name + " " + topic), topic: topic, consumed: c.consumed.With(topic)}
	if op == opReply {
		s.name = o.name + " (reply)"
	}
	s.attributes = []attribute.KeyValue{keySystem.String("rocketmq"), keyOperation.String(o.name)}
	s.attributes = appendString(s.attributes, keyOperationType, o.category)
	s.attributes = appendString(s.attributes, keyTopic, topic)
	s.attributes = appendString(s.attributes, keyNamespace, c.Namespace)
	if op >= opProcess {
		s.attributes = appendString(s.attributes, keyConsumerGroup, c.Group)
	}
	s.attributes = slices.Clip(s.attributes)
	s.start, s.late = []trace.SpanStartOption{trace.WithSpanKind(o.kind)}, c.identity
	if c.shortcuts.BlindSampler {
		s.late = slices.Concat(s.attributes, s.late)
	} else {
		s.start = slices.Clip(append(s.start, trace.WithAttributes(s.attributes...)))
	}
	if c.shortcuts.Pack != nil {
		s.packed = c.shortcuts.Pack(s.late, true)
	}
	return s
}
