package broker

import "encoding/json"

// A groupQueue is a queue as one consumer group sees it.
type groupQueue struct {
	group, topic string
	queueID      int64
}

func groupQueueOf(req *command) groupQueue {
	return groupQueue{req.Fields["consumerGroup"], req.Fields["topic"], req.int("queueId")}
}

func (b *Broker) heartbeat(c *conn, req *command) *command {
	var beat struct {
		ClientID                         string
		ProducerDataSet, ConsumerDataSet []struct{ GroupName string }
	}
	if err := json.Unmarshal(req.body, &beat); err != nil {
		return failure(resSystemError, "%v", err)
	}
	c.clientID = beat.ClientID
	for _, producer := range beat.ProducerDataSet {
		c.producerGroups[producer.GroupName] = true
	}
	for _, consumer := range beat.ConsumerDataSet {
		if group := consumer.GroupName; !c.consumerGroups[group] {
			c.consumerGroups[group] = true
			b.ensureTopic(retryPrefix+group, 1)
			b.notifyMembers(group)
		}
	}
	return &command{}
}

// leave forgets a closed connection. The client has no other way to leave a group.
func (b *Broker) leave(c *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.conns, c)
	for group := range c.consumerGroups {
		b.notifyMembers(group)
	}
}

func (b *Broker) notifyMembers(group string) {
	for c := range b.conns {
		if c.consumerGroups[group] {
			c.push(&command{Code: reqMembersChanged, Fields: map[string]string{"consumerGroup": group}})
		}
	}
}

func (b *Broker) members(req *command) *command {
	group := req.Fields["consumerGroup"]
	var ids []string
	for c := range b.conns {
		if c.consumerGroups[group] {
			ids = append(ids, c.clientID)
		}
	}
	if ids == nil {
		return failure(resSystemError, "no consumer for this group, %s", group)
	}
	return jsonAnswer(map[string][]string{"consumerIdList": ids})
}

// lockQueues locks or unlocks the listed queues that no other client holds.
func (b *Broker) lockQueues(req *command) *command {
	type messageQueue struct {
		Topic      string `json:"topic"`
		BrokerName string `json:"brokerName"`
		QueueID    int64  `json:"queueId"`
	}
	var batch struct {
		ConsumerGroup, ClientID string
		MQSet                   []messageQueue
	}
	if err := json.Unmarshal(req.body, &batch); err != nil {
		return failure(resSystemError, "%v", err)
	}
	locked := []messageQueue{}
	for _, mq := range batch.MQSet {
		key := groupQueue{batch.ConsumerGroup, mq.Topic, mq.QueueID}
		switch holder, held := b.locks[key]; {
		case held && holder != batch.ClientID:
		case req.Code == reqUnlock:
			delete(b.locks, key)
		default:
			b.locks[key] = batch.ClientID
			locked = append(locked, mq)
		}
	}
	return jsonAnswer(map[string][]messageQueue{"lockOKMQSet": locked})
}
