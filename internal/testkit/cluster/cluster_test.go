package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClustersKeepTheirOwnTopics(t *testing.T) {
	name := Name("topic")
	for i, c := range []*Cluster{New(t), Second(t)} {
		client, err := c.adminClient()
		require.NoError(t, err)
		_, err = client.FetchPublishMessageQueues(t.Context(), name)
		require.Error(t, err)

		require.NoError(t, c.createRemotely(name, i+2))
		queues, err := client.FetchPublishMessageQueues(t.Context(), name)
		require.NoError(t, err)
		assert.Len(t, queues, i+2)
	}
}

func TestAdminListsTopics(t *testing.T) {
	c := New(t)
	topic := c.Topic(t)
	assert.Contains(t, c.Admin(t, "topicList"), topic)
}
