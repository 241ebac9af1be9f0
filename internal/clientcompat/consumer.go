package clientcompat

import (
	"reflect"
	"sync"
	"unsafe"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A ConsumerState tells whether a push consumer will still act on a handler's
// result. The zero value, for one that cannot be read, says that it will.
type ConsumerState struct {
	queues *sync.Map
	closed <-chan struct{}
}

// ConsumerState finds the running consumer of a group, as the client spells it.
func (o Options) ConsumerState(group string) (s ConsumerState) {
	const lost = "a last attempt that fails after Shutdown is marked as a dead letter"
	client := fieldOf(fieldOf(o.fields, "Namesrv"), "bundleClient")
	if client.Kind() == reflect.Pointer {
		client = reflect.NewAt(client.Type().Elem(), loadPointer(client.Addr().UnsafePointer()))
	}
	consumers, closed := pointerTo[sync.Map](fieldOf(client, "consumerMap")), pointerTo[chan struct{}](fieldOf(client, "done"))
	if !assume(consumers != nil && closed != nil, "a consumer's name servers lead to its client instance", lost) {
		return s
	}
	s = ConsumerState{new(sync.Map), *closed} // with no queue, if it has been shut down already
	if c, ok := consumers.Load(group); ok {
		s.queues = pointerTo[sync.Map](fieldOf(reflect.ValueOf(c), "processQueueTable"))
		assume(s.queues != nil, "a consumer has the field processQueueTable", lost)
	}
	return s
}

// loadPointer reads a field to which each new client of the instance writes the
// same value again, without a lock.
//
//go:norace
//go:noinline
func loadPointer(field unsafe.Pointer) unsafe.Pointer { return *(*unsafe.Pointer)(field) }

// Dropped reports whether the consumer gave up queue, at Shutdown or in a rebalance.
func (s ConsumerState) Dropped(queue *primitive.MessageQueue) bool {
	if s.queues == nil || queue == nil {
		return false
	}
	value, ok := s.queues.Load(*queue)
	if !ok {
		return true
	}
	processQueue, ok := value.(interface{ IsDroppd() bool })
	return assume(ok, "a consumer's queue has the method IsDroppd", "a dropped queue's last attempt is marked as a dead letter") &&
		processQueue.IsDroppd()
}

// Closed reports whether the consumer's connections have been shut down.
func (s ConsumerState) Closed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}
