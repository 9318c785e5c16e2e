package data

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// minimumRequestTimeout is the part of etcd's request timeout that does not depend on the election timeout.
const minimumRequestTimeout = 5 * time.Second

func registerLeaseMemberSpecs() {
	Describe("Lease calls", func() {
		It("get the same responses from a follower as from the leader", ID("data.lease.responses"), func(ctx SpecContext) {
			const leaseID, absentLeaseID = 1, 2
			c := startCluster(ctx, framework.Config{Members: 2})
			grantTime := time.Now()
			mustRespond(pb.NewLeaseClient(c.Member(0).Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: leaseID, TTL: longTTL}))
			for _, m := range c.Members() {
				putKeyWithRetry(ctx, c, m.Client(), m.Name, "v", clientv3.WithLease(leaseID))
			}
			for _, m := range c.Members() {
				By("calling " + m.String())
				leases := pb.NewLeaseClient(m.Conn())
				for _, withKeys := range []bool{false, true} {
					actual := mustRespond(leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: leaseID, Keys: withKeys}))
					// A new leader adds an election timeout.
					Expect(actual.TTL).To(And(BeNumerically(">=", longTTL-1-time.Since(grantTime).Seconds()), BeNumerically("<=", longTTL+c.Config().ElectionTimeout().Seconds())), "the time to live")
					Expect(actual).To(And(HaveField("ID", int64(leaseID)), HaveField("GrantedTTL", int64(longTTL))))
					if withKeys {
						Expect(actual.Keys).To(ConsistOf([]byte(c.Member(0).Name), []byte(c.Member(1).Name)), "the attached keys")
					} else {
						Expect(actual.Keys).To(BeEmpty(), "the attached keys, which were not requested")
					}
					absent := mustRespond(leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: absentLeaseID, Keys: withKeys}))
					Expect(absent).To(And(HaveField("ID", int64(absentLeaseID)), HaveField("TTL", int64(-1)), HaveField("GrantedTTL", BeZero()), HaveField("Keys", BeEmpty())), "an absent lease")
				}
				Expect(mustRespond(leases.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})).Leases).To(HaveExactElements(HaveField("ID", int64(leaseID))), "the list of leases")

				stream, ids := Must(leases.LeaseKeepAlive(ctx)), []int64{leaseID, absentLeaseID, 0, leaseID}
				for _, id := range ids {
					// If Send fails, Recv returns the cause.
					_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: id})
				}
				Expect(stream.CloseSend()).To(Succeed())
				for _, id := range ids {
					Expect(mustRespond(stream.Recv())).To(And(HaveField("ID", id), HaveField("TTL", map[int64]int64{leaseID: longTTL}[id])), "the renewal of lease %d", id)
				}
				Expect(GetError(stream.Recv())).To(MatchError(io.EOF), "the end of a keep-alive stream that the client has closed")
			}
		})

		It("on a follower wait for the next leader", ID("data.lease.awaits-leader"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 2})
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			m, leases := followers[0], pb.NewLeaseClient(followers[0].Conn())
			lease := mustRespond(m.Client().Grant(ctx, longTTL)).ID
			// This entry makes both members store that the grant is committed.
			putKeyWithRetry(ctx, c, m.Client(), "k", "v", clientv3.WithLease(lease))
			Expect(leader.Kill()).To(Succeed())

			var group errgroup.Group
			startCall := func(name string, readTTL func() (int64, error)) {
				group.Go(func() error {
					startTime := time.Now()
					ttl, err := readTTL()
					switch elapsed := time.Since(startTime); {
					case framework.Unanswered(err) && elapsed >= minimumRequestTimeout:
						return nil
					case err != nil:
						return fmt.Errorf("%s on %s failed after %s, before its timeout: %w", name, m, elapsed, err)
					case ttl != longTTL:
						return fmt.Errorf("%s on %s gave %d s for a lease of %d s", name, m, ttl, longTTL)
					}
					return nil
				})
			}
			renew := func() (int64, error) {
				response, err := sendKeepAlive(ctx, leases, int64(lease))
				return response.GetTTL(), err
			}
			startCall("a renewal for an unreachable leader", renew)
			awaitNoLeader(ctx, m)
			startCall("a renewal without a leader", renew)
			startCall("LeaseTimeToLive without a leader", func() (int64, error) {
				response, err := leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: int64(lease)})
				return response.GetGrantedTTL(), err
			})
			Expect(leader.Start(ctx)).To(Succeed())
			Expect(group.Wait()).To(Succeed())
		})

		It("that peers forward are refused if they are malformed or too large", ID("data.lease.peer-requests"), NeedsMutualTLS, func(ctx SpecContext) {
			m := startCluster(ctx, framework.Config{}).Member(0)
			lease := int64(grantLease(ctx, m.Client(), longTTL))
			post := func(path string, body []byte) framework.Response { return postToPeerPort(ctx, m, path, body) }
			for _, path := range []string{"/leases", "/leases/internal"} {
				for _, byteCount := range []int{1, 65 << 10} {
					Expect(post(path, bytes.Repeat([]byte{0xff}, byteCount)).Status).To(BeElementOf(http.StatusBadRequest, http.StatusRequestEntityTooLarge),
						"the status for %d malformed bytes on %s", byteCount, path)
				}
			}
			Expect(post("/leases", Must(proto.Marshal(&pb.LeaseKeepAliveRequest{ID: lease + 1}))).Status).To(Equal(http.StatusNotFound), "the status for an absent lease")
			response, renewed := post("/leases", Must(proto.Marshal(&pb.LeaseKeepAliveRequest{ID: lease}))), &pb.LeaseKeepAliveResponse{}
			Expect(response.Status).To(Equal(http.StatusOK), "the status of a renewal")
			Expect(response.Header.Get("Content-Type")).To(Equal("application/protobuf"), "the content type of a renewal")
			Expect(proto.Unmarshal([]byte(response.Body), renewed)).To(Succeed())
			Expect(renewed).To(And(HaveField("ID", lease), HaveField("TTL", int64(longTTL))))
		})

		It("that peers forward are served by the leader, and refused by a former one", ID("data.lease.former-leader"), NeedsMutualTLS, func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 2})
			former, followers := WaitForLeaderAndFollowers(ctx, c)
			lease := int64(mustRespond(former.Client().Grant(ctx, longTTL)).ID)
			Expect(c.MoveLeader(ctx, followers[0])).To(Succeed())
			for path, request := range map[string]proto.Message{
				"/leases":          &pb.LeaseKeepAliveRequest{ID: lease},
				"/leases/internal": &leasepb.LeaseInternalRequest{LeaseTimeToLiveRequest: &pb.LeaseTimeToLiveRequest{ID: lease}},
			} {
				body := Must(proto.Marshal(request))
				Eventually(ctx, func(g Gomega) {
					leader, followers := WaitForLeaderAndFollowers(ctx, c)
					g.Expect(postToPeerPort(ctx, leader, path, body).Status).To(Equal(http.StatusOK), "the status of %s on the leader %s", path, leader)
					// A peer takes the status 404 to mean that the lease has expired.
					g.Expect(postToPeerPort(ctx, followers[0], path, body).Status).NotTo(BeElementOf(http.StatusOK, http.StatusNotFound), "the status of %s on the former leader %s", path, followers[0])
				}).WithPolling(250 * time.Millisecond).Should(Succeed())
			}
		})
	})

	It("A raft snapshot replaces a member's leases and their attachments", ID("data.lease.raft-snapshot"), Injects(framework.FaultPartition), func(ctx SpecContext) {
		c := startCluster(ctx, WithFrequentSnapshots(framework.Config{Members: 3, Faults: true}))
		m := Must(c.Followers(ctx))[0]
		kept, revoked := mustRespond(m.Client().Grant(ctx, longTTL)).ID, mustRespond(m.Client().Grant(ctx, longTTL)).ID
		for _, key := range []string{"k/attached", "k/detached", "k/reattached"} {
			putKeyWithRetry(ctx, c, m.Client(), key, "v", clientv3.WithLease(kept))
		}
		var added clientv3.LeaseID
		catchUpBySnapshot(ctx, c, m, func(leader *clientv3.Client) {
			mustRespond(leader.Revoke(ctx, revoked))
			added = mustRespond(leader.Grant(ctx, longTTL)).ID
			putKeyWithRetry(ctx, c, leader, "k/added", "v", clientv3.WithLease(added))
			putKeyWithRetry(ctx, c, leader, "k/detached", "v")
			putKeyWithRetry(ctx, c, leader, "k/reattached", "v")
		})
		putKeyWithRetry(ctx, c, m.Client(), "k/reattached", "v", clientv3.WithLease(kept))
		Expect(Must(m.Client().Leases(ctx)).Leases).To(ConsistOf(clientv3.LeaseStatus{ID: kept}, clientv3.LeaseStatus{ID: added}), "the leases on %s", m)

		By("revoking the leases, and granting another")
		mustRespond(m.Client().Revoke(ctx, kept))
		mustRespond(m.Client().Revoke(ctx, added))
		later := mustRespond(m.Client().Grant(ctx, longTTL)).ID
		expectRemainingState := func() {
			GinkgoHelper()
			Expect(formatPairs(mustRespond(m.Client().Get(ctx, "k/", clientv3.WithPrefix())).Kvs)).To(HaveExactElements("k/detached=v"), "the keys on %s", m)
			Expect(Must(m.Client().Leases(ctx)).Leases).To(ConsistOf(clientv3.LeaseStatus{ID: later}), "the leases on %s", m)
		}
		expectRemainingState()
		By("restarting " + m.String())
		Expect(m.Restart(ctx)).To(Succeed())
		expectRemainingState()
	})
}

// postToPeerPort sends a request to m with m's own peer certificate.
func postToPeerPort(ctx context.Context, m *framework.Member, path string, body []byte) framework.Response {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(ctx, http.MethodPost, m.DirectPeerURL()+path, bytes.NewReader(body)))
	return Must(SendHTTPRequest(request, Must(m.PeerFiles.LoadClientTLSConfig())))
}
