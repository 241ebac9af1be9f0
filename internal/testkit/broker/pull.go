package broker

import (
	"time"
)

// Bits of a pull's sysFlag.
const (
	pullCommits = 1
	pullWaits   = 2
)

const (
	maxPullCount = 32
	maxPullBytes = 256 << 10
)

// pull answers at once, or holds the request until the queue grows or its time is up.
func (b *Broker) pull(c *conn, req *command) *command {
	q, res := b.queueOf(req)
	if res != nil {
		return res
	}
	flags := req.int("sysFlag")
	if flags&pullCommits != 0 {
		b.offsets[groupQueueOf(req)] = req.int("commitOffset")
	}
	if res := b.read(q, req); res.Code != resPullNotFound || flags&pullWaits == 0 {
		return res
	}
	if q.grown == nil {
		q.grown = make(chan struct{})
	}
	grown := q.grown
	b.workers.Go(func() {
		select {
		case <-grown:
		case <-time.After(time.Duration(req.int("suspendTimeoutMillis")) * time.Millisecond):
		case <-c.ctx.Done():
			return
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		c.answer(req, b.read(q, req))
	})
	return nil
}

func (b *Broker) read(q *queue, req *command) *command {
	res := &command{}
	next, end := req.int("queueOffset"), int64(len(q.records))
	switch {
	case next < 0 || next > end:
		res.Code, next = resPullOffsetMoved, min(max(next, 0), end)
	case next == end:
		res.Code = resPullNotFound
	default:
		// A pull consumer asks for 0 messages by default, and gets one.
		stop := min(end, next+min(max(req.int("maxMsgNums"), 1), maxPullCount))
		for ; next < stop && len(res.body) < maxPullBytes; next++ {
			res.body = b.appendRecord(res.body, q.records[next])
		}
	}
	res.Fields = map[string]string{"nextBeginOffset": decimal(next), "minOffset": "0", "maxOffset": decimal(end)}
	return res
}
