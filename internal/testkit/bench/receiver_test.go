//go:build unix

package bench

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A receiver counts spans and attributes without decoding them, so that on a small machine it
// is the sender that is measured.
type receiver struct {
	spans, attributes atomic.Int64
	grpc, http        string
}

func startReceiver(b *testing.B) *receiver {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	r := &receiver{grpc: "http://" + listener.Addr().String()}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		request := new(emptypb.Empty)
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		r.count(request.ProtoReflect().GetUnknown())
		return stream.SendMsg(new(emptypb.Empty))
	}))
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)

	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		r.count(must(io.ReadAll(request.Body)))
	}))
	b.Cleanup(web.Close)
	r.http = web.URL
	return r
}

func (r *receiver) count(request []byte) {
	const resourceSpans, scopeSpans, spans, attributes = 1, 2, 2, 9
	r.spans.Add(countNested(request, resourceSpans, scopeSpans, spans))
	r.attributes.Add(countNested(request, resourceSpans, scopeSpans, spans, attributes))
}

func countNested(message []byte, path ...protowire.Number) (count int64) {
	if len(path) == 0 {
		return 1
	}
	for len(message) > 0 {
		field, kind, n := protowire.ConsumeTag(message)
		message = message[n:]
		if field == path[0] {
			value, _ := protowire.ConsumeBytes(message)
			count += countNested(value, path[1:]...)
		}
		message = message[protowire.ConsumeFieldValue(field, kind, message):]
	}
	return count
}
