package hooks_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func isolated(t *testing.T) *harness.Harness {
	t.Helper()
	return harness.New(t, harness.Constructor, otelmq.WithHooks(hooks.WithIsolatedClients()))
}

// instanceOfSpan returns what follows the address in a span's client id.
func instanceOfSpan(s harness.Span) string {
	_, instance, _ := strings.Cut(s.Attrs()["m.client.id"], "@")
	return instance
}

type starter interface{ Start() error }

// clientsNamed returns each constructor, for clients of h's group with one instance name.
func clientsNamed(h *harness.Harness, instance string) map[string]func() (starter, error) {
	producers, consumers := h.ProducerOptions(producer.WithInstanceName(instance)), h.ConsumerOptions(consumer.WithInstance(instance))
	return map[string]func() (starter, error){
		"producer": func() (starter, error) { return h.Hooks().NewProducer(producers...) },
		"transaction producer": func() (starter, error) {
			return h.Hooks().NewTransactionProducer(harness.Listener{}, producers...)
		},
		"push consumer": func() (starter, error) { return h.Hooks().NewPushConsumer(consumers...) },
		"pull consumer": func() (starter, error) { return h.Hooks().NewPullConsumer(consumers...) },
	}
}

func TestIdentityIsUnchangedByDefault(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, s harness.Setup) {
		h, name := s.New(t), cluster.Name("mine")
		h.Consume(consumer.WithInstance(name), consumer.WithConsumerModel(consumer.BroadCasting))
		// The unit keeps this test from tying the process's default id to its cluster.
		h.Send(t.Context(), h.Producer(producer.WithInstanceName("DEFAULT"), producer.WithUnitName(name)), h.Message())
		assert.Equal(t, fmt.Sprint(os.Getpid(), "@", name), instanceOfSpan(h.Span("send")))
		assert.Equal(t, name, instanceOfSpan(h.Span("process")))
	})
}

func TestIdentityExplainsASecondClientOfOneGroup(t *testing.T) {
	t.Parallel()
	h, instance := harness.New(t, harness.Constructor), cluster.Name("shared")
	h.Producer(producer.WithInstanceName(instance))
	h.Consume(consumer.WithInstance(instance))
	for kind, construct := range clientsNamed(h, instance) {
		second, err := construct()
		require.NoError(t, err)
		if pull, ok := second.(rocketmq.PullConsumer); ok {
			require.NoError(t, pull.Subscribe(h.Topic, consumer.MessageSelector{}))
		}
		err = second.Start()
		if strings.HasSuffix(kind, "producer") {
			assert.ErrorIs(t, err, mqerrors.ErrProducerCreated, kind)
		} else {
			assert.ErrorIs(t, err, mqerrors.ErrCreated, kind)
		}
		assert.ErrorContains(t, err, "the same group and client id", kind)
		assert.ErrorContains(t, err, "WithIsolatedClients", kind)
	}
}

func TestIdentityExplainsASecondClusterUnderOneID(t *testing.T) {
	t.Parallel()
	h, instance := harness.New(t, harness.Constructor), cluster.Name("shared")
	h.Producer(producer.WithInstanceName(instance))
	for kind, construct := range clientsNamed(h.With(func(h *harness.Harness) { h.Cluster = cluster.Second(t) }), instance) {
		_, err := construct()
		assert.ErrorContains(t, err, "the same client id but other name servers", kind)
		assert.ErrorContains(t, err, "WithIsolatedClients", kind)
		// The client has no variable for this error, so what it returned is all there is to match.
		assert.Regexp(t, "GetOrNewRocketMQClient faild$", errors.Unwrap(err), kind)
	}
}

func TestIdentityShowsMessagesLostOnAProducerThatNeverStarted(t *testing.T) {
	t.Parallel()
	h, instance := harness.New(t, harness.Constructor), producer.WithInstanceName(cluster.Name("shared"))
	h.Producer(instance)
	p, err := h.Hooks().NewProducer(h.ProducerOptions(instance)...)
	require.NoError(t, err)
	require.ErrorIs(t, p.Start(), mqerrors.ErrProducerCreated)
	transactions, err := h.Hooks().NewTransactionProducer(harness.Listener{}, h.ProducerOptions(instance)...)
	require.NoError(t, err)

	_, syncErr := p.SendSync(t.Context(), h.Message())
	_, transactionErr := transactions.SendMessageInTransaction(t.Context(), h.Message())
	for _, err := range []error{
		syncErr, transactionErr, p.SendOneWay(t.Context(), h.Message()),
		p.SendAsync(t.Context(), func(context.Context, *primitive.SendResult, error) {}, h.Message()),
	} {
		assert.ErrorIs(t, err, mqerrors.ErrNotRunning)
	}
	for _, span := range h.Spans("send", 4) {
		assert.Equal(t, "not_running", span.Failure())
	}
}

