package tracetopic

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// The client logs every failed call, so a broken cluster is asked only this often.
const pause = 2 * time.Second

// Response codes of a broker or a name server.
const systemBusy, unavailable, noPermission, noTopic = 2, 14, 16, 17

type sink struct {
	*Cluster
	producer    rocketmq.Producer
	nameServers clientcompat.NameServers

	missing map[string]time.Time // when each topic was found not to be there
	// By suffix, the parts of a batch that a retry of the rest must not repeat.
	stored map[string]string
}

// connect waits for the first batch, so that a resolver that is down fails no start.
func (s *sink) connect() error {
	name := "rocketmq-otel-trace-" + rand.Text()
	var options clientcompat.Options
	p, err := rocketmq.NewProducer(
		producer.WithNsResolver(s.resolver), producer.WithCredentials(s.credentials),
		producer.WithGroupName(name), producer.WithInstanceName(name), producer.WithRetry(1),
		producer.WithCompressMsgBodyOverHowmuch(math.MaxInt), // it would cost more than all the rest
		clientcompat.Option(producer.WithInterceptor(), func(o clientcompat.Options) { options = o }),
	)
	if err != nil {
		return err
	}
	s.producer, s.nameServers = p, options.NameServers()
	return p.Start()
}

func (s *sink) Send(ctx context.Context, bySuffix map[string][]byte) (total bounded.Result) {
	if s.producer == nil {
		if err := s.connect(); err != nil {
			return unreachable(err)
		}
	}
	for suffix, items := range bySuffix {
		if s.stored[suffix] == string(items) {
			continue
		}
		switch result := s.send(ctx, s.topic+suffix, items); {
		case result.Retry:
			return result
		case result.Err != nil:
			total.Err = result.Err
			total.Refused += bytes.Count(items, []byte(itemEnd)) / 2
		case len(bySuffix) > 1:
			s.stored[suffix] = string(items)
		}
	}
	clear(s.stored)
	return total
}

func (s *sink) send(ctx context.Context, topic string, items []byte) bounded.Result {
	maps.DeleteFunc(s.missing, func(_ string, since time.Time) bool { return time.Since(since) > pause })
	if _, known := s.missing[topic]; known {
		return s.lacks(topic)
	}
	// Asked first, because a send would have the broker create the topic, and
	// does not tell a missing one from a dead name server.
	_, err := s.nameServers.FetchPublishMessageQueues(topic)
	routed := err == nil
	if routed {
		body, keys := assemble(items)
		if _, err = s.producer.SendSync(ctx, primitive.NewMessage(topic, body).WithKeys(keys)); err == nil {
			return bounded.Result{}
		}
	}
	var code int
	_, unanswered := fmt.Sscanf(err.Error(), "CODE: %d", &code)
	switch {
	case code == noTopic, errors.Is(err, mqerrors.ErrTopicNotExist):
		s.missing[topic] = time.Now()
		return s.lacks(topic)
	case unanswered != nil:
		return unreachable(err)
	case code == noPermission, strings.Contains(err.Error(), "AclException"): // as RocketMQ 4 says it
		return bounded.Result{Err: fmt.Errorf(
			"the cluster denied access (code %d); check the config's Credentials, and that they may publish to %s", code, topic)}
	case !s.credentials.IsEmpty():
		// A server's own words may name the access key.
		err = fmt.Errorf("the cluster answered code %d; see its log", code)
	}
	if !routed || code == systemBusy || code == unavailable {
		return unreachable(err)
	}
	return bounded.Result{Err: err}
}

// lacks gives the remedy for a missing topic. A broker refuses to let mqadmin
// create one with a system topic's name.
func (s *sink) lacks(topic string) bounded.Result {
	create := fmt.Sprintf("mqadmin updateTopic -n '%s' -c CLUSTER -t ", s.servers())
	remedy := "create it with: " + create + topic
	if s.cloud {
		remedy = "have the provider turn on message traces, or leave the config's Access unset for a cluster of your own"
	} else if topic == defaultTopic {
		remedy = "restart a broker with traceTopicEnable=true, or set the config's TraceTopic to a TOPIC made with: " + create + "TOPIC"
	}
	return bounded.Result{Err: fmt.Errorf("the topic %s does not exist; %s", topic, remedy)}
}

func unreachable(err error) bounded.Result {
	return bounded.Result{Retry: true, Wait: pause, Err: fmt.Errorf("%w; check that the name servers and their brokers are up", err)}
}

func (s *sink) Close() {
	if s.producer != nil {
		_ = s.producer.Shutdown() // which never fails
	}
}
