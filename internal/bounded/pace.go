package bounded

import (
	"math/rand/v2"
	"time"
)

const (
	firstPause = 50 * time.Millisecond
	// Asking a destination that is down costs it nothing; one that answers is
	// given more rest.
	maxPauseWhileDown, maxPause = time.Second, 15 * time.Second

	// MaxWait is the longest wait that a destination can ask for.
	MaxWait = time.Minute
)

// Backoff returns the pause, with jitter, after that many failures in a row.
func Backoff(failures int) time.Duration { return backoff(failures, maxPause) }

func backoff(failures int, longest time.Duration) time.Duration {
	if failures == 0 {
		return 0
	}
	pause := min(firstPause<<min(failures-1, 16), longest)
	return pause/2 + rand.N(pause/2)
}

// A pacer decides when a lane sends, how many requests at once, and how large.
type pacer struct {
	failures int // in a row
	// Requests that began before the latest failure say nothing new.
	generation           int
	pauseStart, pauseEnd time.Time
	waitEnd              time.Time // of the wait that the destination asked for

	// As in TCP, the window grows quickly up to the threshold, and then slowly.
	window, threshold float64

	sizeLimit  int // a longer batch is halved
	failedSize int
	// If requests keep failing at one size, it is tried less and less often.
	growthInterval, untilGrowth int
}

// answered notes a final answer. A backlog asks for more requests at once.
func (p *pacer) answered(backlog bool, concurrency int) {
	p.failures = 0
	if !backlog {
		return
	}
	step := 3.0
	if p.window >= p.threshold {
		step = 1 / p.window
	}
	p.window = min(p.window+step, float64(concurrency))
}

// accepted notes a success, which lets requests grow again.
func (p *pacer) accepted(size int) {
	if size > p.failedSize*3/4 {
		p.growthInterval, p.untilGrowth = 0, 0
	}
	if p.untilGrowth--; p.untilGrowth < 0 {
		p.sizeLimit = max(p.sizeLimit, size*5/2) // which lets twice the size pass
	}
}

// shrink notes a failure that a smaller request might not have met.
func (p *pacer) shrink(size int) {
	if p.failures == 0 && size > p.failedSize*3/4 {
		p.growthInterval = min(2*p.growthInterval+1, 63)
	} else {
		p.growthInterval = 0
	}
	p.failedSize, p.sizeLimit, p.untilGrowth = size, max(size*3/4, 1), p.growthInterval
}

// failed notes a failure that may be the destination's.
func (p *pacer) failed() {
	if p.window >= 2 {
		p.threshold = p.window / 2
	}
	p.window = 1
	p.failures++
	p.generation++
}

// A history is how a batch of one item has fared. It tells an item that cannot
// pass from a destination that lets nothing pass.
type history struct {
	failures int // since the first strike, if there is one
	// A strike is a failure of the item while others were accepted.
	strikes  int
	accepted uint64 // the lane's count, as of the latest failure
}

// An item is given up after this many strikes; or, if it is larger than any
// request that was accepted, after this many failures from its first strike on.
const maxStrikes, maxLargeFailures = 8, 3

func (h *history) failed(accepted uint64, laneIsWell bool) {
	if h.failures > 0 && accepted > h.accepted && laneIsWell {
		if h.strikes++; h.strikes == 1 {
			h.failures = 0
		}
	}
	h.failures++
	h.accepted = accepted
}

func (h *history) hopeless(large bool) bool {
	return h.strikes >= maxStrikes || large && h.strikes > 0 && h.failures >= maxLargeFailures
}
