package otlp

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
	"github.com/rocketmqotel/rocketmq-otel/internal/encode"
	"github.com/rocketmqotel/rocketmq-otel/internal/env"
	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const (
	// requestBytes stays under a proxy's usual limit of 1 MiB. That is also the
	// buffer that gRPC takes for any request over 32 KiB, so a few large ones cost least.
	requestBytes, concurrency = 1000 << 10, 10
	// A client that has failed for this long is replaced. The new one has a new
	// connection, and reads DNS and the certificates again.
	replaceAfter = 10 * time.Second
)

// Destination returns the lane for spans, and the collector's name in reports.
// Its key holds everything that the client reads, so that different headers or
// TLS never share a connection.
func (c Collector) Destination() (name string, _ bounded.Destination) {
	d := bounded.Destination{RequestBytes: requestBytes, Concurrency: concurrency, ItemLength: encode.SpanLength}
	t, err := c.Resolve(Traces)
	if err != nil {
		report.Handle(fmt.Errorf("rocketmq-otel: no spans will be exported: %w", err))
		d.Key, d.Dial = err.Error(), func() (bounded.Sink, error) { return &nowhere{err}, nil }
		return "an unknown endpoint", d
	}
	d.Key = fmt.Sprintf("otlp %s %q %q %s %s", t, t.Path, c.Headers, c.OptionsID, variables())
	d.Dial = func() (bounded.Sink, error) {
		s := &sink{collector: c, target: t, variables: variables()}
		err := s.connect()
		if err != nil && t.Protocol == HTTP { // which works all the same
			env.Ignore(prefix+"CERTIFICATE", err)
			return s, nil
		}
		return s, err
	}
	return t.String(), d
}

// nowhere is the sink of an endpoint that cannot be read, so that its spans are counted.
type nowhere struct{ why error }

func (*nowhere) Close() {}

func (n *nowhere) Send(context.Context, []bounded.Batch) bounded.Result {
	return bounded.Result{Refused: bounded.All, Err: n.why}
}

type sink struct {
	collector    Collector
	target       *Target
	variables    string
	failingSince atomic.Pointer[time.Time]

	mu     sync.RWMutex // which each request reads
	client otlptrace.Client
	own    *http.Client // nil unless the client uses our transport
}

func (s *sink) connect() error {
	s.own = s.target.httpClient()
	s.client = s.collector.newClient(s.target, s.own)
	return s.client.Start(context.Background())
}

func (s *sink) Send(ctx context.Context, batches []bounded.Batch) bounded.Result {
	request := make([]*tracepb.ResourceSpans, len(batches))
	for i, b := range batches {
		request[i] = encode.ResourceSpans(b.Label, b.Items)
	}
	s.replaceFailingClient()
	s.mu.RLock()
	defer s.mu.RUnlock()
	start := time.Now()
	var err error
	result := s.target.export(ctx, s.own != nil, func(ctx context.Context) error {
		err = s.client.UploadTraces(ctx, request)
		return err
	})
	// A refusal counts too, as it may come from a host that DNS no longer names.
	if result.Retry || result.Refused == bounded.All {
		s.failingSince.CompareAndSwap(nil, &start)
	} else {
		s.failingSince.Store(nil)
	}
	if ctx.Err() != nil && result.Retry && !strings.Contains(err.Error(), "retry-able") {
		result.Err = nil // the lane has stopped, and the official client had met no failure before that
	}
	return result
}

func (s *sink) replaceFailingClient() {
	since := s.failingSince.Load()
	// If the program has changed the variables, their key is meant for another collector.
	if since != nil && time.Since(*since) >= replaceAfter && s.failingSince.CompareAndSwap(since, nil) && variables() == s.variables {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.Close()
		_ = s.connect() // which fails as it did at first, if at all
	}
}

// Close ignores errors, as no request is left to fail.
func (s *sink) Close() {
	if _ = s.client.Stop(context.Background()); s.own != nil {
		s.own.CloseIdleConnections()
	}
}
