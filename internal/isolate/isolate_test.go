package isolate_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/isolate"
)

// isolated returns the instance name of a consumer, which never starts and so dials nothing.
func isolated(t *testing.T, model consumer.MessageModel) (instance string, name *isolate.Name) {
	_, err := rocketmq.NewPushConsumer(consumer.WithNameServer([]string{"127.0.0.1:1"}), consumer.WithGroupName("prices"),
		consumer.WithInstance("web"), consumer.WithConsumerModel(model), clientcompat.ConsumerOption(func(o clientcompat.Options) {
			name = isolate.Client(o)
			instance = *o.Instance()
		}))
	require.NoError(t, err)
	t.Cleanup(name.Release)
	return instance, name
}

func TestEachClientGetsANameOfItsOwn(t *testing.T) {
	first, _ := isolated(t, consumer.Clustering)
	second, _ := isolated(t, consumer.Clustering)
	assert.Regexp(t, fmt.Sprintf(`^web-%d-\w{12}$`, os.Getpid()), first)
	assert.NotEqual(t, first, second)
}

func TestABroadcastConsumersNamePassesToTheNext(t *testing.T) {
	first, name := isolated(t, consumer.BroadCasting)
	second, _ := isolated(t, consumer.BroadCasting)
	assert.Equal(t, first+"-2", second)
	require.Error(t, name.ReleaseIfFailed(errors.New("no route")))
	third, _ := isolated(t, consumer.BroadCasting)
	assert.Equal(t, first, third)
}

func TestACollisionGetsItsRemedy(t *testing.T) {
	err := isolate.Explain(mqerrors.ErrProducerCreated)
	assert.ErrorIs(t, err, mqerrors.ErrProducerCreated)
	assert.ErrorContains(t, err, "WithIsolatedClients")
	assert.NoError(t, isolate.Explain(nil))
}
