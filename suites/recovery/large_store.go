package recovery

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/kvmodel"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// largeKeyCount exceeds the 10,000 records that etcd loads into its index at a time, caches meanwhile, copies in one
	// transaction of a defragmentation, and writes before it commits.
	largeKeyCount = 10_500
	// largeTxnOpCount exceeds the 512 entries of a new write buffer. It is a prime, so that etcd's batches of 1,000 or
	// 10,000 records end inside a revision.
	largeTxnOpCount = 701
	// keptCompactionHashCount is the number of compactions whose hashes a member remembers.
	keptCompactionHashCount = 10
)

// largeStore is one member with a model of all that was written to it.
type largeStore struct {
	*framework.Cluster
	member                    *framework.Member
	model                     kvmodel.Store
	revision, compactRevision int64
	lease                     int64
}

func registerLargeStoreSpecs() {
	Describe("A store with more keys and revisions than fit in one of etcd's batches", func() {
		It("is exact after a defragmentation and a restart", ID("recovery.sizes.restart"), func(ctx SpecContext) {
			s := startLargeStore(ctx, framework.Config{})
			createdRevision := s.putKeys(ctx, "created", 0, largeKeyCount, 0)
			s.changeKeys(ctx)
			hash := hashDatabase(ctx, s.Cluster, s.member)
			s.expectDensePages(ctx)
			Must(s.member.Client().Defragment(ctx, s.member.ClientURL()))
			s.expectDensePages(ctx)
			Expect(hashDatabase(ctx, s.Cluster, s.member)).To(Equal(hash), "the hash of the whole database after a defragmentation")
			killAndRestart(ctx, s.member)
			s.expectModelState(ctx, createdRevision)

			By("revoking a lease of thousands of keys, and then deleting all keys in one revision")
			s.revokeLease(ctx)
			s.putKeys(ctx, "again", 0, largeKeyCount, 0)
			s.sendRequests(ctx, kvmodel.Request{Kind: kvmodel.Delete, Key: formatLargeKey(1), End: kvmodel.Unbounded})
			s.expectModelKeys(ctx, s.revision-1)
			s.expectModelKeys(ctx, s.revision)
		})

		It("keeps exactly the records that each compaction must keep", ID("recovery.sizes.compaction"), func(ctx SpecContext) {
			s := startLargeStore(ctx, framework.Config{})
			s.putKeys(ctx, "created", 0, 5*largeTxnOpCount, 0)
			revisions := []int64{s.putKeys(ctx, "rewritten", 100, 4*largeTxnOpCount, 0) - 1}
			revisions = append(revisions, s.sendRequests(ctx, kvmodel.Request{Kind: kvmodel.Delete, Key: formatLargeKey(900), End: formatLargeKey(2100)}))
			revisions = append(revisions, s.putKeys(ctx, "recreated", 1500, 2500, s.lease))
			for _, revision := range revisions {
				By(fmt.Sprintf("compacting at revision %d", revision))
				Must(s.member.Client().Compact(ctx, revision, clientv3.WithCompactPhysical()))
				s.compactRevision = revision
				// What remains is each key as it was just before the revision, unless the revision changes it, and all later changes.
				expectedCount := len(s.model.ListEvents("", kvmodel.Unbounded, revision)) + len(slices.DeleteFunc(
					s.model.ReadRange("", kvmodel.Unbounded, revision), func(kv kvmodel.KV) bool { return kv.Modified == revision }))
				actualCount, _ := readCompactionProgress(Must(s.member.SaveSnapshot(ctx)))
				Expect(actualCount).To(Equal(expectedCount), "the records in the database after a compaction at revision %d", revision)
				s.expectModelKeys(ctx, revision)
			}
			killAndRestart(ctx, s.member)
			s.expectModelState(ctx, s.compactRevision)
		})

		It("is exact after a restore, and on a member that joins by snapshot", ID("recovery.sizes.snapshots"), ReleaseOnly, Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			s := startLargeStore(ctx, WithFrequentSnapshots(framework.Config{}))
			createdRevision := s.putKeys(ctx, "created", 0, largeKeyCount, 0)
			s.changeKeys(ctx)
			Expect(s.Restore(ctx, newRestore(Must(s.member.SaveSnapshot(ctx))))).To(Succeed())
			s.expectModelState(ctx, createdRevision)

			Expect(WriteUntilLogCompacted(ctx, s.Cluster)).To(Succeed())
			joiner := Must(s.AddLearner(ctx))
			Expect(AwaitSnapshot(ctx, s.Cluster, joiner)).To(Succeed())
			Expect(s.Promote(ctx, joiner)).To(Succeed())
			expectSameHashes(ctx, s.Cluster)
			Expect(s.MoveLeader(ctx, joiner)).To(Succeed())
			s.member = joiner
			s.expectModelKeys(ctx, createdRevision)
			s.expectModelKeys(ctx, s.revision)
			Expect(Must(joiner.Client().TimeToLive(ctx, clientv3.LeaseID(s.lease), clientv3.WithAttachedKeys())).Keys).
				To(HaveLen(len(s.listLeasedKeys())), "the keys of a lease on %s", joiner)
		})
	})

	It("A snapshot of many chunks counts down its remaining bytes, and ends with its checksum", ID("recovery.sizes.snapshot-chunks"), func(ctx SpecContext) {
		c := env.StartCluster(ctx, WithMinimumLimits(framework.Config{}))
		Expect(WriteKeys(ctx, c.Client(), "key/", 10, 20<<10)).To(Succeed())
		stream := Must(pb.NewMaintenanceClient(c.Member(0).Conn()).Snapshot(ctx, &pb.SnapshotRequest{}))
		chunk := Must(stream.Recv())
		database, totalBytes := chunk.Blob, uint64(len(chunk.Blob))+chunk.RemainingBytes
		Expect(chunk.RemainingBytes).NotTo(BeZero(), "the bytes that remain after the first chunk")
		for chunk.RemainingBytes > 0 {
			chunk = Must(stream.Recv())
			database = append(database, chunk.Blob...)
			Expect(uint64(len(database))+chunk.RemainingBytes).To(Equal(totalBytes), "the bytes received plus those that remain")
		}
		checksum := sha256.Sum256(database)
		Expect(Must(stream.Recv()).Blob).To(Equal(checksum[:]), "the chunk after the database")
		Expect(GetError(stream.Recv())).To(MatchError(io.EOF))
	})

	It("A member gives the hashes of its last ten compactions, however many came before", ID("recovery.sizes.compaction-hashes"), func(ctx SpecContext) {
		env.RequireSettings(settings.Values{"feature-gates": "CompactHashCheck=false"})
		c := env.StartCluster(ctx, WithMinimumLimits(framework.Config{}))
		m := c.Member(0)
		var revisions []int64
		var hashes []uint32
		for range keptCompactionHashCount + 3 {
			revision := putKey(ctx, c, m, "key", "v")
			revisions, hashes = append(revisions, revision), append(hashes, Must(requestHash(ctx, m, revision)).Hash)
			compact(ctx, c, m, revision, clientv3.WithCompactPhysical())
			for i := max(0, len(revisions)-keptCompactionHashCount); i < len(revisions); i++ {
				response, err := requestHash(ctx, m, revisions[i])
				Expect(err).To(Succeed(), "the hash of compaction %d of %d", i+1, len(revisions))
				Expect(response.Hash).To(Equal(hashes[i]), "the hash at revision %d, before and after its compaction", revisions[i])
			}
		}

		By("compacting until a bounded cache must have dropped the first hash")
		for range 4 * keptCompactionHashCount {
			compact(ctx, c, m, putKey(ctx, c, m, "key", "v"), clientv3.WithCompactPhysical())
		}
		Expect(GetError(requestHash(ctx, m, revisions[0]))).To(FailWith(rpctypes.ErrCompacted), "the hash of the first compaction")
	})
}