func TestIsolatedProducersOfOneGroupCoexist(t *testing.T) {
	t.Parallel()
	h := isolated(t)
	unnamed, named := producer.WithInstanceName("DEFAULT"), producer.WithInstanceName("mine")
	for _, instance := range []producer.Option{unnamed, named} {
		closed, open := h.Producer(instance), h.Producer(instance)
		transactions := h.TransactionProducer(harness.Deciding(primitive.CommitMessageState, primitive.CommitMessageState), instance)
		h.Send(t.Context(), closed, h.Message())
		require.NoError(t, closed.Shutdown())
		h.Send(t.Context(), open, h.Message())
		_, err := transactions.SendMessageInTransaction(t.Context(), h.Message())
		require.NoError(t, err)
	}
	instances := map[string]bool{}
	for i, span := range h.Spans("send", 6) {
		instances[instanceOfSpan(span)] = true
		assert.Regexp(t, fmt.Sprintf(`^%s%d-[A-Z2-7]{12}$`, []string{"", "mine-"}[i/3], os.Getpid()), instanceOfSpan(span))
	}
	assert.Len(t, instances, 6)
}

func TestIsolatedProducerCacheLosesNothing(t *testing.T) {
	t.Parallel()
	const size, rounds = 10, 3
	h := isolated(t)
	c, err := h.Hooks().NewPushConsumer(h.ConsumerOptions()...)
	require.NoError(t, err)
	topics := make([]string, 30)
	received := make(chan string, 1024)
	for i := range topics {
		topics[i] = h.Cluster.Topic(t)
		require.NoError(t, c.Subscribe(topics[i], consumer.MessageSelector{},
			func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
				received <- msgs[0].MsgId
				return consumer.ConsumeSuccess, nil
			}))
	}

	var cache []rocketmq.Producer
	missing := map[string]bool{}
	for i := range rounds * len(topics) {
		if len(cache) == size {
			require.NoError(t, cache[0].Shutdown())
			cache = cache[1:]
		}
		cache = append(cache, h.Producer(producer.WithInstanceName("DEFAULT")))
		// The newest producer sends, and so does the oldest, which has outlived the most evictions.
		for _, age := range []int{0, len(cache) - 1} {
			msg := primitive.NewMessage(topics[(i-age)%len(topics)], []byte("body"))
			missing[h.Send(t.Context(), cache[len(cache)-1-age], msg).MsgID] = true
		}
	}
	require.Len(t, missing, 2*rounds*len(topics))
	harness.Run(t, c, nil)
	for len(missing) > 0 {
		delete(missing, harness.Next(t, received))
	}
}

func TestIsolatedClusteringConsumersDiffer(t *testing.T) {
	t.Parallel()
	h := isolated(t)
	watchPush, push := harness.WatchInstance()
	watchPull, pull := harness.WatchInstance()
	h.Consume(consumer.WithInstance("mine"), watchPush)
	h.Pull(consumer.WithInstance("mine"), watchPull)
	// Random, because two containers may have one pid.
	shape := fmt.Sprintf(`^mine-%d-[A-Z2-7]{12}$`, os.Getpid())
	assert.Regexp(t, shape, push())
	assert.Regexp(t, shape, pull())
	assert.NotEqual(t, push(), pull())
}

// An abortingTransport stops a constructor at its resolver's request, before
// the client would use its snapshot in the user's home folder.
type abortingTransport struct{}

func (abortingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	panic(http.ErrAbortHandler)
}

func init() { http.DefaultTransport.(*http.Transport).RegisterProtocol("abort", abortingTransport{}) }

