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

func registerLegacySpecs() {
	// Long-lived clusters have database records that were written by releases that can no longer be built. These
	// specs write such a record into a stopped member's database, and check that the next minor handles it.
	Describe("", func() {
		It("A member record that a restore by 3.4 left behind is not listed", ID("upgrade.legacy.ignores-departed-member"), func(ctx SpecContext) {
			skipUnlessAcceptsLegacyData(env.BinaryUnderTest())
			t := startFixture(ctx, env.BinaryUnderTest(), clusterhistory.WithLowSnapshotCount(framework.Config{}))
			clusterhistory.EditDatabase(ctx, t.Cluster, t.Member(0), clusterhistory.NewRemovedMemberEdit(Must(t.Prepare())))
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a member record that a restore by 3.4 left behind does not come back to life", "legacy.departed-member", func(ctx context.Context, p upgradePath) {
			p.skipIfSameMinor()
			skipUnlessAcceptsLegacyData(p.older)
			t := startFixture(ctx, p.older, clusterhistory.WithLowSnapshotCount(framework.Config{}))
			clusterhistory.EditDatabase(ctx, t.Cluster, t.Member(0), clusterhistory.NewRemovedMemberEdit(Must(t.Prepare())))
			t.rollMembers(ctx, p.newer)
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		})

		It("A joiner inherits no learner flag that an early 3.5 left on a voter", ID("upgrade.legacy.stale-learner-flag"), func(ctx SpecContext) {
			skipUnlessAcceptsLegacyData(env.BinaryUnderTest())
			t := startFixture(ctx, env.BinaryUnderTest(), WithFrequentSnapshots(framework.Config{Members: 2}))
			Expect(WriteUntilLogCompacted(ctx, t.Cluster)).To(Succeed())
			// A member rewrites its own record when it starts, so the flag is set on the other member's record.
			sender, flagged := t.Member(0), t.Member(1)
			clusterhistory.EditDatabase(ctx, t.Cluster, sender, clusterhistory.NewMemberRecordEdit(flagged.ID(), flagged, true))
			joiner := Must(t.Prepare())
			Expect(t.RegisterLearner(ctx, joiner)).To(Succeed())
			Expect(t.MoveLeader(ctx, sender)).To(Succeed())
			Expect(joiner.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, t.Cluster, joiner)).To(Succeed())
			Expect(ReadStoredMembership(ctx, joiner)).To(HaveMembers(2, 1), "the membership that %s stores, and 3.6 would believe", joiner)
		})

		registerBothDirections("the storage version follows although the data, as from 3.4, records no raft configuration", "legacy.no-conf-state", func(ctx context.Context, p upgradePath) {
			p.skipIfSameMinor()
			skipUnlessAcceptsLegacyData(p.older)
			t := startFixture(ctx, p.older, clusterhistory.WithLowSnapshotCount(framework.Config{}))
			clusterhistory.EditDatabase(ctx, t.Cluster, t.Member(0), clusterhistory.DeleteConfState)
			t.rollMembers(ctx, p.newer)
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		})
	})
}

// skipUnlessAcceptsLegacyData skips the spec unless binary is etcd 3.5.
func skipUnlessAcceptsLegacyData(binary binaries.Binary) {
	if version := binary.Version; !clusterhistory.AcceptsLegacyData(version) {
		env.Skip(env.SkipVersion, "only etcd 3.5 takes over such data, and this would begin on "+version.MajorMinor())
	}
}
