package data

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLeasesSpecs() {
	Describe("A lease", func() {
		It("that is revoked takes its keys with it in one revision, and is gone", ID("data.lease.revoke"), ClientSide, Smoke, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			lease := grantLease(ctx, store.Client, longTTL)
			putKey(ctx, kv, "a", "v", clientv3.WithLease(lease))
			putKey(ctx, kv, "b", "v", clientv3.WithLease(lease))
			written := putKey(ctx, kv, "free", "v")
			Must(store.Client.Revoke(ctx, lease))
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("free=v"))
			Expect(awaitDelete(ctx, store.Client, store.Prefix+"a", written)).
				To(Equal(awaitDelete(ctx, store.Client, store.Prefix+"b", written)), "the revisions at which the lease's two keys went")

			Expect(Must(store.Client.TimeToLive(ctx, lease)).TTL).To(BeEquivalentTo(-1), "the time to live of a revoked lease")
			Expect(GetError(store.Client.KeepAliveOnce(ctx, lease))).To(FailWith(rpctypes.ErrLeaseNotFound))
			Expect(GetError(store.Client.Revoke(ctx, lease))).To(FailWith(rpctypes.ErrLeaseNotFound))
			Expect(GetError(kv.Put(ctx, "a", "v", clientv3.WithLease(lease)))).To(FailWith(rpctypes.ErrLeaseNotFound))
		})

		It("holds just the keys whose last put named it", ID("data.lease.attachment"), ClientSide, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			first, second := grantLease(ctx, store.Client, longTTL), grantLease(ctx, store.Client, longTTL)
			for _, key := range []string{"kept", "moved", "freed", "remade"} {
				putKey(ctx, kv, key, "1", clientv3.WithLease(first))
			}
			putKey(ctx, kv, "moved", "2", clientv3.WithLease(second))
			putKey(ctx, kv, "freed", "2")
			Must(kv.Delete(ctx, "remade"))
			putKey(ctx, kv, "remade", "2")
			Expect(listAttachedKeys(ctx, store.Client, first)).To(ConsistOf(store.Prefix + "kept"))
			Expect(listAttachedKeys(ctx, store.Client, second)).To(ConsistOf(store.Prefix + "moved"))
			Must(store.Client.Revoke(ctx, first))
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("freed=2", "moved=2", "remade=2"), "after the first lease was revoked")

			By("detaching a key, and attaching it to the same lease again")
			putKey(ctx, kv, "moved", "3")
			putKey(ctx, kv, "moved", "4", clientv3.WithLease(second))
			Expect(listAttachedKeys(ctx, store.Client, second)).To(ConsistOf(store.Prefix + "moved"))
		})

		It("expires with its keys, and not before its time", ID("data.lease.expiry"), ClientSide, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			putKey(ctx, kv, "other", "v", clientv3.WithLease(grantLease(ctx, store.Client, longTTL)))
			shortLived := putWithShortLease(ctx, store.Client, store.Prefix+"k")
			shortLived.expectExpiry(ctx, store.Client)
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("other=v"))
			Expect(GetError(store.Client.KeepAliveOnce(ctx, shortLived.id))).To(FailWith(rpctypes.ErrLeaseNotFound))
		})

		It("lives its whole time again from each renewal", ID("data.lease.renewal"), ClientSide, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			putWithShortLease(ctx, store.Client, store.Prefix+"k").renewLease(ctx, store.Client).expectExpiry(ctx, store.Client)
		})

		It("is renewed through a follower, and expires on every member at one revision", ID("data.lease.follower"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			follower := Must(c.Followers(ctx))[0].Client()
			shortLived := putWithShortLease(ctx, follower, "k").renewLease(ctx, follower)
			revision := shortLived.expectExpiry(ctx, follower)
			for _, m := range c.Members() {
				Expect(awaitDelete(ctx, m.Client(), "k", shortLived.putRevision)).To(Equal(revision), "the revision of the expiry on %s", m)
			}
		})

		It("outlives its leader, and still expires under the next", ID("data.lease.leader-change"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			leader := Must(c.Leader(ctx))
			long := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
				return leader.Client().Grant(ctx, longTTL)
			}).ID
			putKeyWithRetry(ctx, c, leader.Client(), "long", "v", clientv3.WithLease(long))
			shortLived := putWithShortLease(ctx, leader.Client(), "short")
			Expect(leader.Kill()).To(Succeed())

			shortLived.expectExpiry(ctx, Must(c.Leader(ctx)).Client())
			for _, m := range c.Running() {
				Expect(listAllPairs(ctx, m.Client())).To(HaveExactElements("long=v"), "on %s", m)
				Expect(listAttachedKeys(ctx, m.Client(), long)).To(ConsistOf("long"), "on %s", m)
				Expect(Must(m.Client().KeepAliveOnce(ctx, long)).TTL).To(BeEquivalentTo(longTTL), "a renewal through %s", m)
			}
		})

		It("keeps its keys across a restart and still expires, and a revoked one stays gone", ID("data.lease.restart"), func(ctx SpecContext) {
			m := startCluster(ctx, framework.Config{}).Member(0)
			client := m.Client()
			long, revoked := grantLease(ctx, client, longTTL), grantLease(ctx, client, longTTL)
			putKey(ctx, client, "long", "v", clientv3.WithLease(long))
			putKey(ctx, client, "freed", "v", clientv3.WithLease(long))
			putKey(ctx, client, "freed", "v")
			putKey(ctx, client, "deleted", "v", clientv3.WithLease(long))
			Must(client.Delete(ctx, "deleted"))
			Must(client.Revoke(ctx, revoked))
			shortLived := putWithShortLease(ctx, client, "short")
			Expect(m.Restart(ctx)).To(Succeed())

			shortLived.expectExpiry(ctx, client)
			Expect(Must(client.Leases(ctx)).Leases).To(ConsistOf(clientv3.LeaseStatus{ID: long}))
			Expect(listAttachedKeys(ctx, client, long)).To(ConsistOf("long"))
			Must(client.Revoke(ctx, long))
			Expect(listAllPairs(ctx, client)).To(HaveExactElements("freed=v"))
		})

		It("may have any id that its client chooses, once, and keeps it across a restart", ID("data.lease.chosen-ids"), func(ctx SpecContext) {
			m := startCluster(ctx, framework.Config{}).Member(0)
			leases, ids := pb.NewLeaseClient(m.Conn()), []int64{1, math.MaxInt64, -1, math.MinInt64}
			for _, id := range ids {
				Expect(Must(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: longTTL})).ID).To(Equal(id))
				Expect(GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: 1}))).To(FailWith(rpctypes.ErrLeaseExist))
			}
			Expect(m.Restart(ctx)).To(Succeed())
			for _, id := range ids {
				Expect(Must(m.Client().TimeToLive(ctx, clientv3.LeaseID(id))).GrantedTTL).
					To(BeEquivalentTo(longTTL), "lease %d must outlive a restart with its granted time", id)
			}
		})

		It("is granted for at least a second, and for at most 9,000,000,000", ID("data.lease.ttl-bounds"), Disposable, func(ctx SpecContext) {
			const longest = 9_000_000_000
			store, _ := connectStore(ctx)
			for _, ttl := range []int64{0, -1} {
				Expect(Must(store.Client.Grant(ctx, ttl)).TTL).To(BeNumerically(">=", 1), "the time granted when %d s is asked for", ttl)
			}
			Expect(GetError(store.Client.Grant(ctx, longest+1))).To(FailWith(rpctypes.ErrLeaseTTLTooLarge))
			lease := grantLease(ctx, store.Client, longest)
			Expect(Must(store.Client.TimeToLive(ctx, lease)).TTL).To(BeNumerically("~", longest, longTTL), "the time left of the longest lease")
			Must(store.Client.Revoke(ctx, lease))
		})
	})
}

