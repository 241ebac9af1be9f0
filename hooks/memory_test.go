package hooks_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

// inOwnProcess runs test where no other test touches the heap.
func inOwnProcess(t *testing.T, test func()) {
	const variable = "HOOKS_TEST_OWN_PROCESS"
	if os.Getenv(variable) != "" {
		test()
		return
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env = append(os.Environ(), variable+"=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // for what pools and cleanups held
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAContextThatWeLeftCostsNoGrowingMemory(t *testing.T) {
	const sends, bytesASend = 2000, 12
	inOwnProcess(t, func() {
		// The broker refuses, so that neither it nor the client keeps anything.
		setup := harness.Setup{Way: harness.Option, Pipeline: harness.StartPipeline, Sampler: sdktrace.NeverSample()}
		h := withSendFault(t, setup, broker.Fault{Code: 13})
		p, msg, answered := h.Producer(), h.Message(), make(chan struct{})
		sendAndWait := func(msg *primitive.Message) {
			require.NoError(t, p.SendAsync(t.Context(), func(context.Context, *primitive.SendResult, error) { answered <- struct{}{} }, msg))
			<-answered
		}
		for name, send := range map[string]func(){
			"RequestAsync": func() {
				require.NoError(t, p.RequestAsync(t.Context(), harness.Patience, func(context.Context, *primitive.Message, error) { answered <- struct{}{} }, msg))
				<-answered
			},
			"SendAsync":          func() { sendAndWait(msg) },
			"different messages": func() { sendAndWait(h.Message()) },
		} {
			// A leak shows in every round, and a buffer or table that fills only in some.
			rounds := make([]int, 0, 10)
			for len(rounds) == 0 || rounds[len(rounds)-1] > sends*bytesASend {
				require.Less(t, len(rounds), cap(rounds), "%s: the heap grew by %v bytes", name, rounds)
				start := liveHeap()
				for range sends {
					send()
				}
				rounds = append(rounds, liveHeap()-start)
			}
		}
		runtime.KeepAlive(msg)
	})
}

func TestADisabledSDKKeepsNoDuplicateWindow(t *testing.T) {
	inOwnProcess(t, func() {
		t.Setenv("OTEL_SDK_DISABLED", "true")
		for _, way := range []harness.Way{harness.Option, harness.Constructor} {
			setup := harness.Setup{Way: way, Pipeline: harness.StartPipeline, Cluster: cluster.Embedded(t)}
			h := setup.New(t, hooks.WithAttributes(func(*primitive.Message) []attribute.KeyValue {
				assert.Fail(t, "attributes that nothing reads")
				return nil
			}))
			p, deliveries, start := h.Producer(), h.Consume(), liveHeap()
			for range 100 {
				h.Send(under(t.Context(), idA), p, h.Message())
				require.Equal(t, idA, harness.IDOf(harness.Next(t, deliveries).Ctx), "the context still passes through")
			}
			assert.Less(t, liveHeap()-start, 2<<20, "the window takes 4 MiB")
		}
	})
}

func TestAsyncBatchesLeaveNoBodyBehind(t *testing.T) {
	inOwnProcess(t, func() {
		defer debug.SetGCPercent(debug.SetGCPercent(400))
		h := withSendFault(t, harness.Setup{Way: harness.Option, Pipeline: harness.StartPipeline, Sampler: sdktrace.NeverSample()}, broker.Fault{Code: 13})
		p, answered, body := h.Producer(), make(chan struct{}), make([]byte, 2<<10)
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		start := liveHeap()
		for range 600 { // of 64 KiB each
			msgs := make([]*primitive.Message, 32)
			for i := range msgs {
				msgs[i] = primitive.NewMessage(h.Topic, body)
			}
			require.NoError(t, p.SendAsync(t.Context(), func(context.Context, *primitive.SendResult, error) { answered <- struct{}{} }, msgs...))
			<-answered
			metrics.Read(live)
			require.Less(t, int(live[0].Value.Uint64())-start, 12<<20)
		}
	})
}

// growth returns what stays on the heap for each call of f.
func growth(t *testing.T, calls int, f func(i int)) (bytes int) {
	f(-1)
	start := liveHeap()
	for i := range calls {
		f(i)
	}
	for range 5 { // as cleanups run on a goroutine of their own
		time.Sleep(10 * time.Millisecond)
		bytes = (liveHeap() - start) / calls
	}
	t.Logf("%d bytes a call", bytes)
	return bytes
}

func TestNothingStaysOfATelemetryThatWasShutDown(t *testing.T) {
	inOwnProcess(t, func() {
		t.Setenv("OTEL_TRACES_EXPORTER", "none")
		reader := sdkmetric.NewManualReader()
		meters := hooks.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
		var tel *otelmq.Telemetry
		assert.Less(t, growth(t, 300, func(int) {
			var err error
			tel, err = otelmq.Start(t.Context(), otelmq.WithHooks(meters))
			require.NoError(t, err)
			callHandler(tel.Hooks, "", func(context.Context) {})
			require.NoError(t, tel.Shutdown(t.Context()))
		}), 1500)
		assert.NotContains(t, meteredHarness{&harness.Harness{TB: t}, reader}.collect(), "messaging.rocketmq.process.active")
		runtime.KeepAlive(tel)
	})
}

func TestHooksThatWereDroppedAreFreed(t *testing.T) {
	inOwnProcess(t, func() {
		h := harness.On(t, cluster.Embedded(t), harness.Option, otelmq.WithSampler(samplesNoRoot))
		meters := hooks.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
		assert.Less(t, growth(t, 3000, func(int) {
			callHandler(hooks.New(hooks.WithTracerProvider(h.TracerProvider()), meters), "", func(context.Context) {})
		}), 200)
	})
}

func TestManyTopicsCostBoundedMemory(t *testing.T) {
	inOwnProcess(t, func() {
		h := hooks.New(hooks.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))))
		handler, topics := h.WrapHandler(accept), 0
		// Each round fills the cache of templates once, and so leaves it as it was.
		round := func(int) {
			for range 1<<14 + 1 {
				topics++
				_, _ = handler(t.Context(), &primitive.MessageExt{Topic: fmt.Sprint("topic-", topics)})
			}
		}
		assert.Less(t, growth(t, 1, round), 512<<10)
		runtime.KeepAlive(handler)
	})
}
