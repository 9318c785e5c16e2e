package openshift

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework/openshift"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerScalingSpecs() {
	Describe("OpenShift's control plane", NeedsMutualTLS, func() {
		It("loses no write when a healthy leader's Machine is replaced, the new member first", ID("openshift.scaling.replace-healthy"), ReleaseOnly, func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 3)
			traffic := startLightTraffic(ctx, p)
			old := p.Nodes[0]
			Expect(p.Cluster.MoveLeader(ctx, old.Member)).To(Succeed())
			old.Host.Machine = openshift.Deleting
			Expect(p.RemoveMember(ctx)).To(selectNode(nil), "before there is a replacement")
			replacement := startLearner(ctx, p)
			Expect(p.RemoveMember(ctx)).To(selectNode(nil), "while the replacement is a learner")
			Expect(p.Promote(ctx)).To(selectNode(replacement))
			Expect(p.RemoveMember(ctx)).To(selectNode(old))
			expectFullMembership(ctx, p, traffic)
		})

		It("loses no write when a failed Machine is replaced, the old member first", ID("openshift.scaling.replace-failed"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 3)
			traffic := startLightTraffic(ctx, p)
			old := findFollower(ctx, p)
			Expect(old.Wipe()).To(Succeed())
			replacement := Must(p.CreateNode(ctx))
			Expect(p.RollOut(ctx)).To(MatchError(ContainSubstring("needs 3 healthy members")))
			Expect(p.AddLearner(ctx)).To(selectNode(nil), "while %s is unhealthy", old)
			Expect(p.RemoveMember(ctx)).To(selectNode(nil), "while the Machine of %s stays", old)
			old.Host.Machine = openshift.Deleting
			Expect(p.RemoveMember(ctx)).To(selectNode(old))
			Expect(p.Join(ctx, replacement)).To(Succeed())
			expectFullMembership(ctx, p, traffic)
		})

		It("loses no write when learners are given up, one unstarted and one running", ID("openshift.scaling.abandoned-learners"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			traffic := startLightTraffic(ctx, p)
			orphan, next := addUnstartedLearner(ctx, p), Must(p.CreateNode(ctx))
			Expect(p.AddLearner(ctx)).To(selectNode(nil), "while %s has not started", orphan)
			Expect(p.Promote(ctx)).To(selectNode(nil), "while %s has not started", orphan)

			By("deleting the first learner's Machine and Node")
			orphan.Host = openshift.Host{}
			Expect(p.RemoveMember(ctx)).To(selectNode(orphan))
			Expect(p.AddLearner(ctx)).To(selectNode(next))
			Expect(p.StartEtcd(ctx, next)).To(Succeed())

			By("deleting the second learner's Machine")
			next.Host.Machine = openshift.Deleting
			Expect(p.Promote(ctx)).To(selectNode(nil), "while the Machine of %s is being deleted", next)
			Expect(p.RemoveMember(ctx)).To(selectNode(next))
			expectFullMembership(ctx, p, traffic)
		})

		It("survives one more fault exactly when the fault-tolerance rule says so", ID("openshift.scaling.fault-tolerance"), ReleaseOnly, func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 5)
			traffic := startLightTraffic(ctx, p)
			for healthy := 5; healthy > 3; healthy-- {
				Expect(Must(p.State(ctx)).SafeToScale()).To(Succeed(), "with %d healthy members of 5", healthy)
				Expect(findFollower(ctx, p).Kill()).To(Succeed())
				Expect(traffic.Flows(ctx)).To(Succeed())
			}
			Expect(Must(p.State(ctx)).SafeToScale()).To(MatchError(ContainSubstring("3 healthy members of 5 tolerate no fault")), "the rule with 3 healthy members of 5")

			By("crashing a third member all the same")
			third := findFollower(ctx, p)
			Expect(third.Kill()).To(Succeed())
			attempt, cancel := context.WithTimeout(ctx, p.Cluster.Config().ElectionTimeout())
			defer cancel()
			Expect(GetError(p.Cluster.Client().Put(attempt, "key", "value"))).To(HaveOccurred(), "2 members of 5 acknowledged a write")
			Expect(p.StartEtcd(ctx, third)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})
	})
}

func expectFullMembership(ctx context.Context, p *openshift.ControlPlane, traffic *Traffic) {
	GinkgoHelper()
	Expect(traffic.Flows(ctx)).To(Succeed())
	Expect(p.Cluster.Membership(ctx)).To(HaveVoters(p.Topology.Size()))
	Expect(CheckListedMembers(ctx, p.Cluster)).To(Succeed())
	Expect(traffic.Verify(ctx)).To(Succeed())
}
