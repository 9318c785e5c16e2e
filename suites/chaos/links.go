package chaos

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLinkSpecs() {
	Describe("When links fail,", func() {
		It("an isolated leader is replaced, and serves nothing that needs a quorum", ID("chaos.links.isolated-leader"), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 3, func(c *framework.Cluster, traffic *Traffic, leader *framework.Member, _ []*framework.Member) {
				Expect(c.Isolate(ctx, leader)).To(Succeed())
				expectOnlyMajorityServes(ctx, traffic, leader)
			})
		})

		It("a leader with a minority is replaced, and that side serves nothing that needs a quorum", ID("chaos.links.split"), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 5, func(c *framework.Cluster, traffic *Traffic, leader *framework.Member, followers []*framework.Member) {
				Expect(c.Split(ctx, leader, followers[0])).To(Succeed())
				expectOnlyMajorityServes(ctx, traffic, leader, followers[0])
			})
		})

		It("a leader that can send but not receive steps down", ID("chaos.links.deaf-leader"), Injects(framework.FaultOneWayCut), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 3, func(c *framework.Cluster, traffic *Traffic, leader *framework.Member, followers []*framework.Member) {
				for _, follower := range followers {
					Expect(c.CutOneWay(ctx, follower, leader)).To(Succeed())
				}
				expectOnlyMajorityServes(ctx, traffic, leader)
			})
		})

		It("a leader that can receive but not send is replaced", ID("chaos.links.mute-leader"), Injects(framework.FaultOneWayCut), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 3, func(c *framework.Cluster, traffic *Traffic, leader *framework.Member, followers []*framework.Member) {
				for _, follower := range followers {
					Expect(c.CutOneWay(ctx, leader, follower)).To(Succeed())
				}
				Expect(traffic.Flows(ctx)).To(Succeed())
				Expect(c.Leader(ctx)).To(BeElementOf(followers))
			})
		})

		It("the cluster goes on serving without the link between its leader and a follower", ID("chaos.links.one-link"), Injects(framework.FaultCut), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 3, func(c *framework.Cluster, traffic *Traffic, leader *framework.Member, followers []*framework.Member) {
				Expect(c.Cut(ctx, leader, followers[0])).To(Succeed())
				By("waiting until the follower misses its leader, and campaigns")
				Eventually(ctx, getLeaderID).WithArguments(followers[0]).ShouldNot(Equal(leader.ID()))
				Expect(traffic.Flows(ctx)).To(Succeed())
			})
		})

		It("an isolated follower keeps its term, so that its return forces no election", ID("chaos.links.isolated-follower"), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 3, func(c *framework.Cluster, traffic *Traffic, _ *framework.Member, followers []*framework.Member) {
				isolated := followers[0]
				Expect(c.Isolate(ctx, isolated)).To(Succeed())
				expectOnlyMajorityServes(ctx, traffic, isolated)
				getTerm := func(ctx context.Context) (uint64, error) {
					status, err := isolated.Status(ctx)
					return status.GetRaftTerm(), err
				}
				Consistently(ctx, getTerm).Within(3*electionTimeout).WithPolling(electionTimeout/2).
					Should(Equal(Must(getTerm(ctx))), "the raft term of the isolated %s", isolated)
			})
		})

		It("a follower behind slow links still reads every acknowledged write", ID("chaos.links.delay"), Injects(framework.FaultDelay), func(ctx SpecContext) {
			runFaultsUnderTraffic(ctx, 3, func(c *framework.Cluster, _ *Traffic, _ *framework.Member, followers []*framework.Member) {
				delayed, undelayed := followers[0], followers[1]
				Expect(c.Delay(ctx, delayed, linkLatency)).To(Succeed())
				for range 5 {
					written := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.PutResponse, error) { return putProbeKey(ctx, undelayed) })
					read := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.RangeResponse, error) { return getProbeKey(ctx, delayed) })
					Expect(read.Header.Revision).To(BeNumerically(">=", written.Header.Revision),
						"the revision of a linearizable read on %s, after %s acknowledged a write", delayed, undelayed)
					Expect(read.Kvs).To(ConsistOf(HaveField("ModRevision", BeNumerically(">=", written.Header.Revision))),
						"the key that a linearizable read on %s returned, after %s acknowledged a put of it", delayed, undelayed)
				}
			})
		})

		It("a member notices peers that have gone silent with their sockets open", ID("chaos.links.silent-peer"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newLinkFaultConfig(3))
			isolated := Must(c.Followers(ctx))[0]
			countActivePeers := func(ctx context.Context) (float64, error) {
				metrics, err := isolated.Metrics(ctx)
				return metrics.Sum("etcd_network_active_peers"), err
			}
			Eventually(ctx, countActivePeers).Should(BeEquivalentTo(2), "the active peers of %s before any fault", isolated)
			Expect(c.Isolate(ctx, isolated)).To(Succeed())
			// etcd's read timeout on peer connections is 5 s.
			Eventually(ctx, countActivePeers).WithPolling(time.Second).Should(BeZero(), "%s still counts silent peers as active", isolated)
		})
	})
}

// runFaultsUnderTraffic starts a cluster with recorded traffic, calls injectFaults, removes the faults and verifies the history.
func runFaultsUnderTraffic(ctx context.Context, memberCount int, injectFaults func(c *framework.Cluster, traffic *Traffic, leader *framework.Member, followers []*framework.Member)) {
	GinkgoHelper()
	c := env.StartCluster(ctx, newLinkFaultConfig(memberCount))
	traffic := StartTraffic(c, WithRate(trafficRate))
	Expect(traffic.Flows(ctx)).To(Succeed())
	leader, followers := WaitForLeaderAndFollowers(ctx, c)
	injectFaults(c, traffic, leader, followers)
	By("healing the links")
	Expect(recoverCluster(ctx, c, traffic)).To(Succeed())
	Expect(traffic.Verify(ctx)).To(Succeed())
}

// expectOnlyMajorityServes calls the minority first, while its members may still report a leader.
func expectOnlyMajorityServes(ctx context.Context, traffic *Traffic, minority ...*framework.Member) {
	GinkgoHelper()
	By("calling the members that are cut off")
	for _, m := range minority {
		Expect(callWithShortTimeout(ctx, m, getProbeKey)).NotTo(Succeed(), "%s answered a linearizable read without a quorum", m)
		Expect(callWithShortTimeout(ctx, m, putProbeKey)).NotTo(Succeed(), "%s acknowledged a write without a quorum", m)
	}
	By("waiting for the majority to serve, and for the others to give up their leader")
	Expect(traffic.Flows(ctx)).To(Succeed())
	for _, m := range minority {
		Eventually(ctx, getLeaderID).WithArguments(m).Should(BeZero(), "%s still names a leader, though it is cut off from the majority", m)
	}
}
