package otlp

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// grpcDial returns the target and the dial options for an official exporter.
func (c *connection) grpcDial() (target string, opts []grpc.DialOption) {
	target, opts = c.Address, []grpc.DialOption{
		// By default gRPC waits up to two minutes before it dials again.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: cmp.Or(c.config.ReconnectionPeriod, 20*time.Second),
		}),
		grpc.WithChainUnaryInterceptor(c.intercept),
	}
	if c.FallbackAddress != "" {
		both := manual.NewBuilderWithScheme("otlp")
		both.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: c.Address}, {Addr: c.FallbackAddress}}})
		target, opts = "otlp:///"+c.Address, append(opts, grpc.WithResolvers(both))
	}
	return target, append(opts, c.config.DialOptions...)
}

// intercept tells a status that gRPC made up from one that a collector sent.
func (c *connection) intercept(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	var server peer.Peer
	var trailer metadata.MD
	requestCodec := codec{encoding.GetCodecV2("proto"), func() {
		if len(c.config.DialOptions) == 0 { // the user's interceptor may send the request again
			releaseSpans(ctx)
		}
	}}
	err := invoke(ctx, method, request, reply, cc, append(opts, grpc.Peer(&server), grpc.Trailer(&trailer), grpc.ForceCodecV2(requestCodec))...)
	st := status.Convert(err)
	switch st.Code() {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal, codes.Unknown:
		if len(trailer) == 0 && httpErrorIn(st) == nil {
			return &transportError{cause: errors.New(st.Message()), connected: server.Addr != nil, timedOut: st.Code() == codes.DeadlineExceeded}
		}
	}
	return err
}

// A codec is gRPC's own for protobuf, but its buffers fit the message. That one
// takes 1 MiB for any request over 32 KiB, which is more than the queue allows for.
type codec struct {
	encoding.CodecV2
	afterMarshal func()
}

var messageBuffers, _ = mem.NewBinaryTieredBufferPool(12, 13, 14, 15, 16, 17, 18, 19) // fails only for a huge size

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	defer c.afterMarshal()
	message := v.(proto.Message)
	buffer := messageBuffers.Get(proto.Size(message))
	_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], message)
	return mem.BufferSlice{mem.NewBuffer(buffer, messageBuffers)}, err
}

// Name is empty, so that the content type stays application/grpc.
func (codec) Name() string { return "" }
