package broker

import (
	"cmp"
	"slices"
	"time"
)

// A Fault changes the answer to matching requests.
type Fault struct {
	Request int           // the request code, such as Send
	Topic   string        // "" matches any; a send-back has the topic that its consumer saw
	Times   int           // how many requests to affect; 0 means until removed
	Delay   time.Duration // the wait before handling; other requests on the connection go on
	Hang    bool          // neither handle nor answer
	// Code, if not 0, is the response code, and the request has no effect. But with
	// 10, 11 or 12 (flush and slave trouble) a send is stored and answered as usual.
	Code   int
	Remark string // goes with Code
}

// Inject applies f to requests that arrive from now on, so not to a pull that is
// already waiting. Where several faults match, the oldest applies.
func (b *Broker) Inject(f Fault) (remove func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.faults = append(b.faults, &f)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.removeFault(&f)
	}
}

// Requests returns how many requests with this code and topic have arrived,
// faulted ones included. They match as for a Fault.
func (b *Broker) Requests(request int, topic string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	total := 0
	for key, n := range b.requests {
		if key.matches(request, topic) {
			total += n
		}
	}
	return total
}

type requestKey struct {
	code  int
	topic string
}

func (k requestKey) matches(code int, topic string) bool {
	return (code == k.code || code == Send && k.code == reqSendBatch) && (topic == "" || topic == k.topic)
}

// receive counts req and answers it, as changed by the fault that it meets.
func (b *Broker) receive(c *conn, req *command) {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := requestKey{req.Code, cmp.Or(req.Fields["topic"], req.Fields["originTopic"])}
	b.requests[key]++
	switch f := b.takeFault(key); {
	case f == nil:
		c.answer(req, b.handle(c, req))
	case f.Hang:
	case f.Delay > 0:
		b.after(f.Delay, func() { c.answer(req, b.handleFaulted(c, req, f)) })
	default:
		c.answer(req, b.handleFaulted(c, req, f))
	}
}

func (b *Broker) handleFaulted(c *conn, req *command, f *Fault) *command {
	if f.Code == 0 {
		return b.handle(c, req)
	}
	res := &command{}
	isSend := req.Code == Send || req.Code == reqSendBatch
	if isSend && f.Code >= resFlushDiskTimeout && f.Code <= resFlushSlaveTimeout {
		res = b.handle(c, req)
	}
	if res.Code == resSuccess {
		res.Code, res.Remark = f.Code, f.Remark
	}
	return res
}

func (b *Broker) takeFault(key requestKey) *Fault {
	for _, f := range b.faults {
		if !key.matches(f.Request, f.Topic) {
			continue
		}
		if f.Times > 0 {
			if f.Times--; f.Times == 0 {
				b.removeFault(f)
			}
		}
		return f
	}
	return nil
}

func (b *Broker) removeFault(f *Fault) {
	b.faults = slices.DeleteFunc(b.faults, func(other *Fault) bool { return other == f })
}
