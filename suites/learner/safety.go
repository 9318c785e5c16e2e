package learner

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func startWithStrictReconfigCheck(ctx context.Context, members int) *framework.Cluster {
	GinkgoHelper()
	return env.StartCluster(ctx, framework.Config{Members: members, Settings: settings.Values{"strict-reconfig-check": "true"}})
}

// killFollower kills a follower, and waits until the leader no longer counts it as an active peer.
func killFollower(ctx context.Context, c *framework.Cluster) (leader, dead *framework.Member) {
	GinkgoHelper()
	dead = Must(c.Followers(ctx))[0]
	Expect(dead.Kill()).To(Succeed())
	leader = Must(c.Leader(ctx))
	Eventually(ctx, func() (float64, error) {
		metrics, err := leader.Metrics(ctx)
		return metrics.Sum("etcd_network_active_peers"), err
	}).WithPolling(c.Config().ElectionTimeout()/10).Should(BeEquivalentTo(len(c.Running())-1), "the active peers of %s", leader)
	return leader, dead
}

func registerSafetySpecs() {
	Describe("A membership change", func() {
		It("is refused if a dead member would then cost the quorum", ID("learner.safety.refuses-losing-quorum"), func(ctx SpecContext) {
			c := startWithStrictReconfigCheck(ctx, 3)
			By("waiting until the healthy cluster accepts changes")
			Expect(AddAndRemoveLearner(ctx, c)).To(Succeed())
			leader, dead := killFollower(ctx, c)

			Expect(sendRequest(ctx, c, leader, newAddVoterRequest(Must(c.Prepare()).PeerURL()))).To(FailWith(rpctypes.ErrUnhealthy), "adding a fourth voter while one of three is dead")
			for _, live := range c.Running() {
				Expect(sendRequest(ctx, c, leader, newRemoveRequest(live.ID()))).To(FailWith(rpctypes.ErrUnhealthy), "removing %s while one of three is dead", live)
			}
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			By("removing the dead member, which is safe")
			Expect(c.Remove(ctx, dead)).To(Succeed())
			Expect(PutWithRetry(ctx, c, c.Member(0), "key", "value")).To(Succeed())
		})

		It("is refused if an unstarted member would then cost the quorum", ID("learner.safety.refuses-with-unstarted"), func(ctx SpecContext) {
			c := startWithStrictReconfigCheck(ctx, 2)
			unstarted := Must(c.Prepare())
			Expect(c.RegisterVoter(ctx, unstarted)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			leader := Must(c.Leader(ctx))
			Expect(sendRequest(ctx, c, leader, newAddVoterRequest(Must(c.Prepare()).PeerURL()))).To(FailWith(rpctypes.ErrMemberNotEnoughStarted), "adding a second unstarted voter to two started ones")
			Expect(sendRequest(ctx, c, leader, newRemoveRequest(c.Member(0).ID()))).To(FailWith(rpctypes.ErrMemberNotEnoughStarted), "removing one of the two started voters")

			By("taking the addition back")
			Expect(c.Remove(ctx, unstarted)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("is refused if it would leave only a learner", ID("learner.safety.keeps-last-voter"), func(ctx SpecContext) {
			c := startWithStrictReconfigCheck(ctx, 1)
			Must(c.AddLearner(ctx))
			Expect(sendRequest(ctx, c, c.Member(0), newRemoveRequest(c.Member(0).ID()))).To(FailWith(rpctypes.ErrMemberNotEnoughStarted))
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("is allowed with a member down, if it keeps the quorum", ID("learner.safety.allows-keeping-quorum"), func(ctx SpecContext) {
			c := startWithStrictReconfigCheck(ctx, 4)
			killFollower(ctx, c)
			Expect(c.RegisterLearner(ctx, Must(c.Prepare()))).To(Succeed(), "adding a learner while three of four voters run")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("is refused if its peer URLs are malformed or taken, or its member is unknown", ID("learner.safety.refuses-bad-requests"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			voter := c.Member(0)
			for _, urls := range [][]string{nil, {""}, {"127.0.0.1:1"}, {"ftp://127.0.0.1:1"}, {"https://127.0.0.1"}, {"https://127.0.0.1:1/path"}} {
				Expect(sendRequest(ctx, c, voter, newAddLearnerRequest(urls...))).To(FailWith(rpctypes.ErrMemberBadURLs), "adding a learner at %q", urls)
			}
			Expect(sendRequest(ctx, c, voter, newAddLearnerRequest(voter.PeerURL()))).To(FailWith(rpctypes.ErrPeerURLExist), "adding a learner at the voter's URL")

			learner := registerLearner(ctx, c)
			Expect(sendRequest(ctx, c, voter, newUpdateRequest(learner.ID(), voter.PeerURL()))).To(FailWith(rpctypes.ErrPeerURLExist), "moving the learner to the voter's URL")
			Expect(sendRequest(ctx, c, voter, newUpdateRequest(unknownID, Must(c.Prepare()).PeerURL()))).To(FailWith(rpctypes.ErrMemberNotFound), "updating an unknown id")
			Expect(sendRequest(ctx, c, voter, newRemoveRequest(unknownID))).To(FailWith(rpctypes.ErrMemberNotFound), "removing an unknown id")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})
	})

	DescribeTable("A cluster refuses a learner too many, until one leaves:",
		func(ctx SpecContext, setting string, limit int) {
			if setting != framework.Omit {
				env.RequireSettings(settings.Values{"max-learners": setting})
			}
			c := env.NewCluster(ctx, framework.Config{})
			voter := c.Member(0)
			voter.Settings["max-learners"] = setting
			Expect(c.StartAll(ctx)).To(Succeed())
			for range limit {
				registerLearner(ctx, c)
			}
			extra := Must(c.Prepare())
			Expect(sendRequest(ctx, c, voter, newAddLearnerRequest(extra.PeerURL()))).To(FailWith(rpctypes.ErrTooManyLearners))

			By("restarting, which replays the refused addition")
			Expect(voter.Restart(ctx)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			Expect(c.Remove(ctx, c.Member(1))).To(Succeed())
			Expect(c.RegisterLearner(ctx, extra)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		},
		Entry("the second by default", ID("learner.limit.default"), framework.Omit, 1),
		Entry("the third with --max-learners=2", ID("learner.limit.configured"), "2", 2),
	)
}
