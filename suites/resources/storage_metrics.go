package resources

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

const (
	heartbeatFailures = "etcd_server_heartbeat_send_failures_total"
	failedProposals   = "etcd_server_proposals_failed_total"
)

func registerStorageMetricSpecs() {
	Describe("A member's metrics show", func() {
		It("its WAL writes, commits, compactions, read transactions and defragmentations", ID("resources.metrics.storage"), func(ctx SpecContext) {
			o := startObserver(ctx, WithoutSnapshots(newStableConfig(settings.Values{"backend-batch-interval": "100ms"})))
			Expect(PutWithRetry(ctx, o.cluster, o.Member, "first", "")).To(Succeed()) // It flushes the records of the start.
			kv := pb.NewKVClient(o.Conn())
			const putCount = 32
			expected := expectations{
				"etcd_disk_wal_fsync_duration_seconds_count": atLeast(putCount), "etcd_disk_wal_write_duration_seconds_count": atLeast(putCount),
				"etcd_disk_backend_commit_duration_seconds_count":                     atLeast(1),
				"etcd_debugging_disk_backend_commit_rebalance_duration_seconds_count": atLeast(1),
				"etcd_debugging_disk_backend_commit_spill_duration_seconds_count":     atLeast(1),
				"etcd_debugging_disk_backend_commit_write_duration_seconds_count":     atLeast(1),
			}
			var revision int64
			before, sizeBefore := Must(o.readScrape(ctx)), readWALContentSize(o.Member)
			o.expectDeltas(ctx, "sequential puts", expected, func() {
				for range putCount {
					revision = Must(kv.Put(ctx, &pb.PutRequest{Key: metricsKey, Value: bytes.Repeat([]byte("x"), 100)})).Header.Revision
				}
			})
			env.RecordFinding(checkWALBytes(before, Must(o.readScrape(ctx)), float64(readWALContentSize(o.Member)-sizeBefore)))

			start := time.Now()
			o.expectDeltas(ctx, "a compaction", expectations{
				"etcd_debugging_mvcc_index_compaction_pause_duration_milliseconds_count": exactly(1),
				"etcd_debugging_mvcc_db_compaction_pause_duration_milliseconds_count":    atLeast(1),
				"etcd_debugging_mvcc_db_compaction_keys_total":                           exactly(putCount - 1),
			}, func() { Must(kv.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})) })
			// The clock of a container's virtual machine can differ from this process's.
			o.expectValues(ctx, "the time of the compaction", expectations{
				"etcd_debugging_mvcc_db_compaction_last": {float64(start.Add(-time.Hour).Unix()), float64(start.Add(time.Hour).Unix())},
			})

			const snapshotCount, readTransactions = 6, "etcd_mvcc_db_open_read_transactions"
			calls.WriteDataset(ctx, o.cluster)
			snapshotCtx, closeSnapshots := context.WithCancel(ctx)
			defer closeSnapshots()
			client := calls.NewClient(o.cluster, o.Member)
			for range snapshotCount {
				Must(calls.UnreadSnapshot.Open(snapshotCtx, client))
			}
			o.expectValues(ctx, "unread snapshots", expectations{readTransactions: atLeast(snapshotCount), defragmentationGauge: exactly(0)})
			defragmented := startCall(func() error {
				return GetError(pb.NewMaintenanceClient(o.Conn()).Defragment(ctx, &pb.DefragmentRequest{}))
			})
			o.expectValues(ctx, "a defragmentation that waits for the snapshots", expectations{defragmentationGauge: exactly(1)})
			closeSnapshots()
			Eventually(ctx, defragmented).Should(Receive(Succeed()), "the result of the defragmentation")
			// etcd updates the gauge of read transactions at each commit, and holds up to two of them itself.
			Must(kv.Put(ctx, &pb.PutRequest{Key: metricsKey}))
			o.expectValues(ctx, "the end of the snapshots", expectations{readTransactions: {0, 2}, defragmentationGauge: exactly(0)})
		})

		It("a slow disk, with the proposals and heartbeats that it delays", ID("resources.metrics.slow-disk"), Injects(framework.FaultSlowDisk), func(ctx SpecContext) {
			const heartbeatInterval, latency = 100 * time.Millisecond, 500 * time.Millisecond
			o := startObserver(ctx, framework.Config{DiskFaults: true, Settings: settings.Values{"heartbeat-interval": "100", "election-timeout": "1000"}})
			// A learner receives heartbeats, and cannot start an election.
			Must(o.cluster.AddLearner(ctx))
			awaitConstantSeries(ctx, o, heartbeatFailures, 5*heartbeatInterval)

			walSyncs := framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileWAL}
			fault := Must(o.InjectDiskLatency(walSyncs, latency))
			o.expectDeltas(ctx, "a slow sync of the WAL", expectations{
				heartbeatFailures: atLeast(1), "etcd_disk_wal_fsync_duration_seconds_sum": {0.9 * latency.Seconds(), 500 * latency.Seconds()},
			}, func() { Expect(PutWithRetry(ctx, o.cluster, o.Member, "key", "")).To(Succeed()) })
			Expect(fault.Remove()).To(Succeed())

			fault = Must(o.InjectDiskLatency(walSyncs, time.Hour))
			o.expectDeltas(ctx, "a cancelled proposal", expectations{failedProposals: atLeast(1)}, func() {
				putCtx, cancel := context.WithCancel(ctx)
				defer cancel()
				go func() {
					// The put is repeated if it times out before a scrape.
					for putCtx.Err() == nil && framework.Unanswered(GetError(pb.NewKVClient(o.Conn()).Put(putCtx, &pb.PutRequest{Key: metricsKey}))) {
					}
				}()
				Expect(fault.AwaitEffect(ctx)).To(Succeed())
				o.expectValues(ctx, "a proposal that waits for the disk", expectations{pendingProposalsGauge: exactly(1)})
			})
			o.expectValues(ctx, "no pending proposal", expectations{pendingProposalsGauge: exactly(0)})
			Expect(fault.Remove()).To(Succeed())
		})
	})
}

