package hooks

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// failureOf describes an error that a client returned.
func failureOf(err error) operation.Failure {
	if err == nil {
		return operation.Failure{}
	}
	cause, code := clientcompat.Classify(err)
	f := operation.Failure{Type: string(cause), Description: errorText(err)}
	if cause == clientcompat.Refused {
		f.Type += strconv.Itoa(code)
	} else if clientcompat.IsNoReply(err) { // the client's words say "send OK", even if the broker refused it
		f.Description = "no reply came within the request's time-out; the result of the send itself is unknown"
	}
	f.Type = cmp.Or(declaredType(err), f.Type)
	return f
}

// declaredType returns what an error says of itself, as the conventions define it.
func declaredType(err error) string {
	defer func() { _ = recover() }() // an error may hold a nil pointer
	var typed interface{ ErrorType() string }
	if errors.As(err, &typed) {
		return operation.ErrorText(typed.ErrorType())
	}
	return ""
}

// errorText uses fmt, which survives an error that holds a nil pointer.
func errorText(err error) string { return operation.ErrorText(fmt.Sprint(err)) }
