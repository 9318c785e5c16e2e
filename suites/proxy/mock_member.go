package proxy

import (
	"context"
	"maps"
	"net"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// forwardedCall is what a mockMember answers to one method, and what it has received.
type forwardedCall struct {
	method   string
	response proto.Message
	err      error

	received proto.Message
	tokens   []string
	count    int
}

// methodHandlers maps full method names to their handlers.
type methodHandlers map[string]func(grpc.ServerStream) error

// mockMember records calls, which shows the options that a real member's answer does not, such as Physical.
type mockMember struct {
	// handlers serve the calls that do not match call.
	handlers methodHandlers

	mu   sync.Mutex
	call *forwardedCall
}

// startProxy starts a gRPC proxy without TLS, whose only endpoint is m.
func (m *mockMember) startProxy(ctx context.Context, flags settings.Values) *proxy {
	GinkgoHelper()
	c := newCluster(ctx, withClientSecurity(settings.Plain))
	p, address := newProxy(c, grpcProxyCommand, nil), leaseAddress(c)
	server := grpc.NewServer(grpc.UnknownServiceHandler(m.handleCall))
	go server.Serve(Must(net.Listen("tcp", address))) //nolint:errcheck // It ends only with Stop.
	env.DeferUntilClustersClosed(func() error { server.Stop(); return nil })
	p.flags["endpoints"] = address
	maps.Copy(p.flags, flags)
	return p.startProcess(ctx)
}

func (m *mockMember) handleCall(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	if isExpected, err := m.handleExpectedCall(method, stream); isExpected {
		return err
	}
	if handler := m.handlers[method]; handler != nil {
		return handler(stream)
	}
	if method == pb.Watch_Watch_FullMethodName {
		<-stream.Context().Done() // The proxy watches for the loss of the leader.
		return nil
	}
	return status.Errorf(codes.Unimplemented, "the mock member expects no call of %s", method)
}

func (m *mockMember) handleExpectedCall(method string, stream grpc.ServerStream) (isExpected bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.call == nil || m.call.method != method {
		return false, nil
	}
	m.call.count++
	m.call.tokens = getTokens(stream)
	if err := stream.RecvMsg(m.call.received); err != nil {
		return true, err
	}
	if m.call.err != nil {
		return true, m.call.err
	}
	return true, stream.SendMsg(m.call.response)
}

// setCall replaces the expected call. The previous one may be read afterwards.
func (m *mockMember) setCall(call *forwardedCall) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.call = call
}

func getTokens(stream grpc.ServerStream) []string {
	return metadata.ValueFromIncomingContext(stream.Context(), rpctypes.TokenFieldNameGRPC)
}

func withToken(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
}

func newConstantHandler(response proto.Message) func(grpc.ServerStream) error {
	return func(stream grpc.ServerStream) error { return stream.SendMsg(response) }
}

// answerRange answers a Range call with no keys. The proxy makes that call to check the permission for a watch.
var answerRange = newConstantHandler(&pb.RangeResponse{Header: &pb.ResponseHeader{Revision: 1}})

// newKeepAliveHandler answers each keep-alive with the lease's entry in ttls, which is 0 for an unknown lease.
func newKeepAliveHandler(ttls map[int64]int64) func(grpc.ServerStream) error {
	return func(stream grpc.ServerStream) error {
		for {
			request := &pb.LeaseKeepAliveRequest{}
			if err := stream.RecvMsg(request); err != nil {
				return err
			}
			if err := stream.SendMsg(&pb.LeaseKeepAliveResponse{Header: &pb.ResponseHeader{Revision: 1}, ID: request.ID, TTL: ttls[request.ID]}); err != nil {
				return err
			}
		}
	}
}
