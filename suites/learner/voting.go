package learner

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Raft campaigns after one to two election timeouts, so this many show that an election does not happen.
const electionTimeoutCount = 3

func registerVotingSpecs() {
	Describe("A learner", func() {
		It("is not needed for a quorum, before it starts or after it dies", ID("learner.quorum.not-needed"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			traffic := StartTraffic(c)
			learner := registerLearner(ctx, c)
			Expect(traffic.Flows(ctx)).To(Succeed())

			Expect(learner.Start(ctx)).To(Succeed())
			Expect(learner.Kill()).To(Succeed())
			Expect(traffic.Flows(ctx)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("neither completes a quorum nor votes", ID("learner.quorum.does-not-count"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2})
			learner := Must(c.AddLearner(ctx))
			survivor := Must(c.Leader(ctx))
			lost := c.Member(0)
			if lost == survivor {
				lost = c.Member(1)
			}
			By("killing one of two voters, which leaves two of three members running")
			Expect(lost.Kill()).To(Succeed())

			attemptCtx, cancel := context.WithTimeout(ctx, c.Config().ElectionTimeout())
			defer cancel()
			Expect(GetError(pb.NewKVClient(survivor.Conn()).Put(attemptCtx, &pb.PutRequest{Key: []byte("unsafe")}))).
				NotTo(Succeed(), "one of two voters and a learner acknowledged a write")
			Eventually(ctx, survivor.Status).Should(HaveField("Leader", BeZero()), "%s should step down without a quorum", survivor)
			Consistently(ctx, survivor.Status, electionTimeoutCount*c.Config().ElectionTimeout(), "100ms").
				Should(HaveField("Leader", BeZero()), "%s was elected with a learner's vote", survivor)

			Expect(lost.Start(ctx)).To(Succeed())
			Expect(PutWithRetry(ctx, c, survivor, "key", "quorum is back")).To(Succeed())
			waitForValue(ctx, learner, "key", "quorum is back")
		})

		It("never campaigns, and keeps serving stale reads, when no voter is left", ID("learner.leadership.never-campaigns"), func(ctx SpecContext) {
			// Without pre-vote a campaign shows as a higher term, even if it fails.
			c := env.StartCluster(ctx, framework.Config{Settings: settings.Values{"pre-vote": "false"}})
			Expect(PutWithRetry(ctx, c, c.Member(0), "key", "value")).To(Succeed())
			learner := Must(c.AddLearner(ctx))
			term := Must(learner.Status(ctx)).RaftTerm

			By("stopping the only voter gracefully, which makes it look for a successor")
			StopGracefully(ctx, c.Member(0))
			Consistently(ctx, learner.Status, electionTimeoutCount*c.Config().ElectionTimeout(), "100ms").
				Should(And(HaveField("RaftTerm", term), HaveField("Leader", Not(Equal(learner.ID())))), "the learner campaigned")
			waitForValue(ctx, learner, "key", "value")
		})

		It("cannot be handed the leadership", ID("learner.leadership.refuses-transfer"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			learner, leader := Must(c.AddLearner(ctx)), c.Member(0)
			Expect(GetError(pb.NewMaintenanceClient(leader.Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: learner.ID()}))).
				To(FailWith(rpctypes.ErrBadLeaderTransferee))
			Expect(c.Leader(ctx)).To(BeIdenticalTo(leader))
		})
	})
}
