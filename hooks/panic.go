package hooks

import (
	"fmt"
	"runtime"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

const maxStackBytes = 8 << 10

var interrupted = operation.Failure{Type: operation.Interrupted, Description: "the process shut down first; the outcome is unknown"}

// guard calls f. If f never returns, guard ends the operation and lets the same
// panic go on: to swallow a handler's would acknowledge its message.
func guard(owner interface{ fail(operation.Outcome) }, f func()) {
	returned := false
	defer func() {
		if !returned {
			failAndPanic(owner, recover())
		}
	}()
	f()
	returned = true
}

func failAndPanic(owner interface{ fail(operation.Outcome) }, value any) {
	stack := make([]byte, maxStackBytes) // the innermost calls come first
	e := &operation.Exception{Type: "runtime.Goexit", Message: "the goroutine exited", Stack: string(stack[:runtime.Stack(stack, false)])}
	if value != nil {
		e.Type, e.Message = fmt.Sprintf("%T", value), operation.ErrorText(fmt.Sprint("panic: ", value))
		defer panic(value)
	}
	owner.fail(operation.Outcome{Failure: operation.Failure{Type: "panic", Description: e.Message}, Exception: e})
}

// reportPanic is deferred around a function that was given to an option.
func (h *Hooks) reportPanic(option string) {
	if r := recover(); r != nil {
		h.reports().Panics.Add(1, fmt.Errorf("the function given to %s panicked: %v", option, r))
	}
}
