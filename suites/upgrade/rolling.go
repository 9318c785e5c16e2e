package upgrade

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

func registerRollingSpecs() {
	Describe("", func() {
		registerBothDirections("a graceful roll with the leader last loses nothing under traffic", "rolling.leader-last", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, clusterhistory.WithLowSnapshotCount(framework.Config{Members: 3}))
			t.startTraffic(ctx)
			t.rollMembers(ctx, p.newer)
			By("waiting for the versions to rise by themselves")
			Expect(t.AwaitStorageVersion(ctx, p.newer.Version.MajorMinor())).To(Succeed())
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a roll that stops the leader first loses nothing under traffic", "rolling.leader-first", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, WithoutSnapshots(framework.Config{Members: 3}))
			t.startTraffic(ctx)
			leader, followers := WaitForLeaderAndFollowers(ctx, t.Cluster)
			t.rollMembers(ctx, p.newer, framework.InOrder(leader))
			t.killAndRestartOn(ctx, p.newer, followers...)
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a cluster that is stopped whole and started on the newer binary loses nothing", "all-at-once", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, clusterhistory.WithLowSnapshotCount(framework.Config{Members: 3}))
			t.startTraffic(ctx)
			StopClusterGracefully(ctx, t.Cluster)
			for _, m := range t.Members() {
				m.Binary = p.newer
			}
			Expect(t.StartAll(ctx)).To(Succeed())
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a single member keeps its data and identity", "single-member", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, framework.Config{})
			before := Must(t.Member(0).Status(ctx)).Header
			t.rollMembers(ctx, p.newer)
			t.awaitVersion(ctx, p.newer)
			Expect(Must(t.Member(0).Status(ctx)).Header).To(And(
				HaveField("ClusterId", before.ClusterId), HaveField("MemberId", before.MemberId), HaveField("Revision", before.Revision)))
			t.verifyFinalState(ctx)
		}, Smoke)

		registerBothDirections("the newer binary recovers writes that only the older one's log holds", "after-crash", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, WithoutSnapshots(framework.Config{Settings: settings.Values{"backend-batch-interval": "1h"}}))
			t.startTraffic(ctx)
			t.upgradeCluster(ctx, p.newer)
			t.verifyFinalState(ctx)
		})
	})

	DescribeTable("A rolling change of patch release loses nothing under traffic",
		func(ctx SpecContext, first, second func() binaries.Binary) {
			t := startFixture(ctx, first(), clusterhistory.WithLowSnapshotCount(framework.Config{Members: 3}))
			t.startTraffic(ctx)
			t.upgradeCluster(ctx, second())
			t.verifyFinalState(ctx)
		},
		Uses(env.RoleOtherPatch),
		Entry("into the subject", ID("upgrade.patch.into"), getOtherPatchBinary, env.BinaryUnderTest),
		Entry("out of the subject", ID("upgrade.patch.out"), ReleaseOnly, env.BinaryUnderTest, getOtherPatchBinary),
	)
}

func getOtherPatchBinary() binaries.Binary { return env.GetBinary(env.RoleOtherPatch) }
