package hooks

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// defaultMaxReconsume is what the client makes of a limit of -1.
const defaultMaxReconsume = 16

// A consumeOutcome is how a consume ended. The zero value claims nothing.
type consumeOutcome struct {
	result    string
	failure   operation.Failure
	exception *operation.Exception
	// handled says that the handler did its work, whatever the client made of that.
	handled bool
	// retries says that the consumer will try the messages again or, if limited is
	// set, dead-letter those that it has retried lastAttempt times.
	retries, limited bool
	lastAttempt      int64
}

func (o *consumeOutcome) deadLetters(reconsumed int32) bool {
	return o.limited && int64(reconsumed) >= o.lastAttempt
}

// classifyConsume reads a result as the client does. The result alone decides what
// becomes of the messages; an error only explains it. ctx is the one that the client
// gave a push handler, or else empty.
func (c *client) classifyConsume(ctx context.Context, orderly bool, result consumer.ConsumeResult, err error) consumeOutcome {
	o := consumeOutcome{result: cmp.Or(consumeResults[result], "UNKNOWN")}
	if err != nil {
		o.exception = &operation.Exception{Type: fmt.Sprintf("%T", err), Message: errorText(err)}
	}
	if o.handled = result == consumer.ConsumeSuccess || orderly && result == consumer.Commit; o.handled {
		if result == consumer.Commit && c.AutoCommit {
			o.failure = operation.Failure{Type: o.result, Description: "with AutoCommit on, the client commits nothing for Commit; return ConsumeSuccess"}
		}
		return o
	}
	o.failure = operation.Failure{Type: cmp.Or(declaredType(err), o.result), Description: "the consumer's result was " + o.result}
	if err != nil {
		o.failure.Description = cmp.Or(o.exception.Message, o.failure.Description)
	}

	call, pushed := primitive.GetConsumerCtx(ctx)
	dropped, limit := pushed && c.state.Dropped(call.MQ), int64(c.MaxReconsume)
	if orderly {
		// This consumer sends a message back even from a queue that it has dropped.
		suspends := result == consumer.SuspendCurrentQueueAMoment
		o.retries, o.limited, o.lastAttempt = suspends && !dropped, suspends && limit != -1 && !c.state.Closed(), limit+1
	} else {
		if limit == -1 {
			limit = defaultMaxReconsume
		}
		if next, ok := primitive.GetConcurrentlyCtx(ctx); ok && next.DelayLevelWhenNextConsume < 0 {
			limit = math.MinInt64
		}
		o.retries, o.limited, o.lastAttempt = !dropped, !dropped, limit
	}
	o.limited = o.limited && c.KnowsRetries && !c.Broadcast
	return o
}

// Results are spelled as in RocketMQ's Java client and its tools.
var consumeResults = map[consumer.ConsumeResult]string{
	consumer.ConsumeSuccess:             "CONSUME_SUCCESS",
	consumer.ConsumeRetryLater:          "RECONSUME_LATER",
	consumer.Commit:                     "COMMIT",
	consumer.Rollback:                   "ROLLBACK",
	consumer.SuspendCurrentQueueAMoment: "SUSPEND_CURRENT_QUEUE_A_MOMENT",
}
