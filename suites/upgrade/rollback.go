package upgrade

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

func registerRollbackSpecs() {
	Describe("", func() {
		registerBothDirections("members go back to the older binary before the version rises, on the newer one's log and raft snapshots", "rollback.before-rise", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, clusterhistory.WithLowSnapshotCount(framework.Config{Members: 3}))
			t.startTraffic(ctx)
			moved := t.Members()[:2]
			t.killAndRestartOn(ctx, p.newer, moved...)
			Expect(t.MoveLeader(ctx, moved[0])).To(Succeed())
			clusterhistory.TakeRaftSnapshots(ctx, t.Cluster)
			t.killAndRestartOn(ctx, p.older, moved...)
			t.verifyFinalState(ctx)
		})

		registerBothDirections("the older binary refuses data whose version has risen, and leaves it whole", "rollback.refused-after-rise", func(ctx context.Context, p upgradePath) {
			p.skipIfSameMinor()
			t := startFixture(ctx, p.older, framework.Config{})
			t.startTraffic(ctx)
			t.upgradeCluster(ctx, p.newer)
			t.expectOlderRefuses(ctx, p)
			t.verifyFinalState(ctx)
		})

		for _, d := range []direction{intoSubject, outOfSubject} {
			d.registerSpec("a snapshot from before a finished upgrade restores the older cluster", "rollback.by-restore", func(ctx context.Context, p upgradePath) {
				t := startFixture(ctx, p.older, framework.Config{Members: 3})
				backup := Must(t.Member(0).SaveSnapshot(ctx))
				t.upgradeCluster(ctx, p.newer)
				Expect(PutWithRetry(ctx, t.Cluster, t.Member(0), t.baseline.prefix+"after-the-backup", "")).To(Succeed())
				t.restoreAndVerify(ctx, backup, env.GetBinary(d.olderEtcdutlRole), p.older)
			}, Uses(d.olderEtcdutlRole))
		}

		intoSubject.registerSpec("the older minor's snapshot restores as a cluster of the newer one", "by-restore", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, framework.Config{})
			t.restoreAndVerify(ctx, Must(t.Member(0).SaveSnapshot(ctx)), env.GetBinary(env.RoleEtcdutl), p.newer)
		}, Uses(env.RoleEtcdutl))
	})
}

// restoreAndVerify restores the cluster from snapshot with tool, starts it on binary, and verifies the final state.
func (t *upgradeFixture) restoreAndVerify(ctx context.Context, snapshot string, tool, binary binaries.Binary) {
	GinkgoHelper()
	By("restoring the snapshot for etcd " + binary.Version.String())
	Expect(t.Restore(ctx, framework.Restore{Snapshot: snapshot, Tool: tool, Binary: binary})).To(Succeed())
	t.awaitVersion(ctx, binary)
	t.verifyFinalState(ctx)
}

// expectOlderRefuses checks that the older binary does not start on an upgraded single member's data, and then restarts
// the newer one.
func (t *upgradeFixture) expectOlderRefuses(ctx context.Context, p upgradePath) {
	GinkgoHelper()
	m := t.Member(0)
	StopGracefully(ctx, m)

	By("starting the older binary")
	m.Binary = p.older
	Expect(m.StartRefused(ctx)).To(And(HaveField("Code", Not(BeZero())), HaveField("Reason", MatchRegexp("version|downgrade"))))
	By("starting the newer binary again")
	Expect(m.RestartOn(ctx, p.newer)).To(Succeed())
	t.awaitVersion(ctx, p.newer)
}
