package spec

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

// WithCancelOnGoAway makes the traffic cancel its watches on a member that sends GOAWAY. Without it, each graceful
// stop waits for them until etcd's request timeout, which is 7 s by default.
func WithCancelOnGoAway() TrafficOption {
	return func(t *Traffic) {
		t.dialOptions = append(t.dialOptions, grpc.WithChainStreamInterceptor(cancelStreamOnGoAway))
	}
}

func cancelStreamOnGoAway(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		cancel()
		return nil, err
	}
	go func() {
		defer cancel()
		conn.WaitForStateChange(ctx, connectivity.Ready)
	}()
	return stream, nil
}
