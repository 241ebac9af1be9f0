package otelmq_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// A printedSpan is what the official stdout exporter writes.
type printedSpan struct {
	Name       string
	Attributes []json.RawMessage
}

// withConsole returns a harness that was started with a pipe for its standard output.
func withConsole(t *testing.T, pipeline harness.Pipeline, exporters string) (h *harness.Harness, output, stdout *os.File) {
	setOTEL(t, "TRACES_EXPORTER="+exporters)
	output, stdout, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = output.Close(), stdout.Close() })
	defer func(original *os.File) { os.Stdout = original }(os.Stdout)
	os.Stdout = stdout
	return harness.Setup{Way: harness.Option, Pipeline: pipeline}.New(t), output, stdout
}

func readPrinted(output *os.File) <-chan printedSpan {
	spans := make(chan printedSpan, 16)
	go func() {
		defer close(spans)
		for decoder := json.NewDecoder(output); ; {
			var span printedSpan
			if decoder.Decode(&span) != nil {
				return
			}
			spans <- span
		}
	}()
	return spans
}

func TestConsoleExporter(t *testing.T) {
	for _, test := range []struct {
		exporters   string
		toCollector int
	}{{"console", 0}, {"console,otlp", 2}, {" OTLP , Console ", 2}, {"console,console", 0}} {
		for _, pipeline := range []harness.Pipeline{harness.StartPipeline, harness.ProcessorPipeline} {
			t.Run(test.exporters+" "+string(pipeline), func(t *testing.T) {
				reports := harness.Listen(t)
				h, output, stdout := withConsole(t, pipeline, test.exporters)
				printed, p := readPrinted(output), h.Producer()
				h.Send(t.Context(), p, h.Message("KEYS", "order-1"))
				first := harness.Next(t, printed) // with no flush
				assert.Equal(t, "send "+h.Topic, first.Name)
				assert.Regexp(t, `"messaging.rocketmq.message.key".*"order-1".*"SEND_OK"`, fmt.Sprintf("%s", first.Attributes))

				h.Send(t.Context(), p, h.Message())
				require.NoError(t, h.Shutdown(patiently(t)))
				require.NoError(t, stdout.Close())
				assert.Equal(t, "send "+h.Topic, harness.Next(t, printed).Name, "Shutdown prints the rest")
				assert.Zero(t, harness.Next(t, printed))
				require.Len(t, h.Collector.Spans(), test.toCollector)
				if test.toCollector > 0 {
					assert.Len(t, first.Attributes, len(h.Collector.Spans()[0].GetAttributes()))
				}
				assert.Empty(t, reports.With("OTEL_TRACES_EXPORTER"))
			})
		}
	}
}

func TestUnreadConsoleHoldsUpNothing(t *testing.T) {
	reports := harness.Listen(t)
	h, _, _ := withConsole(t, harness.StartPipeline, "console,otlp")
	p, returned := h.Producer(), make(chan error)
	go func() {
		endSpans(h.TracerProvider(), 3000, padding(100)) // more than the pipe and the SDK's queue hold
		_, err := p.SendSync(t.Context(), h.Message())
		returned <- err
	}()
	require.NoError(t, harness.Next(t, returned))
	harness.Until(t, "the collector's spans", func() bool { return len(h.Collector.Spans()) == 3001 })
	reports.Wait("dropped", "spans for the console")
	go func() { returned <- h.Shutdown(within(t, 100*time.Millisecond)) }()
	assert.Error(t, harness.Next(t, returned), "as the console has not got its spans")
}
