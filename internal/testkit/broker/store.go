package broker

import (
	"bytes"
	"compress/zlib"
	"io"
	"maps"
	"math"
	"strconv"
	"time"
)

const (
	maxBodySize       = 4 << 20
	maxPropertiesSize = math.MaxInt16
	levelDelay        = 100 * time.Millisecond
)

// A Message is a copy of a stored message.
type Message struct {
	Body       []byte // uncompressed
	Flag       int32
	Properties map[string]string
	// Header holds the fields of the send request, such as producerGroup and
	// AccessKey. Those of a batch have their long names.
	Header map[string]string
}

// Messages returns what a consumer of the topic could read now, oldest first.
func (b *Broker) Messages(topic string) []Message {
	b.mu.Lock()
	var records []*record
	if t := b.topics[topic]; t != nil {
		records = t.records
	}
	b.mu.Unlock()
	var messages []Message
	for _, r := range records {
		messages = append(messages, Message{plainBody(r), int32(r.flag), maps.Clone(r.properties), maps.Clone(r.header)})
	}
	return messages
}

// plainBody, like the client, takes a body that does not inflate as it is.
func plainBody(r *record) []byte {
	if r.sysFlag&sysCompressed != 0 {
		if z, err := zlib.NewReader(bytes.NewReader(r.body)); err == nil {
			if body, err := io.ReadAll(z); err == nil {
				return body
			}
		}
	}
	return bytes.Clone(r.body)
}

// store keeps r, and shows it to consumers when its delay level or timer says so.
// It reports false if r is over a limit.
func (b *Broker) store(r *record) bool {
	if level, _ := strconv.Atoi(r.properties["DELAY"]); level > 0 {
		r.properties.remove("TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS")
		return b.park(r, levelDelay, func(due *record) { b.publish(due) })
	}
	deadline := timerDeadline(r.properties)
	if wait := time.Until(deadline); wait > 0 {
		r.properties["TIMER_OUT_MS"] = decimal(deadline.UnixMilli())
		return b.park(r, wait, func(due *record) {
			due.properties["TIMER_ENQUEUE_MS"] = decimal(due.storedAt)
			due.properties["TIMER_DEQUEUE_MS"] = decimal(time.Now().UnixMilli())
			b.publish(due) // as on a real broker, it is lost if these two do not fit
		})
	}
	return b.publish(r)
}

// timerDeadline returns the zero time if there is no timer, or if it has fired before.
func timerDeadline(p properties) time.Time {
	if p["TIMER_OUT_MS"] != "" {
		return time.Time{}
	}
	if n, err := strconv.ParseInt(p["TIMER_DELAY_SEC"], 10, 64); err == nil {
		return time.Now().Add(time.Duration(n) * time.Second)
	}
	if n, err := strconv.ParseInt(p["TIMER_DELAY_MS"], 10, 64); err == nil {
		return time.Now().Add(time.Duration(n) * time.Millisecond)
	}
	if n, err := strconv.ParseInt(p["TIMER_DELIVER_MS"], 10, 64); err == nil {
		return time.UnixMilli(n)
	}
	return time.Time{}
}

// park stores r out of sight, and after the wait calls then with a copy.
func (b *Broker) park(r *record, wait time.Duration, then func(*record)) bool {
	r.properties["REAL_TOPIC"], r.properties["REAL_QID"] = r.topic, decimal(r.queueID)
	if !b.appendToLog(r) {
		return false
	}
	b.after(wait, func() { then(r.clone()) })
	return true
}

// publish stores r at the end of its queue, which must exist.
func (b *Broker) publish(r *record) bool {
	if !b.appendToLog(r) {
		return false
	}
	t := b.topics[r.topic]
	q := t.queues[r.queueID]
	r.queueOffset = int64(len(q.records))
	q.records, t.records = append(q.records, r), append(t.records, r)
	if q.grown != nil {
		close(q.grown)
		q.grown = nil
	}
	return true
}

func (b *Broker) appendToLog(r *record) bool {
	if len(r.body) > maxBodySize || r.properties.size() > maxPropertiesSize {
		return false
	}
	r.logOffset, r.storedAt = int64(len(b.log)), time.Now().UnixMilli()
	b.log = append(b.log, r)
	return true
}
