package bounded

import (
	"math/rand/v2"
	"time"
)

const (
	firstPause, maxPause = 50 * time.Millisecond, 5 * time.Second
	// maxFlushPause holds while somebody waits, as that may be the items' last chance.
	maxFlushPause = time.Second
	// maxWait is the longest wait that a destination can ask for.
	maxWait = time.Minute

	// usualTimeout stands for the destination's, until a request has met that.
	usualTimeout = 10 * time.Second
	// After this many successes, a size that was too large is tried again.
	successesToRetrySize = 32
)

// A pacer decides when a lane sends, how many requests at once, and how large.
type pacer struct {
	failures int // in a row
	// Requests that began before the latest failure say nothing new.
	generation           int
	pauseStart, pauseEnd time.Time
	waitEnd              time.Time // of the wait that the destination asked for

	window, maxWindow int // requests at once
	size, maxSize     int
	timeout           time.Duration
	largestPassed     int
	// sizeAfterHang is the size to go back to, if time-outs turn out to have been a hang.
	sizeAfterHang int
	// limited says that the destination seems to have a limit, however quickly it answers.
	limited   bool
	successes int // since a request was too large
}

// A pacer starts with a size that passes a slow link.
func newPacer(maxSize, concurrency int) pacer {
	return pacer{window: 1, maxWindow: max(concurrency, 1), size: maxSize / 4, maxSize: maxSize, timeout: usualTimeout}
}

// resumesAt returns the end of any pause.
func (p *pacer) resumesAt(flushing bool) time.Time {
	end := p.pauseEnd
	if soon := p.pauseStart.Add(maxFlushPause); flushing && soon.Before(end) {
		end = soon
	}
	return latest(end, p.waitEnd)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// answered notes a final answer. A backlog gets larger requests and then more at
// once, but only while twice the load would still be answered in time.
func (p *pacer) answered(size int, took time.Duration, backlog bool) {
	p.failures, p.pauseEnd = 0, time.Time{}
	p.successes, p.largestPassed = p.successes+1, max(p.largestPassed, size)
	quick := took < p.timeout/3
	if quick { // so the request before, of twice the size, had time enough
		p.size = max(p.size, p.sizeAfterHang)
	}
	p.sizeAfterHang = 0
	switch {
	case !backlog:
	case p.size < p.maxSize && (quick && !p.limited || p.successes > successesToRetrySize):
		p.size = min(max(p.size, size*5/2), p.maxSize) // which lets twice the size pass
	case quick:
		p.window = min(p.window+1, p.maxWindow)
	}
}

// shrink notes evidence that a request was too large.
func (p *pacer) shrink(size int, took time.Duration, timedOut bool) {
	if p.limited = !timedOut || size > p.largestPassed; timedOut {
		p.timeout = took
	}
	if timedOut && p.sizeAfterHang == 0 {
		if p.sizeAfterHang = p.size; p.limited {
			p.sizeAfterHang /= 2
		}
	}
	p.size, p.successes = min(p.size, size/2), 0
}

// failed starts a pause, with jitter.
func (p *pacer) failed() {
	pause := min(firstPause<<min(p.failures, 16), maxPause)
	p.pauseStart = time.Now()
	p.pauseEnd, p.window = p.pauseStart.Add(pause/2+rand.N(pause/2)), 1
	p.failures++
	p.generation++
}
