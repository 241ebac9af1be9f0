package hooks

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// checkForStuckIn sets the hooks' one timer. The caller holds the lock.
func (l *runningOperations) checkForStuckIn(d time.Duration) {
	switch {
	case l.stuckAfter <= 0:
	case l.stuckTimer == nil:
		l.stuckTimer = time.AfterFunc(d, l.checkForStuck)
	default:
		l.stuckTimer.Reset(d)
	}
}

// A stuckMessage is a copy of a delivery's span, whose handler may end at any moment.
type stuckMessage struct {
	operationSpan
	records operation.Records
}

func (l *runningOperations) checkForStuck() {
	var stuck []stuckMessage
	l.mu.Lock()
	next := l.stuckAfter // no handler that starts from now on is due sooner
	for k := range l.unclaimedHandlers() {
		age := time.Since(k.span.Start)
		if age >= max(l.stuckAfter, 2*k.stuckAt) {
			for i := range k.deliveries {
				stuck = append(stuck, k.stuckMessage(&k.deliveries[i]))
			}
			k.stuckAt = age
		}
		next = min(next, max(l.stuckAfter, 2*k.stuckAt)-age)
	}
	if l.handlers > 0 {
		l.checkForStuckIn(next)
	}
	l.mu.Unlock()

	for i := range stuck {
		stuck[i].export()
	}
}

func (k *consume) stuckMessage(d *delivery) stuckMessage {
	if !k.thinned {
		return stuckMessage{d.operationSpan, k.subBefore()}
	}
	m := stuckMessage{operationSpan: d.operationSpan}
	if d.origin.IsValid() && !k.client.linksOnly {
		m.SpanContext = d.origin // as the attempt has no span
	}
	return m
}

// subBefore returns that record unless it was written when the handler got stuck.
func (k *consume) subBefore() operation.Records {
	if k.stuckAt > 0 && !k.thinned {
		return 0
	}
	return operation.SubBefore
}

// export makes a span that lasts from the handler's start until now.
func (m *stuckMessage) export() {
	m.handOver(m.records)
	var s operationSpan
	s.init(m.client, operation.Stuck, m.Topic, m.metered)
	s.Start, s.Message, s.Location, s.Custom = m.Start, m.Message, m.Location, m.Custom
	s.start(trace.ContextWithSpanContext(context.WithoutCancel(m.ctx), m.SpanContext))
	s.end(0)
}
