package learner

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerPersistenceSpecs() {
	Describe("Members' roles", func() {
		DescribeTable("last across restarts",
			func(ctx SpecContext, fromSnapshot bool) {
				config := WithoutSnapshots(framework.Config{})
				if fromSnapshot {
					config = WithFrequentSnapshots(framework.Config{})
				}
				c := env.StartCluster(ctx, config)
				crashAndRestart := func() {
					if fromSnapshot {
						Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
					}
					Expect(c.KillAll()).To(Succeed())
					Expect(c.StartAll(ctx)).To(Succeed())
					Expect(CheckListedMembers(ctx, c)).To(Succeed())
				}

				By("restarting with a learner")
				m := Must(c.AddLearner(ctx))
				crashAndRestart()
				expectRole(ctx, m, "learner")

				By("restarting after its promotion")
				Expect(c.Promote(ctx, m)).To(Succeed())
				crashAndRestart()
				expectRole(ctx, m, "voter")
			},
			Entry("that replay the log", ID("learner.restart.keeps-roles-from-log"), false),
			Entry("from a raft snapshot", ID("learner.restart.keeps-roles-from-snapshot"), true),
		)

		It("are stored in each voter's database, from which backups and upgrades take them", ID("learner.promote.is-stored"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			m := Must(c.AddLearner(ctx))
			Expect(CheckStoredMembers(ctx, c)).To(Succeed())
			Expect(c.Promote(ctx, m)).To(Succeed())
			Expect(CheckStoredMembers(ctx, c)).To(Succeed())
		})

		It("do not change with their peer URLs", ID("learner.update.keeps-role"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			voter, learner, newPeerURL := c.Member(0), registerLearner(ctx, c), Must(c.Prepare()).PeerURL()
			expectMoved := func(list framework.Membership) {
				GinkgoHelper()
				Expect(list).To(HaveMembers(1, 1), "after an update of the learner's peer URLs")
				Expect(list).To(ContainElement(And(HaveField("ID", learner.ID()), HaveField("PeerURLs", ConsistOf(newPeerURL)))))
			}

			Expect(sendRequest(ctx, c, voter, newUpdateRequest(learner.ID(), newPeerURL))).To(Succeed())
			expectMoved(Must(c.Membership(ctx)))
			expectMoved(Must(ReadStoredMembership(ctx, voter)))
			Expect(voter.Restart(ctx)).To(Succeed())
			expectMoved(Must(c.Membership(ctx)))

			By("moving the learner back, and starting it")
			Expect(sendRequest(ctx, c, voter, newUpdateRequest(learner.ID(), learner.PeerURL()))).To(Succeed())
			Expect(learner.Start(ctx)).To(Succeed())
			expectRole(ctx, learner, "learner")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})
	})

	Describe("A member", func() {
		It("restarts whatever membership changes its log holds", ID("learner.restart.replays-changes"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			survivor := c.Member(0)
			Expect(PutWithRetry(ctx, c, c.Member(0), "key", "value")).To(Succeed())
			appendRefusedChanges(ctx, c)

			By("adding, updating, promoting and removing a member")
			m := Must(c.AddLearner(ctx))
			Expect(c.Promote(ctx, m)).To(Succeed())
			Expect(sendRequest(ctx, c, survivor, newUpdateRequest(m.ID(), m.PeerURL()))).To(Succeed())
			Expect(c.Remove(ctx, m)).To(Succeed())
			Expect(AddAndRemoveLearner(ctx, c)).To(Succeed())

			By("restarting the survivor, whose database is ahead of the log that it replays")
			Expect(survivor.Restart(ctx)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
			Expect(CheckStoredMembers(ctx, c)).To(Succeed())
			Expect(PutWithRetry(ctx, c, c.Member(0), "after", "restart")).To(Succeed())
			waitForValue(ctx, survivor, "key", "value")
		})
	})
}

// appendRefusedChanges makes requests that reach the log, and are refused only when they are applied.
func appendRefusedChanges(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	m := c.Member(0)
	Expect(sendRequest(ctx, c, m, newPromoteRequest(m.ID()))).NotTo(Succeed(), "promoting a voter")
	Expect(sendRequest(ctx, c, m, newRemoveRequest(unknownID))).NotTo(Succeed(), "removing an unknown id")
}
