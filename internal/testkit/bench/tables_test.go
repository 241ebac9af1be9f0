//go:build unix

package bench

import (
	"fmt"
	"math"
	"testing"
)

// usualHeap is an application's own live data, in MiB. With none, the collector of
// garbage runs hundreds of times a second, which favours whoever holds most memory.
const usualHeap = 64

func BenchmarkHooks(b *testing.B) {
	a := newArena(b, "Hooks alone", "Bare: stock µs", "ours", "ratio", "Heap: stock µs", "ours", "ratio", "Allocations")
	for _, c := range []struct {
		name, ours string
		job
	}{
		{"Sampled", option, job{}},
		{"Unsampled", option, job{Unsampled: true, Messages: 400_000}},
		{"Sampled, with metrics", option, job{Metrics: true}},
		{"Sampled, ours over HTTP", overHTTP, job{}},
		{"Sampled, ours by `NewSpanProcessor`", ownProvider, job{}},
	} {
		c.Messages += 100_000
		small := a.added(3, c.job, plain, c.ours)
		c.HeapMiB = usualHeap
		large := a.added(3, c.job, plain, c.ours)
		compare := func(r map[string]result) string {
			return fmt.Sprintf("%.1f | %.1f | %.1f", r[plain].CPU, r[c.ours].CPU, r[plain].CPU/r[c.ours].CPU)
		}
		a.row("%s | %s | %s | %.0f, %.0f", c.name, compare(small), compare(large), large[plain].Allocations, large[c.ours].Allocations)
	}
}

func BenchmarkBroker(b *testing.B) {
	a := newArena(b, "On a broker", "Bare: µs added", "of stock's", "of `WithTrace`'s", "Heap: µs added", "of stock's", "of `WithTrace`'s")
	j := job{Mode: "sync", Messages: 40_000, Goroutines: 16}
	a.race(2, j, untraced) // for the broker's compiler
	contenders := []string{plain, withTrace, option, constructor, recordsOnly}
	small := a.added(5, j, contenders...)
	j.HeapMiB = usualHeap
	large := a.added(5, j, contenders...)
	a.row("untraced, in all | %.1f | | | %.1f | |", small[untraced].CPU, large[untraced].CPU)
	for _, name := range contenders {
		compare := func(r map[string]result) string {
			return fmt.Sprintf("%.1f | %.2f | %.2f", r[name].CPU, r[name].CPU/r[plain].CPU, r[name].CPU/r[withTrace].CPU)
		}
		a.row("%s | %s | %s", name, compare(small), compare(large))
	}
}

func BenchmarkLatency(b *testing.B) {
	a := newArena(b, "In the caller, at 10,000 messages a second", "p50 µs", "p99 µs")
	r := a.added(3, job{Messages: 20_000, Rate: 10_000, HeapMiB: usualHeap}, plain, option)
	for _, name := range []string{plain, option} {
		a.row("%s | %.1f | %.1f", name, r[name].P50, r[name].P99)
	}
}

func BenchmarkRate(b *testing.B) {
	const seconds, steps = 3, 7
	a := newArena(b, "Default settings", "Most spans a second with none dropped")
	for _, name := range []string{plain, option} {
		best, low, high := 0.0, 5e3, 6e5
		for range steps {
			rate := math.Sqrt(low * high)
			// A rate that the machine cannot reach still counts for what it did reach.
			if r, complete := a.try(job{Contender: name, Rate: int(rate), Messages: seconds * int(rate), HeapMiB: usualHeap}); complete {
				best, low = max(best, r.Rate), rate
			} else {
				high = rate
			}
		}
		a.row("%s | %.0f", name, 2*best)
	}
}

func BenchmarkIdle(b *testing.B) {
	a := newArena(b, "Idle producers", "Untraced, µs a second", "Traced")
	for _, clients := range []int{1, 100} {
		r := a.race(1, job{Mode: "sync", IdleClients: clients}, untraced, option)
		a.row("%d | %.0f | %.0f", clients, r[untraced].CPU, r[option].CPU)
	}
}

func BenchmarkSizes(b *testing.B) {
	a := newArena(b, "Hooks alone", "Ours µs a message", "Stock µs")
	for _, j := range []job{
		{}, {Body: 10 << 10}, {Body: 1 << 20},
		{Properties: 10}, {Properties: 100},
		{Topics: 100}, {Topics: 10_000},
		{Goroutines: 16}, {Goroutines: 256},
		{Batch: 2}, {Batch: 10}, {Batch: 100}, {Batch: 1000}, {Batch: 100, Body: 10 << 10},
	} {
		j.Messages, j.HeapMiB = 100_000, usualHeap
		if j.Batch > 0 { // which stock does not trace
			a.row("%s | %.1f |", j.sizes(), a.added(3, j, option)[option].CPU)
			continue
		}
		r := a.added(3, j, option, plain)
		a.row("%s | %.1f | %.1f", j.sizes(), r[option].CPU, r[plain].CPU)
	}
}

func (j *job) sizes() string {
	s := fmt.Sprint(max(j.Body, 100), " B")
	for i, n := range []int{j.Properties, j.Topics, j.Goroutines, j.Batch} {
		if n > 0 {
			s += fmt.Sprintf(", %d %s", n, []string{"more properties", "topics", "goroutines", "in a batch"}[i])
		}
	}
	return s
}

func BenchmarkModes(b *testing.B) {
	a := newArena(b, "On a broker", "Untraced µs a message", "Option adds", "Constructor adds")
	for _, j := range []job{
		{Mode: "sync"}, {Mode: "async"}, {Mode: "one-way"}, {Mode: "transaction"}, {Mode: "request"},
		{Mode: "orderly"}, {Mode: "broadcast"}, {Mode: "poll"},
		{Mode: "sync", Batch: 32, Messages: 100_000}, {Mode: "sync", Batch: 1000, Messages: 100_000},
		{Mode: "sync", Body: 3 << 10}, {Mode: "sync", Properties: 100},
	} {
		name := j.Mode + ", " + j.sizes()
		j.Messages, j.Goroutines, j.HeapMiB = max(j.Messages, 20_000), max(1, 16/max(j.Batch/8, 1)), usualHeap
		if j.Mode == "request" { // which the option refuses
			r := a.added(3, j, constructor)
			a.row("%s | %.1f | | %.1f", name, r[untraced].CPU, r[constructor].CPU)
			continue
		}
		r := a.added(3, j, option, constructor)
		a.row("%s | %.1f | %.1f | %.1f", name, r[untraced].CPU, r[option].CPU, r[constructor].CPU)
	}
}