func listAttachedKeys(ctx context.Context, leases clientv3.Lease, id clientv3.LeaseID) (keys []string) {
	GinkgoHelper()
	for _, key := range Must(leases.TimeToLive(ctx, id, clientv3.WithAttachedKeys())).Keys {
		keys = append(keys, string(key))
	}
	return keys
}

// awaitDelete returns the first revision above after at which key is deleted.
func awaitDelete(ctx context.Context, watcher clientv3.Watcher, key string, after int64) int64 {
	GinkgoHelper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var response clientv3.WatchResponse
	Eventually(ctx, watcher.Watch(ctx, key, clientv3.WithRev(after+1), clientv3.WithFilterPut())).
		Should(Receive(&response), "the key %q must be deleted with its lease", key)
	Expect(response.Events).NotTo(BeEmpty(), "the watch on %q ended: %v", key, response.Err())
	return response.Events[0].Kv.ModRevision
}

// shortLease is a lease of a few seconds with one key.
type shortLease struct {
	id          clientv3.LeaseID
	key         string
	putRevision int64
	ttl         time.Duration
	// renewalTime is taken before the grant or the last renewal is sent, so no delay can make an expiry seem early.
	renewalTime time.Time
}

func putWithShortLease(ctx context.Context, client *clientv3.Client, key string) shortLease {
	GinkgoHelper()
	l := shortLease{key: key, renewalTime: time.Now()}
	granted, err := client.Grant(ctx, 5)
	abortOnTransientError(err)
	Expect(err).To(Succeed())
	Expect(granted.TTL).To(BeNumerically(">=", 5), "the seconds granted")
	l.id, l.ttl = granted.ID, time.Duration(granted.TTL)*time.Second
	response, err := client.Put(ctx, key, "v", clientv3.WithLease(l.id))
	l.expectNotExpired(err)
	l.putRevision = response.Header.Revision
	return l
}

func (l shortLease) expectNotExpired(err error) {
	GinkgoHelper()
	if errors.Is(err, rpctypes.ErrLeaseNotFound) && time.Since(l.renewalTime) >= l.ttl {
		env.AbortAsInconclusive(fmt.Sprintf("the machine stalled for the whole %s of a lease", l.ttl))
	}
	abortOnTransientError(err)
	Expect(err).To(Succeed())
}

// renewLease waits until more than a second of the TTL has elapsed, so that an ineffective renewal causes an early expiry.
func (l shortLease) renewLease(ctx context.Context, leases clientv3.Lease) shortLease {
	GinkgoHelper()
	Eventually(ctx, func() float64 { return float64(Must(leases.TimeToLive(ctx, l.id)).TTL) }).WithPolling(200*time.Millisecond).
		Should(BeNumerically("<=", l.ttl.Seconds()-2), "the time to live must count down")
	sent := time.Now()
	renewed, err := leases.KeepAliveOnce(ctx, l.id)
	l.expectNotExpired(err)
	Expect(renewed.TTL).To(BeEquivalentTo(l.ttl.Seconds()), "the seconds that a renewal gives")
	l.renewalTime = sent
	return l
}

// expectExpiry waits for the deletion of the key, asserts that it is not early, and returns its revision.
func (l shortLease) expectExpiry(ctx context.Context, watcher clientv3.Watcher) int64 {
	GinkgoHelper()
	revision := awaitDelete(ctx, watcher, l.key, l.putRevision)
	if lifetime := time.Since(l.renewalTime); lifetime < l.ttl {
		Fail(fmt.Sprintf("a lease of %s expired at revision %d, only %s after it was granted or renewed", l.ttl, revision, lifetime))
	}
	return revision
}
