// Package clientcompat reads a RocketMQ client's own options. Their struct is
// private to the client, but an option gets a pointer to it, and its fields
// are exported.
package clientcompat

import (
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// DefaultInstance is the instance name that the client replaces by the pid.
const DefaultInstance = "DEFAULT"

// Options is the options struct of one producer or consumer.
type Options struct{ fields reflect.Value }

// Option returns a client option that calls apply. like is any option of the
// same kind, and only lends its type.
func Option[T any](like func(*T), apply func(Options)) func(*T) {
	_ = like
	return func(options *T) { apply(Options{reflect.ValueOf(options).Elem()}) }
}

func field[T any](o Options, name string) *T {
	if f := o.fields.FieldByName(name); f.IsValid() {
		return f.Addr().Interface().(*T)
	}
	return new(T) // a consumer's setting, asked of a producer
}

// Interceptors is the client's chain, outermost first.
func (o Options) Interceptors() *[]primitive.Interceptor {
	return field[[]primitive.Interceptor](o, "Interceptors")
}

// Instance is the part of the client's id that can be chosen.
func (o Options) Instance() *string { return field[string](o, "InstanceName") }

// Resolver finds the client's name servers.
func (o Options) Resolver() primitive.NsResolver { return *field[primitive.NsResolver](o, "Resolver") }

// NameServers is a client's view of its cluster.
type NameServers interface {
	AddrList() []string
	FetchPublishMessageQueues(topic string) ([]*primitive.MessageQueue, error)
}

// NameServers is nil until the client has been constructed.
func (o Options) NameServers() NameServers {
	servers, _ := o.fields.FieldByName("Namesrv").Interface().(NameServers)
	return servers
}

// Client is what a client was told to be.
type Client struct {
	ID           string
	Group        string // without the namespace
	Namespace    string
	NameServers  []string // see [Addresses]
	Broadcast    bool
	Orderly      bool
	MaxReconsume int32
	BuiltInTrace uintptr // identifies the dispatcher of WithTrace; 0 without one
}

// Client reads the settings. Call it once all options have been applied.
func (o Options) Client() Client {
	c := Client{
		Namespace:    *field[string](o, "Namespace"),
		Orderly:      *field[bool](o, "ConsumeOrderly"),
		MaxReconsume: *field[int32](o, "MaxReconsumeTimes"),
		Broadcast: o.fields.FieldByName("ConsumerModel").IsValid() &&
			*field[consumer.MessageModel](o, "ConsumerModel") == consumer.BroadCasting,
	}
	if dispatcher := o.fields.FieldByName("TraceDispatcher"); !dispatcher.IsNil() {
		c.BuiltInTrace = dispatcher.Elem().Pointer()
	}
	c.Group = c.Local(*field[string](o, "GroupName"))

	instance := *o.Instance()
	if instance == DefaultInstance {
		instance = strconv.Itoa(os.Getpid())
	}
	c.ID = *field[string](o, "ClientIP") + "@" + instance
	if unit := *field[string](o, "UnitName"); unit != "" {
		c.ID += "@" + unit
	}
	if servers := o.NameServers(); servers != nil {
		c.NameServers = Addresses(servers.AddrList())
	}
	return c
}

// Local returns a topic or group as the user wrote it, without the namespace.
func (c *Client) Local(name string) string {
	if rest, ok := strings.CutPrefix(name, c.Namespace); ok && c.Namespace != "" && strings.HasPrefix(rest, "%") {
		return rest[1:]
	}
	return name
}

// Addresses returns name servers as sorted host:port pairs, however they were
// spelled, so that two lists can be compared.
func Addresses(servers []string) []string {
	addresses := strings.FieldsFunc(strings.ToLower(strings.Join(servers, ";")), func(r rune) bool {
		return r == ';' || r == ',' || r == ' '
	})
	for i, a := range addresses {
		if _, rest, ok := strings.Cut(a, "://"); ok {
			a = rest
		}
		addresses[i] = strings.TrimRight(a, "/")
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