// checkWALBytes compares the change of the metric of WAL bytes with growth, the number of bytes added to the WAL.
func checkWALBytes(before, after scrape, growth float64) error {
	// etcd buffers a record of the commit index until the next sync.
	const bufferedBytes = 192
	check := func(expected float64) error {
		return checkSeries(before, after, expectations{"etcd_disk_wal_write_bytes_total": {expected - bufferedBytes, expected + bufferedBytes}})
	}
	if check(2*growth) == nil {
		return NewViolation(codeWALBytesCountedTwice, check(growth))
	}
	return check(growth)
}

// readWALContentSize returns the size of the records in the first WAL segment, which must be below 1 MiB.
func readWALContentSize(m *framework.Member) int {
	GinkgoHelper()
	file := Must(os.Open(Must(m.Files(framework.Log))[0]))
	defer file.Close()
	return len(bytes.TrimRight(Must(io.ReadAll(io.LimitReader(file, 1<<20))), "\x00"))
}

// awaitConstantSeries waits until the value of selector has not changed for duration.
func awaitConstantSeries(ctx context.Context, o observer, selector string, duration time.Duration) {
	GinkgoHelper()
	value, changeTime := -1.0, time.Now()
	Expect(o.cluster.Await(ctx, fmt.Sprintf("%s of %s to be constant for %s", selector, o.Member, duration), func(ctx context.Context) error {
		actual, err := o.readScrape(ctx)
		if err != nil {
			return err
		}
		if latest := actual.sumSeries(selector); latest != value {
			value, changeTime = latest, time.Now()
		}
		if time.Since(changeTime) < duration {
			return fmt.Errorf("it changed to %v", value)
		}
		return nil
	})).To(Succeed())
}
