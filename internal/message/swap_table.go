package message

import (
	"encoding/binary"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"go.opentelemetry.io/otel/trace"
)

// swaps holds one entry for a message for as long as that lives, however often it
// is sent. The message's lock guards a swap's contents.
var swaps = struct {
	sync.Mutex
	byMessage map[weak.Pointer[primitive.Message]]*swap
	bySpan    map[trace.SpanID]weak.Pointer[primitive.Message]
}{byMessage: map[weak.Pointer[primitive.Message]]*swap{}, bySpan: map[trace.SpanID]weak.Pointer[primitive.Message]{}}

var anySwaps atomic.Bool

// leftSpans remembers the latest spans that were left on messages, in fixed memory.
var leftSpans [1 << 16]atomic.Uint64

func leftSpan(spanID trace.SpanID) (slot *atomic.Uint64, id uint64) {
	id = binary.BigEndian.Uint64(spanID[:])
	return &leftSpans[id%uint64(len(leftSpans))], id
}

// setSwap takes nil for a message that has the user's map again.
func setSwap(msg *primitive.Message, s *swap) {
	key := weak.Make(msg)
	swaps.Lock()
	defer swaps.Unlock()
	if known := forgetSpan(key); !known {
		anySwaps.Store(true)
		runtime.AddCleanup(msg, forgetMessage, key)
	}
	if swaps.byMessage[key] = s; s != nil && s.spanID.IsValid() {
		swaps.bySpan[s.spanID] = key
		left, id := leftSpan(s.spanID)
		left.Store(id)
	}
}

func forgetSpan(key weak.Pointer[primitive.Message]) (known bool) {
	s, known := swaps.byMessage[key]
	if s != nil {
		delete(swaps.bySpan, s.spanID)
	}
	return known
}

func forgetMessage(key weak.Pointer[primitive.Message]) {
	swaps.Lock()
	defer swaps.Unlock()
	forgetSpan(key)
	delete(swaps.byMessage, key)
}

// swapOf returns nil unless current, the map of msg, is ours.
func swapOf(msg *primitive.Message, current map[string]string) *swap {
	// A new message has no id and no context, and so costs no weak pointer.
	if !anySwaps.Load() || current[KeyID] == "" && !msg.Batch && !hasMarkedKey(current) {
		return nil
	}
	key := weak.Make(msg)
	swaps.Lock()
	defer swaps.Unlock()
	if s := swaps.byMessage[key]; s != nil && sameMap(s.ours, current) {
		return s
	}
	return nil
}

func hasMarkedKey(m map[string]string) bool {
	for key := range m {
		if isMarked(key) {
			return true
		}
	}
	return false
}

func sameMap(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}
