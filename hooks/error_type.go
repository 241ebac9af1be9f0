package hooks

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

var errorTypes = map[clientcompat.Cause]string{
	clientcompat.NotRunning:     "not_running",
	clientcompat.InvalidMessage: "invalid_message",
	clientcompat.Canceled:       "canceled",
	clientcompat.Timeout:        "timeout",
	clientcompat.NoReply:        "timeout",
	clientcompat.Network:        "network",
	clientcompat.NoRoute:        "no_route",
	clientcompat.TopicMissing:   "no_route",
}

// failureOf describes an error that a client returned.
func failureOf(err error) operation.Failure {
	if err == nil {
		return operation.Failure{}
	}
	cause, code := clientcompat.Classify(err)
	f := operation.Failure{Type: cmp.Or(errorTypes[cause], "_OTHER"), Description: errorText(err)}
	switch cause {
	case clientcompat.Refused, clientcompat.AccessDenied:
		f.Type = fmt.Sprint("broker_", code)
	case clientcompat.NoReply: // the client's words say "send OK", even if the broker refused it
		f.Description = "no reply came within the request's time-out; the result of the send itself is unknown"
	default:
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
