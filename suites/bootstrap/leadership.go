package bootstrap

import (
	"context"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerLeadershipSpecs() {
	Describe("A leadership transfer", func() {
		It("is accepted only by the leader and for a voter, and succeeds only once that voter leads", ID("bootstrap.leadership.transfer"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 3}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			requestTransfer := func(m *framework.Member, targetID uint64, timeout time.Duration) error {
				ctx, cancel := context.WithTimeout(ctx, timeout)
				defer cancel()
				return GetError(pb.NewMaintenanceClient(m.Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: targetID}))
			}
			timeout, term := c.Config().Patience(), Must(leader.Status(ctx)).RaftTerm
			Expect(requestTransfer(followers[0], followers[1].ID(), timeout)).To(FailWith(rpctypes.ErrNotLeader), "a transfer through a follower")
			for _, targetID := range []uint64{0, unknownPeerID} {
				Expect(requestTransfer(leader, targetID, timeout)).To(FailWith(rpctypes.ErrBadLeaderTransferee), "a transfer to the id %x", targetID)
			}
			Expect(requestTransfer(leader, leader.ID(), timeout)).To(Succeed(), "a transfer to the leader")
			Expect(leader.Status(ctx)).To(And(HaveField("Leader", leader.ID()), HaveField("RaftTerm", term)), "the status after requests that change nothing")

			Expect(requestTransfer(leader, followers[0].ID(), timeout)).To(Succeed(), "a transfer to a follower")
			Expect(leader.Status(ctx)).To(HaveField("Leader", followers[0].ID()), "the status of the former leader after the response")

			By("transferring leadership to a voter that is down")
			leader = Must(c.Leader(ctx))
			Expect(followers[1].Kill()).To(Succeed())
			Expect(requestTransfer(leader, followers[1].ID(), time.Second)).To(
				Or(Satisfy(framework.Unanswered), MatchError(ContainSubstring("leader transfer took too long"))), "a transfer to a voter that is down")
			writeRandomValues(ctx, c, leader, "key")
		})
	})

	Describe("A new cluster", func() {
		It("waits a whole election timeout under --initial-election-tick-advance=false", ID("bootstrap.leadership.no-tick-advance"), ReleaseOnly, func(ctx SpecContext) {
			config := calls.WithStableLeader(framework.Config{Members: 3, NaturalElection: true})
			config.Settings["initial-election-tick-advance"] = "false"
			c := env.NewCluster(ctx, config)
			startTime := time.Now()
			Expect(errors.Join(c.Member(0).Launch(ctx), c.Member(1).Launch(ctx), c.Member(2).Launch(ctx), c.Member(0).AwaitReady(ctx))).To(Succeed())
			Expect(time.Since(startTime)).To(BeNumerically(">=", c.Config().ElectionTimeout()), "the time until the first member served")
		})
	})
}
