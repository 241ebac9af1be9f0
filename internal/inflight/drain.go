package inflight

import (
	"context"
	"fmt"
)

// ContextKey is the key of a handler's [ID] in the context that it gets.
type ContextKey struct{}

// Drain waits for the operations that have begun, and then for the sends that began
// meanwhile, which may be theirs. Once ctx is done it interrupts what is left, and fails.
// A handler that passes its own context cannot end first, so it is interrupted at once.
func (g *Group) Drain(ctx context.Context) (interrupted int, err error) {
	caller, _ := ctx.Value(ContextKey{}).(ID)
	interrupted = g.interrupt(func(o *Operation) bool { return o.id == caller })

	latest := latestID()
	g.wait(ctx, func(o *Operation) bool { return o.id <= latest })
	latestSend := latestID()
	awaited := func(o *Operation) bool { return o.id <= latest || o.id <= latestSend && o.handler == nil }
	g.wait(ctx, awaited)

	left := g.interrupt(awaited)
	if left > 0 {
		err = fmt.Errorf("rocketmq-otel: %d handlers or sends were still running, and their spans ended as interrupted: %w", left, ctx.Err())
	}
	return interrupted + left, err
}

func latestID() ID {
	list.Lock()
	defer list.Unlock()
	return list.latest
}

func (g *Group) wait(ctx context.Context, matches func(*Operation) bool) {
	var ends []chan struct{}
	for o := range all {
		if o.in(g) && matches(o) {
			if o.ended == nil {
				o.ended = make(chan struct{})
			}
			ends = append(ends, o.ended)
		}
	}
	for _, ended := range ends {
		select {
		case <-ended:
		case <-ctx.Done():
			return
		}
	}
}

func (g *Group) interrupt(matches func(*Operation) bool) int {
	var claimed []*Operation
	for o := range all {
		if o.in(g) && matches(o) && !o.claimed {
			o.claimed, claimed = true, append(claimed, o)
		}
	}
	for _, o := range claimed {
		o.owner.Interrupt()
		o.Done()
	}
	return len(claimed)
}
