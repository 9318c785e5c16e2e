package chaos

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// maxApplyBacklog is the number of committed and unapplied entries above which a member rejects proposals.
const maxApplyBacklog = 5000

// registerStalledApplySpecs registers specs in which a stalled defragmentation blocks the apply loop, while raft
// continues to commit entries.
func registerStalledApplySpecs() {
	Describe("A member that cannot apply entries", Injects(framework.FaultSlowDisk), ReleaseOnly, func() {
		DescribeTable("limits its backlog",
			func(ctx SpecContext, hasPriority bool) {
				config := framework.Config{DiskFaults: true, Settings: settings.Values{"max-concurrent-streams": framework.Omit}}
				if hasPriority {
					env.SkipUnlessSupported(fixtures.PriorityRequests)
					config.Settings["feature-gates"] = "PriorityRequest=true"
				}
				c := env.StartCluster(ctx, calls.WithStableLeader(WithMinimumLimits(config)))
				m := c.Member(0)
				Expect(c.AwaitStorageVersion(ctx, m.Version().MajorMinor())).To(Succeed())
				revision := Must(putProbeKey(ctx, m)).Header.Revision
				revoke := func(ctx context.Context, m *framework.Member) error {
					return GetError(pb.NewLeaseClient(m.Conn()).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 1}))
				}

				finishDefragmentation := stallDefragmentation(ctx, m)
				commitProposals(ctx, m, deleteProbeKey, maxApplyBacklog+1)
				Expect(deleteProbeKey(ctx, m)).To(FailWith(rpctypes.ErrTooManyRequests), "a delete after %d unapplied entries", maxApplyBacklog+1)
				if hasPriority {
					commitProposals(ctx, m, revoke, maxApplyBacklog)
				}
				Expect(revoke(ctx, m)).To(FailWith(rpctypes.ErrTooManyRequests), "a lease revocation above the limit")

				Expect(finishDefragmentation()).To(Succeed())
				read := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.RangeResponse, error) { return getProbeKey(ctx, m) })
				Expect(read.Header.Revision).To(Equal(revision+1), "the revision after the backlog was applied")
				Expect(deleteProbeKey(ctx, m)).To(Succeed(), "a delete after the backlog was applied")
			},
			Entry("to 5000 entries", ID("chaos.backlog.limit"), false),
			Entry("to twice as many for lease revocations under the gate PriorityRequest", ID("chaos.backlog.priority"), true),
		)

		It("reports ill health although it has a leader", ID("chaos.backlog.health"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{DiskFaults: true})
			m := c.Member(0)
			Expect(c.AwaitStorageVersion(ctx, m.Version().MajorMinor())).To(Succeed())
			finishDefragmentation := stallDefragmentation(ctx, m)
			commitProposals(ctx, m, deleteProbeKey, 2)
			Expect(m.Get(ctx, "/health")).To(And(HaveField("Status", http.StatusServiceUnavailable), HaveField("Body", MatchRegexp(`"health":"false","reason":"[^"]`))))
			Expect(finishDefragmentation()).To(Succeed())
			Eventually(ctx, m.Get).WithArguments("/health").Should(HaveField("Status", http.StatusOK), "/health after the backlog was applied")
		})

		DescribeTable("names the probable cause when a write times out", Injects(framework.FaultCut),
			func(ctx SpecContext, disturb func(context.Context, *framework.Cluster, *framework.Member, *framework.Member), expectedErrors [2]error) {
				c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 2, Faults: true, DiskFaults: true}))
				leader, followers := WaitForLeaderAndFollowers(ctx, c)
				members := [2]*framework.Member{leader, followers[0]}
				Expect(c.AwaitStorageVersion(ctx, leader.Version().MajorMinor())).To(Succeed())
				var finishFuncs []func() error
				for _, m := range members {
					finishFuncs = append(finishFuncs, stallDefragmentation(ctx, m))
				}

				startTime := time.Now()
				var results [2]error
				var writers sync.WaitGroup
				for index, m := range members {
					writers.Go(func() { results[index] = deleteProbeKey(ctx, m) })
					awaitMetric(ctx, m, "etcd_server_proposals_pending", 1)
				}
				disturb(ctx, c, members[0], members[1])
				// etcd attributes a timeout to an election only if that ends within two election timeouts of the request.
				if elapsed := time.Since(startTime); elapsed > 2*c.Config().ElectionTimeout() {
					env.AbortAsInconclusive(fmt.Sprintf("the fault took effect only %s after the writes", elapsed))
				}
				writers.Wait()
				for index, role := range []string{"leader", "follower"} {
					Expect(results[index]).To(FailWith(expectedErrors[index]), "a write through the initial %s", role)
					Expect(finishFuncs[index]()).To(Succeed())
				}
			},
			Entry("with no other fault", ID("chaos.timeout.plain"),
				func(context.Context, *framework.Cluster, *framework.Member, *framework.Member) {}, [2]error{rpctypes.ErrTimeout, rpctypes.ErrTimeout}),
			Entry("after an election", ID("chaos.timeout.election"),
				transferLeadership, [2]error{rpctypes.ErrTimeout, rpctypes.ErrTimeoutDueToLeaderFail}),
			Entry("after a lost connection", ID("chaos.timeout.lost-connection"),
				resetConnections, [2]error{rpctypes.ErrTimeoutDueToConnectionLost, rpctypes.ErrTimeoutDueToConnectionLost}),
		)
	})
}

