package proxy

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// longTTL, in seconds, is longer than any spec.
const longTTL = 600

func (p *proxy) openKeepAliveStream(ctx context.Context) pb.Lease_LeaseKeepAliveClient {
	GinkgoHelper()
	return Must(pb.NewLeaseClient(p.dialConn()).LeaseKeepAlive(ctx))
}

func sendKeepAlive(stream pb.Lease_LeaseKeepAliveClient, id clientv3.LeaseID) {
	GinkgoHelper()
	Expect(stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(id)})).To(Succeed())
}

func readRemainingTTL(ctx context.Context, m *framework.Member, id clientv3.LeaseID) int64 {
	GinkgoHelper()
	return Must(m.Client().TimeToLive(ctx, id)).TTL
}

func registerLeaseSpecs() {
	Describe("The gRPC proxy", func() {
		It("renews a lease on the member, and answers each keep-alive on a stream for its own lease", ID("proxy.lease.keep-alive"), func(ctx SpecContext) {
			// The proxy can miss the member's first response, and then answers with its next renewal, after a third of the TTL.
			const baseTTL = 60
			p, m := startProxiedMember(ctx, nil)
			expectedTTLs := map[clientv3.LeaseID]int64{}
			for _, ttl := range []int64{baseTTL, baseTTL + 1} {
				expectedTTLs[Must(m.Client().Grant(ctx, ttl)).ID] = ttl
			}
			for id, ttl := range expectedTTLs {
				Eventually(ctx, readRemainingTTL).WithArguments(m, id).WithPolling(250 * time.Millisecond).Should(BeNumerically("<", ttl-2))
			}
			stream := p.openKeepAliveStream(ctx)
			for id, ttl := range expectedTTLs {
				sendTime := time.Now()
				sendKeepAlive(stream, id)
				Expect(stream.Recv()).To(And(HaveField("ID", int64(id)), HaveField("TTL", ttl)), "the response to a keep-alive")
				remaining := readRemainingTTL(ctx, m, id)
				Expect(remaining).To(BeNumerically(">=", ttl-1-int64(time.Since(sendTime).Seconds())), "the time to live on the member after a keep-alive")
			}

			By("renewing a revoked lease twice, and then a new one")
			revoked := Must(m.Client().Grant(ctx, longTTL)).ID
			Must(m.Client().Revoke(ctx, revoked))
			for range 2 {
				sendKeepAlive(stream, revoked)
				Expect(stream.Recv()).To(And(HaveField("ID", int64(revoked)), HaveField("TTL", BeNumerically("<=", 0))), "the response for a revoked lease")
			}
			id := Must(m.Client().Grant(ctx, baseTTL)).ID
			sendKeepAlive(stream, id)
			Expect(stream.Recv()).To(And(HaveField("ID", int64(id)), HaveField("TTL", int64(baseTTL))), "the response to a keep-alive")
		})

		It("keeps a lease alive only while a client asks for it", ID("proxy.lease.abandoned"), func(ctx SpecContext) {
			const ttl = 6
			p, m := startProxiedMember(ctx, nil)
			client, idleStream := p.newClient(), p.openKeepAliveStream(ctx)
			closingCtx, closeStream := context.WithCancel(ctx)
			defer closeStream()
			closedStream := p.openKeepAliveStream(closingCtx)
			grantLease := func(key string) clientv3.LeaseID {
				id := Must(client.Grant(ctx, ttl)).ID
				putKey(ctx, client, key, "v", clientv3.WithLease(id))
				return id
			}
			responses := Must(client.KeepAlive(ctx, grantLease("renewed")))
			leases := map[string]clientv3.LeaseID{}
			for key, stream := range map[string]pb.Lease_LeaseKeepAliveClient{"idle": idleStream, "closed": closedStream} {
				leases[key] = grantLease(key)
				sendKeepAlive(stream, leases[key])
				Expect(stream.Recv()).To(HaveField("TTL", BeNumerically(">=", ttl)))
			}
			closeStream()
			Eventually(ctx, func() string { return readPairs(ctx, m.Client(), "", clientv3.WithPrefix()) }).WithPolling(250*time.Millisecond).
				Should(Equal("renewed=v"), "the keys of three leases: one is renewed, one's stream is idle, and one's is closed")
			Expect(len(responses)).To(BeNumerically(">", 1), "the number of keep-alive responses that the renewing client got")
			sendKeepAlive(idleStream, leases["idle"])
			Expect(idleStream.Recv()).To(HaveField("TTL", BeNumerically("<=", 0)), "the response for the expired lease on the stream that was idle")
		})

		It("answers each of a burst of keep-alives exactly once, or ends the stream", ID("proxy.lease.bursts"), func(ctx SpecContext) {
			const liveID, expiredID, markerID, failingID, ttl, burstSize = 1, 2, 3, 4, 3, 5
			ttls := map[int64]int64{liveID: ttl, markerID: ttl}
			member := &mockMember{handlers: methodHandlers{
				pb.Lease_LeaseKeepAlive_FullMethodName: newKeepAliveHandler(ttls),
				// The proxy makes this call for a lease that it could not renew.
				pb.Lease_LeaseTimeToLive_FullMethodName: func(stream grpc.ServerStream) error {
					request := &pb.LeaseTimeToLiveRequest{}
					if err := stream.RecvMsg(request); err != nil || request.ID == failingID {
						return rpctypes.ErrGRPCPermissionDenied
					}
					return stream.SendMsg(&pb.LeaseTimeToLiveResponse{Header: &pb.ResponseHeader{Revision: 1}, ID: request.ID, TTL: ttls[request.ID]})
				},
			}}
			p := member.startProxy(ctx, nil)
			boundedCtx := p.withTimeout(ctx)
			stream := Must(pb.NewLeaseClient(p.dialConn()).LeaseKeepAlive(boundedCtx, grpc.WaitForReady(true)))
			for _, id := range []int64{liveID, expiredID, markerID} {
				for range burstSize {
					sendKeepAlive(stream, clientv3.LeaseID(id))
				}
				for i := range burstSize {
					Expect(stream.Recv()).To(And(HaveField("ID", id), HaveField("TTL", ttls[id]), HaveField("Header.Revision", int64(1))), "response %d for lease %d", i, id)
				}
			}
			sendKeepAlive(stream, failingID)
			_, _ = stream.Recv() // Either a response or an error is correct.
			Expect(boundedCtx.Err()).To(Succeed(), "a keep-alive whose lease the proxy cannot read got neither a response nor an error")
		})
	})
}
