package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

const (
	learnerGauge        = "etcd_server_is_learner"
	clusterVersionGauge = "etcd_cluster_version"
	roleQuota           = 123 << 20
)

func registerRoleSpecs() {
	Describe("The status, metrics and health of a member give its role and its data", func() {
		It("as it joins from the log, is promoted, leads and outlives its peer", ID("bootstrap.roles.by-log"), func(ctx SpecContext) {
			c := startRoleCluster(ctx, WithoutSnapshots(framework.Config{}))
			founder := c.Member(0)
			expectTrueReports(ctx, c, "alone")
			m := Must(c.AddLearner(ctx))
			expectTrueReports(ctx, c, "with a learner")
			restartMember(ctx, m)
			expectTrueReports(ctx, c, "after the learner replayed its log")
			Expect(c.Promote(ctx, m)).To(Succeed())
			expectTrueReports(ctx, c, "after the promotion")
			Expect(c.MoveLeader(ctx, m)).To(Succeed())
			expectTrueReports(ctx, c, "after leadership moved")
			Expect(c.Remove(ctx, founder)).To(Succeed())
			expectTrueReports(ctx, c, "after the founder was removed")
		})

		It("as it joins and restarts from raft snapshots", ID("bootstrap.roles.by-snapshot"), func(ctx SpecContext) {
			c := startRoleCluster(ctx, WithFrequentSnapshots(framework.Config{}))
			founder := c.Member(0)
			m := Must(c.Prepare())
			Expect(c.RegisterLearner(ctx, m)).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, m)).To(Succeed())
			expectTrueReports(ctx, c, "after a learner joined by snapshot", m)
			awaitMetrics(ctx, c, m, map[string]float64{"etcd_network_snapshot_receive_inflights_total": 0, "etcd_server_snapshot_apply_in_progress_total": 0})
			Expect(Must(m.Metrics(ctx)).Sum("etcd_network_snapshot_receive_success")).To(BeNumerically(">=", 1), "etcd_network_snapshot_receive_success of %s", m)
			Eventually(ctx, func() float64 { return Must(founder.Metrics(ctx)).Sum("etcd_network_snapshot_send_success") }).
				Should(BeNumerically(">=", 1), "etcd_network_snapshot_send_success of %s", founder)

			TakeRaftSnapshot(ctx, c, m, NewWriteStep(founder))
			restartMember(ctx, m)
			expectTrueReports(ctx, c, "after the learner restarted from a snapshot", m)
			Expect(c.Promote(ctx, m)).To(Succeed())
			TakeRaftSnapshot(ctx, c, m, NewWriteStep(founder))
			Expect(c.KillAll()).To(Succeed())
			Expect(c.StartAll(ctx)).To(Succeed())
			expectTrueReports(ctx, c, "after both voters restarted from snapshots")
		})

		It("while it has no quorum", ID("bootstrap.roles.without-quorum"), func(ctx SpecContext) {
			c := startRoleCluster(ctx, framework.Config{Members: 2})
			expectTrueReports(ctx, c, "with a quorum")
			m, followers := WaitForLeaderAndFollowers(ctx, c)
			lease := grantLeaseWithKey(ctx, c, "leased", time.Hour)
			keepAlive := Must(pb.NewLeaseClient(m.Conn()).LeaseKeepAlive(clientv3.WithRequireLeader(ctx)))
			Expect(keepAlive.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)})).To(Succeed())
			Must(keepAlive.Recv())

			Expect(followers[0].Kill()).To(Succeed())
			awaitNoLeader(ctx, c, m)
			Expect(Must(m.Status(ctx)).Errors).To(ConsistOf(rpctypes.ErrNoLeader.Error()), "the errors in the status of %s", m)
			awaitActivePeer(ctx, c, m, followers[0], 0)
			Expect(Must(m.Metrics(ctx)).Sum("etcd_network_disconnected_peers_total")).To(BeNumerically(">=", 1), "etcd_network_disconnected_peers_total of %s", m)
			ended := make(chan error, 1)
			go func() { ended <- GetError(keepAlive.Recv()) }()
			Eventually(ctx, ended).Should(Receive(FailWith(rpctypes.ErrNoLeader)), "the end of a keep-alive stream that requires a leader")

			Expect(c.StartAll(ctx)).To(Succeed())
			expectTrueReports(ctx, c, "after the quorum returned")
		})
	})
}

