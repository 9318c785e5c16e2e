package data

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerHashSpecs() {
	Describe("The hash of a history, which corruption checks compare,", func() {
		It("does not depend on the progress of a compaction", ID("data.hash.compaction-progress"), func(ctx SpecContext) {
			env.RequireSettings(getPausedCompactionSettings())
			finished := recordHashes(ctx, framework.Config{}, clientv3.WithCompactPhysical())
			expectSameHashes(recordHashes(ctx, framework.Config{Settings: getPausedCompactionSettings()}), finished, "a member that has finished each compaction")
		})

		It("is kept for recent compactions, but not for all", ID("data.hash.retention"), func(ctx SpecContext) {
			// etcd keeps ten hashes, for the check that this feature gate controls.
			const compactionCount = 25
			env.RequireSettings(settings.Values{"feature-gates": "CompactHashCheck=false"})
			m := startCluster(ctx, framework.Config{}).Member(0)
			var revisions []int64
			for range compactionCount {
				revisions = append(revisions, putKey(ctx, m.Client(), "k", "v"))
				Must(m.Client().Compact(ctx, revisions[len(revisions)-1], clientv3.WithCompactPhysical()))
			}
			maintenance := pb.NewMaintenanceClient(m.Conn())
			Expect(GetError(maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: revisions[compactionCount-2]}))).To(Succeed(), "the hash of the previous compaction")
			Expect(GetError(maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: revisions[0]}))).To(FailWith(rpctypes.ErrCompacted), "the hash of the first of %d compactions", compactionCount)
		})

		It("is that of the release from which members upgrade", ID("data.hash.previous-release"), Uses(env.RoleFrom), func(ctx SpecContext) {
			previous := recordHashes(ctx, framework.Config{Binary: env.FromBinary()}, clientv3.WithCompactPhysical())
			expectSameHashes(recordHashes(ctx, framework.Config{}, clientv3.WithCompactPhysical()), previous, "etcd "+env.FromBinary().Version.String())
		})
	})
}

// hashScope identifies the records that a hash covers. etcd compares only hashes of the same scope.
type hashScope struct{ compactRevision, revision int64 }

// hashRecord is one response of HashKV.
type hashRecord struct {
	hashScope
	hash uint32
}

// recordHashes writes a fixed history to a new member, and hashes its revisions before and after each of several
// compactions. It checks the other fields of each response.
func recordHashes(ctx context.Context, config framework.Config, options ...clientv3.CompactOption) (records []hashRecord) {
	GinkgoHelper()
	const leaseID = 1
	m := startCluster(ctx, config).Member(0)
	kv, maintenance := m.Client(), pb.NewMaintenanceClient(m.Conn())
	Must(pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: leaseID, TTL: longTTL}))
	putKey(ctx, kv, "kept", "v")
	for index := range 5 {
		putKey(ctx, kv, fmt.Sprint("leased/", index), "v", clientv3.WithLease(leaseID))
	}
	var compactRevisions []int64
	for _, ops := range [][]clientv3.Op{
		{clientv3.OpPut("a", "1"), clientv3.OpPut("b", "1")},
		{clientv3.OpPut("a", "2")},
		{clientv3.OpDelete("b")},
		{clientv3.OpDelete("a"), clientv3.OpPut("b", "2")},
		{clientv3.OpPut("a", "3")},
	} {
		compactRevisions = append(compactRevisions, Must(commitTxn(ctx, kv, ops...)).Header.Revision)
	}
	Must(kv.Revoke(ctx, leaseID))
	newest := putKey(ctx, kv, "b", "3")

	// A store that was never compacted reports the compaction revision -1.
	for _, compactRevision := range append([]int64{-1}, compactRevisions...) {
		if compactRevision > 0 {
			Must(kv.Compact(ctx, compactRevision, options...))
		}
		// The hash at the compacted revision has no fixed scope: it is the one from before a compaction that has finished.
		for revision := max(compactRevision+1, 1); revision <= newest; revision++ {
			response := Must(maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: revision}))
			records = append(records, hashRecord{hashScope{response.CompactRevision, revision}, response.Hash})
			Expect(response.Header.GetRevision()).To(Equal(newest), "the revision in the header of the hash at revision %d on %s", revision, m)
			if m.Version().Has(fixtures.HashRevision) {
				Expect(response.HashRevision).To(Equal(revision), "the hashed revision on %s", m)
			}
			Expect(response.CompactRevision).To(Equal(compactRevision), "the compaction revision of the hash at revision %d on %s", revision, m)
		}
		Expect(Must(maintenance.HashKV(ctx, &pb.HashKVRequest{})).Hash).To(Equal(records[len(records)-1].hash), "the hash at revision 0 on %s", m)
		Expect(GetError(maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: newest + 1}))).To(FailWith(rpctypes.ErrFutureRev), "on %s", m)
	}
	return records
}

// expectSameHashes compares the records that have the same scope. reference names the source of expected.
func expectSameHashes(actual, expected []hashRecord, reference string) {
	GinkgoHelper()
	for _, record := range actual {
		for _, other := range expected {
			if record.hashScope == other.hashScope {
				Expect(record.hash).To(Equal(other.hash), "the hash at revision %d with compaction revision %d must be that of %s", record.revision, record.compactRevision, reference)
			} else if record.compactRevision == other.compactRevision {
				Expect(record.hash).NotTo(Equal(other.hash), "the hashes at revisions %d and %d", record.revision, other.revision)
			}
		}
	}
}
