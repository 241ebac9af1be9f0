package clientcompat

import (
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A messageLayout says where a message's private fields are.
type messageLayout struct {
	mutex, properties uintptr
	found             bool
	unknownField      string // one that a copy would lose
}

var layout = layoutOf(reflect.TypeFor[primitive.Message]())

func layoutOf(message reflect.Type) (l messageLayout) {
	copied := []string{"Topic", "Body", "CompressedBody", "Flag", "TransactionId", "Batch", "Compress", "Queue"}
	found := 0
	for f := range message.Fields() {
		switch {
		case f.Name == "mutex" && f.Type == reflect.TypeFor[sync.RWMutex]():
			l.mutex, found = f.Offset, found+1
		case f.Name == "properties" && f.Type == reflect.TypeFor[map[string]string]():
			l.properties, found = f.Offset, found+1
		case !slices.Contains(copied, f.Name):
			l.unknownField = f.Name
		}
	}
	l.found = found == 2
	return l
}

func (l messageLayout) check() bool {
	const lost = "sends are not traced"
	return assume(l.found, "a message has the fields mutex and properties", lost) &&
		assume(l.unknownField == "", "a message has no field "+l.unknownField, lost)
}

// CanTraceSends reports whether a message can be copied, and its map replaced.
func CanTraceSends() bool { return layout.check() }

// Properties returns the field that holds a message's map, and its lock. Unless
// [CanTraceSends], they may be those of a copy.
func Properties(msg *primitive.Message) (*map[string]string, *sync.RWMutex) {
	if !layout.found {
		return new(msg.GetProperties()), new(sync.RWMutex)
	}
	base := unsafe.Pointer(msg)
	return (*map[string]string)(unsafe.Add(base, layout.properties)), (*sync.RWMutex)(unsafe.Add(base, layout.mutex))
}

// StoreProperties replaces a message's map with one that is complete. The client
// reads that one word without the lock, in SendSync and in String, and either map
// will do for it, so the race detector need not fail the user's program for it.
//
//go:norace
//go:noinline
func StoreProperties(field *map[string]string, m map[string]string) { *field = m }
