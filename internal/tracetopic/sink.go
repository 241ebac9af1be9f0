package tracetopic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// The client logs every failed call, so a broken cluster is asked only this often.
const pause = 2 * time.Second

type sink struct {
	*Cluster
	producer    rocketmq.Producer
	nameServers clientcompat.NameServers

	missing map[string]time.Time // when each topic was found not to be there
}

// connect waits for the first batch, so that a resolver that is down fails no start.
func (s *sink) connect() error {
	name := "rocketmq-otel-trace-" + rand.Text()
	var options clientcompat.Options
	p, err := rocketmq.NewProducer(
		producer.WithNsResolver(s.resolver), producer.WithCredentials(s.credentials),
		producer.WithGroupName(name), producer.WithInstanceName(name), producer.WithRetry(1),
		producer.WithCompressMsgBodyOverHowmuch(math.MaxInt), // it would cost more than all the rest
		clientcompat.ProducerOption(func(o clientcompat.Options) { options = o }),
	)
	if err != nil {
		return err
	}
	if s.nameServers = options.NameServers(); s.nameServers == nil {
		return errors.Join(errors.New("this version of the client hides its name servers"), p.Shutdown())
	}
	s.producer = p
	return p.Start()
}

// Send gets one batch, whose label is what follows the trace topic's name.
func (s *sink) Send(ctx context.Context, request []bounded.Batch) bounded.Result {
	if s.producer == nil {
		if err := s.connect(); err != nil {
			return unreachable(err)
		}
	}
	result := s.send(ctx, s.topic+request[0].Label, request[0].Items)
	if result.Err != nil && !result.Retry {
		result.Refused = bounded.All
	}
	return result
}

func (s *sink) send(ctx context.Context, topic string, items []byte) bounded.Result {
	maps.DeleteFunc(s.missing, func(_ string, since time.Time) bool { return time.Since(since) > pause })
	if _, known := s.missing[topic]; known {
		return s.missingTopic(topic)
	}
	// Asked first, because a send would have the broker create the topic, and
	// does not tell a missing one from a dead name server.
	_, err := s.nameServers.FetchPublishMessageQueues(topic)
	routed := err == nil
	if routed {
		if _, err = s.producer.SendSync(ctx, assemble(topic, items)); err == nil {
			return bounded.Result{}
		}
	}
	cause, code := clientcompat.Classify(err)
	switch {
	case code == clientcompat.CodeNoTopic, errors.Is(err, mqerrors.ErrTopicNotExist):
		s.missing[topic] = time.Now()
		return s.missingTopic(topic)
	case clientcompat.IsAccessDenied(err):
		return bounded.Result{Err: fmt.Errorf(
			"the cluster denied access (code %d); check the config's Credentials, and that they may publish to %s", code, topic)}
	case cause != clientcompat.Refused:
		return unreachable(err)
	case !s.credentials.IsEmpty():
		// A server's own words may name the access key.
		err = fmt.Errorf("the cluster answered code %d; see its log", code)
	}
	if !routed || code == clientcompat.CodeSystemBusy || code == clientcompat.CodeUnavailable {
		return unreachable(err)
	}
	return bounded.Result{Err: err}
}

// missingTopic gives the remedy for a missing topic. A broker refuses to let mqadmin
// create one with a system topic's name.
func (s *sink) missingTopic(topic string) bounded.Result {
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
	// The client's words may describe the resolver.
	err = fmt.Errorf("%s; check that the name servers and their brokers are up", withoutSecrets(err.Error()))
	return bounded.Result{Retry: true, Wait: pause, Err: err}
}

func (s *sink) Close() {
	if s.producer != nil {
		_ = s.producer.Shutdown() // which never fails
	}
}