func startLargeStore(ctx context.Context, config framework.Config) *largeStore {
	GinkgoHelper()
	config.Settings, _ = settings.Values{
		"max-txn-ops": fmt.Sprint(largeTxnOpCount), "auto-compaction-retention": "0", "compaction-batch-limit": "1000",
	}.MergeOverrides(config.Settings)
	c := env.StartCluster(ctx, WithMinimumLimits(config))
	return &largeStore{Cluster: c, member: c.Member(0), revision: 1, lease: int64(Must(c.Client().Grant(ctx, longTTL)).ID)}
}

func formatLargeKey(index int) string { return fmt.Sprintf("key/%05d", index) }

// sendRequests sends writes of distinct keys as one transaction, applies them to the model, and returns the revision.
func (s *largeStore) sendRequests(ctx context.Context, requests ...kvmodel.Request) int64 {
	GinkgoHelper()
	response, err := kvmodel.SendRequest(ctx, pb.NewKVClient(s.member.Conn()), kvmodel.Request{Kind: kvmodel.Txn, Then: requests})
	if framework.Unanswered(err) {
		env.AbortAsInconclusive("the outcome of a transaction is unknown: " + err.Error())
	}
	Expect(Must(response, err).GetResponseTxn().Header.Revision).To(Equal(s.revision+1), "the revision of a transaction")
	return s.recordRequests(requests)
}

