package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// expectRollback runs an upgrade that must end in branch. The text of its Cause must match the regular expression
// cause.
func expectRollback(ctx context.Context, n *kubeadm.Node, upgrade kubeadm.Upgrade, branch kubeadm.Branch, cause string) {
	GinkgoHelper()
	old := Must(os.ReadFile(n.ManifestPath()))
	outcome, err := n.Upgrade(ctx, upgrade)
	rollback, isRollback := errors.AsType[*kubeadm.RollbackError](err)
	switch {
	case err == nil:
		Fail(fmt.Sprintf("the upgrade of %s should have failed into branch %s, but its outcome is %q", n, branch, outcome))
	case !isRollback || rollback.Branch != branch:
		Expect(err).To(Succeed(), "the upgrade of %s should have ended in branch %s", n, branch)
	}
	Expect(rollback.Cause).To(MatchError(MatchRegexp(cause)), "why the upgrade failed")
	if !branch.IsRecovered() {
		Expect(err).To(MatchError(ContainSubstring(n.BackupDirectory())), "the error must name the backup")
	}
	if branch != kubeadm.B2 {
		Expect(os.ReadFile(n.ManifestPath())).To(Equal(old), "the manifest after the rollback")
	}
}

// upgradeWithQuorumLoss upgrades one of two nodes and kills the other at step. It restarts that node after the
// rollback.
func upgradeWithQuorumLoss(ctx context.Context, step kubeadm.Step, branch kubeadm.Branch, cause string) {
	GinkgoHelper()
	s := startControlPlane(ctx, framework.Config{Members: 2})
	s.expectObjectsIntact(ctx)
	// A leader would delay its shutdown for seconds, trying to transfer the leadership to a dead peer.
	n := s.Nodes()[1]
	Expect(s.Cluster.MoveLeader(ctx, s.firstNode().Member)).To(Succeed())
	expectRollback(ctx, n, kubeadm.Upgrade{AfterStep: newStepHook(step, func(ctx context.Context) {
		// The restore will truncate this node's log, so the other node must have all committed entries.
		s.expectObjectsIntact(ctx)
		s.killOtherNodes(n)
	})}, branch, cause)
	Expect(filepath.Join(n.BackupDirectory(), "member", "snap", "db")).To(BeARegularFile())

	By("bringing the other node back")
	Expect(s.Cluster.StartAll(ctx)).To(Succeed())
	s.expectHealthy(ctx)
}

func registerRollbackSpecs() {
	Describe("A failed kubeadm upgrade", NeedsMutualTLS, func() {
		It("needs only the old manifest, and loses no write, if etcd refuses a flag (A1)", ID("kubeadm.rollback.a1"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			traffic := s.startTraffic(ctx)
			expectRollback(ctx, s.firstNode(), kubeadm.Upgrade{ExtraArgs: misspelledFlag}, kubeadm.A1, "ended with exit status")
			Expect(traffic.Flows(ctx)).To(Succeed())
			s.expectHealthy(ctx)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		registerMinorUpgradeSpecs("needs the backup too if the new minor ran but failed its probes, since the old one refuses its data (A2),", "kubeadm.rollback.a2",
			func(ctx context.Context, older, newer binaries.Binary) {
				s := startControlPlane(ctx, framework.Config{Binary: older})
				n := s.firstNode()
				// Over TLS the metrics port requires a client certificate, which the kubelet does not have.
				metricsOverTLS := settings.Values{"listen-metrics-urls": strings.Replace(n.MetricsURL(), "http:", "https:", 1)}
				expectRollback(ctx, n, kubeadm.Upgrade{Binary: newer, ExtraArgs: metricsOverTLS, AfterStep: newStepHook(kubeadm.PodFailed, func(ctx context.Context) {
					Expect(n.AwaitReady(ctx)).To(Succeed())
					Expect(s.Cluster.AwaitClusterVersion(ctx, newer.Version.MajorMinor())).To(Succeed())
				})}, kubeadm.A2, "remote error: tls:")
				s.expectHealthy(ctx)
				Expect(s.Cluster.AwaitClusterVersion(ctx, older.Version.MajorMinor())).To(Succeed())

				By("upgrading without the mistake")
				Expect(n.Upgrade(ctx, kubeadm.Upgrade{Binary: newer})).To(Equal(kubeadm.Upgraded))
				s.expectHealthy(ctx)
			})

		It("names the backup if the quorum goes before the new Pod starts, and has all data once it is back (A3)", ID("kubeadm.rollback.a3"), func(ctx SpecContext) {
			upgradeWithQuorumLoss(ctx, kubeadm.DataBackedUp, kubeadm.A3, "startup probe")
		})

		It("is rid of an alarm that the new Pod raised, by the backup and then the old manifest (B1)", ID("kubeadm.rollback.b1"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Settings: defaultRequestLimit})
			n := s.firstNode()
			expectRollback(ctx, n, kubeadm.Upgrade{ExtraArgs: tinyQuota, AfterStep: newStepHook(kubeadm.PodStarted, func(ctx context.Context) {
				s.exceedQuota(ctx, n)
			})}, kubeadm.B1, "NOSPACE")
			s.expectHealthy(ctx)
		})

		It("leaves the new Pod on whole data, and names the backup, if the backup has gone (B2)", ID("kubeadm.rollback.b2"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Settings: defaultRequestLimit})
			n := s.firstNode()
			expectRollback(ctx, n, kubeadm.Upgrade{ExtraArgs: tinyQuota, AfterStep: newStepHook(kubeadm.PodStarted, func(ctx context.Context) {
				s.exceedQuota(ctx, n)
				Expect(os.RemoveAll(n.BackupDirectory())).To(Succeed())
			})}, kubeadm.B2, "NOSPACE")
			Expect(os.ReadFile(n.ManifestPath())).To(ContainSubstring(tinyQuota.Flags()[0]), "the new manifest must stay")
			s.expectObjectsIntact(ctx)
		})

		It("names the backup if the quorum goes after the new Pod has started, and has all data once it is back (B3)", ID("kubeadm.rollback.b3"), func(ctx SpecContext) {
			upgradeWithQuorumLoss(ctx, kubeadm.PodStarted, kubeadm.B3, "not healthy: [01] of 2")
		})
	})
}
