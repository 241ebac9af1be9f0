package clientcompat

import (
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// DefaultInstance is the instance name that the client replaces by the pid.
const DefaultInstance = "DEFAULT"

// Options is the options struct of one producer or consumer. Its type is private
// to the client, but an option gets a pointer to it.
type Options struct {
	fields   reflect.Value
	consumer bool
}

// ProducerOption returns an option that calls apply.
func ProducerOption(apply func(Options)) producer.Option {
	return option(producer.WithInterceptor(), false, apply)
}

// ConsumerOption returns an option that calls apply.
func ConsumerOption(apply func(Options)) consumer.Option {
	return option(consumer.WithInterceptor(), true, apply)
}

// The first argument only lends its type.
func option[T any](_ func(*T), consumer bool, apply func(Options)) func(*T) {
	return func(fields *T) {
		o := Options{reflect.ValueOf(fields), consumer}
		o.check()
		apply(o)
	}
}

// OptionsOf returns the options of a producer that the client itself made.
func OptionsOf(p rocketmq.Producer) (_ Options, ok bool) {
	if reflect.TypeOf(p) != producerType {
		return Options{}, false
	}
	o := Options{fields: fieldOf(reflect.ValueOf(p), "options")}
	return o, assume(o.fields.IsValid(), "a producer keeps its settings in the field options",
		"a wrapped producer's spans lack its group, id and namespace")
}

// check reads every field that we use, so that a missing one is reported now.
func (o Options) check() {
	o.Settings()
	o.Interceptors()
	o.Resolver()
	o.hasCustomSelector()
}

// field returns nil if the options lack that field.
func field[T any](o Options, name, lost string) *T {
	p := pointerTo[T](fieldOf(o.fields, name))
	assume(p != nil, "a client's options have the field "+name+" "+reflect.TypeFor[T]().String(), lost)
	return p
}

// interfaceField is field for an interface whose type is private to the client.
func interfaceField(o Options, name, lost string) any {
	if f := fieldOf(o.fields, name); assume(f.Kind() == reflect.Interface, "a client's options have the interface "+name, lost) {
		return f.Interface()
	}
	return nil
}

func orNew[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}

func (o Options) interceptors() *[]primitive.Interceptor {
	return field[[]primitive.Interceptor](o, "Interceptors", "push consumers, transactions and producers with the option are not traced")
}

// Interceptors is the client's chain, outermost first.
func (o Options) Interceptors() *[]primitive.Interceptor { return orNew(o.interceptors()) }

// RemoveInterceptors takes out those that run the same code as one of ours.
func (o Options) RemoveInterceptors(ours ...primitive.Interceptor) {
	chain := o.Interceptors()
	for _, one := range ours {
		*chain = slices.DeleteFunc(*chain, func(i primitive.Interceptor) bool { return sameCode(i, one) })
	}
}

func sameCode(a, b primitive.Interceptor) bool {
	return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer()
}

// hasCustomSelector reports whether a producer may call the user's code to pick a queue.
func (o Options) hasCustomSelector() bool {
	if o.consumer {
		return false
	}
	t := reflect.TypeOf(*orNew(field[producer.QueueSelector](o, "Selector", "sends cost more")))
	return t == nil || t.Kind() != reflect.Pointer || t.Elem().PkgPath() != producerType.Elem().PkgPath()
}

// CallsUserCode reports whether a producer may show a message to code that keeps
// or changes it, other than that many interceptors of ours.
func (o Options) CallsUserCode(ours int) bool {
	chain := o.interceptors()
	return chain == nil || len(*chain) > ours || o.hasCustomSelector()
}

// Instance is the part of the client's id that can be chosen.
func (o Options) Instance() *string {
	return orNew(field[string](o, "InstanceName", "clients are not isolated, and spans lack the client's id"))
}

// Resolver finds the client's name servers.
func (o Options) Resolver() primitive.NsResolver {
	return *orNew(field[primitive.NsResolver](o, "Resolver", "an isolated broadcast consumer's name ignores its cluster"))
}

// ResolverURL returns the URL that a resolver asks, which may hold a secret.
func ResolverURL(resolver *primitive.HttpResolver) string {
	_, url, _ := strings.Cut(resolver.Description(), "domain:")
	url, _, _ = strings.Cut(url, " instance:") // which only some versions of the client add
	return url
}

// NameServers is a client's view of its cluster.
type NameServers interface {
	AddrList() []string
	FetchPublishMessageQueues(topic string) ([]*primitive.MessageQueue, error)
}

// NameServers is nil until the client has been constructed.
func (o Options) NameServers() NameServers {
	const lost = "no trace record is written, and clusters are not told apart"
	value := interfaceField(o, "Namesrv", lost)
	servers, ok := value.(NameServers)
	assume(ok || value == nil, "a client's name servers list their addresses and a topic's queues", lost)
	return servers
}

// Settings is what a client was told to be. What is unknown is empty.
type Settings struct {
	ID           string
	Group        string // without the namespace
	Namespace    string
	NameServers  []string // see [Addresses]
	BuiltInTrace uintptr  // identifies the dispatcher of WithTrace; 0 without one

	Broadcast    bool
	Orderly      bool
	MaxReconsume int32
	KnowsRetries bool // the three above were read

	AutoCommit     bool
	ConsumeTimeout time.Duration
}

// Settings reads the settings. They are final once all options have been applied.
func (o Options) Settings() Settings {
	text := func(name, lost string) string { return *orNew(field[string](o, name, lost)) }
	s := Settings{Namespace: text("Namespace", "topics and groups are shown with their namespace")}
	s.Group = s.WithoutNamespace(text("GroupName", "spans and records lack the group"))

	const noID = "spans lack the client's id"
	instance, ip, unit := *o.Instance(), field[string](o, "ClientIP", noID), field[string](o, "UnitName", noID)
	if instance == DefaultInstance {
		instance = strconv.Itoa(os.Getpid())
	}
	if instance != "" && ip != nil && unit != nil {
		s.ID = strings.TrimSuffix(*ip+"@"+instance+"@"+*unit, "@")
	}
	if servers := o.NameServers(); servers != nil {
		s.NameServers = Addresses(servers.AddrList())
	}
	if dispatcher := reflect.ValueOf(interfaceField(o, "TraceDispatcher", "WithTrace is not noticed")); dispatcher.Kind() == reflect.Pointer {
		s.BuiltInTrace = dispatcher.Pointer()
	}
	if o.consumer {
		const lost = "dead letters are not marked"
		model, orderly := field[consumer.MessageModel](o, "ConsumerModel", lost), field[bool](o, "ConsumeOrderly", lost)
		limit := field[int32](o, "MaxReconsumeTimes", lost)
		s.Broadcast, s.Orderly, s.MaxReconsume = model != nil && *model == consumer.BroadCasting, *orNew(orderly), *orNew(limit)
		s.KnowsRetries = model != nil && orderly != nil && limit != nil
		s.AutoCommit = *orNew(field[bool](o, "AutoCommit", "a Commit that the client ignores counts as a success"))
		s.ConsumeTimeout = *orNew(field[time.Duration](o, "ConsumeTimeout", "a handler that outlasts it counts as a success"))
	}
	return s
}

// WithoutNamespace returns a topic or group as the user wrote it.
func (s *Settings) WithoutNamespace(name string) string {
	if rest, ok := strings.CutPrefix(name, s.Namespace); ok && s.Namespace != "" && strings.HasPrefix(rest, "%") {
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