func (s *largeStore) recordRequests(requests []kvmodel.Request) int64 {
	for _, request := range requests {
		// A range deletion that is executed as one request takes quadratic time in the model.
		if request.End != "" {
			for _, kv := range s.model.ReadRange(request.Key, request.End, s.revision) {
				s.model.Record(kvmodel.KV{Key: kv.Key, Modified: s.revision + 1})
			}
			continue
		}
		_, changes := s.model.Execute(&request, s.revision, nil)
		s.model.Record(changes...)
	}
	s.revision++
	return s.revision
}

// putKeys puts the keys from startIndex up to endIndex, and returns the last revision.
func (s *largeStore) putKeys(ctx context.Context, value string, startIndex, endIndex int, lease int64) int64 {
	GinkgoHelper()
	var requests []kvmodel.Request
	for index := startIndex; index < endIndex; index++ {
		requests = append(requests, kvmodel.Request{Kind: kvmodel.Put, Key: formatLargeKey(index), Value: value, Lease: lease})
	}
	for chunk := range slices.Chunk(requests, largeTxnOpCount) {
		s.sendRequests(ctx, chunk...)
	}
	return s.revision
}

// changeKeys brings the history of largeKeyCount keys past 20,000 records. It attaches keys to the lease in one chunk
// of 10,000 records, and detaches or deletes some of them in the next.
func (s *largeStore) changeKeys(ctx context.Context) {
	GinkgoHelper()
	s.putKeys(ctx, "leased", 0, 6000, s.lease)
	s.putKeys(ctx, "detached", 2000, 5800, 0)
	s.sendRequests(ctx, kvmodel.Request{Kind: kvmodel.Delete, Key: formatLargeKey(1500), End: formatLargeKey(2500)})
}

// expectDensePages checks that the history does not take up to twice its size of the quota, as it would with bbolt's
// default of half-full pages.
func (s *largeStore) expectDensePages(ctx context.Context) {
	GinkgoHelper()
	viewDatabase(Must(s.member.SaveSnapshot(ctx)), func(tx *bbolt.Tx) {
		stats := tx.Bucket(keyBucket).Stats()
		Expect(float64(stats.LeafInuse)/float64(stats.LeafAlloc)).To(BeNumerically(">", 0.75), "the used fraction of the pages that hold the history of %s", s.member)
	})
}

func (s *largeStore) listLeasedKeys() (keys []string) {
	for _, kv := range s.model.ReadRange("", kvmodel.Unbounded, s.revision) {
		if kv.Lease != 0 {
			keys = append(keys, kv.Key)
		}
	}
	return keys
}

func (s *largeStore) revokeLease(ctx context.Context) {
	GinkgoHelper()
	Must(s.member.Client().Revoke(ctx, clientv3.LeaseID(s.lease)))
	var deletions []kvmodel.Request
	for _, key := range s.listLeasedKeys() {
		deletions = append(deletions, kvmodel.Request{Kind: kvmodel.Delete, Key: key})
	}
	s.recordRequests(deletions)
}

func convertModelKV(kv kvmodel.KV) KeyValue {
	return KeyValue{Key: kv.Key, Value: kv.Value, CreateRevision: kv.Created, ModRevision: kv.Modified, Version: kv.Version, Lease: kv.Lease}
}

func (s *largeStore) listModelKeys(revision int64) (kvs []KeyValue) {
	for _, kv := range s.model.ReadRange("", kvmodel.Unbounded, revision) {
		kvs = append(kvs, convertModelKV(kv))
	}
	return kvs
}

func (s *largeStore) expectModelKeys(ctx context.Context, revision int64) {
	GinkgoHelper()
	actual := Must(ReadContents(ctx, s.member, ContentsQuery{Revision: revision}))
	if err := CompareContents(Contents{KeyValues: s.listModelKeys(revision)}, actual); err != nil {
		Fail(fmt.Sprintf("at revision %d, %s %v", revision, s.member, err))
	}
}

// expectModelState compares the keys, the lease and the history, and also the keys at pastRevision.
func (s *largeStore) expectModelState(ctx context.Context, pastRevision int64) {
	GinkgoHelper()
	actual := readWholeState(ctx, s.Cluster, s.member)
	expected := Contents{
		Revision: s.revision, KeyValues: s.listModelKeys(s.revision), Properties: actual.Properties,
		Leases: []Lease{{ID: s.lease, GrantedTTL: longTTL, Keys: s.listLeasedKeys()}},
	}
	for _, event := range s.model.ListEvents("", kvmodel.Unbounded, s.compactRevision+1) {
		expected.History = append(expected.History, convertModelKV(event.KV))
	}
	if err := CompareContents(expected, actual); err != nil {
		Fail(fmt.Sprintf("%s %v", s.member, err))
	}
	s.expectModelKeys(ctx, pastRevision)
}
