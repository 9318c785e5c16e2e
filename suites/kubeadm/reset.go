package kubeadm

import (
	"context"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func resetNode(ctx context.Context, n *kubeadm.Node, options kubeadm.Reset) kubeadm.ResetResult {
	GinkgoHelper()
	By("resetting " + n.Name)
	result := Must(n.Reset(ctx, options))
	Expect(os.ReadDir(n.DataDir)).To(BeEmpty(), "the data folder of %s after its reset", n.Name)
	return result
}

func resetWithoutWarning(ctx context.Context, n *kubeadm.Node) kubeadm.ResetResult {
	GinkgoHelper()
	result := resetNode(ctx, n, kubeadm.Reset{})
	Expect(result.Warning).To(Succeed(), "taking %s out of the cluster", n.Name)
	return result
}

// restartOnMovedData starts a node on the data directory that its reset has renamed.
func restartOnMovedData(ctx context.Context, n *kubeadm.Node, result kubeadm.ResetResult) {
	GinkgoHelper()
	By("putting back the data that the reset discarded")
	Expect(os.Remove(n.DataDir)).To(Succeed())
	Expect(os.Rename(result.MovedDataDirectory, n.DataDir)).To(Succeed())
	Expect(n.Start(ctx)).To(Succeed())
}

func registerResetSpecs() {
	Describe("kubeadm reset", NeedsMutualTLS, func() {
		It("shrinks etcd from three members to one, the leader first, losing no write", ID("kubeadm.reset.removes-member"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Members: 3})
			traffic := s.startTraffic(ctx)
			for voters := 2; voters >= 1; voters-- {
				n := s.firstNode()
				Expect(s.Cluster.MoveLeader(ctx, n.Member)).To(Succeed())
				resetWithoutWarning(ctx, n)
				Expect(s.Cluster.Membership(ctx)).To(HaveVoters(voters))
				Expect(traffic.Flows(ctx)).To(Succeed())
			}
			s.expectHealthy(ctx)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("can be repeated, and lets the node join again under its old name and address", ID("kubeadm.reset.then-join"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			n := s.joinNewNode(ctx)
			old := n.ID()
			resetWithoutWarning(ctx, n)
			resetWithoutWarning(ctx, n)
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(1))
			Expect(n.Join(ctx, kubeadm.Join{})).To(Succeed())
			Expect(n.ID()).NotTo(Equal(old), "the member ID")
			s.expectHealthy(ctx)
		})

		It("leaves external etcd running, and does not remove the only member", ID("kubeadm.reset.only-member"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			n := s.firstNode()
			Expect(n.Reset(ctx, kubeadm.Reset{ExternalEtcd: true})).To(BeZero())
			s.expectHealthy(ctx)
			restartOnMovedData(ctx, n, resetWithoutWarning(ctx, n))
			s.expectObjectsIntact(ctx)
			Expect(CheckListedMembers(ctx, s.Cluster)).To(Succeed())
		})

		It("empties the data but leaves the member listed when it cannot remove it, and the others carry on", ID("kubeadm.reset.cannot-remove"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.LinearizableMemberList)
			s := startControlPlane(ctx, framework.Config{Members: 3})
			s.expectObjectsIntact(ctx)
			n := s.firstNode()
			s.killOtherNodes(n)
			Expect(resetNode(ctx, n, kubeadm.Reset{}).Warning).To(MatchError(kubeadm.ErrUnhealthy))
			for _, other := range s.Nodes()[1:] {
				Expect(other.Launch(ctx)).To(Succeed())
			}
			s.expectObjectsIntact(ctx)
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(3))

			Expect(resetNode(ctx, n, kubeadm.Reset{NoClusterConfiguration: true}).Warning).To(Succeed())
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(3), "after a reset that knows of no cluster")
			resetWithoutWarning(ctx, n)
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(2))
			s.expectHealthy(ctx)
		})
	})
}
