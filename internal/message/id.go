package message

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// An id is the sender's address (4 bytes), its pid (2), a class loader's hash
// (4), milliseconds since the month began (4) and a counter (2); the broker
// looks a message up by that time. The client leaves the hash at zero, so a
// random one keeps our ids apart from its.
var ids struct {
	sync.Mutex
	prefix string
	last   int64 // Unix milliseconds, then the counter
}

// NewID returns an id for a message of a batch, which the client gives none.
// The client's own ids repeat above 65,536 a second; these never do.
func NewID() string {
	ids.Lock()
	if ids.prefix == "" {
		ids.prefix = fmt.Sprintf("%s%08X", primitive.CreateUniqID()[:12], rand.Uint32()|1)
	}
	ids.last = max(ids.last+1, time.Now().UnixMilli()<<16)
	var id [32]byte
	copy(id[:], ids.prefix)
	stamp := ids.last
	ids.Unlock()

	year, month, _ := time.UnixMilli(stamp >> 16).Date()
	stamp -= time.Date(year, month, 1, 0, 0, 0, 0, time.Local).UnixMilli() << 16
	for i := len(id) - 1; i >= len(ids.prefix); i-- {
		id[i] = "0123456789ABCDEF"[stamp&15]
		stamp >>= 4
	}
	return string(id[:])
}
