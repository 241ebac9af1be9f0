// Package collector is an OTLP receiver in the process, for the example, the
// tests and the benchmarks. It listens on loopback, for gRPC and for HTTP.
package collector

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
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
	"google.golang.org/protobuf/proto"
)

// A Collector keeps what it receives, across restarts too.
type Collector struct {
	tls                *tls.Config
	grpcAddr, httpAddr string
	stop               func()
	listen             func(address string) (net.Listener, error)
	reserved           []net.Conn // closed when the collector is garbage
	inMemory           map[string]*pipeListener

	mu       sync.Mutex
	spans    []Span
	metrics  []*metricpb.Metric
	requests []Request
	answer   func(Request) Answer

	metricRequests []Request
	metricAnswer   func(Request) Answer
}

// A Request is one export.
type Request struct {
	Header http.Header
	Peer   string
	At     time.Time
	Spans  int
	Bytes  int
	Names  []string // of its spans; only the function given to Respond gets them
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
	s.listen = s.listenTCP
	return s, s.Listen()
}

// listenTCP keeps a connection on a new port. While the collector is closed, the
// system then gives the port to no other test, which would get this one's spans.
func (s *Collector) listenTCP(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil || listener.Addr().String() == address {
		return listener, err
	}
	dialled, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	accepted, err := listener.Accept()
	s.reserved = append(s.reserved, dialled, accepted)
	return listener, err
}

// Listen starts a closed collector again, on the same ports.
func (s *Collector) Listen() error {
	grpcListener, err := s.listen(cmp.Or(s.grpcAddr, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	httpListener, err := s.listen(cmp.Or(s.httpAddr, "127.0.0.1:0"))
	if err != nil {
		_ = grpcListener.Close()
		return err
	}
	s.grpcAddr, s.httpAddr = cmp.Or(s.grpcAddr, grpcListener.Addr().String()), cmp.Or(s.httpAddr, httpListener.Addr().String())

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

// Respond has answer decide every later export of spans. With nil, all are accepted.
func (s *Collector) Respond(answer func(Request) Answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

// RespondToMetrics is Respond for metrics.
func (s *Collector) RespondToMetrics(answer func(Request) Answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metricAnswer = answer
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

// MetricRequests returns every export of metrics, accepted or not.
func (s *Collector) MetricRequests() []Request { return snapshot(s, &s.metricRequests) }

func snapshot[T any](s *Collector, list *[]T) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(*list)
}

// decide notes a request, and returns its answer when that is due.
func (s *Collector) decide(ctx context.Context, r Request, names []string, requests *[]Request, respond *func(Request) Answer) (a Answer) {
	r.At = time.Now()
	s.mu.Lock()
	*requests = append(*requests, r)
	answer := *respond
	s.mu.Unlock()
	if r.Names = names; answer != nil {
		a = answer(r)
	}
	if a.Hang {
		<-ctx.Done()
	}
	time.Sleep(a.Delay)
	return a
}

func (a Answer) stores() bool { return a.Status == 0 && !a.Hang && !a.Discard }

func (s *Collector) receive(ctx context.Context, r Request, export *coltracepb.ExportTraceServiceRequest) (Answer, *coltracepb.ExportTraceServiceResponse) {
	spans := Flatten(export.GetResourceSpans())
	r.Spans, r.Bytes = len(spans), proto.Size(export)
	var names []string
	for _, span := range spans {
		names = append(names, span.GetName())
	}
	a := s.decide(ctx, r, names, &s.requests, &s.answer)
	response := new(coltracepb.ExportTraceServiceResponse)
	if a.Rejected > 0 || a.Message != "" {
		response.PartialSuccess = &coltracepb.ExportTracePartialSuccess{RejectedSpans: a.Rejected, ErrorMessage: a.Message}
	}
	if a.stores() {
		s.mu.Lock()
		s.spans = append(s.spans, spans[min(int(a.Rejected), len(spans)):]...)
		s.mu.Unlock()
	}
	return a, response
}

func (s *Collector) receiveMetrics(ctx context.Context, r Request, export *colmetricpb.ExportMetricsServiceRequest) (Answer, *colmetricpb.ExportMetricsServiceResponse) {
	a := s.decide(ctx, r, nil, &s.metricRequests, &s.metricAnswer)
	response := new(colmetricpb.ExportMetricsServiceResponse)
	if a.Rejected > 0 || a.Message != "" {
		response.PartialSuccess = &colmetricpb.ExportMetricsPartialSuccess{RejectedDataPoints: a.Rejected, ErrorMessage: a.Message}
	}
	if a.stores() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, rm := range export.GetResourceMetrics() {
			for _, sm := range rm.GetScopeMetrics() {
				s.metrics = append(s.metrics, sm.GetMetrics()...)
			}
		}
	}
	return a, response
}
