package data

import (
	"context"
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerLocksSpecs() {
	Describe("A lock", func() {
		It("has one holder at a time", ID("data.lock.exclusive"), ClientSide, func(ctx SpecContext) {
			const clients, iterations = 4, 5
			store, kv := connectStore(ctx)
			putKey(ctx, kv, "turns", "")
			group, groupCtx := errgroup.WithContext(ctx)
			for range clients {
				session := Must(concurrency.NewSession(store.Client, concurrency.WithLease(grantLease(ctx, store.Client, longTTL)), concurrency.WithContext(ctx)))
				mutex := concurrency.NewMutex(session, store.Prefix+"lock")
				group.Go(func() error {
					for range iterations {
						if err := mutex.Lock(groupCtx); err != nil {
							return err
						}
						if err := errors.Join(appendMarker(groupCtx, kv), mutex.Unlock(groupCtx)); err != nil {
							return err
						}
					}
					return nil
				})
			}
			Expect(group.Wait()).To(Succeed())
			Expect(getExistingKey(ctx, kv, "turns").Value).To(HaveLen(clients*iterations), "each holder added one mark, so a missing one shows two holders at once")
		})

		It("passes to waiters in order, on release or when the holder's lease ends", ID("data.lock.service"), Disposable, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			locks, name := v3lockpb.NewLockClient(store.Dial()), store.Prefix+"lock"
			lock := func(ctx context.Context, lease clientv3.LeaseID) (*v3lockpb.LockResponse, error) {
				return locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte(name), Lease: int64(lease)})
			}
			first := Must(lock(ctx, grantLease(ctx, store.Client, longTTL)))
			second, cancelled, third := calls.Enqueue(ctx, store.Client, name, lock), calls.Enqueue(ctx, store.Client, name, lock), calls.Enqueue(ctx, store.Client, name, lock)
			cancelled.Cancel()
			Eventually(ctx, calls.GetQueueLength).WithArguments(store.Client, name).Should(Equal(3), "a waiter that gives up must leave the queue")
			Expect(second.Result).NotTo(Receive(), "the second client must wait while the first holds the lock")

			Must(locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: first.Key}))
			held := Must(second.AwaitResult(ctx, "the second client must get the lock once it is released"))
			Expect(getExistingKey(ctx, store.Client, string(held.Key)).Lease).To(BeEquivalentTo(second.Lease), "the lease of the holder's key")
			Expect(third.Result).NotTo(Receive(), "the third client must wait while the second holds the lock")

			Must(store.Client.Revoke(ctx, second.Lease))
			Must(third.AwaitResult(ctx, "the third client must get the lock once the holder's lease has ended"))
		})
	})

	Describe("A call for a lock or an election", func() {
		It("without a lease gets one of its own", ID("data.lock.implicit-lease"), func(ctx SpecContext) {
			m := startCluster(ctx, framework.Config{}).Member(0)
			lock := Must(v3lockpb.NewLockClient(m.Conn()).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock")}))
			leader := Must(v3electionpb.NewElectionClient(m.Conn()).Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte("election")})).Leader
			Expect(getExistingKey(ctx, m.Client(), string(leader.Key)).Lease).To(Equal(leader.Lease), "the lease of the leader's key")
			for _, key := range []string{string(lock.Key), string(leader.Key)} {
				lease := clientv3.LeaseID(getExistingKey(ctx, m.Client(), key).Lease)
				Expect(listAttachedKeys(ctx, m.Client(), lease)).To(ConsistOf(key), "the keys of lease %x", lease)
			}
		})

		It("does not renew its lease while it waits", ID("data.lock.waiter-lease-expires"), func(ctx SpecContext) {
			m := startCluster(ctx, framework.Config{}).Member(0)
			acquirers := map[string]func(clientv3.LeaseID) error{
				"lock": func(lease clientv3.LeaseID) error {
					return GetError(v3lockpb.NewLockClient(m.Conn()).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock"), Lease: int64(lease)}))
				},
				"election": func(lease clientv3.LeaseID) error {
					return GetError(v3electionpb.NewElectionClient(m.Conn()).Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte("election"), Lease: int64(lease)}))
				},
			}
			for name, acquire := range acquirers {
				Expect(acquire(grantLease(ctx, m.Client(), longTTL))).To(Succeed(), "acquiring the %s", name)
			}
			waiter := putWithShortLease(ctx, m.Client(), "k")
			for _, acquire := range acquirers {
				// The call returns only when the spec ends.
				go func() { _ = acquire(waiter.id) }()
			}
			revision := waiter.expectExpiry(ctx, m.Client())
			for name := range acquirers {
				if Must(m.Client().Get(ctx, name+"/", clientv3.WithPrefix(), clientv3.WithRev(revision-1))).Count != 2 {
					env.AbortAsInconclusive("the lease expired before its client waited for the " + name)
				}
				Expect(calls.GetQueueLength(ctx, m.Client(), name)).To(Equal(1), "the length of the queue of the %s", name)
			}
		})
	})

	Describe("An election", func() {
		It("has one leader, who alone can proclaim, until it resigns", ID("data.election.service"), Disposable, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			elections, name := v3electionpb.NewElectionClient(store.Dial()), store.Prefix+"election"
			campaign := func(ctx context.Context, lease clientv3.LeaseID) (*v3electionpb.CampaignResponse, error) {
				return elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte(name), Lease: int64(lease), Value: []byte("elected")})
			}
			proclaim := func(leader *v3electionpb.LeaderKey, value string) error {
				return GetError(elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: leader, Value: []byte(value)}))
			}
			leaderRequest := &v3electionpb.LeaderRequest{Name: []byte(name)}
			first := Must(campaign(ctx, grantLease(ctx, store.Client, longTTL))).Leader
			observer := Must(elections.Observe(ctx, leaderRequest))
			expectLeader := func(leader *v3electionpb.LeaderKey, value string) {
				GinkgoHelper()
				actual := []*mvccpb.KeyValue{Must(elections.Leader(ctx, leaderRequest)).Kv, Must(observer.Recv()).Kv}
				Expect(formatPairs(actual)).To(HaveEach(string(leader.Key)+"="+value), "the leader, as asked for and as observed")
			}
			expectLeader(first, "elected")
			challenger := calls.Enqueue(ctx, store.Client, name, campaign)
			Expect(proclaim(first, "news")).To(Succeed())
			expectLeader(first, "news")
			Expect(challenger.Result).NotTo(Receive(), "a rival must wait while the leader stands")

			Must(elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: first}))
			second := Must(challenger.AwaitResult(ctx, "the rival must win once the leader resigns")).Leader
			Expect(proclaim(first, "late")).To(FailWith(concurrency.ErrElectionNotLeader))
			expectLeader(second, "elected")
			Must(store.Client.Revoke(ctx, challenger.Lease))
			Expect(GetError(elections.Leader(ctx, leaderRequest))).To(FailWith(concurrency.ErrElectionNoLeader))
		})
	})
}

// appendMarker reads and then writes without a comparison, so only the lock prevents a lost update.
func appendMarker(ctx context.Context, kv clientv3.KV) error {
	read, err := kv.Get(ctx, "turns")
	if err != nil || len(read.Kvs) == 0 {
		return err
	}
	return GetError(kv.Put(ctx, "turns", string(read.Kvs[0].Value)+"x"))
}
