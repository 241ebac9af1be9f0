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

// A farSink takes many requests at once, and answers each after a while.
type farSink struct {
	*destination
	// Both are called under the destination's lock.
	delay  func() time.Duration
	answer func(serials []int) bounded.Result

	inFlight, mostInFlight int
	accepted               []int
}

func newFarSink() *farSink {
	return &farSink{
		destination: newDestination("far"),
		delay:       func() time.Duration { return 100 * time.Millisecond },
		answer:      func([]int) bounded.Result { return bounded.Result{} },
	}
}

func (s *farSink) open(t *testing.T, concurrency int) *bounded.Handle {
	h, err := bounded.Open(bounded.Destination{Key: s.key, RequestBytes: batchBytes, Observer: s, Concurrency: concurrency,
		ItemLength: itemLength, Dial: func() (bounded.Sink, error) { return s, nil }}, 64*batchBytes)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close(t.Context()) })
	return h
}

func (s *farSink) Send(ctx context.Context, request []bounded.Batch) (result bounded.Result) {
	var delay time.Duration
	s.locked(func() {
		s.inFlight++
		s.mostInFlight, delay = max(s.mostInFlight, s.inFlight), s.delay()
	})
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	var serials []int
	for _, b := range request { // after the delay, to show a buffer that was reused too soon
		serials = append(serials, serialsOf(b.Items)...)
	}
	s.locked(func() {
		s.inFlight--
		if result = s.answer(serials); result.Err == nil {
			s.accepted = append(s.accepted, serials...)
		}
	})
	return result
}

var busy = bounded.Result{Retry: true, Err: errDown}

// offer puts that many batches' worth of items in each tenth of a second.
func offer(h *bounded.Handle, batches int, d time.Duration) {
	const itemsInABatch = batchBytes / 512
	for range d / (100 * time.Millisecond) * time.Duration(batches*itemsInABatch) {
		h.Put("", item(int(h.Counts().Offered), 512), bounded.Normal)
		time.Sleep(100 * time.Millisecond / time.Duration(batches*itemsInABatch))
	}
}

func TestLaneSendsAsManyRequestsAtOnceAsItNeedsAndMay(t *testing.T) {
	for _, row := range []struct{ concurrency, batches, least, most int }{{0, 3, 1, 1}, {4, 8, 4, 4}, {20, 1, 1, 4}, {20, 7, 7, 20}} {
		synctest.Test(t, func(t *testing.T) {
			s := newFarSink()
			h := s.open(t, row.concurrency)
			offer(h, row.batches, 8*time.Second)
			s.locked(func() {
				assert.GreaterOrEqual(t, s.mostInFlight, row.least, "%+v", row)
				assert.LessOrEqual(t, s.mostInFlight, row.most, "%+v", row)
			})
			assert.Equal(t, row.batches > row.most, h.Counts().Dropped > 0, "%+v", row)
		})
	}
}

func TestLaneRecoversFromAnOverflowUnderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFarSink()
		accept := s.answer
		s.answer = func([]int) bounded.Result { return bounded.Result{Retry: true, Err: errDown} }
		h := s.open(t, 20)
		offer(h, 10, 3*time.Second)
		require.NotZero(t, h.Counts().Dropped)
		s.locked(func() { s.answer = accept })
		offer(h, 10, 10*time.Second)
		dropped := h.Counts().Dropped
		offer(h, 10, 5*time.Second)
		assert.Equal(t, dropped, h.Counts().Dropped)
	})
}

func TestDrainingAFullQueueLeavesRoomForNewItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFarSink()
		accept := s.answer
		s.answer = func([]int) bounded.Result { return bounded.Result{Retry: true, Err: errDown} }
		h := s.open(t, 20)
		offer(h, 10, 3*time.Second)
		s.locked(func() { s.answer = accept })
		for h.Counts().Sent == 0 {
			time.Sleep(time.Millisecond)
		}
		dropped := h.Counts().Dropped
		for range 100 {
			put(h, 1)
			time.Sleep(20 * time.Millisecond)
		}
		assert.Equal(t, dropped, h.Counts().Dropped)
	})
}

