package proxy

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// listUnaryMethods lists the unary methods of every service that the subject has.
func listUnaryMethods() (methods []protoreflect.MethodDescriptor) {
	features := map[protoreflect.Name]fixtures.Feature{"AuthStatus": fixtures.AuthStatus, "Downgrade": fixtures.DowngradeValidation}
	for _, message := range []proto.Message{&pb.RangeRequest{}, &v3electionpb.LeaderRequest{}, &v3lockpb.LockRequest{}} {
		services := message.ProtoReflect().Descriptor().ParentFile().Services()
		for i := range services.Len() {
			for j := range services.Get(i).Methods().Len() {
				if method := services.Get(i).Methods().Get(j); !method.IsStreamingServer() && env.BinaryUnderTest().Version.Has(features[method.Name()]) {
					methods = append(methods, method)
				}
			}
		}
	}
	return methods
}

func formatMethodName(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

func newMessage(descriptor protoreflect.MessageDescriptor) proto.Message {
	GinkgoHelper()
	return Must(protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName())).New().Interface()
}

// generateCall returns a random request and response, within what the proxy may forward unchanged.
func generateCall(random *mathrand.Rand, method protoreflect.MethodDescriptor) (request, response proto.Message) {
	GinkgoHelper()
	request, response = newMessage(method.Input()), newMessage(method.Output())
	fillMessage(random, request.ProtoReflect(), 0)
	fillMessage(random, response.ProtoReflect(), 0)
	switch request := request.(type) {
	case *pb.TxnRequest:
		response.(*pb.TxnResponse).Responses = nil // They would have to match the requests. The reruns cover them.
	case *pb.MemberListRequest:
		request.Linearizable = env.BinaryUnderTest().Version.Has(fixtures.LinearizableMemberList) // 3.5 asks for nothing else.
	}
	return request, response
}

// checkForwarding sends one call through conn, and compares both messages with what the other side got.
func (m *mockMember) checkForwarding(ctx context.Context, conn *grpc.ClientConn, random *mathrand.Rand, method protoreflect.MethodDescriptor, refusal error) {
	GinkgoHelper()
	request, response := generateCall(random, method)
	call := &forwardedCall{
		method: formatMethodName(method), response: response, err: refusal, received: newMessage(method.Input()),
	}
	token, actual := rand.Text(), newMessage(method.Output())
	m.setCall(call)
	err := conn.Invoke(withToken(ctx, token), call.method, request, actual, grpc.WaitForReady(true))
	m.setCall(nil)
	if call.method == pb.Cluster_MemberPromote_FullMethodName && call.count == 0 && status.Convert(err).Message() == "not implemented" {
		env.RecordFinding(NewViolation(promotionMissingCode, fmt.Errorf("the proxy did not forward MemberPromote: %w", err)))
		return
	}
	Expect(call.count).To(Equal(1), "the number of %s calls that reached the member; the client got the error %v", call.method, err)
	Expect(proto.Equal(call.received, request)).To(BeTrue(), "%s was called with {%v}, but the member got {%v}", call.method, request, call.received)
	Expect(call.tokens).To(HaveExactElements(token), "the caller's token on %s", call.method)
	if refusal == nil {
		Expect(err).To(Succeed(), "calling %s", call.method)
		Expect(proto.Equal(actual, response)).To(BeTrue(), "the member answered %s with {%v}, but the client got {%v}", call.method, response, actual)
		return
	}
	Expect(status.Convert(err).Message()).To(Equal(status.Convert(refusal).Message()), "the error of %s", call.method)
	if status.Code(err) == codes.Unknown && slices.Contains(convertedMethods, method.Name()) {
		env.RecordFinding(NewViolation(statusCodeLostCode, fmt.Errorf("the proxy changed the member's status code %s to Unknown", status.Code(refusal))))
		return
	}
	Expect(status.Code(err)).To(Equal(status.Code(refusal)), "the status code of %s", call.method)
}

// convertedMethods are the methods that the proxy, in some version, sends through clientv3, whose errors have no status.
var convertedMethods = []protoreflect.Name{
	"Range", "Put", "DeleteRange", "Txn", "Compact", "LeaseRevoke", "LeaseTimeToLive", "LeaseLeases", "MemberAdd", "MemberRemove", "MemberUpdate", "MemberList",
}

// forwardingCase is a set of flags, and the services and methods whose messages the proxy may change under them.
type forwardingCase struct {
	flags     settings.Values
	rewritten []protoreflect.Name
}

var forwardingCases = []forwardingCase{
	{},
	{flags: settings.Values{orderingFlag: "true"}},
	{settings.Values{leasingFlag: "leasing/"}, []protoreflect.Name{"Range", "Put", "DeleteRange", "Txn"}},
	{settings.Values{"namespace": "tenant/"}, []protoreflect.Name{"Range", "Put", "DeleteRange", "Txn", "LeaseTimeToLive", "Lock", "Election"}},
}

func (test forwardingCase) checkMethods(ctx context.Context, random *mathrand.Rand) {
	GinkgoHelper()
	// With ordering the proxy reads a key when it starts, and with leasing it keeps a lease.
	member := &mockMember{handlers: methodHandlers{
		pb.KV_Range_FullMethodName:             answerRange,
		pb.Lease_LeaseGrant_FullMethodName:     newConstantHandler(&pb.LeaseGrantResponse{Header: &pb.ResponseHeader{}, ID: 1, TTL: longTTL}),
		pb.Lease_LeaseKeepAlive_FullMethodName: newKeepAliveHandler(map[int64]int64{1: longTTL}),
	}}
	flags := settings.Values{"advertise-client-url": ""}
	maps.Copy(flags, test.flags)
	p := member.startProxy(ctx, flags)
	conn := p.dialConn()
	// The proxy serves its first call after those of its start, which must not count as forwarded.
	Must(pb.NewLeaseClient(conn).LeaseGrant(p.withTimeout(ctx), &pb.LeaseGrantRequest{}, grpc.WaitForReady(true)))
	for _, method := range listUnaryMethods() {
		parent := method.Parent().Name()
		if slices.Contains(test.rewritten, method.Name()) || slices.Contains(test.rewritten, parent) {
			continue
		}
		roundCount := 2
		if test.flags != nil {
			roundCount = 1
		} else if parent == "KV" || parent == "Lease" || parent == "Cluster" {
			roundCount = 12 // The proxy rebuilds these requests field by field.
		}
		for range roundCount {
			member.checkForwarding(ctx, conn, random, method, nil)
		}
		member.checkForwarding(ctx, conn, random, method, rpctypes.ErrGRPCPermissionDenied)
	}
}

func registerForwardingSpecs() {
	It("The gRPC proxy forwards each unary call with its fields and token, and returns the response or the error", ID("proxy.forwarding.unary-calls"), func(ctx SpecContext) {
		random := env.NewRand()
		for _, test := range forwardingCases {
			By(fmt.Sprint("using the flags ", test.flags.Flags()))
			test.checkMethods(ctx, random)
		}
	})
}
