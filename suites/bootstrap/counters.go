package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// deltas holds the expected change of each selector of sumSeries.
type deltas map[string]float64

const (
	putCounter      = "etcd_mvcc_put_total"
	deleteCounter   = "etcd_mvcc_delete_total"
	keyGauge        = "etcd_debugging_mvcc_keys_total"
	revokedCounter  = "etcd_debugging_lease_revoked_total"
	expiredCounter  = "etcd_debugging_server_lease_expired_total"
	handledSelector = "grpc_server_handled_total grpc_method="
)

func registerCounterSpecs() {
	Describe("A member's metrics count exactly", func() {
		It("its reads, writes, compactions and traffic", ID("bootstrap.counters.keys"), func(ctx SpecContext) {
			c, m := startCountingMember(ctx)
			kv, client := pb.NewKVClient(m.Conn()), m.Client()
			request := &pb.PutRequest{Key: []byte("a"), Value: []byte(strings.Repeat("x", 99))}
			putDeltas := deltas{
				putCounter: 1, keyGauge: 1, deleteCounter: 0, "etcd_mvcc_txn_total": 0, "etcd_debugging_mvcc_total_put_size_in_bytes": 100,
				"etcd_debugging_mvcc_current_revision": 1, handledSelector + "Put grpc_code=OK": 1, "grpc_server_started_total grpc_method=Put": 1,
				"etcd_network_client_grpc_received_bytes_total": float64(proto.Size(request)), "etcd_server_client_requests_total type=unary": 1,
			}
			expectDeltas(ctx, c, m, "a put", putDeltas, func() error {
				response, err := kv.Put(ctx, request)
				putDeltas["etcd_network_client_grpc_sent_bytes_total"] = float64(proto.Size(response))
				return err
			})
			expectDeltas(ctx, c, m, "an overwrite", deltas{putCounter: 1, keyGauge: 0}, func() error { return GetError(kv.Put(ctx, request)) })
			expectDeltas(ctx, c, m, "a read", deltas{"etcd_mvcc_range_total": 1, putCounter: 0, "etcd_mvcc_txn_total": 0}, func() error { return GetError(client.Get(ctx, "a")) })
			expectDeltas(ctx, c, m, "a transaction", deltas{"etcd_mvcc_txn_total": 1, putCounter: 2, deleteCounter: 1, keyGauge: 1}, func() error {
				return GetError(client.Txn(ctx).Then(clientv3.OpPut("b", ""), clientv3.OpPut("c", ""), clientv3.OpDelete("a")).Commit())
			})
			expectDeltas(ctx, c, m, "a put of a deleted key", deltas{keyGauge: 1}, func() error { return GetError(kv.Put(ctx, request)) })
			expectDeltas(ctx, c, m, "a delete of two keys", deltas{deleteCounter: 1, keyGauge: -2}, func() error {
				return GetError(client.Delete(ctx, "b", clientv3.WithFromKey()))
			})
			expectDeltas(ctx, c, m, "a refused put", deltas{putCounter: 0, handledSelector + "Put grpc_code=NotFound": 1, "etcd_server_proposals_failed_total": 0}, func() error {
				Expect(GetError(client.Put(ctx, "a", "", clientv3.WithLease(1)))).To(FailWith(rpctypes.ErrLeaseNotFound))
				return nil
			})
			revision := Must(client.Put(ctx, "z", "")).Header.Revision
			// The history has 9 records, of which the newest of "a" and "z" remain.
			expectDeltas(ctx, c, m, "a compaction", deltas{
				"etcd_debugging_mvcc_db_compaction_keys_total": 7, "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds": 1, keyGauge: 0,
			}, func() error { return GetError(client.Compact(ctx, revision, clientv3.WithCompactPhysical())) })
		})

		It("its leases and watches", ID("bootstrap.counters.leases-and-watches"), func(ctx SpecContext) {
			c, m := startCountingMember(ctx)
			client := m.Client()
			var lease clientv3.LeaseID
			expectDeltas(ctx, c, m, "a grant", deltas{"etcd_debugging_lease_granted_total": 1, "etcd_debugging_lease_ttl_total": 1, revokedCounter: 0}, func() error {
				lease = grantLeaseWithKey(ctx, c, "leased", time.Hour)
				return nil
			})
			expectDeltas(ctx, c, m, "a renewal", deltas{"etcd_debugging_lease_renewed_total": 1, "etcd_server_client_requests_total type=stream": 1}, func() error {
				return GetError(client.KeepAliveOnce(ctx, lease))
			})
			expectDeltas(ctx, c, m, "a revocation", deltas{revokedCounter: 1, expiredCounter: 0, keyGauge: -1}, func() error { return GetError(client.Revoke(ctx, lease)) })
			expectDeltas(ctx, c, m, "an expiry", deltas{revokedCounter: 1, expiredCounter: 1}, func() error { return GetError(client.Grant(ctx, 1)) })

			const watchers, streams = "etcd_debugging_mvcc_watcher_total", "etcd_debugging_mvcc_watch_stream_total"
			streamCtx, closeStream := context.WithCancel(ctx)
			defer closeStream()
			var stream calls.WatchStream
			expectDeltas(ctx, c, m, "three watches on a stream", deltas{watchers: 3, streams: 1}, func() (err error) {
				stream = Must(calls.NewClient(c, m).OpenWatchStream(streamCtx))
				for id := range int64(3) {
					err = errors.Join(err, stream.CreateWatch(&pb.WatchCreateRequest{Key: []byte("key"), WatchId: id + 1}))
				}
				return err
			})
			expectDeltas(ctx, c, m, "an event", deltas{"etcd_debugging_mvcc_events_total": 3, "etcd_debugging_mvcc_pending_events_total": 0}, func() error {
				return GetError(client.Put(ctx, "key", ""))
			})
			expectDeltas(ctx, c, m, "a cancellation", deltas{watchers: -1, streams: 0}, func() error {
				stream.RequestCancellation(1)
				return nil
			})
			expectDeltas(ctx, c, m, "the close of the stream", deltas{watchers: -2, streams: -1}, func() error {
				closeStream()
				return nil
			})
		})

		It("its maintenance, alarms and promotions", ID("bootstrap.counters.maintenance"), func(ctx SpecContext) {
			c, m := startCountingMember(ctx)
			maintenance := pb.NewMaintenanceClient(m.Conn())
			expectDeltas(ctx, c, m, "hashes", deltas{"etcd_mvcc_hash_duration_seconds": 1, "etcd_mvcc_hash_rev_duration_seconds": 1}, func() error {
				return errors.Join(GetError(maintenance.Hash(ctx, &pb.HashRequest{})), GetError(maintenance.HashKV(ctx, &pb.HashKVRequest{})))
			})
			expectDeltas(ctx, c, m, "a defragmentation", deltas{"etcd_disk_backend_defrag_duration_seconds": 1, "etcd_disk_defrag_inflight": 0}, func() error {
				return GetError(maintenance.Defragment(ctx, &pb.DefragmentRequest{}))
			})
			expectDeltas(ctx, c, m, "a snapshot", deltas{"etcd_disk_backend_snapshot_duration_seconds": 1}, func() error { return GetError(m.SaveSnapshot(ctx)) })
			expectDeltas(ctx, c, m, "a health check", deltas{"etcd_server_health_success": 1, "etcd_server_health_failures": 0}, func() error { return GetError(m.Get(ctx, "/health")) })

			for _, step := range []struct {
				action pb.AlarmRequest_AlarmAction
				count  int
			}{{pb.AlarmRequest_ACTIVATE, 1}, {pb.AlarmRequest_DEACTIVATE, 0}} {
				Must(maintenance.Alarm(ctx, &pb.AlarmRequest{Action: step.action, MemberID: m.ID(), Alarm: pb.AlarmType_NOSPACE}))
				Expect(Must(m.Status(ctx)).Errors).To(HaveLen(step.count), "the errors in the status after the request %s", step.action)
				if m.Version().Has(fixtures.AlarmGauge) {
					awaitMetrics(ctx, c, m, map[string]float64{"etcd_debugging_server_alarms alarm_type=NOSPACE": float64(step.count)})
				}
			}

			const successes, failures = "etcd_server_learner_promote_successes", "etcd_server_learner_promote_failures"
			expectDeltas(ctx, c, m, "a refused promotion", deltas{successes: 0, failures: 1}, func() error {
				Expect(GetError(m.Client().MemberPromote(ctx, m.ID()))).To(FailWith(rpctypes.ErrMemberNotLearner))
				return nil
			})
			learner := Must(c.AddLearner(ctx))
			expectDeltas(ctx, c, m, "a promotion", deltas{successes: 1}, func() error { return c.Promote(ctx, learner) })
			for _, member := range c.Members() {
				metrics := Must(member.Metrics(ctx))
				for _, family := range []string{"etcd_network_peer_sent_bytes_total", "etcd_network_peer_received_bytes_total"} {
					Expect(metrics.Sum(family)).To(BeNumerically(">", 0), "%s of %s", family, member)
				}
			}
			expectDeltas(ctx, c, learner, "a transfer of leadership", deltas{leaderChangesCounter: 1}, func() error { return c.MoveLeader(ctx, learner) })
		})
	})
}

