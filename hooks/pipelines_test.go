package hooks_test

import (
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
)

// generatedName matches what cluster.Name returns.
var generatedName = regexp.MustCompile(`(topic|group)_[A-Z2-7]{12}`)

// describeAttributes keeps only the type of a value that differs between any two runs.
func describeAttributes(attrs []*commonpb.KeyValue) (all []string) {
	varying := []string{
		"messaging.message.id", "messaging.client.id", "messaging.message.conversation_id", "messaging.rocketmq.time_in_queue_ms",
		"messaging.rocketmq.queue_offset", "server.port",
	}
	for _, kv := range attrs {
		if slices.Contains(varying, kv.GetKey()) {
			all = append(all, fmt.Sprintf("%s %T", kv.GetKey(), kv.GetValue().GetValue()))
		} else {
			all = append(all, kv.String())
		}
	}
	return slices.Sorted(slices.Values(all))
}

// describeSpans returns each different span once, with names in place of ids.
func describeSpans(h *harness.Harness) (all []string) {
	spans, names := h.Exported(), map[string]string{}
	for _, span := range spans {
		names[span.ID()] = span.GetName()
	}
	for _, span := range spans {
		if span.GetName() == "send (reply)" && span.Failure() != "" {
			continue // only if it came before the requester's first heartbeat
		}
		text := fmt.Sprintln(span.GetName(), span.GetKind(), "under", names[span.Parent()], span.GetFlags(), span.GetTraceState(),
			span.Scope.GetScope(), span.Scope.GetSchemaUrl(), span.GetStatus().GetCode(), span.GetStatus().GetMessage(),
			span.GetDroppedAttributesCount(), span.GetDroppedLinksCount(), describeAttributes(span.GetAttributes()))
		for i, link := range span.GetLinks() {
			text += fmt.Sprintln("link", names[span.Linked()[i]], link.GetFlags(), describeAttributes(link.GetAttributes()))
		}
		for _, event := range span.GetEvents() {
			text += fmt.Sprintln("event", event.GetName(), describeAttributes(event.GetAttributes()))
		}
		all = append(all, generatedName.ReplaceAllString(text, "$1"))
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func TestEveryPipelineExportsTheSameSpans(t *testing.T) {
	t.Parallel()
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, way harness.Way) {
				harnesses := map[harness.Pipeline]*harness.Harness{}
				var wg sync.WaitGroup
				for _, pipeline := range harness.Pipelines {
					// Embedded, because a real broker may check back or deliver more often in one run.
					h := harness.Setup{Way: way, Pipeline: pipeline, Cluster: cluster.Embedded(t)}.New(t)
					harnesses[pipeline] = h
					wg.Go(func() {
						t.Run(string(pipeline), func(t *testing.T) {
							program(&transcript{Harness: h.With(func(h *harness.Harness) { h.TB = t })})
							// The clients stop with this test, which would change the outcome of what is still running.
							require.NoError(t, h.Hooks().Drain(t.Context()))
						})
					})
				}
				wg.Wait()
				assert.EventuallyWithT(t, func(c *assert.CollectT) {
					want := describeSpans(harnesses[harness.SDKPipeline])
					require.NotEmpty(c, want)
					assert.Equal(c, want, describeSpans(harnesses[harness.StartPipeline]), "with Start")
					assert.Equal(c, want, describeSpans(harnesses[harness.ProcessorPipeline]), "with NewSpanProcessor")
				}, harness.Patience, 10*time.Millisecond)
			})
		})
	}
}
