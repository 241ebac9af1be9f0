package broker_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

func TestFaultAffectsOneSend(t *testing.T) {
	for name, test := range map[string]struct {
		fault      broker.Fault
		wantErr    string
		wantStatus primitive.SendStatus
		wantStored int
	}{
		"refused":     {broker.Fault{Code: 16, Remark: "no"}, "CODE: 16, DESC: no", primitive.SendUnknownError, 0},
		"no slave":    {broker.Fault{Code: 11}, "", primitive.SendSlaveNotAvailable, 2},
		"hung":        {broker.Fault{Hang: true}, "request timeout", primitive.SendUnknownError, 0},
		"slow":        {broker.Fault{Delay: tick}, "", primitive.SendOK, 2},
		"too slow":    {broker.Fault{Delay: time.Hour}, "request timeout", primitive.SendUnknownError, 0},
		"other topic": {broker.Fault{Code: 16, Topic: "other"}, "", primitive.SendOK, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, cluster.Embedded(t))
			fake, p := f.cluster.Fake, f.producer()
			test.fault.Request, test.fault.Times = broker.Send, 1
			fake.Inject(test.fault)

			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			result, err := p.SendSync(ctx, f.message(), f.message())
			if test.wantErr == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.wantErr)
			}
			assert.Equal(t, test.wantStatus, result.Status)
			assert.Len(t, fake.Messages(f.topic), test.wantStored)

			result, err = p.SendSync(t.Context(), f.message())
			require.NoError(t, err)
			assert.Equal(t, primitive.SendOK, result.Status)
			assert.Equal(t, 2, fake.Requests(broker.Send, f.topic))
		})
	}
}

func TestFaultLastsUntilRemoved(t *testing.T) {
	f := newFixture(t, cluster.Embedded(t))
	p := f.producer()
	remove := f.cluster.Fake.Inject(broker.Fault{Request: broker.Route, Code: 17})
	for range 2 {
		_, err := p.SendSync(t.Context(), f.message())
		require.ErrorContains(t, err, "route info not found")
	}
	remove()
	_, err := p.SendSync(t.Context(), f.message())
	require.NoError(t, err)
}

func TestMessagesShowWhatWasSent(t *testing.T) {
	f := newFixture(t, cluster.Embedded(t))
	p := f.producer(producer.WithGroupName("senders"),
		producer.WithCredentials(primitive.Credentials{AccessKey: "id", SecretKey: "secret"}))
	long := strings.Repeat("x", 5000)
	_, err := p.SendSync(t.Context(), primitive.NewMessage(f.topic, []byte(long)))
	require.NoError(t, err)
	_, err = p.SendSync(t.Context(), f.message(), f.message("k", "v"))
	require.NoError(t, err)

	stored := f.cluster.Fake.Messages(f.topic)
	require.Len(t, stored, 3)
	assert.Equal(t, long, string(stored[0].Body))
	assert.Equal(t, map[string]string{"k": "v"}, stored[2].Properties)
	for _, m := range stored {
		assert.Subset(t, m.Header, map[string]string{"producerGroup": "senders", "AccessKey": "id"})
	}
}

func TestWithoutTraceTopic(t *testing.T) {
	f := newFixture(t, cluster.Embedded(t, broker.WithoutTraceTopic(), broker.WithoutAutoCreate()))
	f.topic = "RMQ_SYS_TRACE_TOPIC"
	_, err := f.producer().SendSync(t.Context(), f.message())
	require.ErrorContains(t, err, "route info not found")
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	f := newFixture(t, cluster.Embedded(t))
	fake := f.cluster.Fake
	f.send(f.message("TIMER_DELAY_SEC", "3600"))
	f.consume(consumer.ConsumeSuccess)
	require.Eventually(t, func() bool { return fake.Requests(broker.Pull, f.topic) > 0 }, patience, tick)
	running := func() bool {
		stacks := make([]byte, 16<<20)
		return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "internal/testkit/broker.")
	}
	require.True(t, running())

	fake.Close()
	assert.False(t, running())
}
