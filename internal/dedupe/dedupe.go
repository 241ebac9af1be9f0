// Package dedupe remembers the messages that the process consumed lately.
package dedupe

import (
	"hash/maphash"
	"sync"
)

// Window is how many of the latest messages are always remembered. Up to as
// many again may be.
const Window = 100_000

const slots = 1 << 18

var seed = maphash.MakeSeed()

// Two open-addressed sets, side by side so that one cache miss reads both. When
// the newer is full, the older is emptied and takes its place.
var window struct {
	sync.Mutex
	sets  *[slots][2]Key // 4 MiB, from the first message on; 0 is an empty slot
	newer int
	count int
}

// A Key stands for a message in a scope. At 63 bits, a false match within the
// window is expected once in 46 trillion messages.
type Key uint64

// With returns the key of name within k. The zero key is the outermost scope.
func (k Key) With(name string) Key {
	const odd = 0x9E3779B97F4A7C15
	return ((k^k>>32)*odd + Key(maphash.String(seed, name))) | 1<<63
}

// Contains reports whether the window has k.
func Contains(k Key) bool { return lookUp(k, false) }

// Add puts k in the window, and reports whether it was there already.
func Add(k Key) (contained bool) { return lookUp(k, true) }

func lookUp(k Key, add bool) bool {
	window.Lock()
	defer window.Unlock()
	if window.sets == nil {
		window.sets = new([slots][2]Key)
	}
	slot, older := k.slot(window.newer), 1-window.newer
	if *slot == k {
		return true
	}
	known := *k.slot(older) == k
	if add {
		*slot = k
		if window.count++; window.count == Window {
			for i := range window.sets {
				window.sets[i][older] = 0
			}
			window.newer, window.count = older, 0
		}
	}
	return known
}

// slot returns where k is in a set, or else where it would go.
func (k Key) slot(set int) *Key {
	for i := k; ; i++ {
		if s := &window.sets[i%slots][set]; *s == k || *s == 0 {
			return s
		}
	}
}
