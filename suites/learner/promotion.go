package learner

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// unknownID belongs to no member.
const unknownID = 0xabad1dea

func registerPromotionSpecs() {
	Describe("Promotion", func() {
		It("is refused until the learner has started", ID("learner.promote.refused-unstarted"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			learner := registerLearner(ctx, c)
			Expect(sendRequest(ctx, c, c.Member(0), newPromoteRequest(learner.ID()))).To(FailWith(rpctypes.ErrMemberLearnerNotReady))
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			Expect(learner.Start(ctx)).To(Succeed())
			Expect(c.Promote(ctx, learner)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("is refused while the learner is behind the leader", ID("learner.promote.refused-behind"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			learner := Must(c.AddLearner(ctx))
			Expect(learner.Kill()).To(Succeed())
			Expect(WriteKeys(ctx, c.Client(), "missed/", 100, 1)).To(Succeed())
			Expect(sendRequest(ctx, c, c.Member(0), newPromoteRequest(learner.ID()))).To(FailWith(rpctypes.ErrMemberLearnerNotReady))
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			Expect(learner.Start(ctx)).To(Succeed())
			Expect(c.Promote(ctx, learner)).To(Succeed())
			waitForValue(ctx, learner, "missed/000099", "x")
		})

		It("is refused for a voter, a removed learner and an unknown id", ID("learner.promote.refused-for-others"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			voter, removed := c.Member(0), registerLearner(ctx, c)
			Expect(c.Remove(ctx, removed)).To(Succeed())

			Expect(sendRequest(ctx, c, voter, newPromoteRequest(voter.ID()))).To(FailWith(rpctypes.ErrMemberNotLearner), "promoting a voter")
			Expect(sendRequest(ctx, c, voter, newPromoteRequest(removed.ID()))).To(FailWith(rpctypes.ErrMemberNotFound), "promoting a removed learner")
			Expect(sendRequest(ctx, c, voter, newPromoteRequest(unknownID))).To(FailWith(rpctypes.ErrMemberNotFound), "promoting an unknown id")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("is refused and granted through a follower as it is by the leader", ID("learner.promote.through-follower"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2})
			learner := registerLearner(ctx, c)
			follower := Must(c.Followers(ctx))[0]
			Expect(sendRequest(ctx, c, follower, newPromoteRequest(learner.ID()))).To(FailWith(rpctypes.ErrMemberLearnerNotReady), "promoting an unstarted learner")
			Expect(sendRequest(ctx, c, follower, newPromoteRequest(unknownID))).To(FailWith(rpctypes.ErrMemberNotFound), "promoting an unknown id")

			Expect(learner.Start(ctx)).To(Succeed())
			retryMembershipChange(ctx, c, Must(c.Followers(ctx))[0], "promote "+learner.Name, newPromoteRequest(learner.ID()), rpctypes.ErrMemberNotLearner)
			Expect(c.RecordVoterAddition(ctx, learner)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("is granted by a new leader after the one that added the learner died", ID("learner.promote.across-leader-change"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			learner := Must(c.AddLearner(ctx))
			traffic := startLightTraffic(ctx, c)
			oldLeader := Must(c.Leader(ctx))
			Expect(oldLeader.Kill()).To(Succeed())

			Expect(c.Promote(ctx, learner)).To(Succeed())
			By("writing through a quorum that needs the promoted member: three of four voters run")
			expectClusterHealthy(ctx, c, traffic)

			By("restarting the old leader, which missed the promotion")
			Expect(oldLeader.Start(ctx)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("lets the member write and lead, with no restart", ID("learner.promote.makes-full-member"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			learner := Must(c.AddLearner(ctx))
			Expect(c.Promote(ctx, learner)).To(Succeed())
			expectRole(ctx, learner, "voter")
			Expect(PutWithRetry(ctx, c, learner, "key", "value")).To(Succeed())
			waitForValue(ctx, c.Member(0), "key", "value")
			Expect(c.MoveLeader(ctx, learner)).To(Succeed())
		})
	})
}
