package hooks_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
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
			growth := make([]int, 0, 10)
			for len(growth) == 0 || growth[len(growth)-1] > sends*bytesASend {
				require.Less(t, len(growth), cap(growth), "%s: the heap grew by %v bytes", name, growth)
				start := liveHeap()
				for range sends {
					send()
				}
				growth = append(growth, liveHeap()-start)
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
