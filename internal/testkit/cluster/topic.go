package cluster

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// admins holds one admin client a name server, because closing one leaks a connection.
var admins = struct {
	sync.Mutex
	byNameServer map[string]admin.Admin
}{byNameServer: map[string]admin.Admin{}}

// createRemotely creates a topic over the wire. It goes by the route, because the
// client reports success even when the broker refuses.
func (c *Cluster) createRemotely(name string, queues int) error {
	client, err := c.adminClient()
	if err != nil {
		return err
	}
	ctx := context.Background()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		err = client.CreateTopic(ctx, admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(c.BrokerAddr),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues))
		if err != nil {
			continue
		}
		if _, err = client.FetchPublishMessageQueues(ctx, name); err == nil {
			return nil
		}
	}
	return fmt.Errorf("no route after 30 s: %w", err)
}

func (c *Cluster) adminClient() (admin.Admin, error) {
	admins.Lock()
	defer admins.Unlock()
	if client := admins.byNameServer[c.NameServers[0]]; client != nil {
		return client, nil
	}
	resolver := admin.WithResolver(primitive.NewPassthroughResolver(c.NameServers))
	client, err := admin.NewAdmin(withOwnInstance(resolver))
	if err != nil {
		return nil, err
	}
	admins.byNameServer[c.NameServers[0]] = client
	return client, nil
}

// withOwnInstance extends an admin option with a unique instance name, for which
// there is no option. The default one would tie the process to a single cluster.
func withOwnInstance[Options any](option func(*Options)) func(*Options) {
	return func(o *Options) {
		option(o)
		reflect.ValueOf(o).Elem().FieldByName("InstanceName").SetString(Name("admin"))
	}
}