// Users' offsets are stored under these names: no release may change one.
func TestIsolatedBroadcastIDsArePinned(t *testing.T) {
	t.Parallel()
	own := hooks.New(hooks.WithIsolatedClients())
	servers := func(addresses ...string) consumer.Option { return consumer.WithNameServer(addresses) }
	both := servers("127.0.0.1:9876", "127.0.0.2:9876")
	for name, c := range map[string]struct {
		opts        []consumer.Option
		fingerprint string
	}{
		"two name servers":  {[]consumer.Option{both}, "b5cdc716ff58"},
		"in another order":  {[]consumer.Option{servers("127.0.0.2:9876", "127.0.0.1:9876")}, "b5cdc716ff58"},
		"spelled otherwise": {[]consumer.Option{servers("http://127.0.0.2:9876", "127.0.0.1:9876", "127.0.0.1:9876")}, "b5cdc716ff58"},
		"another cluster":   {[]consumer.Option{servers("127.0.0.1:9876")}, "fecbbee7dd75"},
		"another group":     {[]consumer.Option{both, consumer.WithGroupName("stock")}, "76c305d89ba1"},
		"a namespace":       {[]consumer.Option{both, consumer.WithNamespace("shop")}, "bdf2cfa68435"},
		"a domain":          {[]consumer.Option{consumer.WithNameServerDomain("abort://127.0.0.1/nsaddr")}, "d052c4f4b750"},
	} {
		prefix := cluster.Name("mine")
		watch, instance := harness.WatchInstance()
		// Never started, so nothing is dialled.
		construct := func() {
			_, err := own.NewPushConsumer(append([]consumer.Option{
				watch, consumer.WithInstance(prefix), consumer.WithGroupName("prices"), consumer.WithConsumerModel(consumer.BroadCasting),
			}, c.opts...)...)
			require.NoError(t, err, name)
		}
		if name == "a domain" {
			require.PanicsWithValue(t, http.ErrAbortHandler, construct)
		} else {
			construct()
		}
		assert.Equal(t, prefix+"-broadcast-"+c.fingerprint, instance(), name)
	}
}

func TestIsolatedBroadcastNameIsHeldByOneConsumer(t *testing.T) {
	t.Parallel()
	h := isolated(t)
	watch, instance := harness.WatchInstance()
	opts := []consumer.Option{watch, consumer.WithInstance("DEFAULT"), consumer.WithConsumerModel(consumer.BroadCasting)}
	accept := harness.Returning(consumer.ConsumeSuccess)

	failed, err := h.Hooks().NewPushConsumer(h.ConsumerOptions(opts...)...)
	require.NoError(t, err)
	name := instance()
	assert.Regexp(t, `^broadcast-[0-9a-f]{12}$`, name)
	require.NoError(t, failed.Subscribe(cluster.Name("missing"), consumer.MessageSelector{}, accept))
	require.Error(t, failed.Start())

	first := h.Pull(opts...)
	assert.Equal(t, name, instance(), "a failed Start frees the name")
	require.NoError(t, failed.Shutdown())
	h.Push(accept, opts...)
	assert.Equal(t, name+"-2", instance(), "only its holder frees a name")
	require.NoError(t, first.Shutdown())
	h.Push(accept, opts...)
	assert.Equal(t, name, instance(), "Shutdown frees the name")
}

func TestIsolatedBroadcastOffsetsSurvive(t *testing.T) {
	t.Parallel()
	h := isolated(t)
	p := h.Producer()
	store := cmp.Or(os.Getenv("rocketmq.client.localOffsetStoreDir"), filepath.Join(os.TempDir(), "rocketmq-otel-test-offsets"))
	folder := filepath.Join(store, h.Group)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(folder)) })
	name := cluster.Name("mine")

	// Polling, because ACK returns only once the offset has moved.
	run := func(h *harness.Harness) {
		t.Helper()
		id := h.Send(t.Context(), p, h.Message()).MsgID
		c := h.Pull(consumer.WithInstance(name), consumer.WithConsumerModel(consumer.BroadCasting))
		request, err := c.Poll(t.Context(), harness.Patience)
		require.NoError(t, err)
		require.Equal(t, id, request.GetMsgList()[0].MsgId, "it began again at the first offset")
		c.ACK(t.Context(), request, consumer.ConsumeSuccess)
		require.NoError(t, c.Shutdown())
	}
	run(h.With(func(h *harness.Harness) { h.Way = harness.Untraced }))

	// The step in docs/migrating.md.
	old, err := filepath.Glob(filepath.Join(folder, "*@"+name))
	require.NoError(t, err)
	require.Len(t, old, 1)
	sum := sha256.Sum256([]byte(h.Cluster.NameServers[0] + "\n\n" + h.Group))
	require.NoError(t, os.Rename(old[0], fmt.Sprintf("%s-broadcast-%x", old[0], sum[:6])))

	run(h)
	run(h)
}
