package bootstrap

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerUnregisteredMemberSpecs() {
	Describe("A cluster", func() {
		newWrongSettingSpec := func(setting string, getWrongValue func(*framework.Cluster) string) func(SpecContext) {
			return func(ctx SpecContext) {
				c := env.NewCluster(ctx, withInfoLogging(framework.Config{Members: 3, NaturalElection: true}))
				Expect(c.Member(0).Launch(ctx)).To(Succeed())
				Expect(c.Member(1).Start(ctx)).To(Succeed())

				By("starting the third founder with a wrong --" + setting)
				rejected := c.Member(2)
				rejected.Settings[setting] = getWrongValue(c)
				Expect(rejected.Launch(ctx)).To(Succeed())
				marker := expectMemberRejected(ctx, c, rejected, rejected, "cluster ID mismatch")
				expectUnstarted(ctx, c, rejected)

				By("starting it afresh with the right one")
				Expect(rejected.Wipe()).To(Succeed())
				delete(rejected.Settings, setting)
				Expect(rejected.Start(ctx)).To(Succeed())
				awaitLocalKey(ctx, c, rejected, marker)
				expectConsistentCluster(ctx, c)
			}
		}

		It("keeps out a founder with another token", ID("bootstrap.strangers.wrong-token"),
			newWrongSettingSpec("initial-cluster-token", func(*framework.Cluster) string { return "another-token" }))

		It("keeps out a founder with another member list", ID("bootstrap.strangers.wrong-list"),
			newWrongSettingSpec("initial-cluster", func(c *framework.Cluster) string {
				return formatInitialCluster(append(c.Members(), Must(c.Prepare()))...)
			}))

		It("keeps out a stranger that comes in place of the member that was added", ID("bootstrap.strangers.impostor"), func(ctx SpecContext) {
			env.SkipInContainers("etcd resolves the added member's name before it refuses, and a container that never ran has none")
			c := env.StartCluster(ctx, framework.Config{})
			added, rejected := Must(c.Prepare()), Must(c.Prepare())
			rejected.Settings["initial-cluster"] = formatInitialCluster(c.Member(0), rejected)
			Expect(c.RegisterLearner(ctx, added)).To(Succeed())
			expectStartRefused(ctx, rejected, "no match found for existing member|unmatched member")
		})

		It("lets only the member that was added join, and only with the right member list", ID("bootstrap.strangers.not-added"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			initialMember, added, rejected := c.Member(0), Must(c.Prepare()), Must(c.Prepare())
			rejected.Settings["initial-cluster"] = formatInitialCluster(initialMember, rejected)

			By("joining when nobody was added")
			expectStartRefused(ctx, rejected, "member count is unequal")

			By("joining as the member that was added, with one too many in its list")
			Expect(c.RegisterLearner(ctx, added)).To(Succeed())
			added.Settings["initial-cluster"] = formatInitialCluster(initialMember, added, rejected)
			expectStartRefused(ctx, added, "member count is unequal")

			By("joining as that member, with the right list")
			delete(added.Settings, "initial-cluster")
			Expect(added.Start(ctx)).To(Succeed())
			Expect(c.Membership(ctx)).To(HaveMembers(1, 1))
		})
	})
}

func awaitLocalKey(ctx context.Context, c *framework.Cluster, m *framework.Member, marker string) {
	GinkgoHelper()
	Eventually(ctx, func() bool { return hasLocalKey(ctx, c, m, marker) }).Should(BeTrue(), "%s was not sent the cluster's data", m)
}
