package bounded_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

// stall opens a lane whose sink hangs, and fills it.
func stall(t *testing.T, key string) (*destination, *bounded.Handle) {
	d := newDestination(key)
	d.set(hung)
	h := d.open(t, budget)
	for h.Counts().Dropped == 0 {
		put(h, 1)
	}
	return d, h
}

func TestLoneLaneGetsMostOfTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, h := stall(t, "a")
		assert.Greater(t, int(h.Counts().Pending)*100, budget, "as they are compressed")
		assert.Greater(t, used(), budget*8/10)
		assert.Less(t, used(), budget)
	})
}

func TestStalledLanesNeitherDelayNorStarveAnother(t *testing.T) {
	for name, before := range map[string]func(*testing.T){
		"one": func(t *testing.T) { stall(t, "a") },
		"two": func(t *testing.T) { newDestination("large").open(t, 2*budget); stall(t, "a"); stall(t, "b") },
		"one that grew under a larger budget": func(t *testing.T) {
			large := newDestination("large").open(t, 4*budget)
			stall(t, "a")
			require.NoError(t, large.Close(t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				before(t)
				start, h := time.Now(), newDestination("healthy").open(t, budget)
				put(h, 2000)
				require.NoError(t, h.Flush(t.Context()))
				assert.Equal(t, bounded.Counts{Offered: 2000, Sent: 2000}, h.Counts())
				assert.Zero(t, time.Since(start))
			})
		})
	}
}

func TestLargestBudgetWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newDestination("other")
		large := other.open(t, 4*budget)
		other.open(t, 2*budget)
		assert.Equal(t, 4*budget, granted())

		d, h := stall(t, "a")
		assert.Greater(t, used(), 3*budget)
		require.NoError(t, large.Close(t.Context()))
		assert.Equal(t, 4*budget, granted(), "while the queue needs it")

		d.set(accepting)
		assert.ErrorContains(t, h.Flush(t.Context()), "1 dropped")
		assert.Equal(t, 2*budget, granted())
	})
}

func TestItemLargerThanTheBudgetCostsOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newDestination("a").open(t, budget)
		h.Put("", item(0, budget), bounded.Normal)
		put(h, 1)
		assert.ErrorContains(t, h.Flush(t.Context()), "1 dropped")
		assert.Equal(t, bounded.Counts{Offered: 2, Sent: 1, Dropped: 1}, h.Counts())
	})
}

func TestEachPriorityHasAShareOfItsOwn(t *testing.T) {
	for name, others := range map[string][]string{"alone": nil, "beside a lane that filled later": {"b"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, h := stall(t, "a")
				for _, key := range others {
					stall(t, key)
				}
				serial := 0
				fill := func(label string, priority bounded.Priority) (admitted int) {
					for range 500 {
						dropped := h.Counts().Dropped
						serial++
						h.Put(label, item(serial, 100), priority)
						synctest.Wait()
						admitted += int(1 + dropped - h.Counts().Dropped)
					}
					return admitted
				}
				fill("", bounded.Normal)
				high, highest := fill("high", bounded.High), fill("highest", bounded.Highest)
				assert.GreaterOrEqual(t, min(high, highest), 5)
				assert.Zero(t, fill("", bounded.Normal))
				assert.LessOrEqual(t, used(), budget)
				if others == nil {
					healthy := newDestination("healthy").open(t, budget)
					put(healthy, 500)
					assert.Zero(t, healthy.Counts().Dropped, "they leave room for other lanes")
				}

				d.set(accepting)
				assert.ErrorContains(t, h.Flush(t.Context()), "dropped")
				assert.Len(t, d.got["high"], high)
				assert.Len(t, d.got["highest"], highest)
			})
		})
	}
}