// startRoleCluster starts a cluster whose history has overwritten, deleted, recreated and compacted keys.
func startRoleCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	GinkgoHelper()
	config.Settings, _ = config.Settings.MergeOverrides(settings.Values{"quota-backend-bytes": strconv.Itoa(roleQuota)})
	c := env.StartCluster(ctx, calls.WithRequiredSettings(config))
	apply := func(op clientv3.Op) clientv3.OpResponse {
		return RetryIdempotentCall(ctx, c, func(ctx context.Context) (clientv3.OpResponse, error) { return c.Client().Do(ctx, op) })
	}
	writeRandomValues(ctx, c, c.Member(0), "a", "b", "c", "d", "e")
	apply(clientv3.OpDelete("a"))
	revision := apply(clientv3.OpPut("b", "new")).Put().Header.Revision
	Expect(RetryNonIdempotentCall(ctx, c, func(ctx context.Context) error {
		return GetError(c.Client().Compact(ctx, revision, clientv3.WithCompactPhysical()))
	}, rpctypes.ErrCompacted)).To(Succeed())
	apply(clientv3.OpDelete("c", clientv3.WithRange("e")))
	apply(clientv3.OpPut("c", "again"))
	return c
}

func restartMember(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	Expect(m.Kill()).To(Succeed())
	Expect(m.Start(ctx)).To(Succeed())
}

// expectTrueReports checks what each member reports. fromSnapshot lists the learners whose log does not hold their addition.
func expectTrueReports(ctx context.Context, c *framework.Cluster, phase string, fromSnapshot ...*framework.Member) {
	GinkgoHelper()
	By("checking the reports " + phase)
	Expect(c.AwaitClusterVersion(ctx, env.BinaryUnderTest().Version.MajorMinor())).To(Succeed())
	// etcd does not update its applied index when it applies a snapshot, so every member gets one more entry.
	writeRandomValues(ctx, c, Must(c.Leader(ctx)), "b")
	for _, m := range c.Members() {
		isLearner := !slices.Contains(c.Voters(), m)
		Expect(c.Await(ctx, fmt.Sprintf("true reports from %s %s", m, phase), func(ctx context.Context) error {
			return checkReports(ctx, c, m, isLearner)
		})).To(Succeed())
		metrics := Must(m.Metrics(ctx))
		roleErr := compareMetrics(m, metrics, map[string]float64{learnerGauge: formatGauge(isLearner)})
		versionErr := compareMetrics(m, metrics, map[string]float64{clusterVersionGauge + " cluster_version=" + m.Version().MajorMinor(): 1})
		if slices.Contains(fromSnapshot, m) {
			roleErr, versionErr = NewViolation(codeLearnerGauge, roleErr), NewViolation(codeClusterVersionGauge, versionErr)
		}
		env.RecordFinding(errors.Join(roleErr, versionErr))
		if !isLearner {
			Expect(grpc_health_v1.NewHealthClient(m.Conn()).Check(ctx, &grpc_health_v1.HealthCheckRequest{})).
				To(HaveField("Status", grpc_health_v1.HealthCheckResponse_SERVING), "the gRPC health of %s", m)
			awaitHTTPResponse(ctx, c, m, "/health", http.StatusOK, healthyBody)
		}
	}
}

func formatGauge(value bool) float64 {
	if value {
		return 1
	}
	return 0
}