// startCountingMember starts a member that has no election and no automatic compaction, and waits until it is idle.
func startCountingMember(ctx context.Context) (*framework.Cluster, *framework.Member) {
	GinkgoHelper()
	c := env.StartCluster(ctx, calls.WithRequiredSettings(calls.WithStableLeader(framework.Config{})))
	Expect(c.AwaitClusterVersion(ctx, env.BinaryUnderTest().Version.MajorMinor())).To(Succeed())
	return c, c.Member(0)
}

// expectDeltas calls operation, and waits until the metrics of m have changed by expected, which operation may add to.
func expectDeltas(ctx context.Context, c *framework.Cluster, m *framework.Member, description string, expected deltas, operation func() error) {
	GinkgoHelper()
	before := Must(m.Metrics(ctx))
	Expect(operation()).To(Succeed(), description)
	Expect(c.Await(ctx, fmt.Sprintf("the metrics of %s to count %s", m, description), func(ctx context.Context) error {
		after, err := m.Metrics(ctx)
		if err != nil {
			return err
		}
		for _, selector := range slices.Sorted(maps.Keys(expected)) {
			if actual := sumSeries(after, selector) - sumSeries(before, selector); actual != expected[selector] {
				err = errors.Join(err, fmt.Errorf("%s changed by %v, expected %v", selector, actual, expected[selector]))
			}
		}
		return err
	})).To(Succeed())
}
