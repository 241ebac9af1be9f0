// Package report tells the user of repeated trouble without flooding them.
package report

import (
	"fmt"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
)

const interval = time.Minute

// Handle passes err to OpenTelemetry's error handler or, if the user has set none,
// logs it as a warning. The default handler's lines have the level INFO under
// [slog.SetDefault], and so vanish from a log of warnings.
func Handle(err error) {
	handler := otel.GetErrorHandler()
	if t := reflect.TypeOf(handler); t.Kind() == reflect.Pointer && strings.HasPrefix(t.Elem().PkgPath(), "go.opentelemetry.io/otel/internal/") {
		slog.Warn(err.Error())
		return
	}
	handler.Handle(err)
}

// FlushAll reports what the throttles hold back, as the program may be about to exit.
func FlushAll(throttles ...*Throttle) {
	briefly(func() {
		for _, t := range throttles {
			t.Flush()
		}
	})
}

// Now is [Handle] for a program that may be about to exit. It ignores nil.
func Now(err error) {
	if err != nil {
		briefly(func() { Handle(err) })
	}
}

// briefly waits only a moment for f, because the error handler may block.
func briefly(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(100 * time.Millisecond):
	}
}

// A Throttle sums one kind of trouble and passes it to [Handle]: the first
// at once, then at most once a minute. The handler runs on a goroutine of its
// own, so it may log, send or make spans wherever the trouble arose.
type Throttle struct {
	text     string
	speaking sync.Mutex

	mu    sync.Mutex
	timer *time.Timer // set while something is held back
	next  time.Time
	count int
	cause error
}

// New returns a throttle whose reports are text and the latest cause. In text, {n}
// stands for the count since the previous report.
func New(text string) *Throttle { return &Throttle{text: text} }

// Add notes n more cases. It never blocks.
func (t *Throttle) Add(n int, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(n, cause)
}

func (t *Throttle) add(n int, cause error) {
	t.count += n
	t.cause = cause
	if t.timer == nil {
		t.timer = time.AfterFunc(time.Until(t.next), t.Flush)
	}
}

// Mention is Add for a passing state: if it cannot be reported now it is
// forgotten, because later it may no longer be true.
func (t *Throttle) Mention(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().After(t.next) {
		t.add(0, cause)
	}
}

// Flush reports what is held back, and waits for the handler.
func (t *Throttle) Flush() {
	t.speaking.Lock()
	defer t.speaking.Unlock()

	t.mu.Lock()
	timer, count, cause := t.timer, t.count, t.cause
	if timer != nil {
		timer.Stop()
		t.timer, t.count, t.next = nil, 0, time.Now().Add(interval)
	}
	t.mu.Unlock()

	if timer != nil {
		Handle(fmt.Errorf("rocketmq-otel: %s: %w", strings.Replace(t.text, "{n}", strconv.Itoa(count), 1), cause))
	}
}
