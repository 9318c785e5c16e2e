package learner

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRemovalSpecs() {
	Describe("A removed member", func() {
		DescribeTable("stops by itself while the rest lose no write",
			func(ctx SpecContext, voters int, choose func(context.Context, *framework.Cluster) *framework.Member) {
				c := env.StartCluster(ctx, framework.Config{Members: voters})
				if voters > 1 {
					// Traffic and the choice of a member then begin when the removal is allowed.
					Expect(AddAndRemoveLearner(ctx, c)).To(Succeed())
				}
				traffic := StartTraffic(c)
				Expect(traffic.Flows(ctx)).To(Succeed())
				removeAndWaitForExit(ctx, c, choose(ctx, c))
				Expect(traffic.Flows(ctx)).To(Succeed())
				Expect(traffic.Verify(ctx)).To(Succeed())
			},
			Entry("if it was a learner", ID("learner.remove.learner"), 1, func(ctx context.Context, c *framework.Cluster) *framework.Member {
				return Must(c.AddLearner(ctx))
			}),
			Entry("if it was a follower", ID("learner.remove.follower"), 3, func(ctx context.Context, c *framework.Cluster) *framework.Member {
				return Must(c.Followers(ctx))[0]
			}),
			Entry("if it was the leader", ID("learner.remove.leader"), 3, func(ctx context.Context, c *framework.Cluster) *framework.Member {
				return Must(c.Leader(ctx))
			}),
		)

		It("cannot return, with its old data or with none", ID("learner.remove.cannot-return"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			removed := Must(c.Followers(ctx))[0]
			By("removing a member that is down, and so is not notified")
			Expect(removed.Kill()).To(Succeed())
			Expect(c.Remove(ctx, removed)).To(Succeed())
			By("restarting the others, which must remember the removal")
			Expect(c.KillAll()).To(Succeed())
			Expect(c.StartAll(ctx)).To(Succeed())

			By("starting it with its old data")
			Expect(CheckRemovedMemberExits(ctx, removed)).To(Succeed())
			By("starting it with no data")
			Expect(removed.Wipe()).To(Succeed())
			Expect(removed.StartRefused(ctx)).To(HaveField("Reason", ContainSubstring("member count is unequal")))

			Expect(sendRequest(ctx, c, c.Member(0), newUpdateRequest(removed.ID(), removed.PeerURL()))).To(FailWith(rpctypes.ErrMemberNotFound), "updating the removed member")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
			Expect(PutWithRetry(ctx, c, c.Member(0), "key", "value")).To(Succeed())
		})
	})
}

// removeAndWaitForExit is Cluster.Remove without the kill.
func removeAndWaitForExit(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	requestRemoval(ctx, c, m)
	Expect(m.AwaitExit(ctx)).To(HaveField("Code", 0), "the exit of the removed member")
	Expect(c.RecordMemberRemoval(ctx, m)).To(Succeed())
	Expect(CheckListedMembers(ctx, c)).To(Succeed())
}

// requestRemoval sends the removal of m to another member, and waits only for the response.
func requestRemoval(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	By("removing " + m.Name)
	otherMember := c.Member(0)
	if otherMember == m {
		otherMember = c.Member(1)
	}
	m.AllowExit()
	retryMembershipChange(ctx, c, otherMember, "remove "+m.Name, newRemoveRequest(m.ID()), rpctypes.ErrMemberNotFound)
}
