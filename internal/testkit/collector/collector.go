// Package collector is an OTLP receiver in the process, for the example, the
// tests and the benchmarks. It listens on loopback, for gRPC and for HTTP.
package collector

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	colmetricpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	metricpb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// A Collector keeps what it receives, across restarts too.
type Collector struct {
	tls                *tls.Config
	grpcAddr, httpAddr string
	stop               func()

	mu       sync.Mutex
	spans    []Span
	metrics  []*metricpb.Metric
	requests []Request
	answer   func(Request) Answer
}

// A Request is one export of spans.
type Request struct {
	Header http.Header
	Peer   string
	At     time.Time
	Spans  int
}

// An Answer is the reply to a request. The zero value accepts it.
type Answer struct {
	Hang     bool
	Delay    time.Duration
	Status   int // an HTTP status, or a gRPC code, as the request came
	Wait     time.Duration
	Rejected int64
	Message  string
	Discard  bool // accept the spans, but keep none
}

// Start starts a collector that speaks plain text.
func Start() (*Collector, error) { return StartTLS(nil) }

// StartTLS starts a collector that speaks TLS, unless config is nil.
func StartTLS(config *tls.Config) (*Collector, error) {
	s := &Collector{tls: config}
	return s, s.Listen()
}

// Listen starts a closed collector again, on the same ports.
func (s *Collector) Listen() error {
	grpcListener, err := net.Listen("tcp", cmp.Or(s.grpcAddr, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	httpListener, err := net.Listen("tcp", cmp.Or(s.httpAddr, "127.0.0.1:0"))
	if err != nil {
		_ = grpcListener.Close()
		return err
	}
	s.grpcAddr, s.httpAddr = grpcListener.Addr().String(), httpListener.Addr().String()

	var opts []grpc.ServerOption
	if s.tls != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(s.tls)))
		httpListener = tls.NewListener(httpListener, s.tls)
	}
	grpcServer := grpc.NewServer(opts...)
	coltracepb.RegisterTraceServiceServer(grpcServer, traceService{collector: s})
	colmetricpb.RegisterMetricsServiceServer(grpcServer, metricService{collector: s})
	httpServer := s.httpServer()
	var serving sync.WaitGroup
	serving.Go(func() { _ = grpcServer.Serve(grpcListener) })
	serving.Go(func() { _ = httpServer.Serve(httpListener) })
	s.stop = func() {
		grpcServer.Stop()
		_ = httpServer.Close()
		serving.Wait()
	}
	return nil
}

// Close drops every connection at once, as a killed collector does.
func (s *Collector) Close() { s.stop() }

// GRPCURL returns the endpoint for gRPC.
func (s *Collector) GRPCURL() string { return s.url(s.grpcAddr) }

// HTTPURL returns the endpoint for HTTP, without a path.
func (s *Collector) HTTPURL() string { return s.url(s.httpAddr) }

func (s *Collector) url(address string) string {
	if s.tls != nil {
		return "https://" + address
	}
	return "http://" + address
}

// Respond has answer decide every later request. With nil, all are accepted.
func (s *Collector) Respond(answer func(Request) Answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

// Spans returns the spans that were accepted, in order.
func (s *Collector) Spans() []Span { return snapshot(s, &s.spans) }

// Take is Spans for a long run: the collector forgets them, and its requests.
func (s *Collector) Take() (spans []Span) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spans, s.spans, s.requests = s.spans, nil, nil
	return spans
}

// Metrics returns the metrics of every export, in order.
func (s *Collector) Metrics() []*metricpb.Metric { return snapshot(s, &s.metrics) }

// Requests returns every export of spans, accepted or not.
func (s *Collector) Requests() []Request { return snapshot(s, &s.requests) }

func snapshot[T any](s *Collector, list *[]T) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(*list)
}

func (s *Collector) receive(ctx context.Context, r Request, export *coltracepb.ExportTraceServiceRequest) (Answer, *coltracepb.ExportTraceServiceResponse) {
	spans := Flatten(export.GetResourceSpans())
	r.At, r.Spans = time.Now(), len(spans)
	s.mu.Lock()
	s.requests = append(s.requests, r)
	answer := s.answer
	s.mu.Unlock()

	var a Answer
	if answer != nil {
		a = answer(r)
	}
	if a.Hang {
		<-ctx.Done()
	}
	time.Sleep(a.Delay)
	response := new(coltracepb.ExportTraceServiceResponse)
	if a.Rejected > 0 || a.Message != "" {
		response.PartialSuccess = &coltracepb.ExportTracePartialSuccess{RejectedSpans: a.Rejected, ErrorMessage: a.Message}
	}
	if a.Status == 0 && !a.Hang && !a.Discard {
		s.mu.Lock()
		s.spans = append(s.spans, spans[min(int(a.Rejected), len(spans)):]...)
		s.mu.Unlock()
	}
	return a, response
}

func (s *Collector) receiveMetrics(export *colmetricpb.ExportMetricsServiceRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rm := range export.GetResourceMetrics() {
		for _, sm := range rm.GetScopeMetrics() {
			s.metrics = append(s.metrics, sm.GetMetrics()...)
		}
	}
}
