package message

import (
	"strings"
	"sync"
	"unsafe"
)

// The keys of a context that we add are ordinary strings whose bytes lie in one
// array. That tells them from the user's, even in a copy of the map, and takes no
// memory for each send. Setting a property replaces its key too, so a value that
// the user sets counts as theirs.
var markedKeys struct {
	sync.Mutex
	bytes [2048]byte
	used  int
}

// mark returns a string equal to key, for which isMarked holds. That is so for
// the fields of all the propagators that a program could reasonably have.
func mark(key string) string {
	markedKeys.Lock()
	defer markedKeys.Unlock()
	all := unsafe.String(&markedKeys.bytes[0], len(markedKeys.bytes))
	at := strings.Index(all[:markedKeys.used], key)
	if at < 0 {
		if at = markedKeys.used; at+len(key) > len(all) {
			return key
		}
		markedKeys.used += copy(markedKeys.bytes[at:], key)
	}
	return all[at : at+len(key)]
}

func isMarked(key string) bool {
	offset := uintptr(unsafe.Pointer(unsafe.StringData(key))) - uintptr(unsafe.Pointer(&markedKeys.bytes))
	return offset < uintptr(len(markedKeys.bytes))
}

// plain returns key without a mark.
func plain(key string) string {
	if isMarked(key) {
		return strings.Clone(key)
	}
	return key
}
