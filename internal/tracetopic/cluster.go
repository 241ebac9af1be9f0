// Package tracetopic writes RocketMQ's native trace records, which mqadmin and
// the RocketMQ dashboard read.
package tracetopic

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/message"
)

const (
	defaultTopic = "RMQ_SYS_TRACE_TOPIC"
	cloudPrefix  = "rmq_sys_TRACE_DATA_"

	// A batch is one trace message. Its keys are part of its items, so at this
	// size they always fit in the properties.
	batchBytes = message.MaxProperties - 128
)

// A Cluster is where records go.
type Cluster struct {
	topic       string // in the cloud, each region's name is added
	cloud       bool
	addresses   []string
	resolver    primitive.NsResolver
	credentials primitive.Credentials
}

// NewCluster reads the config as the client's WithTrace does, but for the group:
// the trace producer's is its own, so that it collides with nothing.
func NewCluster(config primitive.TraceConfig) (*Cluster, error) {
	topic := strings.TrimSpace(config.TraceTopic)
	c := &Cluster{
		topic: cmp.Or(topic, defaultTopic), cloud: config.Access == primitive.Cloud,
		addresses: clientcompat.Addresses(config.NamesrvAddrs), resolver: config.Resolver, credentials: config.Credentials,
	}
	if strings.Trim(topic, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%|_-") != "" {
		return nil, fmt.Errorf("TraceTopic %q may hold only letters, digits and %%|_-", topic)
	}
	if c.cloud {
		c.topic = cloudPrefix + topic
	}
	if len(c.addresses) == 0 {
		if c.resolver == nil {
			return nil, errors.New("the config has neither NamesrvAddrs nor a Resolver")
		}
		c.addresses = clientcompat.Addresses(c.resolver.Resolve())
		return c, nil
	}
	urls := make([]string, len(c.addresses))
	for i, address := range c.addresses {
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || address != withoutSecrets(address) {
			return nil, fmt.Errorf("name server %q is not host:port", withoutSecrets(address))
		}
		urls[i] = "http://" + address // without which the client refuses a host's name
	}
	c.resolver = primitive.NewPassthroughResolver(urls)
	return c, nil
}

func (c *Cluster) servers() string {
	if len(c.addresses) == 0 {
		return withoutSecrets(c.resolver.Description())
	}
	return strings.Join(c.addresses, ";")
}

// A URL may hold a secret in its user, its path or its query.
var urlSecrets = regexp.MustCompile(`(://)(?:[^/\s]*@)?([^/?#\s]*)\S*|[^\s/]*@|\?\S*`)

func withoutSecrets(text string) string { return urlSecrets.ReplaceAllString(text, "$1$2") }

func (c *Cluster) String() string { return c.topic + " on " + c.servers() }

// Destination returns the cluster's lane, which has the process's one trace
// producer for it.
func (c *Cluster) Destination() bounded.Destination {
	key := fmt.Sprintf("trace topic %q %t %q", c, c.cloud, c.credentials)
	if len(c.addresses) == 0 {
		key += fmt.Sprintf(" %p", c.resolver) // two resolvers may describe themselves alike
	}
	return bounded.Destination{
		Key:          key,
		RequestBytes: batchBytes,
		Dial: func() (bounded.Sink, error) {
			return &sink{Cluster: c, missing: map[string]time.Time{}}, nil
		},
	}
}
