package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const waitLimit = time.Minute

// nameServers returns a cluster that has the topics: the one at ROCKETMQ_NAMESRV
// and ROCKETMQ_BROKER, or else the embedded broker.
func nameServers(t *testing.T, topics ...string) []string {
	t.Helper()
	rlog.SetLogLevel("fatal")
	addrs, broker := []string{os.Getenv("ROCKETMQ_NAMESRV")}, os.Getenv("ROCKETMQ_BROKER")
	if addrs[0] == "" {
		broker = startEmbeddedBroker(t)
		addrs[0] = broker
	}
	require.NotEmpty(t, broker, "set ROCKETMQ_BROKER too")

	client, err := admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver(addrs)))
	require.NoError(t, err)
	defer client.Close()
	for _, topic := range topics {
		// The client reports success even when the broker refuses, so this goes by the route.
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.NoError(c, client.CreateTopic(t.Context(), admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(broker),
				admin.WithReadQueueNums(1), admin.WithWriteQueueNums(1)))
			_, err := client.FetchPublishMessageQueues(t.Context(), topic)
			require.NoError(c, err)
		}, waitLimit, 50*time.Millisecond)
	}
	return addrs
}

func startEmbeddedBroker(t *testing.T) (addr string) {
	t.Helper()
	cmd := exec.Command("go", "-C", "../..", "run", "./internal/testkit/runbroker")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, stdin.Close())
		assert.NoError(t, cmd.Wait())
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}
