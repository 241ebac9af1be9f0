//go:build unix

package bench

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

// A process is the parent's side of one contender's children.
type process struct {
	job
	other       bool // runs from BENCH_OTHER
	receiver    *receiver
	requests    *json.Encoder
	replies     *json.Decoder
	generations [][]usage // the rounds that count, for each child in turn
}

func (p *process) name() string {
	if p.other {
		return p.Contender.Name + otherSuffix
	}
	return p.Contender.Name
}

func (p *process) fullName() string { return p.Load.Name + "/" + p.name() }

// start gives the child topics and a receiver of its own. It ends with b.
func (p *process) start(b *testing.B, c *cluster.Cluster) {
	p.receiver = startReceiver(b)
	p.GRPC, p.HTTP, p.NameServers, p.Group = p.receiver.grpc, p.receiver.http, c.NameServers, c.Group(b)
	p.Topics = nil
	for range max(p.Load.Topics, 1) {
		topic := cluster.Name("orders")
		c.CreateTopic(b, topic, max(4/max(p.Load.Topics, 1), 1))
		p.Topics = append(p.Topics, topic)
	}
	if p.Contender.Pipeline == traceTopic {
		p.TraceTopic = c.Topic(b)
	}
	if dir := os.Getenv("BENCH_PROFILE"); dir != "" {
		require.NoError(b, os.MkdirAll(dir, 0o750))
		p.Profile = filepath.Join(dir, regexp.MustCompile(`\W+`).ReplaceAllString(p.fullName(), "-"))
	}
	binary := os.Args[0]
	if p.other {
		binary = os.Getenv("BENCH_OTHER")
	}
	child := exec.CommandContext(b.Context(), binary)
	child.Env, child.Stderr = append(os.Environ(), childVariable+"=1"), os.Stderr
	p.requests, p.replies = json.NewEncoder(must(child.StdinPipe())), json.NewDecoder(must(child.StdoutPipe()))
	require.NoError(b, child.Start())
	b.Cleanup(func() { _ = child.Wait() })
}

func ask[Reply any](b *testing.B, p *process, request any) (reply Reply) {
	require.NoError(b, p.requests.Encode(request), p.fullName())
	require.NoError(b, p.replies.Decode(&reply), p.fullName())
	return reply
}

// finish checks that all of the child's spans and records arrived, as a lost one is a cheap one.
func (p *process) finish(b *testing.B) {
	total, spans, name := ask[totals](b, p, finish), int(p.receiver.spans.Load()), p.fullName()
	switch c := p.Contender; {
	case c.Way == untraced:
		return
	case c.Way == withTrace: // it drops records when its queue is full, and we cannot stop that
		if lost := 3*total.Messages - p.countRecords(); lost != 0 {
			b.Logf("%s lost %d of %d records", name, lost, 3*total.Messages)
		}
		return
	case c.Pipeline == traceTopic:
		assert.Equal(b, 3*total.Messages, p.countRecords(), "records of %s", name)
		return
	case c.OnePercent:
		assert.InEpsilon(b, 2*total.Messages/100, spans, 0.5, "spans of %s", name)
	default:
		assert.GreaterOrEqual(b, spans, 2*total.Messages, "spans of %s", name)
	}
	if p.Contender.Pipeline != stockPipeline { // which blocks rather than drops
		assert.Equal(b, total.Spans, spans, "spans of %s that ended, and that arrived", name)
	}
	if l := p.Load; l.Mode == syncSend && l.SendBatch+l.ConsumeBatch == 0 && p.Contender.Way != wrapper && !p.other {
		got := float64(p.receiver.attributes.Load())/float64(spans) - float64(l.HandlerAttributes)/2
		assert.InDelta(b, stockAttributes, got, 0.1, "attributes a span of %s", name)
	}
}

func (p *process) countRecords() (n int) {
	c := must(rocketmq.NewPullConsumer(consumer.WithNameServer(p.NameServers),
		consumer.WithGroupName(cluster.Name("counter")), consumer.WithInstance(cluster.Name("counter"))))
	check(c.Subscribe(p.TraceTopic, consumer.MessageSelector{}))
	check(c.Start())
	defer c.Shutdown()
	queue := &primitive.MessageQueue{Topic: p.TraceTopic, BrokerName: "broker-a"}
	for offset, end := int64(0), int64(1); offset < end; {
		pulled := must(c.PullFrom(background, queue, offset, 32))
		for _, msg := range pulled.GetMessages() {
			n += bytes.Count(msg.Body, []byte{2}) // ends a record
		}
		offset, end = pulled.NextBeginOffset, pulled.MaxOffset
	}
	return n
}
