package resources

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerDatabaseSpecs() {
	Describe("A member's database", func() {
		It("reuses the space of compacted revisions, whatever was read in between", ID("resources.database.reuses-space"), func(ctx SpecContext) {
			const rounds, keyCount, valueBytes = 12, 8, 128 << 10
			c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{}))
			calls.WriteDataset(ctx, c)
			m := c.Member(0)
			client := calls.NewClient(c, m)
			initial := Must(m.Status(ctx)).DbSize
			for round := range rounds {
				Expect(WriteKeys(ctx, m.Client(), "large/", keyCount, valueBytes)).To(Succeed())
				snapshotCtx, cancel := context.WithCancel(ctx)
				Must(calls.UnreadSnapshot.Open(snapshotCtx, client))
				cancel()
				Must(pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{}))
				Must(m.Client().Delete(ctx, "large/", clientv3.WithPrefix(), clientv3.WithPrevKV()))
				// The snapshot's transaction keeps pages in use until the member notices the cancellation.
				awaitSnapshotCount(ctx, c, m, round+1)
				calls.ResetDataset(ctx, c)
			}
			// A commit needs space for the old and the new pages, and frees the old ones one commit later.
			Expect(Must(m.Status(ctx)).DbSize-initial).To(BeNumerically("<", rounds*keyCount*valueBytes*2/3),
				"the growth in bytes after %d rounds that each wrote, deleted and compacted %d bytes", rounds, keyCount*valueBytes)
		})

		It("raises an alarm when a write from another member exceeds its quota", ID("resources.database.quota-of-follower"), func(ctx SpecContext) {
			const smallQuota = 128 << 10
			c := env.NewCluster(ctx, calls.WithStableLeader(framework.Config{Members: 2, Settings: settings.Values{
				"max-request-bytes": strconv.Itoa(4 * smallQuota), "quota-backend-bytes": strconv.Itoa(256 * smallQuota),
			}}))
			full := c.Member(1)
			full.Settings["quota-backend-bytes"] = strconv.Itoa(smallQuota)
			Expect(c.StartAll(ctx)).To(Succeed())
			client, value := c.Member(0).Client(), strings.Repeat("x", 2*smallQuota)
			for _, write := range []struct {
				name string
				call func() error
			}{
				{"a put", func() error { return GetError(client.Put(ctx, "put", value)) }},
				{"a transaction", func() error { return GetError(client.Txn(ctx).Then(clientv3.OpPut("transaction", value)).Commit()) }},
				{"a lease", func() error { return GetError(client.Grant(ctx, 600)) }},
			} {
				Expect(write.call()).To(Succeed(), "%s through the member with the larger quota", write.name)
				Eventually(ctx, func() ([]string, error) { return ListAlarms(ctx, full) }).
					Should(ConsistOf(fmt.Sprintf("NOSPACE on %x", full.ID())), "the alarms after %s", write.name)
				Expect(CompareContents(Must(ReadContents(ctx, c.Member(0), ContentsQuery{})), Must(ReadContents(ctx, full, ContentsQuery{})))).
					To(Succeed(), "the contents of %s after %s", full, write.name)
				// A hash commits the write, which then counts towards the quota.
				Must(pb.NewMaintenanceClient(full.Conn()).Hash(ctx, &pb.HashRequest{}))
				Must(client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: full.ID(), Alarm: pb.AlarmType_NOSPACE}))
			}
		})

		It("keeps no record of deleted keys, leases, users and roles", ID("resources.database.keeps-no-records"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{}))
			calls.WriteDataset(ctx, c)
			m := c.Member(0)
			countRecords := func() map[string]int {
				calls.ResetDataset(ctx, c)
				return Must(countBucketKeys(Must(m.SaveSnapshot(ctx))))
			}
			before := countRecords()
			client := calls.NewClient(c, m)
			const repetitions = 16
			for _, group := range []calls.Group{calls.Writes, calls.Leases, calls.Locks, calls.Auth} {
				for _, call := range group.ListSupported(m.Version()) {
					Expect(repeatToCompletion(ctx, client, call, repetitions)).To(Succeed(), "repeating %s", call.Name)
				}
			}
			for bucket, count := range countRecords() {
				// etcd writes a few records of its own late, such as the storage version.
				Expect(count).To(BeNumerically("<", before[bucket]+repetitions/2), "the records in the bucket %q, which had %d", bucket, before[bucket])
			}
		})
	})
}

// awaitSnapshotCount waits until m has closed the transactions of count snapshots.
func awaitSnapshotCount(ctx context.Context, c *framework.Cluster, m *framework.Member, count int) {
	GinkgoHelper()
	const sample = "etcd_disk_backend_snapshot_duration_seconds_count"
	Expect(c.Await(ctx, m.String()+" to end a cancelled snapshot", func(ctx context.Context) error {
		sums, err := readSamples(ctx, m, []string{sample})
		if err == nil && sums[sample] < float64(count) {
			return fmt.Errorf("%s is %v, expected %d", sample, sums[sample], count)
		}
		return err
	})).To(Succeed())
}

// countBucketKeys returns the number of keys in each bucket of the snapshot at path, and removes that file.
func countBucketKeys(path string) (map[string]int, error) {
	defer os.Remove(path)
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	counts := map[string]int{}
	return counts, db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			counts[string(name)] = bucket.Stats().KeyN
			return nil
		})
	})
}
