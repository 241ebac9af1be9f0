//go:build unix

package bench

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"syscall"
	"testing"
	"time"
)

const childVariable = "BENCH_CHILD"

var background = context.Background()

// A job is the first request to a child, which replies once it is ready.
type job struct {
	Load      load
	Contender contender

	GRPC, HTTP          string
	NameServers, Topics []string
	Group, TraceTopic   string
	Profile             string // the start of the files' paths
}

// The requests that follow. The reply to a round is its usage, and to finish the totals.
const (
	warmUp  = "warm up"
	measure = "measure"
	finish  = "finish"
)

// A usage is what one round took, for each message. Times are in microseconds.
type usage struct {
	CPU, Bytes, Allocations float64
	IdleCPU, IdleSeconds    float64 // since the round before, in all
}

type totals struct{ Messages, Spans int }

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		os.Exit(m.Run())
	}
	runtime.MemProfileRate = 0 // until the warm-up is over
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var j job
	check(requests.Decode(&j))
	heap := newTree(20)
	defer runtime.KeepAlive(heap)
	s := startService(&j)
	runtime.GC()
	check(replies.Encode(true))

	var stopProfiles func()
	for request, last := "", readCounters(); requests.Decode(&request) == nil; {
		if request == finish {
			if stopProfiles != nil {
				stopProfiles()
			}
			check(replies.Encode(totals{s.sent, s.flush()}))
			return
		}
		if request == measure && j.Profile != "" && stopProfiles == nil {
			stopProfiles = startProfiles(j.Profile)
		}
		before := readCounters()
		s.round()
		// Turning the collector off waits for a cycle that is under way. The pause is
		// for its sweep, and for WithTrace, which has no flush.
		percent := debug.SetGCPercent(-1)
		debug.SetGCPercent(percent)
		time.Sleep(15 * time.Millisecond)
		after, n := readCounters(), float64(j.Load.messages())
		check(replies.Encode(usage{
			CPU: (after.cpu - before.cpu) / n, Bytes: (after.bytes - before.bytes) / n, Allocations: (after.objects - before.objects) / n,
			IdleCPU: before.cpu - last.cpu, IdleSeconds: before.time.Sub(last.time).Seconds(),
		}))
		last = after
	}
}

// A node is 64 bytes of an application's own data, which the garbage collector must scan.
type node struct {
	left, right *node
	_           [48]byte
}

func newTree(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{left: newTree(depth - 1), right: newTree(depth - 1)}
}

type counters struct {
	time                time.Time
	cpu, bytes, objects float64
}

func readCounters() counters {
	var process syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &process))
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return counters{
		time: time.Now(), cpu: float64(process.Utime.Nano()+process.Stime.Nano()) / 1e3,
		bytes: float64(memory.TotalAlloc), objects: float64(memory.Mallocs),
	}
}

func startProfiles(path string) (stop func()) {
	runtime.MemProfileRate = 128 << 10
	cpu, allocations := must(os.Create(path+".cpu")), must(os.Create(path+".allocs"))
	check(pprof.StartCPUProfile(cpu))
	return func() {
		pprof.StopCPUProfile()
		runtime.GC() // publishes the last allocations
		check(pprof.Lookup("allocs").WriteTo(allocations, 0))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
