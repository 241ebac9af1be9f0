package bounded_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestBatchLeavesBySizeOrAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newDestination("a").open(t, budget)
		put(h, batchBytes/100)
		assert.Zero(t, h.Counts().Sent)
		put(h, 1)
		assert.EqualValues(t, batchBytes/100, h.Counts().Sent)

		pass(time.Second - time.Millisecond)
		put(h, 1)
		assert.EqualValues(t, 2, h.Counts().Pending)
		pass(time.Millisecond)
		assert.Zero(t, h.Counts().Pending, "the oldest item's age counts")
	})
}

func TestOutageOf30SecondsLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDestination("a")
		d.set(down)
		h := d.open(t, budget)
		var want []int
		for serial := range 300 {
			h.Put("", item(serial, 100), bounded.Normal)
			want = append(want, serial)
			pass(100 * time.Millisecond)
		}
		assert.Equal(t, bounded.Counts{Offered: 300, Pending: 300}, h.Counts())
		d.set(accepting)
		pass(5 * time.Second)
		assert.Equal(t, bounded.Counts{Offered: 300, Sent: 300}, h.Counts())
		assert.ElementsMatch(t, want, d.got[""])
		assert.Less(t, d.batches, 12, "items that wait share batches")
	})
}

func TestFlushDoesNotCutAThrottleShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, d := time.Now(), newDestination("a")
		var tries []time.Duration
		d.answer = func() bounded.Result {
			if tries = append(tries, time.Since(start)); len(tries) == 1 {
				return bounded.Result{Retry: true, Wait: 7 * time.Second, Err: errDown}
			}
			return bounded.Result{}
		}
		h := d.open(t, budget)
		put(h, 1)
		require.NoError(t, h.Flush(t.Context()))
		assert.Equal(t, []time.Duration{0, 7 * time.Second}, tries)
	})
}

func TestCloseKeepsItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, release := newDestination("a"), make(chan struct{})
		defer close(release)
		h, err := bounded.Open(bounded.Destination{Key: "a", RequestBytes: batchBytes, Observer: d,
			Dial: func() (bounded.Sink, error) { return blockedSink(release), nil }}, budget)
		require.NoError(t, err)
		put(h, 3)

		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, h.Close(ctx), context.DeadlineExceeded)
		assert.NoError(t, ctx.Err())
		assert.Equal(t, bounded.Counts{Offered: 3, Failed: 3}, h.Counts())
		assert.Zero(t, used())
	})
}

// A blockedSink ignores its context.
type blockedSink chan struct{}

func (s blockedSink) Close() {}

func (s blockedSink) Send(context.Context, []bounded.Batch) bounded.Result {
	<-s
	return bounded.Result{}
}
