// Package broker is an in-memory RocketMQ name server and broker on one
// loopback port, for tests and the example. The real Go client connects to it.
//
// It follows RocketMQ 5.5.1, except that it:
//   - waits 100 ms for every retry and delay level, and 200 ms for a check-back;
//   - fires a timer at its exact time, not on a whole second;
//   - filters nothing (the client filters by tag) and checks no credentials;
//   - lets no queue lock expire, and keeps every message until Close.
package broker

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	clusterName = "DefaultCluster"
	brokerName  = "broker-a"
	region      = "DefaultRegion"
)

// An Option changes the broker that Start returns.
type Option func(*Broker)

// WithoutAutoCreate makes a send to an unknown topic fail.
func WithoutAutoCreate() Option {
	return func(b *Broker) { delete(b.topics, templateTopic) }
}

// WithoutTraceTopic leaves out RMQ_SYS_TRACE_TOPIC. A send still creates it,
// unless WithoutAutoCreate is given too.
func WithoutTraceTopic() Option {
	return func(b *Broker) { delete(b.topics, traceTopic) }
}

// A Broker is a running name server and broker. It is safe for concurrent use.
type Broker struct {
	addr    netip.AddrPort
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex // guards the fields below, and is held while a handler runs
	topics   map[string]*topic
	log      []*record // every record stored, indexed by its commit log offset
	halves   map[int64]*record
	offsets  map[groupQueue]int64
	locks    map[groupQueue]string // the client id that holds each
	conns    map[*conn]struct{}
	faults   []*Fault
	requests map[requestKey]int
}

// Start starts a broker on a free loopback port.
func Start(opts ...Option) (*Broker, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, fmt.Errorf("embedded broker: %w", err)
	}
	b := &Broker{
		addr:     addrPort(listener.Addr()),
		topics:   map[string]*topic{},
		halves:   map[int64]*record{},
		offsets:  map[groupQueue]int64{},
		locks:    map[groupQueue]string{},
		conns:    map[*conn]struct{}{},
		requests: map[requestKey]int{},
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.ensureTopic(templateTopic, 8)
	b.ensureTopic(traceTopic, 1)
	b.ensureTopic(replyTopic, 1)
	for _, opt := range opts {
		opt(b)
	}
	b.workers.Go(func() {
		<-b.ctx.Done()
		_ = listener.Close()
	})
	b.workers.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			b.workers.Go(func() { b.serve(socket) })
		}
	})
	return b, nil
}

// Addr returns the host and port of both the name server and the broker.
func (b *Broker) Addr() string { return b.addr.String() }

// Close drops every connection and waits for the broker's goroutines.
// It may be called more than once, and Messages and Requests work after it.
func (b *Broker) Close() {
	b.cancel()
	b.workers.Wait()
}

// handle returns the answer to req, or nil if that comes later.
func (b *Broker) handle(c *conn, req *command) *command {
	switch req.Code {
	case Route:
		return b.route(req)
	case reqCreateTopic:
		return b.createTopic(req)
	case Send:
		return b.send(c, req)
	case reqSendBatch:
		return b.sendBatch(c, req)
	case reqSendReply:
		return b.sendReply(c, req)
	case reqEndTransaction:
		return b.endTransaction(req)
	case SendBack:
		return b.sendBack(req)
	case Pull:
		return b.pull(c, req)
	case reqQueryOffset:
		return &command{Fields: map[string]string{"offset": decimal(b.offsets[groupQueueOf(req)])}}
	case reqUpdateOffset:
		b.offsets[groupQueueOf(req)] = req.int("commitOffset")
		return &command{}
	case reqHeartbeat:
		return b.heartbeat(c, req)
	case reqMembers:
		return b.members(req)
	case reqLock, reqUnlock:
		return b.lockQueues(req)
	default:
		return failure(resNotSupported, "request type %d not supported", req.Code)
	}
}

// after runs f under the lock once d has passed, unless the broker closes first.
func (b *Broker) after(d time.Duration, f func()) {
	b.workers.Go(func() {
		select {
		case <-time.After(d):
			b.mu.Lock()
			defer b.mu.Unlock()
			f()
		case <-b.ctx.Done():
		}
	})
}
