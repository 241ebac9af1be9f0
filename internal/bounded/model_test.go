package bounded_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

// A user is a handle, and what the model expects of it.
type user struct {
	*bounded.Handle
	to       *destination
	budget   int
	labels   [2]string
	admitted map[string][]int
	offered  int
	late     int
	closed   bool
	told     uint64 // losses as of the last Flush
}

type model struct {
	*testing.T
	*rand.Rand
	lanes   []*destination
	users   []*user
	ceiling int // the largest budget since the queue was last empty
}

func TestModel(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &model{T: t, Rand: rand.New(rand.NewPCG(seed, 0))}
				m.lanes = []*destination{newDestination("a"), newDestination("b"), newDestination("c")}
				m.open()
				for range 150 {
					m.step()
					m.check()
				}
				for _, u := range m.users {
					m.finish(u, true)
				}
				m.check()
				assert.Zero(t, used())
				assert.Zero(t, granted())
			})
		})
	}
}

func (m *model) open() {
	id := len(m.users)
	u := &user{
		to: m.lanes[m.IntN(len(m.lanes))], budget: 8 << 10 << m.IntN(4),
		labels: [2]string{fmt.Sprint(id, "x"), fmt.Sprint(id, "y")}, admitted: map[string][]int{},
	}
	u.Handle = u.to.open(m.T, u.budget)
	m.users = append(m.users, u)
}

func (m *model) step() {
	u := m.users[len(m.users)-1-m.IntN(min(len(m.users), 6))]
	switch n := m.IntN(100); {
	case n < 7:
		m.open()
	case n < 55:
		m.put(u)
	case n < 72:
		u.to.set(mode(m.IntN(int(modes))))
	case n < 85:
		time.Sleep(time.Duration(m.IntN(1500)) * time.Millisecond)
	default:
		m.finish(u, n >= 95)
	}
}

func (m *model) put(u *user) {
	for range m.IntN(30) {
		label, size, dropped := u.labels[m.IntN(2)], 8+m.IntN(500), u.Counts().Dropped
		if m.IntN(50) == 0 {
			size += batchBytes
		}
		roomy := used()+size < granted()/2
		u.Put(label, item(u.offered, size), bounded.Normal)
		switch {
		case u.closed:
			u.late++
		case u.Counts().Dropped == dropped:
			u.admitted[label] = append(u.admitted[label], u.offered)
		case roomy:
			m.Fatal("dropped an item while half the budget was free")
		}
		u.offered++
	}
}

// finish flushes or closes.
func (m *model) finish(u *user, closing bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	do := u.Flush
	if closing {
		do, u.closed = u.Close, true
	}
	start := time.Now()
	err := do(ctx)
	c := u.Counts()
	require.LessOrEqual(m, time.Since(start), 3*time.Second)
	require.Equal(m, c.Pending > 0 || c.Dropped+c.Failed > u.told, err != nil, "%+v: %v", c, err)
	u.told = c.Dropped + c.Failed
	if u.to.mode != down && u.to.mode != hung {
		require.Zero(m, c.Pending)
	}
}

func (m *model) check() {
	synctest.Wait()
	asked, pending := 0, uint64(0)
	for _, d := range m.lanes {
		var want observed
		failed, unseen, sinks := 0, 0, 0
		d.locked(func() {
			for _, u := range m.users {
				if u.to != d {
					continue
				}
				c, admitted, got := u.Counts(), 0, 0
				for _, label := range u.labels {
					in, out := u.admitted[label], slices.Sorted(slices.Values(d.got[label]))
					invented := func(serial int) bool { return !slices.Contains(in, serial) }
					if len(slices.Compact(slices.Clone(out))) < len(out) || slices.ContainsFunc(out, invented) {
						m.Fatalf("admitted %v, but the sink got %v", in, out)
					}
					admitted, got = admitted+len(in), got+len(out)
				}
				expected := bounded.Counts{Offered: uint64(u.offered), Dropped: uint64(u.offered - admitted), Sent: c.Sent}
				if u.closed {
					unseen += admitted - got
				} else {
					expected.Pending = uint64(admitted - got)
					asked, sinks = max(asked, u.budget), 1
				}
				expected.Failed = uint64(admitted) - c.Sent - expected.Pending
				if c != expected || int(c.Sent) > got {
					m.Fatalf("counts are %+v, not %+v; the sink got %d", c, expected, got)
				}
				want.late, want.full = want.late+u.late, want.full+int(c.Dropped)-u.late
				failed, pending = failed+int(c.Failed), pending+c.Pending
			}
			want.abandoned, want.refused = unseen, failed-unseen
			if d.observed != want || d.sinks != sinks || d.refusals != want.refused {
				m.Fatalf("observed %+v, not %+v; %d refusals; %d sinks, not %d", d.observed, want, d.refusals, d.sinks, sinks)
			}
		})
	}
	if m.ceiling = max(m.ceiling, asked); used() == 0 {
		m.ceiling = asked
	}
	if used() > granted() || granted() < asked || granted() > m.ceiling || used() < 4*int(pending) {
		m.Fatalf("%d items hold %d of %d; asked for %d, and lately %d", pending, used(), granted(), asked, m.ceiling)
	}
}

func TestCountsAddUpUnderConcurrentUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDestination("a")
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() {
				h, label := d.open(t, budget), fmt.Sprint(i)
				var uses sync.WaitGroup
				uses.Go(func() {
					for serial := range 500 {
						h.Put(label, item(serial, 100), bounded.Normal)
					}
				})
				for _, do := range []func(context.Context) error{h.Flush, h.Flush, h.Close, h.Close} {
					uses.Go(func() {
						_ = do(context.Background()) // fails if a Put came too late
						c := h.Counts()
						assert.Equal(t, c.Offered, c.Sent+c.Dropped+c.Failed+c.Pending)
					})
				}
				uses.Wait()
				d.locked(func() {
					sent := uint64(len(d.got[label]))
					assert.Equal(t, bounded.Counts{Offered: 500, Sent: sent, Dropped: 500 - sent}, h.Counts())
					assert.True(t, slices.IsSorted(d.got[label]))
				})
			})
		}
		wg.Wait()
		synctest.Wait()
		assert.Zero(t, d.sinks)
	})
}
