package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// queueName is the name of the lock or the election.
const queueName = "name"

func registerElectionSpecs() {
	Describe("The lock service", func() {
		It("refuses a waiter whose lease has ended, and keeps the later ones waiting", ID("bootstrap.lock.waiter-lease-ends"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.LockLeaseCheck)
			s := startServices(ctx)
			holder := Must(s.acquireLock(ctx, s.grantLease(ctx, time.Hour)))
			lapsed, next := calls.Enqueue(ctx, s.client, queueName, s.acquireLock), calls.Enqueue(ctx, s.client, queueName, s.acquireLock)
			Must(s.client.Revoke(ctx, lapsed.Lease))
			released := Must(s.locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: holder.Key})).Header.Revision

			Expect(GetError(lapsed.AwaitResult(ctx, "the waiter without a lease must return"))).To(FailWith(concurrency.ErrSessionExpired), "the waiter whose lease has ended")
			held := Must(next.AwaitResult(ctx, "the next waiter must get the lock"))
			Expect(held.Header.Revision).To(BeNumerically(">=", released), "the revision at which the next waiter got the lock")
			Expect(GetError(s.acquireLock(ctx, lapsed.Lease))).To(FailWith(rpctypes.ErrLeaseNotFound), "a lock with a revoked lease")
			Expect(s.acquireLock(ctx, next.Lease)).To(HaveField("Key", held.Key), "a second lock with the holder's lease")
			Expect(calls.GetQueueLength(ctx, s.client, queueName)).To(Equal(1), "the length of the queue")
		})

		It("does not renew leases, so a lock passes on when its holder's lease expires", ID("bootstrap.lock.holder-lease-expires"), func(ctx SpecContext) {
			s := startServices(ctx)
			const ttl = 5 * time.Second
			holder, err := s.acquireLock(ctx, s.grantLease(ctx, ttl))
			if err != nil && strings.Contains(err.Error(), rpctypes.ErrLeaseNotFound.Error()) {
				env.AbortAsInconclusive("the lease expired before it was used")
			}
			Expect(err).To(Succeed())
			lease := s.grantLease(ctx, time.Hour)
			waitCtx, cancel := context.WithTimeout(ctx, ttl+s.cluster.Config().Patience())
			defer cancel()
			held, err := s.acquireLock(waitCtx, lease)
			Expect(err).To(Succeed(), "the waiter must get the lock once the holder's lease of %s has expired", ttl)
			Expect(Must(s.client.Get(ctx, string(holder.Key), clientv3.WithRev(held.Header.Revision))).Count).To(BeZero(), "the holder's key when the waiter got the lock")
		})
	})

	Describe("The election service", func() {
		It("does not elect a candidate whose lease has ended", ID("bootstrap.election.waiter-lease-ends"), func(ctx SpecContext) {
			s := startServices(ctx)
			first := Must(s.runCampaign(ctx, s.grantLease(ctx, time.Hour))).Leader
			lapsed, next := calls.Enqueue(ctx, s.client, queueName, s.runCampaign), calls.Enqueue(ctx, s.client, queueName, s.runCampaign)
			Must(s.client.Revoke(ctx, lapsed.Lease))
			s.expectLeader(ctx, first, formatCandidate(first.Lease))
			Must(s.elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: first}))

			second := Must(next.AwaitResult(ctx, "the next candidate must win")).Leader
			if won, err := lapsed.AwaitResult(ctx, "the candidate without a lease must return"); err == nil {
				env.RecordFinding(NewViolation(codeCampaignWithoutLease, errors.New("a candidate whose lease was revoked while it waited was told that it has won")))
				Expect(s.proclaimValue(ctx, won.Leader, "false")).To(FailWith(concurrency.ErrElectionNotLeader), "a proclamation by that candidate")
			}
			s.expectLeader(ctx, second, formatCandidate(second.Lease))
		})

		It("shows an observer each leader and value, from before the first campaign", ID("bootstrap.election.observed"), func(ctx SpecContext) {
			s := startServices(ctx)
			Expect(GetError(s.elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{}))).To(MatchError(ContainSubstring(`"leader" field`)), "a proclamation without a leader key")
			Expect(GetError(s.elections.Resign(ctx, &v3electionpb.ResignRequest{}))).To(MatchError(ContainSubstring(`"leader" field`)), "a resignation without a leader key")
			observerCtx, cancel := context.WithTimeout(ctx, 2*s.cluster.Config().Patience())
			defer cancel()
			observer := Must(s.elections.Observe(observerCtx, &v3electionpb.LeaderRequest{Name: []byte(queueName)}))
			awaitMetrics(ctx, s.cluster, s.cluster.Member(0), map[string]float64{"etcd_debugging_mvcc_watcher_total": 1})
			expectObserved := func(leader *v3electionpb.LeaderKey, value string) {
				GinkgoHelper()
				s.expectLeader(ctx, leader, value)
				Expect(Must(observer.Recv()).Kv).To(And(HaveField("Key", leader.Key), HaveField("Value", []byte(value))), "what the observer received")
			}

			lease := s.grantLease(ctx, time.Hour)
			first := Must(s.runCampaign(ctx, lease)).Leader
			Expect(first).To(And(HaveField("Name", []byte(queueName)), HaveField("Lease", int64(lease))), "the leader key")
			expectObserved(first, formatCandidate(first.Lease))
			cancelled, next := calls.Enqueue(ctx, s.client, queueName, s.runCampaign), calls.Enqueue(ctx, s.client, queueName, s.runCampaign)
			cancelled.Cancel()
			Eventually(ctx, calls.GetQueueLength).WithArguments(s.client, queueName).Should(Equal(2), "a cancelled candidate must leave the queue")

			By("resigning and proclaiming with the revision of another term")
			stale := &v3electionpb.LeaderKey{Name: first.Name, Key: first.Key, Lease: first.Lease, Rev: first.Rev + 1}
			Must(s.elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: stale}))
			Expect(s.proclaimValue(ctx, stale, "false")).To(FailWith(concurrency.ErrElectionNotLeader))
			Expect(s.proclaimValue(ctx, first, "proclaimed")).To(Succeed())
			expectObserved(first, "proclaimed")

			By("campaigning again as the leader, which replaces the value")
			Expect(Must(s.runCampaign(ctx, lease)).Leader.Rev).To(Equal(first.Rev), "the revision of the leader key")
			expectObserved(first, formatCandidate(first.Lease))

			By("revoking the leader's lease")
			Must(s.client.Revoke(ctx, lease))
			second := Must(next.AwaitResult(ctx, "the next candidate must win once the leader's lease has ended")).Leader
			expectObserved(second, formatCandidate(second.Lease))
			Expect(s.proclaimValue(ctx, first, "late")).To(FailWith(concurrency.ErrElectionNotLeader))
		})
	})
}