// deleteProbeKey is a write without a quota check, which on etcd 3.5 would wait for the defragmentation.
func deleteProbeKey(ctx context.Context, m *framework.Member) error {
	return GetError(pb.NewKVClient(m.Conn()).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: probeKey}))
}

// commitProposals makes count calls that m must accept, and cancels them once their entries are committed.
func commitProposals(ctx context.Context, m *framework.Member, call func(context.Context, *framework.Member) error, count int) {
	GinkgoHelper()
	const maxBatchSize, commitIndexMetric = 1000, "etcd_server_proposals_committed_total"
	By(fmt.Sprintf("committing %d entries that %s cannot apply", count, m))
	commitIndex := Must(m.Metrics(ctx)).Sum(commitIndexMetric)
	for count > 0 {
		// The last call is made alone, so that m checks its limit against all earlier entries.
		batchSize := max(1, min(count-1, maxBatchSize))
		count -= batchSize
		batchCtx, cancel := context.WithCancel(ctx)
		var callers sync.WaitGroup
		for range batchSize {
			commitIndex++
			callers.Go(func() { _ = call(batchCtx, m) })
		}
		awaitMetric(ctx, m, commitIndexMetric, commitIndex)
		cancel()
		callers.Wait()
	}
}

func awaitMetric(ctx context.Context, m *framework.Member, family string, expected float64) {
	GinkgoHelper()
	Eventually(ctx, func(ctx context.Context) (float64, error) {
		metrics, err := m.Metrics(ctx)
		return metrics.Sum(family), err
	}).WithPolling(heartbeatInterval).Should(Equal(expected), "%s of %s", family, m)
}

// transferLeadership is Cluster.MoveLeader without the Status calls, which a defragmentation blocks.
func transferLeadership(ctx context.Context, _ *framework.Cluster, leader, follower *framework.Member) {
	GinkgoHelper()
	Must(pb.NewMaintenanceClient(leader.Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: follower.ID()}))
}

// resetConnections closes the connections between two members, until each has counted a disconnection.
func resetConnections(ctx context.Context, c *framework.Cluster, a, b *framework.Member) {
	GinkgoHelper()
	countDisconnections := func(m *framework.Member) float64 {
		return Must(m.Metrics(ctx)).Sum("etcd_network_disconnected_peers_total")
	}
	initialCountA, initialCountB := countDisconnections(a), countDisconnections(b)
	Eventually(ctx, func() bool {
		Expect(c.Cut(ctx, a, b)).To(Succeed())
		Expect(c.Heal(ctx)).To(Succeed())
		return countDisconnections(a) > initialCountA && countDisconnections(b) > initialCountB
	}).Should(BeTrue(), "whether %s and %s have both counted a disconnection", a, b)
}
