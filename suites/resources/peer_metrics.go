package resources

import (
	"context"
	"fmt"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	leaderChanges           = "etcd_server_leader_changes_seen_total"
	sentBytes               = "etcd_network_peer_sent_bytes_total"
	receivedBytes           = "etcd_network_peer_received_bytes_total"
	sendFailures            = "etcd_network_peer_sent_failures_total"
	snapshotSendFailures    = "etcd_network_snapshot_send_failures"
	snapshotReceiveFailures = "etcd_network_snapshot_receive_failures"
	snapshotSends           = "etcd_network_snapshot_send_success"
	snapshotReceipts        = "etcd_network_snapshot_receive_success"
)

// formatPeerLabel returns a label of a selector, whose value is the id of m.
func formatPeerLabel(label string, m *framework.Member) string {
	return fmt.Sprintf(" %s=%x", label, m.ID())
}

func registerPeerMetricSpecs() {
	Describe("A member's metrics show", func() {
		It("the traffic, latency, loss and removal of each peer", ID("resources.metrics.peers"), func(ctx SpecContext) {
			leader := startObserver(ctx, WithoutSnapshots(newStableConfig(nil)))
			c := leader.cluster
			learner := observer{Must(c.AddLearner(ctx)), c}
			to, from, remote := formatPeerLabel("To", learner.Member), formatPeerLabel("From", leader.Member), formatPeerLabel("Remote", learner.Member)
			knownPeers := "etcd_network_known_peers" + formatPeerLabel("Local", leader.Member)
			leader.expectValues(ctx, "a connected peer", expectations{
				"etcd_network_peer_round_trip_time_seconds_count" + to: atLeast(1), knownPeers + remote: exactly(1), knownPeers: exactly(2),
			})

			const putCount, valueBytes = 20, 32 << 10
			// Raft may send an entry again.
			payload, acknowledgements := interval{putCount * valueBytes, 3 * putCount * valueBytes}, interval{1, valueBytes}
			learner.expectDeltas(ctx, "replicated entries", expectations{receivedBytes + from: payload, sentBytes + formatPeerLabel("To", leader.Member): acknowledgements}, func() {
				leader.expectDeltas(ctx, "replicated entries", expectations{sentBytes + to: payload, receivedBytes + formatPeerLabel("From", learner.Member): acknowledgements}, func() {
					for range putCount {
						Must(pb.NewKVClient(leader.Conn()).Put(ctx, &pb.PutRequest{Key: metricsKey, Value: make([]byte, valueBytes)}))
					}
				})
			})

			leader.expectDeltas(ctx, "the loss of a peer", expectations{
				sendFailures + to: atLeast(3), "etcd_network_disconnected_peers_total" + remote: atLeast(1), knownPeers: exactly(0),
			}, func() { Expect(learner.Kill()).To(Succeed()) })
			removed := expectations{knownPeers + remote: exactly(0), knownPeers: exactly(1)}
			Expect(c.Remove(ctx, learner.Member)).To(Succeed())
			leader.expectValues(ctx, "the removal of a peer", removed)
			Expect(leader.Kill()).To(Succeed())
			Expect(leader.Start(ctx)).To(Succeed())
			leader.expectValues(ctx, "the removal of a peer before a restart", removed)
		})

		It("the raft snapshots that it saves, sends and receives", ID("resources.metrics.snapshots"), func(ctx SpecContext) {
			leader := startObserver(ctx, WithFrequentSnapshots(framework.Config{}))
			c := leader.cluster
			const keyCount, valueBytes = 8, 64 << 10
			Expect(WriteKeys(ctx, leader.Client(), "large/", keyCount, valueBytes)).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			learner := observer{Must(c.AddLearner(ctx)), c}
			Expect(AwaitSnapshot(ctx, c, learner.Member)).To(Succeed())
			to, from := formatPeerLabel("To", learner.Member), formatPeerLabel("From", leader.Member)
			leader.expectValues(ctx, "a sent snapshot", expectations{
				snapshotSends + to: atLeast(1), "etcd_network_snapshot_send_total_duration_seconds_count" + to: atLeast(1),
				sentBytes + to: atLeast(keyCount * valueBytes), snapshotSendGauge: exactly(0),
			})
			learner.expectValues(ctx, "a received snapshot", expectations{
				snapshotReceipts + from: atLeast(1), "etcd_network_snapshot_receive_total_duration_seconds_count" + from: atLeast(1),
				"etcd_snap_db_fsync_duration_seconds_count": atLeast(1), "etcd_snap_db_save_total_duration_seconds_count": atLeast(1),
				receivedBytes + from: atLeast(keyCount * valueBytes), snapshotReceiveGauge: exactly(0), snapshotApplyGauge: exactly(0),
			})
			if !leader.Version().Has(fixtures.RaftSnapshotsInWALOnly) {
				leader.expectValues(ctx, "a saved snapshot", expectations{
					"etcd_debugging_snap_save_marshalling_duration_seconds_count": atLeast(1), "etcd_debugging_snap_save_total_duration_seconds_count": atLeast(1),
					"etcd_snap_fsync_duration_seconds_count": atLeast(1),
				})
			}
		})

		It("a raft snapshot that fails, is in transit or is being applied", ID("resources.metrics.snapshot-stages"), ReleaseOnly,
			Injects(framework.FaultCut, framework.FaultSlowDisk), func(ctx SpecContext) {
				leader := startObserver(ctx, WithFrequentSnapshots(framework.Config{Faults: true, DiskFaults: true}))
				c := leader.cluster
				learner := observer{Must(c.AddLearner(ctx)), c}
				to, from := formatPeerLabel("To", learner.Member), formatPeerLabel("From", leader.Member)
				Expect(c.Isolate(ctx, learner.Member)).To(Succeed())
				Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())

				writeError := Must(learner.InjectDiskError(framework.DiskSelector{Operations: framework.DiskWrite, Files: framework.FileReceivedSnapshot}, syscall.EIO))
				Expect(c.Heal(ctx)).To(Succeed())
				learner.expectValues(ctx, "a snapshot that it could not save", expectations{snapshotReceiveFailures + from: atLeast(1), snapshotReceipts + from: exactly(0)})
				leader.expectValues(ctx, "a snapshot that its peer could not save", expectations{snapshotSendFailures + to: atLeast(1), snapshotSends + to: exactly(0)})

				snapshotDelay := Must(learner.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileReceivedSnapshot}, time.Hour))
				Expect(writeError.Remove()).To(Succeed())
				Expect(snapshotDelay.AwaitEffect(ctx)).To(Succeed())
				leader.expectValues(ctx, "a snapshot in transit", expectations{snapshotSendGauge + to: atLeast(1)})
				learner.expectValues(ctx, "a snapshot in transit", expectations{snapshotReceiveGauge + from: atLeast(1), snapshotApplyGauge: exactly(0)})

				// A member applies a snapshot only once it has recorded it in the WAL.
				walDelay := Must(learner.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileWAL}, time.Hour))
				Expect(snapshotDelay.Remove()).To(Succeed())
				Expect(walDelay.AwaitEffect(ctx)).To(Succeed())
				learner.expectValues(ctx, "a snapshot that is being applied", expectations{snapshotApplyGauge: exactly(1)})
				Expect(walDelay.Remove()).To(Succeed())
				learner.expectValues(ctx, "an applied snapshot", expectations{snapshotApplyGauge: exactly(0), snapshotReceiveGauge: exactly(0)})
				leader.expectValues(ctx, "a delivered snapshot", expectations{snapshotSendGauge: exactly(0), snapshotSends + to: atLeast(1)})
			})

		It("the proposals and reads that fail without a leader", ID("resources.metrics.without-leader"), func(ctx SpecContext) {
			o := startObserver(ctx, framework.Config{Members: 2, Settings: settings.Values{"heartbeat-interval": "100", "election-timeout": "1000"}})
			for _, m := range o.cluster.Members() {
				if m != o.Member {
					Expect(m.Kill()).To(Succeed())
				}
			}
			o.expectValues(ctx, "the loss of the quorum", expectations{"etcd_server_has_leader": exactly(0), "etcd_server_is_leader": exactly(0)})
			kv := pb.NewKVClient(o.Conn())
			readCtx, stopReads := context.WithCancel(ctx)
			defer stopReads()
			const failedReads = "etcd_server_read_indexes_failed_total"
			o.expectDeltas(ctx, "a put and a read that time out", expectations{
				failedProposals: exactly(1), pendingProposalsGauge: exactly(0), "etcd_server_slow_read_indexes_total": atLeast(1), leaderChanges: exactly(0),
				requestCount + " type=Put success=false": exactly(1), requestCount + " type=Range success=false": atLeast(1),
			}, func() {
				// The reads continue, so that one is waiting when a leader is elected.
				go func() {
					for readCtx.Err() == nil && framework.Unanswered(GetError(kv.Range(readCtx, &pb.RangeRequest{Key: metricsKey}))) {
					}
				}()
				Expect(GetError(kv.Put(ctx, &pb.PutRequest{Key: metricsKey}))).To(HaveOccurred(), "a put without a quorum")
			})
			o.expectDeltas(ctx, "an election during a read", expectations{failedReads: atLeast(1), leaderChanges: atLeast(1), "etcd_server_has_leader": exactly(1)}, func() {
				Expect(o.cluster.StartAll(ctx)).To(Succeed())
			})
		})
	})
}
