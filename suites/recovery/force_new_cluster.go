package recovery

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerForceNewClusterSpecs() {
	Describe("A member forced into a new cluster", func() {
		It("keeps its data, serves alone, and can be grown again", ID("recovery.force-new-cluster.keeps-data"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			survivor := Must(c.Followers(ctx))[0]
			populateStore(ctx, c, survivor, "")
			before := readContents(ctx, c, survivor)
			// Forcing keeps only what the member's own log marks as committed, and that mark reaches the disk with the
			// next entry. This one changes nothing.
			Must(ListAlarms(ctx, survivor))
			expectSoleMemberAfterForce(ctx, c, survivor)
			expectInService(ctx, c, before, survivor)

			By("restarting without the flag, and adding a member")
			killAndRestart(ctx, survivor)
			Expect(c.GrowTo(ctx, 2)).To(Succeed())
			expectContents(ctx, c, readContents(ctx, c, survivor), c.Members()...)
			expectSameHashes(ctx, c)
		})

		It("is the only member, even if a promotion was the last thing to happen", ID("recovery.force-new-cluster.after-promotion"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			survivor := c.Member(0)
			// A lone voter would write an entry and its commit mark together, so it takes a second promotion.
			Expect(c.GrowTo(ctx, 3)).To(Succeed())
			// Reading the stored membership commits the promotion to the database, ahead of the log's commit mark.
			Expect(ReadStoredMembership(ctx, survivor)).To(HaveLen(3))
			expectSoleMemberAfterForce(ctx, c, survivor)
		})

		It("is the only member, even if a raft snapshot holds a learner", ID("recovery.force-new-cluster.drops-learners"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
			survivor := c.Member(0)
			Expect(c.RegisterLearner(ctx, Must(c.Prepare()))).To(Succeed())
			TakeRaftSnapshot(ctx, c, survivor, NewWriteStep(survivor))
			expectSoleMemberAfterForce(ctx, c, survivor)
		})

		It("is the only member, even with a voter in its raft snapshot, and a learner and uncommitted entries in its log", ID("recovery.force-new-cluster.uncommitted-entries"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2, Settings: settings.Values{"snapshot-count": "20", "strict-reconfig-check": "false"}})
			survivor := c.Member(0)
			TakeRaftSnapshot(ctx, c, survivor, NewWriteStep(survivor))
			Expect(c.RegisterLearner(ctx, Must(c.Prepare()))).To(Succeed())
			putKey(ctx, c, survivor, "k", "v")
			before := readContents(ctx, c, survivor)
			// This entry brings the commit index of the put to the disk.
			Must(ListAlarms(ctx, survivor))
			Expect(c.KillAll()).To(Succeed())
			appendUncommittedEntries(survivor, 4)
			expectSoleMemberAfterForce(ctx, c, survivor)
			expectContents(ctx, c, before, survivor)

			killAndRestart(ctx, survivor)
			Expect(c.Membership(ctx)).To(HaveVoters(1), "the member list after a restart without --force-new-cluster")
			expectInService(ctx, c, before, survivor)
		})

		It("keeps its data, even if no entry follows its raft snapshot, as after a restore", ID("recovery.force-new-cluster.after-restore"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			before, restore := readContents(ctx, c, m), newRestore(Must(m.SaveSnapshot(ctx)))
			m.Settings["force-new-cluster"] = "true"
			Expect(c.Restore(ctx, restore)).To(Succeed())
			Expect(c.Membership(ctx)).To(HaveVoters(1), "the member list after --force-new-cluster")
			expectInService(ctx, c, before, m)
		})
	})
}

// appendUncommittedEntries appends count empty entries to the only WAL segment of a stopped member.
func appendUncommittedEntries(m *framework.Member, count uint64) {
	GinkgoHelper()
	s, _ := readSegment(Must(m.Files(framework.Log))[0])
	var last *raftpb.Entry
	for _, record := range s.records {
		if record.GetType() == wal.EntryType {
			last = wal.MustUnmarshalEntry(record.Data)
		}
	}
	for offset := range count {
		entry := &raftpb.Entry{Term: last.Term, Index: new(last.GetIndex() + offset + 1)}
		s.records = append(s.records, &walpb.Record{Type: new(wal.EntryType), Data: Must(proto.Marshal(entry))})
	}
	writeSegments(getWALDirectory(m), []segment{s})
}

func expectSoleMemberAfterForce(ctx context.Context, c *framework.Cluster, survivor *framework.Member) {
	GinkgoHelper()
	By("forcing a new cluster on " + survivor.String())
	Expect(survivor.ForceNewCluster(ctx)).To(Succeed())
	Expect(c.Membership(ctx)).To(HaveVoters(1), "the member list after --force-new-cluster")
	Expect(ReadStoredMembership(ctx, survivor)).To(HaveVoters(1), "the stored membership after --force-new-cluster")
}
