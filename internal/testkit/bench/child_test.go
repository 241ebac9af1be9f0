//go:build unix

package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

const jobVariable = "BENCH_JOB"

// A job is one measurement. Sizes that are zero mean the usual.
type job struct {
	Contender          string
	Unsampled, Metrics bool

	Messages                                    int
	Body, Batch, Properties, Topics, Goroutines int
	Rate                                        int    // messages a second; 0 is full speed
	Mode                                        string // on a broker; "" calls the hooks alone
	HeapMiB                                     int    // of live data, as an application has
	IdleClients                                 int

	GRPC, HTTP               string
	NameServers              []string
	Topic, Group, TraceTopic string
}

// A result is per message, but for Spans.
type result struct {
	CPU, Allocations float64 // CPU in microseconds
	P50, P99         float64
	Rate             float64
	Messages, Spans  int // with the warm-up
}

func TestMain(m *testing.M) {
	encoded := os.Getenv(jobVariable)
	if encoded == "" {
		os.Exit(m.Run())
	}
	var j job
	check(json.Unmarshal([]byte(encoded), &j))
	check(json.NewEncoder(os.Stdout).Encode(j.run()))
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

func cpu() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A workload sends one message or batch in step, and waits in drain until n
// messages have been consumed in all.
type workload struct {
	step  func(msgs []*primitive.Message)
	drain func(n int)
}

func (j *job) run() (r result) {
	j.Batch, j.Goroutines = max(j.Batch, 1), max(j.Goroutines, 1)
	heap := make([]byte, j.HeapMiB<<20)
	defer runtime.KeepAlive(heap)
	c := newContender(j)
	if j.IdleClients > 0 {
		return j.idle(c)
	}
	w := j.workload(c)
	steps := j.Messages / j.Batch
	warmUp := max(steps/4, j.Topics)
	j.drive(w, warmUp)
	w.drain(warmUp * j.Batch)
	c.flush()
	runtime.GC()

	if path := os.Getenv("BENCH_PROFILE"); path != "" {
		check(pprof.StartCPUProfile(must(os.Create(path + "." + j.Contender))))
		defer func() {
			pprof.StopCPUProfile()
			check(pprof.Lookup("allocs").WriteTo(must(os.Create(path+"."+j.Contender+".allocs")), 0))
		}()
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start, used := time.Now(), cpu()
	took := j.drive(w, steps)
	n := float64(steps * j.Batch)
	r.Rate, r.Messages = n/time.Since(start).Seconds(), (warmUp+steps)*j.Batch
	w.drain(r.Messages)
	r.Spans = c.flush()
	r.CPU = float64(cpu()-used) / 1e3 / n
	runtime.ReadMemStats(&after)
	r.Allocations = float64(after.Mallocs-before.Mallocs) / n
	if slices.Sort(took); len(took) > 0 {
		r.P50, r.P99 = float64(took[len(took)/2])/1e3, float64(took[len(took)*99/100])/1e3
	}
	return r
}

// drive takes that many steps and, at a set rate, returns how long each took.
func (j *job) drive(w workload, steps int) (took []time.Duration) {
	body, topics := make([]byte, cmp.Or(j.Body, 100)), []string{j.Topic}
	for i := 1; i < j.Topics; i++ {
		topics = append(topics, fmt.Sprint(j.Topic, i))
	}
	names := make([]string, j.Properties)
	for i := range names {
		names[i] = fmt.Sprint("property-", i)
	}
	if j.Rate > 0 {
		took = make([]time.Duration, steps)
	}
	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range j.Goroutines {
		wg.Go(func() {
			msgs := make([]*primitive.Message, j.Batch)
			for i := int(next.Add(1) - 1); i < steps; i = int(next.Add(1) - 1) {
				for k := range msgs {
					msgs[k] = primitive.NewMessage(topics[i%len(topics)], body).WithTag("paid")
					msgs[k].WithProperty(primitive.PropertyKeys, "order-"+strconv.Itoa(i*j.Batch+k))
					for _, name := range names {
						msgs[k].WithProperty(name, "a value of some length")
					}
				}
				if j.Rate == 0 {
					w.step(msgs)
					if i%8 == 0 {
						awaitRoom()
					}
					continue
				}
				if early := time.Duration(i)*time.Second/time.Duration(j.Rate) - time.Since(start); early > time.Millisecond {
					time.Sleep(early)
				}
				began := time.Now()
				w.step(msgs)
				took[i] = time.Since(began)
			}
		})
	}
	wg.Wait()
	return took
}

// awaitRoom holds senders back, as stock's blocking does, if they crowd out the export.
func awaitRoom() {
	for used, budget := bounded.Usage(); used > budget/2; used, budget = bounded.Usage() {
		time.Sleep(time.Millisecond)
	}
}

// idle measures CPU a second, once each client has sent a message.
func (j *job) idle(c *contender) result {
	const seconds = 10
	for i := range j.IdleClients {
		p := c.producer(j, producer.WithGroupName(fmt.Sprint(j.Group, i)))
		check(p.Start())
		must(p.SendSync(background, primitive.NewMessage(j.Topic, []byte("body"))))
	}
	spans := c.flush()
	time.Sleep(2 * time.Second) // past the client's first heartbeat
	used := cpu()
	time.Sleep(seconds * time.Second)
	return result{CPU: float64(cpu()-used) / 1e3 / seconds, Spans: spans}
}
