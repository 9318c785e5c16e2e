package proxy

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// acceptedStream is a stream on a mock member. Its handler returns the value that is sent to result.
type acceptedStream struct {
	grpc.ServerStream
	result chan error
}

// streamRelay is a gRPC proxy between a client and a mock member, both of which the spec controls.
type streamRelay struct {
	conn     *grpc.ClientConn
	accepted chan acceptedStream
	random   *rand.Rand
}

func (r *streamRelay) acceptStream(stream grpc.ServerStream) error {
	result := make(chan error, 1)
	r.accepted <- acceptedStream{stream, result}
	select {
	case err := <-result:
		return err
	case <-stream.Context().Done():
		return nil
	}
}

// openStream opens a stream, checks its request, its token and three responses, and returns both of its ends.
func (r *streamRelay) openStream(ctx context.Context, method protoreflect.MethodDescriptor) (client grpc.ClientStream, server acceptedStream) {
	GinkgoHelper()
	name, token := formatMethodName(method), fmt.Sprint(r.random.Uint64())
	request, _ := generateCall(r.random, method)
	client = Must(r.conn.NewStream(withToken(ctx, token), &grpc.StreamDesc{ServerStreams: true}, name, grpc.WaitForReady(true)))
	Expect(client.SendMsg(request)).To(Succeed())
	Expect(client.CloseSend()).To(Succeed())
	Eventually(ctx, r.accepted).Should(Receive(&server), "waiting for %s to reach the member", name)
	received := newMessage(method.Input())
	Expect(server.RecvMsg(received)).To(Succeed())
	Expect(proto.Equal(received, request)).To(BeTrue(), "%s was called with {%v}, but the member got {%v}", name, request, received)
	if tokens := getTokens(server); len(tokens) == 0 && method.Name() == "Observe" {
		env.RecordFinding(NewViolation(observeTokenCode, fmt.Errorf("the proxy forwarded %s without the caller's token", name)))
	} else {
		Expect(tokens).To(HaveExactElements(token), "the caller's token on %s", name)
	}
	for range 3 {
		_, response := generateCall(r.random, method)
		actual := newMessage(method.Output())
		Expect(server.SendMsg(response)).To(Succeed())
		Expect(client.RecvMsg(actual)).To(Succeed(), "receiving a response of %s", name)
		Expect(proto.Equal(actual, response)).To(BeTrue(), "the member answered %s with {%v}, but the client got {%v}", name, response, actual)
	}
	return client, server
}

func (r *streamRelay) checkMethod(ctx context.Context, method protoreflect.MethodDescriptor) {
	GinkgoHelper()
	client, server := r.openStream(ctx, method)
	server.result <- rpctypes.ErrGRPCNoLeader
	err := client.RecvMsg(newMessage(method.Output()))
	Expect(status.Convert(err).String()).To(Equal(status.Convert(rpctypes.ErrGRPCNoLeader).String()), "the error of %s", method.Name())

	client, server = r.openStream(ctx, method)
	server.result <- nil
	err = client.RecvMsg(newMessage(method.Output()))
	if method.Name() == "Snapshot" {
		Expect(err).To(MatchError(io.EOF), "the end of a complete snapshot")
	}
	Expect(err).To(HaveOccurred(), "%s must end when the member ends it", method.Name())

	streamCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, server = r.openStream(streamCtx, method)
	cancel()
	Eventually(ctx, server.Context().Done()).Should(BeClosed(), "%s must end on the member when its client cancels it", method.Name())
}

func registerServerStreamSpecs() {
	Describe("The gRPC proxy", func() {
		It("relays the request, responses, end and cancellation of Snapshot and Observe", ID("proxy.forwarding.server-streams"), func(ctx SpecContext) {
			methods := []protoreflect.MethodDescriptor{
				(&pb.SnapshotRequest{}).ProtoReflect().Descriptor().ParentFile().Services().ByName("Maintenance").Methods().ByName("Snapshot"),
				(&v3electionpb.LeaderRequest{}).ProtoReflect().Descriptor().ParentFile().Services().ByName("Election").Methods().ByName("Observe"),
			}
			relay, member := &streamRelay{accepted: make(chan acceptedStream, 1), random: env.NewRand()}, &mockMember{handlers: methodHandlers{}}
			for _, method := range methods {
				member.handlers[formatMethodName(method)] = relay.acceptStream
			}
			p := member.startProxy(ctx, nil)
			relay.conn = p.dialConn()
			for _, method := range methods {
				relay.checkMethod(p.withTimeout(ctx), method)
			}
		})

		It("watches a key on the member with the token of the caller who asked for it", ID("proxy.forwarding.watch-tokens"), func(ctx SpecContext) {
			p, store := startProxiedStore(ctx, nil)
			for _, caller := range []string{"first", "second"} {
				p.createWatch(withToken(ctx, caller), &pb.WatchCreateRequest{Key: []byte(caller)})
			}
			Expect(store.getWatchTokens("first")).To(HaveExactElements("first"), "the token of the first caller's watch")
			tokens := store.getWatchTokens("second")
			if len(tokens) == 1 && tokens[0] == "first" {
				FailWithCode(sharedWatchTokenCode, "the proxy created a caller's watch on a stream with the token of an earlier caller")
			}
			Expect(tokens).To(HaveExactElements("second"), "the token of the second caller's watch")
		})
	})
}
