package otelmq

import (
	"errors"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

var (
	errQueueFull = errors.New("the queue is full; mend the destination if it is down or slow, sample less, " +
		"or raise otelmq.WithQueueSize")
	errTooLate = errors.New("they ended after Shutdown; shut the clients down first")
)

// losses reports one lane's trouble. Each kind takes at most a line a minute.
type losses struct {
	full, late, refused, warned, stalled, abandoned *report.Throttle
}

// name is such as "spans for http://localhost:4317 (gRPC)".
func newLosses(name string) *losses {
	return &losses{
		full:      report.New("dropped {n} " + name),
		late:      report.New("dropped {n} " + name),
		refused:   report.New("lost {n} " + name),
		abandoned: report.New("Shutdown abandoned {n} " + name),
		warned:    report.New("sent " + name + ", but"),
		stalled:   report.New("cannot send " + name + ", and will keep trying"),
	}
}

func (l *losses) Dropped(closed bool) {
	if closed {
		l.late.Add(1, errTooLate)
	} else {
		l.full.Add(1, errQueueFull)
	}
}

func (l *losses) Refused(n int, cause error) {
	if n > 0 {
		l.refused.Add(n, cause)
	} else {
		l.warned.Mention(cause)
	}
}

func (l *losses) Stalled(cause error) { l.stalled.Mention(cause) }

// Closed reports all that was held back, as the program may be about to exit.
func (l *losses) Closed(abandoned int, cause error) {
	if abandoned > 0 {
		l.abandoned.Add(abandoned, cause)
	}
	for _, t := range []*report.Throttle{l.full, l.late, l.refused, l.warned, l.abandoned} {
		t.Flush()
	}
}