func TestFlushWaitsForARequestThatOthersOvertake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFarSink()
		h := s.open(t, 20)
		offer(h, 4, time.Second)
		require.NoError(t, h.Flush(t.Context()))
		delays := []time.Duration{3 * time.Second}
		s.delay = func() (d time.Duration) {
			d, delays = delays[0], append(delays[1:], time.Millisecond)
			return d
		}
		put(h, 1)
		var others sync.WaitGroup
		others.Go(func() { time.Sleep(time.Millisecond); offer(h, 1, 5*time.Second) })
		start := time.Now()
		require.NoError(t, h.Flush(t.Context()))
		assert.Equal(t, 3*time.Second, time.Since(start))
		others.Wait()
	})
}

func TestPartialRefusalCountsAgainstItsOwnHandle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFarSink()
		s.answer = func(serials []int) (result bounded.Result) {
			if slices.Contains(serials, 2) {
				result = bounded.Result{Refused: 1, Err: errRefused}
			}
			return result
		}
		first, second := s.open(t, 1), s.open(t, 1)
		first.Put("", item(1, 100), bounded.Normal)
		second.Put("", item(2, 100), bounded.Normal)
		assert.NoError(t, first.Flush(t.Context()))
		assert.ErrorIs(t, second.Flush(t.Context()), errRefused)
	})
}

// Whatever mixture of outages, passing failures and limits there is, each item arrives once.
func TestNothingThatCanPassIsLost(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random, s := rand.New(rand.NewPCG(seed, 0)), newFarSink()
				const items = 1500
				mostItems, tooMany := 4<<random.IntN(5), bounded.Result{Retry: true, TooLarge: true, Err: errDown}
				if seed%2 == 0 {
					tooMany = bounded.Result{Refused: bounded.All, TooLarge: true, Err: errRefused}
				}
				outage := time.Now().Add(time.Duration(random.IntN(20)) * time.Second)
				s.delay = func() time.Duration { return time.Duration(random.IntN(200)) * time.Millisecond }
				s.answer = func(serials []int) bounded.Result {
					switch since := time.Since(outage); {
					case since > 0 && since < 30*time.Second:
						return bounded.Result{Retry: true, TooLarge: seed%3 == 0, Err: errDown}
					case len(serials) > mostItems:
						return tooMany
					case random.IntN(10) == 0:
						return busy
					}
					return bounded.Result{}
				}
				handles := []*bounded.Handle{s.open(t, 10), s.open(t, 10)}
				var want []int
				for serial := range items {
					handles[serial%2].Put(fmt.Sprint(serial%3), item(serial, 20+serial%50), bounded.Normal)
					if want = append(want, serial); serial%25 == 0 {
						time.Sleep(3 * time.Second)
					}
					require.LessOrEqual(t, used(), granted())
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				assert.NoError(t, handles[0].Flush(ctx))
				assert.NoError(t, handles[1].Flush(ctx))
				assert.True(t, slices.Equal(want, slices.Sorted(slices.Values(s.accepted))))
				assert.Zero(t, used())
			})
		})
	}
}

func TestBatchThatKeepsFailingWhileOthersPassIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const unreadable = 7
		s := newFarSink()
		s.answer = func(serials []int) bounded.Result {
			if slices.Contains(serials, unreadable) {
				return busy
			}
			return bounded.Result{}
		}
		h := s.open(t, 10)
		for serial := range 120 {
			h.Put("", item(serial, 100), bounded.Normal)
			time.Sleep(time.Second + time.Millisecond)
		}
		require.ErrorContains(t, h.Flush(t.Context()), "kept failing while others were accepted")
		assert.Equal(t, bounded.Counts{Offered: 120, Sent: 119, Failed: 1}, h.Counts())
	})
}

func TestHigherPrioritiesLeaveABacklogFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFarSink()
		accept := s.answer
		s.answer = func([]int) bounded.Result { return busy }
		h := s.open(t, 10)
		offer(h, 1, 2*time.Second)
		h.Put("", item(1001, 100), bounded.High)
		h.Put("", item(1002, 100), bounded.Highest)
		time.Sleep(5 * time.Second)
		s.locked(func() { s.answer = accept })
		require.NoError(t, h.Flush(t.Context()))
		assert.Equal(t, []int{1002, 1001, 0}, s.accepted[:3])
	})
}
