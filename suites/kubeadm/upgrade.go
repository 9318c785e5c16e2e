package kubeadm

import (
	"context"
	"fmt"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// registerMinorUpgradeSpecs registers one spec for the upgrade into the subject, and one for the upgrade out of it.
func registerMinorUpgradeSpecs(text, id string, body func(ctx context.Context, older, newer binaries.Binary), labels ...Labels) {
	DescribeTable(text, labels,
		func(ctx SpecContext, from, to func() binaries.Binary) {
			older, newer := from(), to()
			if older.Version.MajorMinor() == newer.Version.MajorMinor() {
				env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s and %s are of one minor", older.Version, newer.Version))
			}
			body(ctx, older, newer)
		},
		Entry("into the subject", ID(id+".into"), Uses(env.RoleFrom), env.FromBinary, env.BinaryUnderTest),
		Entry("out of the subject", ID(id+".out"), Uses(env.RoleTo), env.BinaryUnderTest, env.ToBinary),
	)
}

func newRollingUpgradeBody(nodes int) func(context.Context, binaries.Binary, binaries.Binary) {
	return func(ctx context.Context, older, newer binaries.Binary) {
		s := startControlPlane(ctx, framework.Config{Binary: older})
		for range nodes - 1 {
			s.joinNewNode(ctx)
		}
		traffic := s.startTraffic(ctx)
		for _, n := range s.Nodes() {
			By("upgrading " + n.Name)
			Expect(n.Upgrade(ctx, kubeadm.Upgrade{Binary: newer})).To(Equal(kubeadm.Upgraded))
			Expect(traffic.Flows(ctx)).To(Succeed())
		}
		Expect(s.Cluster.AwaitClusterVersion(ctx, newer.Version.MajorMinor())).To(Succeed())
		s.expectHealthy(ctx)
		Expect(traffic.Verify(ctx)).To(Succeed())
	}
}

func registerUpgradeSpecs() {
	Describe("kubeadm upgrade", NeedsMutualTLS, func() {
		registerMinorUpgradeSpecs("takes two nodes to the next minor, losing no write and no promotion,", "kubeadm.upgrade.two-nodes", newRollingUpgradeBody(2))
		registerMinorUpgradeSpecs("takes three nodes to the next minor, losing no write and no promotion,", "kubeadm.upgrade.three-nodes", newRollingUpgradeBody(3), ReleaseOnly)

		It("restarts etcd on changed flags with renewed certificates, and its copy of the live data can be started", ID("kubeadm.upgrade.backup"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			n := s.firstNode()
			before := s.getSerialNumbers(ctx, n)
			Expect(n.Upgrade(ctx, kubeadm.Upgrade{ExtraArgs: settings.Values{"snapshot-count": "4321"}})).To(Equal(kubeadm.Upgraded))
			s.expectRenewedCertificates(ctx, n, before)
			s.expectHealthy(ctx)

			By("starting etcd on the backup")
			Expect(n.Wipe()).To(Succeed())
			Expect(os.Rename(n.BackupDirectory(), n.DataDir)).To(Succeed())
			Expect(n.SyncPod(ctx)).To(Succeed())
			s.expectHealthy(ctx)
		})

		It("does not restart an etcd that is external, up to date, newer than the target or unhealthy", ID("kubeadm.upgrade.leaves-alone"), func(ctx SpecContext) {
			s := startControlPlane(ctx, newSmallQuotaConfig())
			n := s.firstNode()
			manifest, term, certificates := Must(os.ReadFile(n.ManifestPath())), Must(n.Status(ctx)).RaftTerm, s.getSerialNumbers(ctx, n)
			older := env.BinaryUnderTest()
			older.Version.Minor--

			Expect(n.Upgrade(ctx, kubeadm.Upgrade{ExternalEtcd: true, ExtraArgs: misspelledFlag})).To(Equal(kubeadm.SkippedExternal))
			Expect(n.Upgrade(ctx, kubeadm.Upgrade{})).To(Equal(kubeadm.Unchanged))
			Expect(n.Upgrade(ctx, kubeadm.Upgrade{Binary: older})).To(Equal(kubeadm.SkippedOlder))
			s.exceedQuota(ctx, n)
			Expect(GetError(n.Upgrade(ctx, kubeadm.Upgrade{ExtraArgs: misspelledFlag}))).To(MatchError(kubeadm.ErrUnhealthy))

			Expect(os.ReadFile(n.ManifestPath())).To(Equal(manifest))
			Expect(s.getSerialNumbers(ctx, n)).To(Equal(certificates))
			Expect(n.Status(ctx)).To(HaveField("RaftTerm", term), "a restart would have begun a new term")
			s.expectObjectsIntact(ctx)
		})
	})
}
