package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
)

func TestOneRequestIsOneTrace(t *testing.T) {
	s := startShop(t)

	// The client decides what it delivers together, so order until it has made a batch.
	var orders []string
	for deadline := time.Now().Add(waitLimit); len(s.spans.named("deliver "+ordersTopic)) == 0; {
		require.True(t, time.Now().Before(deadline), "the first consumer got no batch")
		for range 4 {
			orders = append(orders, s.order(t))
		}
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			for _, order := range orders {
				require.Contains(c, s.logged(c, order), "booked")
			}
		}, waitLimit, 20*time.Millisecond)
		require.NoError(t, otel.GetTracerProvider().(*sdktrace.TracerProvider).ForceFlush(t.Context()))
	}
	require.NoError(t, s.stop())

	for _, order := range orders {
		i := slices.IndexFunc(s.spans.GetSpans(), func(span tracetest.SpanStub) bool {
			return slices.Contains(span.Attributes, attribute.String("url.path", "/orders/"+order))
		})
		require.NotEqual(t, -1, i, "no HTTP span for %s", order)
		request := s.spans.GetSpans()[i].SpanContext
		id := request.TraceID().String()
		assert.Equal(t, map[string]string{"placed": id, "billed": id, "booked": id}, s.logged(t, order))

		inserts := slices.DeleteFunc(s.spans.named("INSERT ledger"), func(span tracetest.SpanStub) bool {
			return span.SpanContext.TraceID() != request.TraceID()
		})
		require.Len(t, inserts, 1)
		assert.Regexp(t, `^POST /orders/{id} > (process|deliver) shop-orders > send shop-invoices > `+
			`(process|deliver) shop-invoices > INSERT ledger$`, s.spans.path(inserts[0]))

		// The relay's own trace has the sending of the stored message, with a link to the request.
		linked := slices.DeleteFunc(slices.Concat(s.spans.named("send "+ordersTopic), s.spans.named("create "+ordersTopic)),
			func(span tracetest.SpanStub) bool {
				return !slices.ContainsFunc(span.Links, func(l sdktrace.Link) bool { return l.SpanContext.SpanID() == request.SpanID() })
			})
		require.NotEmpty(t, linked)
		assert.Regexp(t, `^relay > `, s.spans.path(linked[0]))
	}
}

type runningShop struct {
	url, logFile string
	spans        exported
	stop         func() error
}

func startShop(t *testing.T) *runningShop {
	t.Helper()
	addrs := nameServers(t, ordersTopic, invoicesTopic)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	logs, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, logs.Close()) })

	s := &runningShop{url: "http://" + listener.Addr().String(), logFile: logs.Name(), spans: exported{tracetest.NewInMemoryExporter()}}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		defer listener.Close() // so that a request fails if the service does not start
		result <- run(ctx, addrs, listener, s.spans, logs)
	}()
	s.stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	t.Cleanup(func() { assert.NoError(t, s.stop()) })
	return s
}

func (s *runningShop) order(t *testing.T) (id string) {
	t.Helper()
	id = rand.Text()
	response, err := http.Post(s.url+"/orders/"+id, "text/plain", nil)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusAccepted, response.StatusCode)
	return id
}

// logged returns the trace id in each of an order's log lines, by message. Every line must have one.
func (s *runningShop) logged(t require.TestingT, order string) map[string]string {
	logs, err := os.ReadFile(s.logFile)
	require.NoError(t, err)
	ids := map[string]string{}
	for line := range strings.Lines(string(logs)) {
		var record map[string]string
		require.NoError(t, json.Unmarshal([]byte(line), &record), line)
		require.NotEmpty(t, record["trace_id"], line)
		if record["order"] == order {
			ids[record["msg"]] = record["trace_id"]
		}
	}
	return ids
}

type exported struct{ *tracetest.InMemoryExporter }

// Shutdown keeps the spans, which the exporter's own would forget.
func (exported) Shutdown(context.Context) error { return nil }

func (e exported) named(name string) tracetest.SpanStubs {
	return slices.DeleteFunc(e.GetSpans(), func(span tracetest.SpanStub) bool { return span.Name != name })
}

// path names the spans from the root down to span.
func (e exported) path(span tracetest.SpanStub) string {
	for _, parent := range e.GetSpans() {
		if parent.SpanContext.SpanID() == span.Parent.SpanID() && parent.SpanContext.TraceID() == span.SpanContext.TraceID() {
			return e.path(parent) + " > " + span.Name
		}
	}
	return span.Name
}
