// Package cluster gives a test a RocketMQ cluster, so that one suite runs both on
// the embedded broker and, under scripts/with-rocketmq, on the real one.
//
// Give every client the cluster's NameServers, because one without asks a public
// host for them. Give it an instance name from Name too, because clients with one
// instance name share their connections and name servers.
package cluster

import (
	"crypto/rand"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
)

// A Cluster is a name server with one broker.
type Cluster struct {
	NameServers []string
	BrokerAddr  string
	Fake        *broker.Broker // nil on real RocketMQ
	Version     string         // of real RocketMQ; "" when embedded
}

// IsReal reports whether the tests run beside real RocketMQ.
func IsReal() bool { return os.Getenv("ROCKETMQ_NAMESRV") != "" }

// New returns the real cluster if there is one, which all tests share. Otherwise it
// starts an embedded one for this test.
func New(t testing.TB) *Cluster {
	t.Helper()
	if !IsReal() {
		return Embedded(t)
	}
	return fromEnv(t, "ROCKETMQ_NAMESRV", "ROCKETMQ_BROKER")
}

// Second returns a cluster that is not New's, and does not auto-create topics.
// It skips the test if only one real cluster runs.
func Second(t testing.TB) *Cluster {
	t.Helper()
	if !IsReal() {
		return Embedded(t, broker.WithoutAutoCreate())
	}
	if os.Getenv("ROCKETMQ_NAMESRV_2") == "" {
		t.Skip("needs a second real cluster, and ROCKETMQ_NAMESRV_2 is not set")
	}
	return fromEnv(t, "ROCKETMQ_NAMESRV_2", "ROCKETMQ_BROKER_2")
}

// Embedded starts an embedded broker for this test, even where a real one runs.
func Embedded(t testing.TB, opts ...broker.Option) *Cluster {
	t.Helper()
	broker, err := broker.Start(opts...)
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	return &Cluster{NameServers: []string{broker.Addr()}, BrokerAddr: broker.Addr(), Fake: broker}
}

func fromEnv(t testing.TB, nameServerVar, brokerVar string) *Cluster {
	t.Helper()
	return &Cluster{
		NameServers: []string{mustEnv(t, nameServerVar)},
		BrokerAddr:  mustEnv(t, brokerVar),
		Version:     mustEnv(t, "ROCKETMQ_VERSION"),
	}
}

func mustEnv(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	require.NotEmpty(t, value, "%s is not set; run the tests under scripts/with-rocketmq", name)
	return value
}

// Name returns prefix and 13 more characters, unique across tests and processes.
// If the prefix is legal in a topic, group or instance name, so is the result.
func Name(prefix string) string {
	return prefix + "_" + rand.Text()[:12]
}

// Topic returns the name of a new topic with one queue.
func (c *Cluster) Topic(t testing.TB) string {
	t.Helper()
	name := Name("topic")
	c.CreateTopic(t, name, 1)
	return name
}

// Group returns a new consumer group's name, after [Cluster.CreateGroupTopics].
func (c *Cluster) Group(t testing.TB) string {
	t.Helper()
	name := Name("group")
	c.CreateGroupTopics(t, name)
	return name
}

// CreateGroupTopics creates a group's retry and dead-letter topics, without which
// the client would take 40 s to see its first retry.
func (c *Cluster) CreateGroupTopics(t testing.TB, group string) {
	t.Helper()
	c.CreateTopic(t, "%RETRY%"+group, 1)
	c.CreateTopic(t, "%DLQ%"+group, 1)
}

// CreateTopic creates a topic, and returns once the name server has its route.
func (c *Cluster) CreateTopic(t testing.TB, name string, queues int) {
	t.Helper()
	if c.Fake != nil {
		c.Fake.CreateTopic(name, queues)
		return
	}
	require.NoError(t, c.createRemotely(name, queues), "creating topic %s", name)
}
