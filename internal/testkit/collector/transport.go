package collector

import (
	"compress/gzip"
	"context"
	"io"
	"log"
	"net/http"
	"strconv"
	"time"

	colmetricpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // so that the server can read it
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

type traceService struct {
	coltracepb.UnimplementedTraceServiceServer
	collector *Collector
}

func (t traceService) Export(ctx context.Context, export *coltracepb.ExportTraceServiceRequest) (*coltracepb.ExportTraceServiceResponse, error) {
	a, response := t.collector.receive(ctx, grpcRequest(ctx), export)
	return response, a.grpcError(ctx)
}

type metricService struct {
	colmetricpb.UnimplementedMetricsServiceServer
	collector *Collector
}

func (m metricService) Export(ctx context.Context, export *colmetricpb.ExportMetricsServiceRequest) (*colmetricpb.ExportMetricsServiceResponse, error) {
	a, response := m.collector.receiveMetrics(ctx, grpcRequest(ctx), export)
	return response, a.grpcError(ctx)
}

func grpcRequest(ctx context.Context) Request {
	from, _ := peer.FromContext(ctx)
	r := Request{Header: http.Header{}, Peer: from.Addr.String()}
	md, _ := metadata.FromIncomingContext(ctx)
	for key, values := range md {
		r.Header[http.CanonicalHeaderKey(key)] = values
	}
	if stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ RecvCompress() string }); ok {
		r.Header.Set("Content-Encoding", stream.RecvCompress())
	}
	return r
}

func (a Answer) grpcError(ctx context.Context) error {
	if a.Hang {
		return status.FromContextError(ctx.Err()).Err()
	}
	st := status.New(codes.Code(a.Status), a.Message)
	if a.Wait > 0 {
		st, _ = st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(a.Wait)})
	}
	return st.Err()
}

func (s *Collector) httpServer() *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/metrics", func(w http.ResponseWriter, r *http.Request) {
		if export := new(colmetricpb.ExportMetricsServiceRequest); decode(w, r, export) {
			a, response := s.receiveMetrics(r.Context(), Request{Header: r.Header, Peer: r.RemoteAddr}, export)
			a.write(w, response)
		}
	})
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, r *http.Request) {
		if export := new(coltracepb.ExportTraceServiceRequest); decode(w, r, export) {
			a, response := s.receive(r.Context(), Request{Header: r.Header, Peer: r.RemoteAddr}, export)
			a.write(w, response)
		}
	})
	return &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
}

func (a Answer) write(w http.ResponseWriter, response proto.Message) {
	if a.Wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(a.Wait.Seconds())))
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
	if a.Status != 0 {
		w.WriteHeader(a.Status)
		response = status.New(codes.Unknown, a.Message).Proto()
	}
	body, _ := proto.Marshal(response)
	_, _ = w.Write(body)
}

func decode(w http.ResponseWriter, r *http.Request, into proto.Message) bool {
	var body []byte
	var err error
	reader := io.Reader(r.Body)
	if r.Header.Get("Content-Encoding") == "gzip" {
		reader, err = gzip.NewReader(reader)
	}
	if err == nil {
		body, err = io.ReadAll(reader)
	}
	if err == nil {
		err = proto.Unmarshal(body, into)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return err == nil
}
