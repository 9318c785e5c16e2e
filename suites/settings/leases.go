package settings

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const leaseTTL = time.Hour

// leaseFixture is a cluster with two leases that nobody renews.
type leaseFixture struct {
	*server
	leases [2]clientv3.LeaseID
	// grantTime is before the grants.
	grantTime time.Time
}

func registerLeaseSpecs() {
	Describe("A lease", func() {
		It("keeps its checkpointed time across a leader change and a restart, until it is renewed", ID("settings.leases.checkpoints"), ReleaseOnly, WithTimeout(3*backgroundJobInterval), func(ctx SpecContext) {
			checkpoints := settings.Values{"feature-gates": "LeaseCheckpoint=true"}
			persistedCheckpoints := settings.Values{"feature-gates": "LeaseCheckpoint=true,LeaseCheckpointPersist=true"}
			env.RequireSettings(persistedCheckpoints)
			// The three clusters share the wait for the first checkpoint.
			control := startLeaseFixture(ctx, fromFlags, 1, nil)
			persisted := startLeaseFixture(ctx, fromFile, 1, persistedCheckpoints)
			replicated := startLeaseFixture(ctx, fromFlags, 2, checkpoints)
			for _, f := range []leaseFixture{persisted, replicated} {
				f.waitForBackgroundJob(ctx, "a checkpoint of both leases", func() bool { return f.countCheckpointedLeases() == len(f.leases) })
				f.put(ctx, "marker", "") // It is applied after the checkpoints.
				RetryIdempotentCall(ctx, f.cluster, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
					return f.Client().KeepAliveOnce(ctx, f.leases[1])
				})
			}

			By("moving the leadership")
			changeTime := time.Now()
			_, followers := WaitForLeaderAndFollowers(ctx, replicated.cluster)
			Expect(replicated.cluster.MoveLeader(ctx, followers[0])).To(Succeed())
			replicated.expectCheckpointedTTL(ctx, replicated.leases[0])
			replicated.expectFullTTL(ctx, replicated.leases[1], changeTime)

			restarted := []leaseFixture{persisted}
			if replicated.Version().Has(fixtures.PersistedLeaseCheckpoints) {
				restarted = append(restarted, replicated)
			}
			for _, f := range restarted {
				restartTime := f.restartAll(ctx)
				f.expectCheckpointedTTL(ctx, f.leases[0])
				f.expectFullTTL(ctx, f.leases[1], restartTime)
			}
			control.expectFullTTL(ctx, control.leases[0], control.restartAll(ctx))
		})
	})
}

func startLeaseFixture(ctx context.Context, src source, memberCount int, values settings.Values) leaseFixture {
	GinkgoHelper()
	defaults := omitSettings("experimental-enable-lease-checkpoint", "experimental-enable-lease-checkpoint-persist", retentionSetting)
	servers := newServers(ctx, src, withRareElections(memberCount, defaults))
	for _, s := range servers {
		s.configure(values)
	}
	f := leaseFixture{server: servers[0]}
	Expect(f.cluster.StartAll(ctx)).To(Succeed())
	f.grantTime = time.Now()
	for index := range f.leases {
		f.leases[index] = Must(f.Client().Grant(ctx, int64(leaseTTL.Seconds()))).ID
	}
	return f
}

// countCheckpointedLeases returns the number of leases that have a checkpoint in the member's WAL.
func (f leaseFixture) countCheckpointedLeases() int {
	GinkgoHelper()
	leases := map[int64]bool{}
	for _, entry := range f.readWALEntries() {
		if request := new(pb.InternalRaftRequest); proto.Unmarshal(entry.GetData(), request) == nil {
			for _, checkpoint := range request.GetLeaseCheckpoint().GetCheckpoints() {
				leases[checkpoint.ID] = true
			}
		}
	}
	return len(leases)
}

// restartAll stops all members gracefully and starts them. It returns the time between the two.
func (f leaseFixture) restartAll(ctx context.Context) time.Time {
	GinkgoHelper()
	By("restarting the cluster of " + f.String())
	for _, m := range f.cluster.Members() {
		StopGracefully(ctx, m)
	}
	restartTime := time.Now()
	Expect(f.cluster.StartAll(ctx)).To(Succeed())
	return restartTime
}

func (f leaseFixture) getRemainingTTL(ctx context.Context, lease clientv3.LeaseID) time.Duration {
	GinkgoHelper()
	response := RetryIdempotentCall(ctx, f.cluster, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return f.Client().TimeToLive(ctx, lease)
	})
	Expect(response.GrantedTTL).To(BeEquivalentTo(leaseTTL.Seconds()), "the granted TTL of a lease on %s", f)
	return time.Duration(response.TTL) * time.Second
}

// expectCheckpointedTTL checks that the lease has lost the time up to its checkpoint, and no more than its age. A new
// leader adds an election timeout, and etcd rounds to seconds.
func (f leaseFixture) expectCheckpointedTTL(ctx context.Context, lease clientv3.LeaseID) {
	GinkgoHelper()
	remaining := f.getRemainingTTL(ctx, lease)
	Expect(remaining).To(BeNumerically("<=", leaseTTL-backgroundJobInterval+f.cluster.Config().ElectionTimeout()+time.Second), "the remaining TTL of a checkpointed lease on %s", f)
	Expect(remaining).To(BeNumerically(">=", leaseTTL-time.Since(f.grantTime)-time.Second), "the remaining TTL of a checkpointed lease on %s", f)
}

// expectFullTTL checks that the lease got its whole TTL again at or after resetTime.
func (f leaseFixture) expectFullTTL(ctx context.Context, lease clientv3.LeaseID, resetTime time.Time) {
	GinkgoHelper()
	remaining := f.getRemainingTTL(ctx, lease)
	Expect(remaining).To(BeNumerically(">=", leaseTTL-time.Since(resetTime)-time.Second), "the remaining TTL of a lease without a checkpoint on %s", f)
}
