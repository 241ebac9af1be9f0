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
type Cause uint8

// The causes.
const (
	Other        Cause = iota
	Refused            // by a broker or a name server, with a response code
	AccessDenied       // likewise
	NotRunning
	InvalidMessage
	Canceled
	Timeout
	NoReply
	Network
	NoRoute
	TopicMissing
	GroupTaken    // another client has the same group and client id
	InstanceTaken // another client has the same client id but other name servers
)

// Response codes of a broker or a name server.
const (
	CodeSystemBusy   = 2
	CodeUnavailable  = 14
	codeNoPermission = 16
	CodeNoTopic      = 17
)

// ErrNoReply is a request's time-out, where the client does not report it in time.
var ErrNoReply = errors.New("no reply came within the request's time-out")

// Classify returns the cause of err, and the response code if a server refused.
func Classify(err error) (cause Cause, code int) {
	words := fmt.Sprint(err) // which survives an error that holds a nil pointer
	is := func(targets ...error) (found bool) {
		for _, target := range targets {
			found = found || errors.Is(err, target)
		}
		return found
	}
	if _, answer, ok := strings.Cut(words, "CODE: "); ok {
		if _, err := fmt.Sscanf(answer, "%d", &code); err == nil {
			if code == codeNoPermission || strings.Contains(answer, "AclException") { // as RocketMQ 4 says it
				return AccessDenied, code
			}
			return Refused, code
		}
	}
	switch {
	case is(mqerrors.ErrNotRunning):
		cause = NotRunning
	case is(mqerrors.ErrMessageEmpty, mqerrors.ErrTopicEmpty, mqerrors.ErrMultipleTopics):
		cause = InvalidMessage
	case is(context.Canceled):
		cause = Canceled
	case is(ErrNoReply), strings.Contains(words, "wait reply message timeout"), strings.Contains(words, "no reply message"):
		cause = NoReply
	case is(context.DeadlineExceeded, mqerrors.ErrRequestTimeout):
		cause = Timeout
	case errors.As(err, new(net.Error)):
		cause = Network
	case is(mqerrors.ErrTopicNotExist):
		cause = TopicMissing
	case strings.Contains(words, "route info not found"):
		cause = NoRoute
	case is(mqerrors.ErrProducerCreated, mqerrors.ErrCreated):
		cause = GroupTaken
	case strings.Contains(words, "GetOrNewRocketMQClient faild"):
		cause = InstanceTaken
	}
	return cause, 0
}
