package guard

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (g *Guard) interceptStream(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	switch method {
	case pb.Watch_Watch_FullMethodName, pb.Lease_LeaseKeepAlive_FullMethodName, pb.KV_RangeStream_FullMethodName:
	default:
		if err := g.checkScope(method, nil); err != nil {
			return nil, err
		}
	}
	stream, err := open(ctx, description, conn, method, options...)
	if err != nil {
		return nil, err
	}
	guarded := &guardedStream{ClientStream: stream, guard: g, method: method}
	if method == pb.Watch_Watch_FullMethodName {
		guarded.request = &pb.WatchRequest{}
	}
	return guarded, nil
}

type guardedStream struct {
	grpc.ClientStream
	guard  *Guard
	method string

	mu sync.Mutex
	// request is the presumed cause of a rejection: the first request that Kubernetes does not need, or else the last.
	request any
}

func (s *guardedStream) SendMsg(request any) error {
	if err := s.guard.checkScope(s.method, request); err != nil {
		return err
	}
	s.guard.trackLeases(request, nil)
	s.mu.Lock()
	if s.request == nil || isRequiredByKubernetes(s.method, s.request) {
		s.request = request
	}
	s.mu.Unlock()
	return s.ClientStream.SendMsg(request)
}

func (s *guardedStream) RecvMsg(response any) error {
	err := s.ClientStream.RecvMsg(response)
	rejection := err
	if watch, ok := response.(*pb.WatchResponse); ok && err == nil && watch.GetCanceled() {
		rejection = status.Error(codes.Unknown, watch.GetCancelReason())
	}
	if !s.guard.External || !isUnimplemented(rejection) {
		return err
	}
	s.mu.Lock()
	request := s.request
	s.mu.Unlock()
	classified := s.guard.classifyError(s.method, request, rejection)
	if s.method != pb.KV_RangeStream_FullMethodName && !isRequiredByKubernetes(s.method, request) {
		// etcd's client discards the errors of these streams, so the spec would only time out.
		s.guard.Abort(newUnimplementedError(s.method, status.Convert(rejection)))
	}
	if err == nil {
		return nil
	}
	return classified
}
