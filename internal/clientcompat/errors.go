package clientcompat

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
)

// A Cause is why a call of the client failed. The client gives most of its
// errors no type, so their words have to do.
type Cause string

// The causes. Those that a span can show are spelled as its error.type.
const (
	Other          Cause = "_OTHER"
	Refused        Cause = "broker_" // by a broker or a name server, with a response code
	NotRunning     Cause = "not_running"
	InvalidMessage Cause = "invalid_message"
	Canceled       Cause = "canceled"
	Timeout        Cause = "timeout"
	Network        Cause = "network"
	NoRoute        Cause = "no_route"
)

// Response codes of a broker or a name server.
const (
	CodeSystemBusy  = 2
	CodeUnavailable = 14
	CodeNoTopic     = 17
)

// ErrNoReply is a request's time-out, where the client does not report it in time.
var ErrNoReply = errors.New("no reply came within the request's time-out")

// IsNoReply reports whether a request went out, as far as the client knows, and got no reply.
func IsNoReply(err error) bool {
	return errors.Is(err, ErrNoReply) || says(err, "wait reply message timeout") || says(err, "no reply message")
}

// IsAccessDenied also knows how RocketMQ 4 says it.
func IsAccessDenied(err error) bool {
	return says(err, "CODE: 16 ") || says(err, "CODE: 16,") || says(err, "AclException")
}

// IsInstanceTaken reports whether another client has the same client id but other name servers.
func IsInstanceTaken(err error) bool { return says(err, "GetOrNewRocketMQClient faild") }

// says uses fmt, which survives an error that holds a nil pointer.
func says(err error, words string) bool { return strings.Contains(fmt.Sprint(err), words) }

// Classify returns the cause of err, and the response code if a server refused.
func Classify(err error) (_ Cause, code int) {
	_, answer, _ := strings.Cut(fmt.Sprint(err), "CODE: ")
	switch codes, _ := fmt.Sscanf(answer, "%d", &code); {
	case codes == 1:
		return Refused, code
	case errors.Is(err, mqerrors.ErrNotRunning):
		return NotRunning, 0
	case errors.Is(err, mqerrors.ErrMessageEmpty), errors.Is(err, mqerrors.ErrTopicEmpty), errors.Is(err, mqerrors.ErrMultipleTopics):
		return InvalidMessage, 0
	case errors.Is(err, context.Canceled):
		return Canceled, 0
	case IsNoReply(err), errors.Is(err, context.DeadlineExceeded), errors.Is(err, mqerrors.ErrRequestTimeout):
		return Timeout, 0
	case errors.As(err, new(net.Error)):
		return Network, 0
	case errors.Is(err, mqerrors.ErrTopicNotExist), says(err, "route info not found"):
		return NoRoute, 0
	}
	return Other, 0
}
