// Package record hands what the hooks saw to whoever writes RocketMQ's native
// trace records. The two meet by tracer provider, so that neither imports the
// other, and a record needs no span to be sampled.
package record

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// Kind is the kind of record.
type Kind uint8

// A Sub is a SubBefore and its SubAfter.
const (
	Pub Kind = iota
	Sub
	EndTransaction
)

// An Event is one finished operation on one message.
type Event struct {
	Kind       Kind
	Client     *clientcompat.Client
	Span       trace.SpanContext
	Start      time.Time
	Took       time.Duration
	Failed     bool
	Topic      string
	ID         string
	Tag, Keys  string
	Region     string
	BrokerHost string
	BrokerPort int

	// Pub
	BodySize int
	Type     primitive.MessageType
	OffsetID string

	// Sub
	Reconsumed int32
	Threw      bool

	// EndTransaction
	State     primitive.LocalTransactionState
	FromCheck bool
}

// A Recorder takes events. It must not block.
type Recorder interface{ Record(Event) }

type attachment struct {
	provider trace.TracerProvider
	recorder Recorder
}

var (
	changing sync.Mutex
	attached atomic.Pointer[[]attachment]
)

// Attach gives r the events of every span of provider, unless another has them.
func Attach(provider trace.TracerProvider, r Recorder) {
	change(func(all []attachment) []attachment { return append(all, attachment{provider, r}) })
}

// Detach undoes each Attach of r.
func Detach(r Recorder) {
	change(func(all []attachment) []attachment {
		return slices.DeleteFunc(all, func(a attachment) bool { return a.recorder == r })
	})
}

func change(edit func([]attachment) []attachment) {
	changing.Lock()
	defer changing.Unlock()
	all := edit(slices.Clone(current()))
	attached.Store(&all)
}

func current() []attachment {
	if all := attached.Load(); all != nil {
		return *all
	}
	return nil
}

// For returns the recorder of span's provider, or nil.
func For(span trace.Span) Recorder {
	for _, a := range current() {
		if a.provider == span.TracerProvider() {
			return a.recorder
		}
	}
	return nil
}
