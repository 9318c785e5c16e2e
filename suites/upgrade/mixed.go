package upgrade

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// versionInterval is how often a leader recomputes the cluster version. etcd has no setting for it.
const versionInterval = 4 * time.Second

func registerMixedSpecs() {
	Describe("", func() {
		registerBothDirections("the mixed cluster serves with either version leading, in the minority or the majority", "mixed.either-leads", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, framework.Config{Members: 3})
			t.startTraffic(ctx)
			newer, older := t.Member(0), t.Member(2)
			for _, m := range t.Members()[:2] {
				t.killAndRestartOn(ctx, p.newer, m)
				for _, leader := range []*framework.Member{newer, older} {
					By("handing the leadership to " + leader.String())
					Expect(t.MoveLeader(ctx, leader)).To(Succeed())
					Expect(t.traffic.Flows(ctx)).To(Succeed())
				}
			}
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a newer member catches up from an older leader's snapshot", "mixed.snapshot-to-newer", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, WithFrequentSnapshots(framework.Config{Members: 3}))
			t.catchUpBySnapshot(ctx, t.Member(2), p.newer)
			t.verifyFinalState(ctx)
		})

		registerBothDirections("an older member catches up from a newer leader's snapshot", "mixed.snapshot-to-older", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, WithFrequentSnapshots(framework.Config{Members: 3}))
			t.killAndRestartOn(ctx, p.newer, t.Members()[:2]...)
			t.catchUpBySnapshot(ctx, t.Member(2), p.older)
			By("restarting the older member on what it was sent")
			t.killAndRestartOn(ctx, p.older, t.Member(2))
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a newer member joins an older cluster by snapshot", "mixed.newer-joins", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, WithFrequentSnapshots(framework.Config{}))
			Expect(WriteUntilLogCompacted(ctx, t.Cluster)).To(Succeed())
			joiner := Must(t.Prepare())
			joiner.Binary = p.newer
			Expect(JoinAsVoter(ctx, t.Cluster, joiner)).To(Succeed())
			Expect(AwaitSnapshot(ctx, t.Cluster, joiner)).To(Succeed())
			t.verifyFinalState(ctx)
		})

		registerBothDirections("an older member cannot join once the cluster version has risen", "version.older-cannot-join", func(ctx context.Context, p upgradePath) {
			p.skipIfSameMinor()
			t := startFixture(ctx, p.older, framework.Config{})
			t.upgradeCluster(ctx, p.newer)
			joiner := Must(t.Prepare())
			joiner.Binary = p.older
			Expect(t.RegisterLearner(ctx, joiner)).To(Succeed())
			Expect(joiner.StartRefused(ctx)).To(HaveField("Reason", ContainSubstring("incompatible")))
			t.verifyFinalState(ctx)
		})

		registerBothDirections("cluster and storage versions rise only after the last member, even one that is down", "version.rises-after-last", func(ctx context.Context, p upgradePath) {
			p.skipIfSameMinor()
			t := startFixture(ctx, p.older, framework.Config{Members: 3})
			last := t.Member(2)
			t.killAndRestartOn(ctx, p.newer, t.Members()[:2]...)
			Expect(t.MoveLeader(ctx, t.Member(0))).To(Succeed())
			t.expectVersionsUnchanged(ctx)

			By("killing the last older member, so that all who answer are newer")
			Expect(last.Kill()).To(Succeed())
			t.changeLeader(ctx)
			t.expectVersionsUnchanged(ctx)

			Expect(last.RestartOn(ctx, p.newer)).To(Succeed())
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		})

		registerBothDirections("the cluster version waits for a learner too, which stays a learner", "version.waits-for-learner", func(ctx context.Context, p upgradePath) {
			p.skipIfSameMinor()
			t := startFixture(ctx, p.older, framework.Config{})
			learner := Must(t.AddLearner(ctx))
			t.killAndRestartOn(ctx, p.newer, t.Member(0))
			t.expectVersionsUnchanged(ctx)

			t.killAndRestartOn(ctx, p.newer, learner)
			t.awaitVersion(ctx, p.newer)
			Expect(t.Promote(ctx, learner)).To(Succeed())
			t.verifyFinalState(ctx)
		})
	})
}

// catchUpBySnapshot kills m, writes until the leader has compacted the entries that m needs, and starts m on binary.
func (t *upgradeFixture) catchUpBySnapshot(ctx context.Context, m *framework.Member, binary binaries.Binary) {
	GinkgoHelper()
	Expect(t.MoveLeader(ctx, t.Member(0))).To(Succeed())
	t.startTraffic(ctx)
	Expect(m.Kill()).To(Succeed())
	Expect(WriteUntilLogCompacted(ctx, t.Cluster)).To(Succeed())
	Expect(m.RestartOn(ctx, binary)).To(Succeed())
	Expect(AwaitSnapshot(ctx, t.Cluster, m)).To(Succeed())
}

// expectVersionsUnchanged checks the versions for longer than versionInterval, so that the leader recomputes them
// meanwhile.
func (t *upgradeFixture) expectVersionsUnchanged(ctx context.Context) {
	GinkgoHelper()
	Consistently(ctx, t.checkVersionsWithinOldestMinor, versionInterval+time.Second, time.Second).Should(Succeed())
}
