package collector

import (
	"context"
	"net"
	"sync"
)

// StartInMemory starts a collector that only Dial reaches. It uses no socket, so
// that a test's time can be fake.
func StartInMemory() *Collector {
	s := &Collector{grpcAddr: "127.0.0.1:1", httpAddr: "127.0.0.1:2", inMemory: map[string]*pipeListener{}}
	s.listen = func(address string) (net.Listener, error) {
		s.inMemory[address] = &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
		return s.inMemory[address], nil
	}
	_ = s.Listen() // which fails only if listen does
	return s
}

// Dial connects to a collector in memory.
func (s *Collector) Dial(_ context.Context, address string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case s.inMemory[address].conns <- server:
		return client, nil
	case <-s.inMemory[address].closed:
		return nil, net.ErrClosed
	}
}

// A pipeListener is not gRPC's bufconn, whose deadlines can fire after they were
// cleared, and so fail an HTTP server's read.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return new(net.TCPAddr) }
