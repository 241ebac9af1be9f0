package broker

import (
	"bufio"
	"context"
	"net"
	"net/netip"
	"sync"
)

// A conn is one client's connection.
type conn struct {
	addr netip.AddrPort
	ctx  context.Context // ends with the connection

	// What the client has said of itself. Guarded by the broker's lock.
	clientID       string
	producerGroups map[string]bool
	consumerGroups map[string]bool

	mu     sync.Mutex
	outbox []*command
	wake   chan struct{}
}

// serve handles a connection's requests, in order, until either side closes it.
func (b *Broker) serve(socket net.Conn) {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	c := &conn{
		addr:           addrPort(socket.RemoteAddr()),
		ctx:            ctx,
		producerGroups: map[string]bool{},
		consumerGroups: map[string]bool{},
		wake:           make(chan struct{}, 1),
	}
	b.workers.Go(func() {
		<-ctx.Done()
		_ = socket.Close()
	})
	b.workers.Go(func() { c.writeTo(socket) })

	b.mu.Lock()
	b.conns[c] = struct{}{}
	b.mu.Unlock()
	defer b.leave(c)

	r := bufio.NewReaderSize(socket, 32<<10)
	for {
		req, err := readCommand(r)
		if err != nil {
			return
		}
		if req.Flag&flagResponse == 0 {
			b.receive(c, req)
		}
	}
}

// answer sends res, unless it is nil, as the response to req.
func (c *conn) answer(req, res *command) {
	if res != nil {
		res.Opaque, res.Flag = req.Opaque, flagResponse
		c.push(res)
	}
}

// push queues cmd. It never blocks, so a slow client cannot hold the broker's lock.
func (c *conn) push(cmd *command) {
	c.mu.Lock()
	c.outbox = append(c.outbox, cmd)
	c.mu.Unlock()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) writeTo(socket net.Conn) {
	var buf []byte
	for {
		select {
		case <-c.wake:
		case <-c.ctx.Done():
			return
		}
		c.mu.Lock()
		commands := c.outbox
		c.outbox = nil
		c.mu.Unlock()
		buf = buf[:0]
		for _, cmd := range commands {
			buf = cmd.appendTo(buf)
		}
		// After a failure the reader ends the connection, once it has read the last requests.
		_, _ = socket.Write(buf)
	}
}

func addrPort(addr net.Addr) netip.AddrPort {
	return netip.MustParseAddrPort(addr.String())
}
