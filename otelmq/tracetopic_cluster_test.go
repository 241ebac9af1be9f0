package otelmq_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

const cloudTraceTopic = "rmq_sys_TRACE_DATA_"

// A lateResolver finds no name server until it is given some.
type lateResolver struct {
	name    string
	servers atomic.Pointer[[]string]
}

func (r *lateResolver) Description() string { return r.name }

func (r *lateResolver) Resolve() []string {
	if servers := r.servers.Load(); servers != nil {
		return *servers
	}
	return nil
}

func TestTraceTopicRefusesABadConfig(t *testing.T) {
	t.Parallel()
	for words, config := range map[string]primitive.TraceConfig{
		"neither NamesrvAddrs nor a Resolver": {},
		"not host:port":                       {NamesrvAddrs: []string{"127.0.0.1"}},
		"may hold only letters":               {NamesrvAddrs: []string{"127.0.0.1:9876"}, TraceTopic: "my traces"},
	} {
		_, err := otelmq.Start(t.Context(), otelmq.WithEndpoint(harness.Collector(t).GRPCURL()), otelmq.WithTraceTopic(config))
		assert.ErrorContains(t, err, "otelmq.WithTraceTopic")
		assert.ErrorContains(t, err, words)
	}
}

func TestTraceTopicFindsItsCluster(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string]func(*primitive.TraceConfig){
		"default topic": func(c *primitive.TraceConfig) { c.TraceTopic = "" },
		"resolver": func(c *primitive.TraceConfig) {
			c.NamesrvAddrs, c.Resolver = nil, primitive.NewPassthroughResolver(c.NamesrvAddrs)
		},
		"addresses before a resolver": func(c *primitive.TraceConfig) { c.Resolver = new(lateResolver) },
		"host name": func(c *primitive.TraceConfig) {
			c.NamesrvAddrs = []string{strings.Replace(c.NamesrvAddrs[0], "127.0.0.1", "localhost", 1)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := cluster.New(t)
			config := ownTraceTopic(t, cluster)
			configure(&config)
			h := harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(config))
			id := h.Send(t.Context(), h.Producer(), h.Message()).MsgID
			readNative(h, cmp.Or(config.TraceTopic, systemTraceTopic)).wait(h.Tel.Flush, "Pub", id, 1)[0].has(t, "topic", h.Topic)
		})
	}
}

func TestTraceTopicWaitsForItsResolver(t *testing.T) {
	t.Parallel()
	reports, name := harness.Listen(t), cluster.Name("resolver")
	var checks []func()
	// Both describe themselves alike, and still each has its own cluster.
	for _, cluster := range []*cluster.Cluster{cluster.Embedded(t), cluster.Embedded(t)} {
		resolver := &lateResolver{name: name}
		h := harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{Resolver: resolver}))
		id := h.Send(t.Context(), h.Producer(), h.Message()).MsgID
		checks = append(checks, func() {
			resolver.servers.Store(&cluster.NameServers)
			readNative(h, systemTraceTopic).wait(h.Tel.Flush, "Pub", id, 1)
		})
	}
	reports.Wait(name, "will keep trying")
	for _, check := range checks {
		check()
	}
}

func TestTraceTopicReportsAClusterThatMatchesNoClient(t *testing.T) {
	t.Parallel()
	reports, cluster, resolver := harness.Listen(t), cluster.New(t), &lateResolver{name: cluster.Name("resolver")}
	harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: cluster.NameServers}),
		otelmq.WithTraceTopic(primitive.TraceConfig{Resolver: resolver}))
	assert.Len(t, reports.With(resolver.name, "no client can be matched", cluster.NameServers[0]), 1)
}

func TestTraceTopicReportsNoSecretOfAResolversURL(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{
		"query":     "http://127.0.0.1:1/%s?token=hush",
		"bare":      "http://127.0.0.1:1/%s?hush",
		"user":      "http://ann:hush@127.0.0.1:1/%s",
		"no scheme": "127.0.0.1:1/%s?token=hush",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reports, c, topic := harness.Listen(t), cluster.Embedded(t), cluster.Name("traces")
			// Only its description, because the client's resolver writes to the home folder.
			resolver := &lateResolver{name: primitive.NewHttpResolver("DEFAULT", fmt.Sprintf(url, topic)).Description()}
			h := harness.On(t, c, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{Resolver: resolver, TraceTopic: topic}),
				otelmq.WithTraceTopic(primitive.TraceConfig{Resolver: resolver}))
			p := h.Producer()
			h.Send(t.Context(), p, h.Message())
			reports.Wait(topic, "will keep trying")

			resolver.servers.Store(&c.NameServers)
			err := h.Tel.Flush(patiently(t))
			require.ErrorContains(t, err, "does not exist")
			reports.Wait("lost", topic)
			assert.NotContains(t, fmt.Sprint(err, h.Tel.Shutdown(patiently(t)), reports.With(topic)), "hush")
		})
	}
}

