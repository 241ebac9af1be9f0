package inflight_test

import (
	"context"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/inflight"
)

type send struct {
	inflight.Operation
	interrupted bool
}

func (s *send) Interrupt() { s.interrupted = true }

func (s *send) end() {
	if s.Claim() {
		s.Done()
	}
}

type handler struct {
	send
	started time.Time
	stuck   chan time.Duration
}

func (h *handler) Stuck() func() { return func() { h.stuck <- time.Since(h.started) } }

func beginHandler(g *inflight.Group) *handler {
	h := &handler{started: time.Now(), stuck: make(chan time.Duration, 8)}
	h.Begin(h, h.started, g)
	return h
}

func TestAGroupIsDrainedWithItsParentAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var parent, child, other inflight.Group
		child.Parent.Store(&parent)
		quick, slow, unrelated := beginHandler(&child), beginHandler(&child), beginHandler(&other)
		defer unrelated.end()
		time.AfterFunc(time.Second, quick.end)

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		interrupted, err := parent.Drain(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 1, interrupted)
		assert.Equal(t, []bool{false, true, false}, []bool{quick.interrupted, slow.interrupted, unrelated.interrupted})
		assert.False(t, slow.Claim(), "it ends once")
	})
}

func TestDrainWaitsForLaterSendsOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g inflight.Group
		start, first, second := time.Now(), new(send), new(send)
		defer second.end()
		time.AfterFunc(2*time.Second, beginHandler(&g).end)
		time.AfterFunc(time.Second, func() { first.Begin(first, time.Now(), &g) })
		time.AfterFunc(3*time.Second, func() { second.Begin(second, time.Now(), &g) })
		time.AfterFunc(4*time.Second, first.end)
		_, err := g.Drain(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 4*time.Second, time.Since(start))
	})
}

func TestOnlyHandlersAreListedAndGetStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, s := &inflight.Group{StuckAfter: time.Minute}, new(send)
		s.Begin(s, time.Now(), g)
		defer s.end()
		h := beginHandler(g)
		for _, age := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
			assert.Equal(t, age, <-h.stuck)
		}
		assert.Equal(t, map[inflight.Handler]time.Duration{h: 4 * time.Minute}, maps.Collect(inflight.Handlers()))
		h.end()
		time.Sleep(time.Hour)
		assert.Empty(t, h.stuck)
		assert.Empty(t, maps.Collect(inflight.Handlers()))
	})
}