// services holds clients for the lock and election services of one member.
type services struct {
	cluster   *framework.Cluster
	client    *clientv3.Client
	locks     v3lockpb.LockClient
	elections v3electionpb.ElectionClient
}

func startServices(ctx context.Context) services {
	GinkgoHelper()
	c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{}))
	conn := c.Member(0).Conn()
	return services{c, c.Client(), v3lockpb.NewLockClient(conn), v3electionpb.NewElectionClient(conn)}
}

func (s services) grantLease(ctx context.Context, ttl time.Duration) clientv3.LeaseID {
	GinkgoHelper()
	return Must(s.client.Grant(ctx, int64(ttl.Seconds()))).ID
}

func (s services) acquireLock(ctx context.Context, lease clientv3.LeaseID) (*v3lockpb.LockResponse, error) {
	return s.locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte(queueName), Lease: int64(lease)})
}

// formatCandidate returns the value with which the candidate that has this lease campaigns.
func formatCandidate(lease int64) string { return fmt.Sprintf("candidate %x", lease) }

func (s services) runCampaign(ctx context.Context, lease clientv3.LeaseID) (*v3electionpb.CampaignResponse, error) {
	return s.elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte(queueName), Lease: int64(lease), Value: []byte(formatCandidate(int64(lease)))})
}

func (s services) proclaimValue(ctx context.Context, leader *v3electionpb.LeaderKey, value string) error {
	return GetError(s.elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: leader, Value: []byte(value)}))
}

func (s services) expectLeader(ctx context.Context, leader *v3electionpb.LeaderKey, value string) {
	GinkgoHelper()
	Expect(Must(s.elections.Leader(ctx, &v3electionpb.LeaderRequest{Name: []byte(queueName)})).Kv).To(And(
		HaveField("Key", leader.Key), HaveField("Value", []byte(value)), HaveField("Lease", leader.Lease), HaveField("CreateRevision", leader.Rev),
	), "the leader of the election")
}