// Embedded only, as a real broker lets nobody create the cloud's topics.
func TestTraceTopicInTheCloud(t *testing.T) {
	t.Parallel()
	// In place of a second region's broker: a batch's messages keep the region that they claim.
	start := func(t *testing.T, regions ...string) (h *harness.Harness, consumeIn func(regions ...string)) {
		t.Parallel()
		cluster := cluster.Embedded(t)
		for _, region := range regions {
			cluster.CreateTopic(t, cloudTraceTopic+region, 1)
		}
		h = harness.On(t, cluster, harness.Constructor,
			otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: cluster.NameServers, Access: primitive.Cloud}))
		p := h.With(func(h *harness.Harness) { h.Way = harness.Untraced }).Producer()
		h.Consume(consumer.WithConsumeMessageBatchMaxSize(8))
		return h, func(regions ...string) {
			goal := h.Tel.TraceTopicStats().Ended + uint64(len(regions))
			var msgs []*primitive.Message
			for _, region := range regions {
				msgs = append(msgs, h.Message("MSG_REGION", region))
			}
			h.Send(t.Context(), p, msgs...)
			harness.Until(t, "the consumes", func() bool { return h.Tel.TraceTopicStats().Ended == goal })
		}
	}
	regionsIn := func(h *harness.Harness, region string) (regions []string) {
		for _, msg := range h.Cluster.Fake.Messages(cloudTraceTopic + region) {
			records, err := decodeCloud(string(msg.Body))
			require.NoError(h, err)
			for _, record := range records {
				if record["kind"] != "SubAfter" {
					regions = append(regions, record["region"])
				}
			}
		}
		return regions
	}

	t.Run("a send goes to its broker's region", func(t *testing.T) {
		h, _ := start(t, "DefaultRegion")
		h.Send(t.Context(), h.Producer(), h.Message())
		harness.Until(t, "a Pub and a Sub", func() bool { return h.Tel.TraceTopicStats().Exported == 2 })
		assert.Equal(t, []string{"DefaultRegion", "DefaultRegion"}, regionsIn(h, "DefaultRegion"))
	})
	t.Run("an unknown region is the latest", func(t *testing.T) {
		h, consumeIn := start(t, "east")
		consumeIn("east", "")
		require.NoError(t, h.Tel.Flush(patiently(t)))
		assert.Equal(t, []string{"east", "east"}, regionsIn(h, "east"))
	})
	t.Run("a missing topic costs no other region", func(t *testing.T) {
		h, consumeIn := start(t, "east")
		consumeIn("west", "west")
		require.ErrorContains(t, h.Tel.Flush(patiently(t)), cloudTraceTopic+"west does not exist; have the provider")
		consumeIn("east", "west")
		require.Error(t, h.Tel.Flush(patiently(t)))
		assert.Equal(t, []string{"east"}, regionsIn(h, "east"))
		assert.Equal(t, otelmq.Stats{Ended: 4, Exported: 1, Failed: 3}, h.Tel.TraceTopicStats())
	})
	t.Run("a retry repeats no other region", func(t *testing.T) {
		// Regions are sent in any order, so with many the busy one is seldom first.
		regions := strings.Split("abcdefghijklmnop", "")
		h, consumeIn := start(t, regions...)
		h.Cluster.Fake.Inject(broker.Fault{Request: broker.Send, Topic: cloudTraceTopic + "h", Code: 2, Times: 1})
		consumeIn(regions...)
		require.NoError(t, h.Tel.Flush(patiently(t)))
		for _, region := range regions {
			assert.Equal(t, []string{region}, regionsIn(h, region))
		}
	})
}

