package broker

import (
	"regexp"
	"strings"
)

const (
	templateTopic = "TBW102" // a client borrows its route for an unknown topic
	traceTopic    = "RMQ_SYS_TRACE_TOPIC"
	replyTopic    = clusterName + "_REPLY_TOPIC"
	retryPrefix   = "%RETRY%"
	deadPrefix    = "%DLQ%"
)

type topic struct {
	queues  []*queue
	records []*record // those of all queues, oldest first
}

type queue struct {
	records []*record
	grown   chan struct{} // closed by the next record; nil while no pull waits
}

// CreateTopic creates a topic, or adds queues to one that has fewer.
func (b *Broker) CreateTopic(name string, queues int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ensureTopic(name, queues)
}

func (b *Broker) ensureTopic(name string, queues int) {
	t := b.topics[name]
	if t == nil {
		t = &topic{}
		b.topics[name] = t
	}
	for len(t.queues) < queues {
		t.queues = append(t.queues, &queue{})
	}
}

func (b *Broker) createTopic(req *command) *command {
	name := req.Fields["topic"]
	if res := checkTopicName(name); res != nil {
		return res
	}
	b.ensureTopic(name, int(req.int("writeQueueNums")))
	return &command{}
}

var topicCharacters = regexp.MustCompile(`^[%|a-zA-Z0-9_-]+$`)

func checkTopicName(name string) *command {
	limit := 127
	if strings.HasPrefix(name, retryPrefix) || strings.HasPrefix(name, deadPrefix) {
		limit = 255
	}
	if len(name) > limit || !topicCharacters.MatchString(name) {
		return failure(resInvalidParameter, "The specified topic: %s, is too long or contains illegal characters", name)
	}
	return nil
}

// queueOf returns the queue that req names, or else the failure to answer with.
func (b *Broker) queueOf(req *command) (*queue, *command) {
	name, id := req.Fields["topic"], req.int("queueId")
	t := b.topics[name]
	if t == nil {
		return nil, failure(resTopicNotExist, "topic[%s] not exist, apply first please!", name)
	}
	if id < 0 || id >= int64(len(t.queues)) {
		return nil, failure(resInvalidParameter, "request queueId[%d] is illegal", id)
	}
	return t.queues[id], nil
}

func (b *Broker) route(req *command) *command {
	const readWrite = 6
	t := b.topics[req.Fields["topic"]]
	if t == nil {
		return failure(resTopicNotExist, "No topic route info in name server for the topic: %s", req.Fields["topic"])
	}
	type object = map[string]any
	return jsonAnswer(object{
		"brokerDatas": []object{{"cluster": clusterName, "brokerName": brokerName, "brokerAddrs": object{"0": b.Addr()}}},
		"queueDatas": []object{{
			"brokerName": brokerName, "perm": readWrite, "readQueueNums": len(t.queues), "writeQueueNums": len(t.queues),
		}},
	})
}
