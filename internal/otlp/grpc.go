package otlp

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
)

// grpcDial returns the target and the dial options for an official exporter.
func (c *connection) grpcDial() (target string, opts []grpc.DialOption) {
	target, opts = c.Address, []grpc.DialOption{
		// By default gRPC waits up to two minutes before it dials again.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: cmp.Or(c.config.ReconnectionPeriod, 20*time.Second),
		}),
		grpc.WithChainUnaryInterceptor(markTransportErrors),
	}
	if c.Fallback != "" {
		both := manual.NewBuilderWithScheme("otlp")
		both.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: c.Address}, {Addr: c.Fallback}}})
		target, opts = "otlp:///"+c.Address, append(opts, grpc.WithResolvers(both))
	}
	return target, append(opts, c.config.DialOptions...)
}

// markTransportErrors tells a status that gRPC made up from one that a collector sent.
func markTransportErrors(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	var server peer.Peer
	var trailer metadata.MD
	err := invoke(ctx, method, request, reply, cc, append(opts, grpc.Peer(&server), grpc.Trailer(&trailer))...)
	st := status.Convert(err)
	switch st.Code() {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal, codes.Unknown:
		if len(trailer) == 0 && httpErrorIn(st) == nil {
			return &transportError{cause: errors.New(st.Message()), connected: server.Addr != nil, timedOut: st.Code() == codes.DeadlineExceeded}
		}
	}
	return err
}
