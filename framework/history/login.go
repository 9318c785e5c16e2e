package history

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// LogIn returns a connection that authenticates as user whenever auth is on. Unlike clientv3 it never retries: a call
// with an invalid token fails, and the next call authenticates again.
func LogIn(conn grpc.ClientConnInterface, user, password string) grpc.ClientConnInterface {
	return &authenticatedConn{conn: conn, request: &pb.AuthenticateRequest{Name: user, Password: password}, semaphore: make(chan struct{}, 1)}
}

type authenticatedConn struct {
	conn    grpc.ClientConnInterface
	request *pb.AuthenticateRequest
	// semaphore lets one caller authenticate for all, because a password check is expensive.
	semaphore chan struct{}
	token     atomic.Pointer[string]
}

func (l *authenticatedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	ctx, token, err := l.attachToken(ctx)
	if err != nil {
		return err
	}
	err = l.conn.Invoke(ctx, method, request, response, options...)
	if slices.Contains([]error{rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty}, rpctypes.Error(err)) {
		l.token.CompareAndSwap(token, nil)
	}
	return err
}

func (l *authenticatedConn) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, _, err := l.attachToken(ctx)
	if err != nil {
		return nil, err
	}
	return l.conn.NewStream(ctx, stream, method, options...)
}

// attachToken calls Authenticate before every request while auth is off. With a client certificate, no error would
// show that auth has been turned on.
func (l *authenticatedConn) attachToken(ctx context.Context) (context.Context, *string, error) {
	select {
	case l.semaphore <- struct{}{}:
		defer func() { <-l.semaphore }()
	case <-ctx.Done():
		return ctx, nil, context.Cause(ctx)
	}
	token := l.token.Load()
	if token == nil {
		response, err := pb.NewAuthClient(l.conn).Authenticate(ctx, l.request)
		if errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled) {
			return ctx, nil, nil
		}
		if err != nil {
			return ctx, nil, err
		}
		token = &response.Token
		l.token.Store(token)
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token), token, nil
}
