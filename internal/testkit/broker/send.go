package broker

import (
	"encoding/binary"
	"maps"
	"strings"
	"time"
)

func (b *Broker) send(c *conn, req *command) *command {
	if res := b.checkSend(req); res != nil {
		return res
	}
	r := newRecord(c, req)
	stampRegion(r.properties)
	r.properties["CLUSTER"] = clusterName
	if group, ok := strings.CutPrefix(r.topic, retryPrefix); ok && r.reconsumeTimes > req.int("maxReconsumeTimes") {
		b.redirect(r, deadPrefix+group, -1)
	}
	store := b.store
	if r.properties["TRAN_MSG"] == "true" {
		// A real broker waits for the producer's first heartbeat, a second after its start.
		c.producerGroups[req.Fields["producerGroup"]] = true
		store = b.storeHalf
	}
	if !store(r) {
		return failure(resMessageIllegal, "the message is illegal, maybe msg body or properties length not matched. "+
			"msg body length limit %dB, msg properties length limit 32KB.", maxBodySize)
	}
	res := sendAnswer(r, b.offsetID(r))
	res.Fields["transactionId"] = r.properties["UNIQ_KEY"]
	return res
}

func (b *Broker) sendBatch(c *conn, req *command) *command {
	if res := b.checkSend(req); res != nil {
		return res
	}
	if len(req.body) > maxBodySize {
		return failure(resSystemError, "java.lang.RuntimeException: message body size exceeded")
	}
	records := splitBatch(newRecord(c, req))
	if records == nil {
		return failure(resSystemError, "java.lang.IllegalArgumentException")
	}
	ids := make([]string, len(records))
	for i, r := range records {
		b.publish(r)
		ids[i] = b.offsetID(r)
	}
	return sendAnswer(records[0], strings.Join(ids, ","))
}

// splitBatch returns the messages in an envelope, or nil if any is malformed or too large.
func splitBatch(envelope *record) []*record {
	const flagAt, bodySizeAt, bodyAt = 12, 16, 20 // after a size, a magic number and a checksum
	var records []*record
	be := binary.BigEndian
	for rest := envelope.body; len(rest) > 0; {
		if len(rest) < bodyAt {
			return nil
		}
		bodyEnd := bodyAt + int64(be.Uint32(rest[bodySizeAt:]))
		if bodyEnd+2 > int64(len(rest)) {
			return nil
		}
		size := int64(be.Uint16(rest[bodyEnd:]))
		end := bodyEnd + 2 + size
		if size > maxPropertiesSize || end > int64(len(rest)) {
			return nil
		}
		r := *envelope
		r.flag = int64(be.Uint32(rest[flagAt:]))
		r.body = rest[bodyAt:bodyEnd]
		r.properties = parseProperties(string(rest[bodyEnd+2 : end]))
		records, rest = append(records, &r), rest[end:]
	}
	return records
}

// sendReply hands a reply to the requester, which it knows only from a heartbeat.
func (b *Broker) sendReply(c *conn, req *command) *command {
	if res := b.checkSend(req); res != nil {
		return res
	}
	r := newRecord(c, req)
	stampRegion(r.properties)
	r.properties["PUSH_REPLY_TIME"] = decimal(time.Now().UnixMilli())
	b.publish(r)
	clientID := r.properties["REPLY_TO_CLIENT"]
	for requester := range b.conns {
		if requester.clientID != clientID || clientID == "" {
			continue
		}
		fields := maps.Clone(req.Fields)
		fields["properties"] = string(r.properties.appendTo(nil))
		fields["bornHost"], fields["storeHost"] = c.addr.String(), b.Addr()
		fields["storeTimestamp"] = decimal(r.storedAt)
		requester.push(&command{Code: reqPushReply, Fields: fields, body: r.body})
		return sendAnswer(r, b.offsetID(r))
	}
	return failure(resSystemError, "push reply message fail, channel of <%s> not found.", clientID)
}

// checkSend creates the topic if it may, and returns a failure if req has no body or no queue.
func (b *Broker) checkSend(req *command) *command {
	if len(req.body) == 0 {
		return failure(resSystemError, "java.lang.NullPointerException: the body is null")
	}
	if name := req.Fields["topic"]; b.topics[name] == nil {
		if res := checkTopicName(name); res != nil {
			return res
		}
		if strings.HasPrefix(name, retryPrefix) {
			b.ensureTopic(name, 1)
		} else if template := b.topics[templateTopic]; template != nil {
			b.ensureTopic(name, min(int(req.int("defaultTopicQueueNums")), len(template.queues)))
		}
	}
	_, res := b.queueOf(req)
	return res
}

func sendAnswer(first *record, offsetIDs string) *command {
	fields := map[string]string{
		"msgId":       offsetIDs,
		"queueId":     decimal(first.queueID),
		"queueOffset": decimal(first.queueOffset),
	}
	stampRegion(fields)
	return &command{Fields: fields}
}

func stampRegion(fields map[string]string) {
	fields["MSG_REGION"], fields["TRACE_ON"] = region, "true"
}
