package clientcompat

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
)

// reportsOf returns what f reports, as if nothing had been reported before.
func reportsOf(t *testing.T, f func()) (reports []string) {
	reported.Clear()
	var mu sync.Mutex
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		mu.Lock()
		defer mu.Unlock()
		reports = append(reports, err.Error())
	}))
	synctest.Test(t, func(*testing.T) {
		f()
		synctest.Wait()
	})
	return reports
}

func TestEveryAssumptionHoldsForThisClient(t *testing.T) {
	servers := []string{"127.0.0.1:1"} // never dialled, as the clients do not start
	var producerOptions, consumerOptions Options
	p, err := rocketmq.NewProducer(producer.WithNameServer(servers), producer.WithInstanceName("one"), producer.WithUnitName("unit"),
		producer.WithGroupName("orders"), ProducerOption(func(o Options) { producerOptions = o }))
	require.NoError(t, err)
	_, err = rocketmq.NewPushConsumer(consumer.WithNameServer(servers), consumer.WithInstance("two"), consumer.WithNamespace("shop"),
		consumer.WithGroupName("points"), ConsumerOption(func(o Options) { consumerOptions = o }))
	require.NoError(t, err)

	assert.Empty(t, reportsOf(t, func() {
		producerOptions.check()
		consumerOptions.check()
		assert.True(t, CanInterceptSends())
		assert.False(t, producerOptions.CallsUserCode(0))
		wrapped, ok := OptionsOf(p)
		assert.True(t, ok)
		assert.Equal(t, producerOptions.Settings(), wrapped.Settings())
		assert.Regexp(t, "@one@unit$", wrapped.Settings().ID)
		settings := consumerOptions.Settings()
		assert.Equal(t, Settings{
			ID: settings.ID, Group: "points", Namespace: "shop", NameServers: servers, MaxReconsume: -1, KnowsRetries: true,
			AutoCommit: true, ConsumeTimeout: 15 * time.Minute,
		}, settings)
		assert.True(t, consumerOptions.ConsumerState("shop%points").Dropped(new(primitive.MessageQueue)), "it is not running")
	}))
}

// laterOptions stands in for those of a client that has renamed one field, and changed another's type.
type laterOptions struct {
	GroupName, Namespace, InstanceName, ClientIP, UnitName string

	Middleware        []primitive.Interceptor
	MaxReconsumeTimes int64
	Resolver          primitive.NsResolver
	Namesrv           NameServers
	TraceDispatcher   fmt.Stringer
	ConsumerModel     consumer.MessageModel
	ConsumeOrderly    bool
	AutoCommit        bool
	ConsumeTimeout    time.Duration
}

func TestAChangedFieldIsReportedOnceAndChangesNothing(t *testing.T) {
	options := laterOptions{GroupName: "points", MaxReconsumeTimes: 3, ConsumerModel: consumer.Clustering}
	reports := reportsOf(t, func() {
		for range 2 {
			option(func(*laterOptions) {}, true, func(o Options) {
				*o.Interceptors() = append(*o.Interceptors(), nil)
				assert.Equal(t, Settings{Group: "points"}, o.Settings(), "the rest is read, and no retry limit is guessed")
				assert.False(t, o.ConsumerState("points").Dropped(new(primitive.MessageQueue)))
			})(&options)
		}
	})
	assert.Equal(t, laterOptions{GroupName: "points", MaxReconsumeTimes: 3, ConsumerModel: consumer.Clustering}, options)
	require.Len(t, reports, 3)
	all := strings.Join(reports, "\n")
	assert.Contains(t, all, "rocketmq-client-go "+clientVersion())
	assert.Regexp(t, ` Interceptors .*push consumers.* are not traced`, all)
	assert.Regexp(t, `MaxReconsumeTimes int32, so dead letters are not marked`, all)
	assert.Regexp(t, `client instance, so a last attempt that fails after Shutdown`, all)
}

func TestAChangedProducerSwitchesTheOptionOff(t *testing.T) {
	type baseProducer struct{}
	reports := reportsOf(t, func() { assert.False(t, checkProducerType(reflect.TypeFor[*baseProducer](), "it is lost")) })
	require.Len(t, reports, 1)
	assert.Contains(t, reports[0], "defaultProducer itself, so it is lost")
}

func TestClassify(t *testing.T) {
	type result struct {
		Cause
		code int
	}
	for err, want := range map[error]result{
		fmt.Errorf("CODE: 13, DESC: the message is illegal"):           {Refused, 13},
		&primitive.MQBrokerErr{ResponseCode: 14, ErrorMessage: "full"}: {Refused, 14},
		primitive.NewMQClientErr(16, "no"):                             {Refused, 16},
		fmt.Errorf("CODE: 1, DESC: AclException: no accessKey"):        {Refused, 1},
		fmt.Errorf("sendAsync error: %w", mqerrors.ErrNotRunning):      {NotRunning, 0},
		fmt.Errorf("the topic=t route info not found"):                 {NoRoute, 0},
		context.DeadlineExceeded:                                       {Timeout, 0},
		fmt.Errorf("CODE: none"):                                       {Other, 0},
	} {
		cause, code := Classify(err)
		assert.Equal(t, want, result{cause, code}, "%v", err)
		assert.Equal(t, code == 16 || code == 1, IsAccessDenied(err), "%v", err)
	}
}
