package message

import (
	"runtime"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Where the client sends only the user's own message, that holds one send's
// context until the request is written. So such sends of one message take turns.
var turns = struct {
	sync.Mutex
	ended   sync.Cond
	holders map[*primitive.Message]string // the holder's goroutine, if it may send again
}{holders: map[*primitive.Message]string{}}

func init() { turns.ended.L = &turns.Mutex }

// TakeTurn waits until no other send has msg; call [EndTurn] afterwards. It
// returns false at once if this goroutine has the turn already, for which that
// earlier call must have set mayNest.
func TakeTurn(msg *primitive.Message, mayNest bool) (taken bool) {
	self := ""
	if mayNest {
		self = goroutine()
	}
	turns.Lock()
	defer turns.Unlock()
	for {
		holder, held := turns.holders[msg]
		if !held {
			turns.holders[msg] = self
			return true
		}
		if holder != "" && holder == goroutine() {
			return false
		}
		turns.ended.Wait()
	}
}

// EndTurn does not touch msg, which may have been reused by now.
func EndTurn(msg *primitive.Message) {
	turns.Lock()
	defer turns.Unlock()
	delete(turns.holders, msg)
	turns.ended.Broadcast()
}

// goroutine names the calling one. A queue selector gets no context, so nothing
// else can tell a send from within it from another goroutine's.
func goroutine() string {
	var stack [32]byte
	name, _, _ := strings.Cut(string(stack[:runtime.Stack(stack[:], false)]), "[")
	return name
}

// Copies that the user's interceptors or selector can see, and so send themselves.
var exposedCopies sync.Map

// Expose notes that the user's code can see c, until [Copy.WriteBack].
func (c *Copy) Expose() {
	c.exposed = true
	exposedCopies.Store(&c.Message, nil)
}

// IsExposedCopy reports whether msg is a copy that an outer send has yet to send.
func IsExposedCopy(msg *primitive.Message) bool {
	_, ok := exposedCopies.Load(msg)
	return ok
}