// checkReports compares the status and the metrics of m with the leader's data and with the harness's member list.
func checkReports(ctx context.Context, c *framework.Cluster, m *framework.Member, isLearner bool) error {
	leader, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	keys, keysErr := leader.Client().Get(ctx, "", clientv3.WithPrefix(), clientv3.WithCountOnly())
	hash, hashErr := pb.NewMaintenanceClient(leader.Conn()).HashKV(ctx, &pb.HashKVRequest{})
	head, headErr := leader.Status(ctx)
	status, statusErr := m.Status(ctx)
	paths, pathErr := m.Files(framework.Database)
	if err := errors.Join(keysErr, hashErr, headErr, statusErr, pathErr); err != nil {
		return err
	}
	file, err := os.Stat(paths[0])
	if err != nil {
		return err
	}

	var errs []error
	compare := func(field string, actual, expected any) {
		if fmt.Sprint(actual) != fmt.Sprint(expected) {
			errs = append(errs, fmt.Errorf("%s in its status is %v, expected %v", field, actual, expected))
		}
	}
	compare("the member id", status.Header.MemberId, m.ID())
	compare("the cluster id", status.Header.ClusterId, keys.Header.ClusterId)
	compare("the revision", status.Header.Revision, keys.Header.Revision)
	compare("the term of the header", status.Header.RaftTerm, keys.Header.RaftTerm)
	compare("raftTerm", status.RaftTerm, keys.Header.RaftTerm)
	compare("leader", status.Leader, leader.ID())
	compare("raftIndex", status.RaftIndex, head.RaftAppliedIndex)
	compare("raftAppliedIndex", status.RaftAppliedIndex, head.RaftIndex)
	compare("isLearner", status.IsLearner, isLearner)
	compare("errors", status.Errors, []string{})
	if status.DbSizeInUse <= 0 || status.DbSizeInUse > status.DbSize || status.DbSize > file.Size() {
		errs = append(errs, fmt.Errorf("its status gives %d bytes in use of %d, for a database file of %d", status.DbSizeInUse, status.DbSize, file.Size()))
	}
	if m.Version().Has(fixtures.QuotaInStatus) {
		compare("dbSizeQuota", status.DbSizeQuota, roleQuota)
	}

	expected := map[string]float64{
		"etcd_server_has_leader":                  1,
		"etcd_server_is_leader":                   formatGauge(m == leader),
		"etcd_server_proposals_committed_total":   float64(head.RaftIndex),
		"etcd_server_proposals_applied_total":     float64(head.RaftIndex),
		"etcd_server_proposals_pending":           0,
		"etcd_server_quota_backend_bytes":         roleQuota,
		"etcd_debugging_mvcc_keys_total":          float64(keys.Count),
		"etcd_debugging_mvcc_current_revision":    float64(keys.Header.Revision),
		"etcd_debugging_mvcc_compact_revision":    float64(hash.CompactRevision),
		"etcd_mvcc_db_total_size_in_bytes":        float64(status.DbSize),
		"etcd_mvcc_db_total_size_in_use_in_bytes": float64(status.DbSizeInUse),
	}
	expected[fmt.Sprintf("etcd_server_id server_id=%x", m.ID())] = 1
	metrics, err := m.Metrics(ctx)
	if err != nil {
		return err
	}
	for _, peer := range c.Members() {
		// etcd counts a peer again when it replaces its connections, as after a snapshot, so any value above 0 is accepted.
		if selector := fmt.Sprintf("etcd_network_active_peers Remote=%x", peer.ID()); (sumSeries(metrics, selector) > 0) != (peer != m) {
			errs = append(errs, fmt.Errorf("%s, which is %s, has the value %v", selector, peer.Name, sumSeries(metrics, selector)))
		}
	}
	if m.Version().Has(fixtures.KnownPeersGauge) {
		expected[fmt.Sprintf("etcd_network_known_peers Local=%x", m.ID())] = float64(len(c.Members()))
	}
	return errors.Join(append(errs, compareMetrics(m, metrics, expected))...)
}