func TestTraceTopicHasOneProducerForAllHandles(t *testing.T) {
	t.Parallel()
	cluster := cluster.Embedded(t)
	send := func(h *harness.Harness) map[string]string {
		h.Send(t.Context(), h.Producer(), h.Message())
		require.NoError(t, h.Tel.Flush(patiently(t)))
		stored := cluster.Fake.Messages(systemTraceTopic)
		return stored[len(stored)-1].Header
	}
	handle := func(server, accessKey string) *harness.Harness {
		return harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{
			NamesrvAddrs: []string{server}, GroupName: "unused", AccessKey: accessKey, SecretKey: "secret",
		}))
	}
	first, second, other := handle(cluster.BrokerAddr, "ann"), handle("http://"+cluster.BrokerAddr, "ann"), handle(cluster.BrokerAddr, "bob")

	header := send(first)
	assert.Regexp(t, `^rocketmq-otel-trace-\w{26}$`, header["producerGroup"])
	assert.Equal(t, "ann", header["AccessKey"])
	assert.NotEmpty(t, header["Signature"])
	require.NoError(t, first.Tel.Shutdown(patiently(t)))
	assert.Equal(t, header["producerGroup"], send(second)["producerGroup"])
	assert.Equal(t, "bob", send(other)["AccessKey"], "other credentials need another producer")
	assert.Equal(t, otelmq.Stats{Ended: 1, Exported: 1}, second.Tel.TraceTopicStats())
}

func TestTraceTopicOfTwoClusters(t *testing.T) {
	t.Parallel()
	clusters := []*cluster.Cluster{cluster.New(t), cluster.Second(t), cluster.Embedded(t)}
	topic, group, traceTopic := cluster.Name("topic"), cluster.Name("group"), cluster.Name("traces")
	configs := make([]otelmq.Option, len(clusters))
	for i, cluster := range clusters {
		cluster.CreateTopic(t, topic, 1)
		cluster.CreateTopic(t, traceTopic, 1)
		configs[i] = otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: cluster.NameServers, TraceTopic: traceTopic})
	}
	base := harness.On(t, clusters[0], harness.Constructor, configs[0], configs[1], otelmq.WithHooks(hooks.WithIsolatedClients()))
	var readers []*nativeReader
	var ids []string
	var inboxes []<-chan harness.Delivery
	for _, cluster := range clusters {
		h := base.With(func(h *harness.Harness) { h.Cluster, h.Topic, h.Group = cluster, topic, group })
		readers, inboxes = append(readers, readNative(h, traceTopic)), append(inboxes, h.Consume(consumer.WithInstance("DEFAULT")))
		ids = append(ids, h.Send(t.Context(), h.Producer(producer.WithInstanceName("DEFAULT")), h.Message()).MsgID)
	}
	// The third cluster has no config, so its records go to the first.
	for i, home := range []int{0, 1, 0} {
		assert.Equal(t, ids[i], harness.Next(t, inboxes[i]).MsgId)
		readers[home].wait(base.Tel.Flush, "Pub", ids[i], 1)[0].has(t, "broker", clusters[i].BrokerAddr)
		readers[home].wait(base.Tel.Flush, "SubAfter", ids[i], 1)
	}
	assert.Equal(t, otelmq.Stats{Ended: 6, Exported: 6}, base.Tel.TraceTopicStats(), "no record went to two clusters")
	for _, inbox := range inboxes {
		assert.Empty(t, inbox)
	}
}

func TestTraceTopicGivenOnceTakesEveryClustersRecords(t *testing.T) {
	t.Parallel()
	second := cluster.Second(t)
	h := newNativeHarness(t, harness.Option)
	elsewhere := h.With(func(h *harness.Harness) { h.Cluster, h.Topic = second, second.Topic(t) })
	id := elsewhere.Send(t.Context(), elsewhere.Producer(), elsewhere.Message()).MsgID
	h.record("Pub", id).has(t, "broker", second.BrokerAddr)
}

func TestTraceTopicIsNeverLookedUpUnasked(t *testing.T) {
	harness.Each(t, func(t *testing.T, way harness.Way) {
		h := harness.On(t, cluster.Embedded(t, broker.WithoutTraceTopic()), way)
		h.Consume()
		p := h.Producer()
		for range 100 {
			h.Send(t.Context(), p, h.Message())
		}
		h.Spans("process", 100)
		require.NoError(t, h.Tel.Shutdown(patiently(t)))
		assert.Zero(t, h.Cluster.Fake.Requests(broker.Route, systemTraceTopic))
		assert.Zero(t, h.Tel.TraceTopicStats())
	})
}

