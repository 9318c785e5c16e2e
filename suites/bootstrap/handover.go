package bootstrap

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

const leaderChangesCounter = "etcd_server_leader_changes_seen_total"

func registerHandoverSpecs() {
	// In each cluster the successor cannot win an election without the vote of the member that stops. So it leads only
	// if leadership was transferred, however slow the machine is.
	Describe("On SIGTERM, the leader transfers leadership", func() {
		It("to the other voter", ID("bootstrap.handover.to-voter"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 2}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			expectHandover(ctx, c, leader, followers[0], (*framework.Member).Stop)
		})

		It("to a voter that runs, not to one that is down", ID("bootstrap.handover.skips-stopped-voter"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 3}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			reconnectPeer(ctx, c, leader, followers[0])
			Expect(followers[1].Kill()).To(Succeed())
			awaitActivePeer(ctx, c, leader, followers[1], 0)
			expectHandover(ctx, c, leader, followers[0], (*framework.Member).Stop)
		})

		It("to the voter that has been connected for the longest time", ID("bootstrap.handover.longest-connected"), ReleaseOnly, func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 3}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			// Both orders are needed, because etcd examines the voters in the order of their ids.
			for index, successor := range followers {
				Expect(c.MoveLeader(ctx, leader)).To(Succeed())
				awaitActivePeer(ctx, c, leader, successor, 1)
				reconnectPeer(ctx, c, leader, followers[1-index])
				expectHandover(ctx, c, leader, successor, (*framework.Member).Stop)
				Expect(Must(c.Leader(ctx)).Name).To(Equal(successor.Name), "the leader after %s stopped", leader)
			}
		})

		It("to a voter, not to a learner", ID("bootstrap.handover.skips-learner"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 2}))
			Must(c.AddLearner(ctx))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			reconnectPeer(ctx, c, leader, followers[0])
			expectHandover(ctx, c, leader, followers[0], (*framework.Member).Stop)
		})
	})

	Describe("On SIGTERM, a follower", func() {
		It("causes no election", ID("bootstrap.handover.not-by-follower"), ReleaseOnly, func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 3}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			for _, m := range followers {
				writeRandomValues(ctx, c, leader, "before")
				term := Must(leader.Status(ctx)).RaftTerm
				StopGracefully(ctx, m)
				writeRandomValues(ctx, c, leader, "after")
				Expect(leader.Status(ctx)).To(HaveField("RaftTerm", term), "the raft term after %s stopped", m)
				Expect(m.Start(ctx)).To(Succeed())
			}
		})
	})
}

func expectHandover(ctx context.Context, c *framework.Cluster, leader, successor *framework.Member, stop func(*framework.Member, context.Context) error) {
	GinkgoHelper()
	written := writeRandomValues(ctx, c, successor, "key")
	awaitActivePeer(ctx, c, leader, successor, 1)
	if Must(c.Leader(ctx)) != leader {
		env.AbortAsInconclusive("leadership moved before the signal")
	}
	changes := Must(successor.Metrics(ctx)).Sum(leaderChangesCounter)
	Expect(stop(leader, ctx)).To(Succeed())
	Expect(Must(successor.Metrics(ctx)).Sum(leaderChangesCounter)).To(BeNumerically(">", changes),
		"%s exited without transferring leadership: %s of %s", leader, leaderChangesCounter, successor)
	Expect(leader.Start(ctx)).To(Succeed())
	expectData(ctx, c, written, leader, successor)
}

// reconnectPeer restarts peer. etcd prefers the peer that has been connected for the longest time, which is then another.
func reconnectPeer(ctx context.Context, c *framework.Cluster, leader, peer *framework.Member) {
	GinkgoHelper()
	Expect(peer.Kill()).To(Succeed())
	awaitActivePeer(ctx, c, leader, peer, 0)
	Expect(peer.Start(ctx)).To(Succeed())
}

// awaitActivePeer waits until the gauge of m for its connection to peer has the expected value, 0 or 1.
func awaitActivePeer(ctx context.Context, c *framework.Cluster, m, peer *framework.Member, expected float64) {
	GinkgoHelper()
	awaitMetrics(ctx, c, m, map[string]float64{fmt.Sprintf("etcd_network_active_peers Remote=%x", peer.ID()): expected})
}