func TestTraceTopicMissingByDefault(t *testing.T) {
	t.Parallel()
	cluster := cluster.Embedded(t, broker.WithoutTraceTopic())
	reports, began := harness.Listen(t), time.Now()
	h := harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: cluster.NameServers}))
	p := h.Producer()
	for range 10 {
		for range 10 {
			h.Send(t.Context(), p, h.Message())
		}
		require.ErrorContains(t, h.Tel.Flush(patiently(t)), "does not exist")
	}
	servers := "-n '" + cluster.NameServers[0] + "'"
	reports.Wait("lost", systemTraceTopic, "traceTopicEnable=true", "mqadmin updateTopic "+servers)
	assert.Len(t, reports.With(servers), 1)
	assert.Equal(t, otelmq.Stats{Ended: 100, Failed: 100}, h.Tel.TraceTopicStats())
	assert.Equal(t, otelmq.Stats{Ended: 100, Exported: 100}, h.Tel.Stats())
	assert.LessOrEqual(t, cluster.Fake.Requests(broker.Route, systemTraceTopic), 1+int(time.Since(began).Seconds()))
	assert.Zero(t, cluster.Fake.Requests(broker.Send, systemTraceTopic), "a send would create the topic")
}

func TestTraceTopicMissingUntilTheReportIsFollowed(t *testing.T) {
	t.Parallel()
	cluster, topic, reports := cluster.New(t), cluster.Name("traces"), harness.Listen(t)
	h := harness.On(t, cluster, harness.Option, otelmq.WithTraceTopic(primitive.TraceConfig{NamesrvAddrs: cluster.NameServers, TraceTopic: topic}))
	p := h.Producer()
	h.Send(t.Context(), p, h.Message())
	require.Error(t, h.Tel.Flush(patiently(t)))

	_, command, _ := strings.Cut(reports.Wait("lost 1 trace records", topic), "create it with: mqadmin ")
	require.Equal(t, "updateTopic -n '"+cluster.NameServers[0]+"' -c CLUSTER -t "+topic, command)
	if cluster.Fake != nil {
		cluster.CreateTopic(t, topic, 1)
	} else {
		args := strings.Fields(strings.NewReplacer("'", "", "CLUSTER", "DefaultCluster").Replace(command))
		require.Contains(t, cluster.Admin(t, args...), "success")
	}
	var id string
	harness.Until(t, "a record to get through", func() bool {
		id = h.Send(t.Context(), p, h.Message()).MsgID
		return h.Tel.Flush(patiently(t)) == nil
	})
	readNative(h, topic).wait(h.Tel.Flush, "Pub", id, 1)
}

// troubledTraceCluster returns a harness whose records go to another cluster, which has fault.
func troubledTraceCluster(t *testing.T, fault broker.Fault) (h *harness.Harness, traces *broker.Broker, topic string, removeFault func()) {
	t.Helper()
	cluster := cluster.Embedded(t)
	config := ownTraceTopic(t, cluster)
	config.Credentials = primitive.Credentials{AccessKey: "hush-access", SecretKey: "hush-secret", SecurityToken: "hush-token"}
	h = harness.New(t, harness.Option, otelmq.WithTraceTopic(config))
	return h, cluster.Fake, config.TraceTopic, cluster.Fake.Inject(fault)
}

func TestTraceTopicRefused(t *testing.T) {
	t.Parallel()
	const aclOfVersion4 = "org.apache.rocketmq.acl.common.AclException: No acl config for hush-access"
	for name, c := range map[string]struct {
		fault  broker.Fault
		remedy string
	}{
		"by RocketMQ 5":      {broker.Fault{Request: broker.Send, Code: 16, Remark: "User:hush-access is not found."}, "Credentials"},
		"by RocketMQ 4":      {broker.Fault{Request: broker.Send, Code: 1, Remark: aclOfVersion4}, "Credentials"},
		"by the name server": {broker.Fault{Request: broker.Route, Code: 16, Remark: "User:hush-access is not found."}, "Credentials"},
		"for another reason": {broker.Fault{Request: broker.Send, Code: 13, Remark: "hush-access sent a bad oracle"}, "code 13; see its log"},
		"as the topic went":  {broker.Fault{Request: broker.Send, Code: 17}, "mqadmin updateTopic"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reports := harness.Listen(t)
			h, _, topic, _ := troubledTraceCluster(t, c.fault)
			h.Send(t.Context(), h.Producer(), h.Message())
			err := h.Tel.Flush(patiently(t))
			require.ErrorContains(t, err, c.remedy)
			assert.NotContains(t, err.Error()+reports.Wait("lost 1 trace records", topic, c.remedy), "hush")
			assert.Equal(t, otelmq.Stats{Ended: 1, Failed: 1}, h.Tel.TraceTopicStats())
			assert.Equal(t, otelmq.Stats{Ended: 1, Exported: 1}, h.Tel.Stats())
		})
	}
}

func TestTraceTopicOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]broker.Fault{
		"busy broker":           {Request: broker.Send, Code: 2, Remark: "hush-access is too fast"},
		"unavailable broker":    {Request: broker.Send, Code: 14},
		"name server not ready": {Request: broker.Route, Code: 1, Remark: "not ready for hush-access"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reports := harness.Listen(t)
			h, traces, topic, removeFault := troubledTraceCluster(t, fault)
			h.Send(t.Context(), h.Producer(), h.Message())
			assert.NotContains(t, reports.Wait(topic, "will keep trying"), "hush")
			removeFault()
			require.NoError(t, h.Tel.Flush(patiently(t)))
			assert.Len(t, traces.Messages(topic), 1)
			assert.Equal(t, otelmq.Stats{Ended: 1, Exported: 1}, h.Tel.TraceTopicStats())
		})
	}
}

func TestTraceTopicDeadHoldsUpNothing(t *testing.T) {
	t.Parallel()
	for name, request := range map[string]int{"gone": 0, "silent name server": broker.Route, "silent broker": broker.Send} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reports := harness.Listen(t)
			traces := cluster.Embedded(t)
			config := ownTraceTopic(t, traces)
			topic := config.TraceTopic
			if request == 0 {
				// A connection's own port refuses others, and no other test can take it meanwhile.
				held, err := net.Dial("tcp", traces.BrokerAddr)
				require.NoError(t, err)
				defer held.Close()
				config.NamesrvAddrs = []string{held.LocalAddr().String()}
			} else {
				traces.Fake.Inject(broker.Fault{Request: request, Hang: true})
			}
			h := harness.New(t, harness.Option, otelmq.WithTraceTopic(config))
			p := h.Producer()
			h.Send(t.Context(), p, h.Message())
			if request == 0 {
				reports.Wait(topic, "will keep trying", "check that the name servers and their brokers are up")
			} else {
				harness.Until(t, "the lane to be stuck", func() bool { return traces.Fake.Requests(request, topic) > 0 })
			}
			h.Send(t.Context(), p, h.Message())
			harness.Until(t, "the spans", func() bool { return h.Tel.Stats().Exported == 2 })
			assert.Equal(t, otelmq.Stats{Ended: 2, Pending: 2}, h.Tel.TraceTopicStats())

			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			began := time.Now()
			require.ErrorIs(t, h.Tel.Shutdown(ctx), context.DeadlineExceeded)
			assert.Less(t, time.Since(began), 2500*time.Millisecond, "it waited for the client's own time-out")
			assert.Equal(t, otelmq.Stats{Ended: 2, Failed: 2}, h.Tel.TraceTopicStats())
			reports.Wait("Shutdown abandoned 2 trace records", topic)
		})
	}
}

// The client's WithTrace ties a process to the first cluster that it is given.
var builtInTraceCluster = sync.OnceValues(func() (*broker.Broker, error) { return broker.Start() })

func TestTraceTopicWarnsOnceOfWithTrace(t *testing.T) {
	t.Parallel()
	broker, err := builtInTraceCluster()
	require.NoError(t, err)
	config := &primitive.TraceConfig{NamesrvAddrs: []string{broker.Addr()}}
	reports := harness.Listen(t)
	// In turn, because WithTrace's set-up is not safe for concurrent use.
	var groups []string
	for _, way := range []harness.Way{harness.Option, harness.Both} {
		h := harness.New(t, way)
		h.Consume(consumer.WithTrace(config))
		p := h.Producer(producer.WithTrace(config))
		for range 3 {
			h.Send(t.Context(), p, h.Message())
		}
		h.Spans("process", 3)
		groups = append(groups, strconv.Quote(h.Group), strconv.Quote(h.ProducerGroup()))
	}
	// One that has WithTrace first is warned without a send that reaches us.
	h := harness.New(t, harness.Constructor)
	h.Producer(producer.WithTrace(config), h.Tel.ProducerOption())
	for _, group := range append(groups, strconv.Quote(h.ProducerGroup())) {
		reports.Wait(group, "also has WithTrace", "otelmq.WithTraceTopic")
		assert.Len(t, reports.With(group), 1)
	}
}
