package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLeaseExpirySpecs() {
	Describe("A lease", func() {
		It("expires by its own time among many that are shorter, longer or granted again", ID("data.lease.expiry-order"), func(ctx SpecContext) {
			const leaseCount, shortTTL = 64, 5
			m := startCluster(ctx, framework.Config{}).Member(0)
			leases, order := pb.NewLeaseClient(m.Conn()), env.NewRand().Perm(leaseCount)
			// The leases have each combination of a short or long first TTL and a short, long or no second one.
			var expected []clientv3.LeaseStatus
			firstTTLs, secondTTLs := make([]int64, leaseCount), make([]int64, leaseCount)
			for index, position := range order {
				firstTTLs[index], secondTTLs[index] = []int64{shortTTL, shortTTL, longTTL}[position%3], []int64{0, longTTL, longTTL, shortTTL}[position%4]
				if cmp.Or(secondTTLs[index], firstTTLs[index]) == longTTL {
					expected = append(expected, clientv3.LeaseStatus{ID: clientv3.LeaseID(index + 1)})
				}
			}
			startTime := time.Now()
			err := errors.Join(callForEachLease(leaseCount, func(id int64) error {
				return GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: firstTTLs[id-1]}))
			}), callForEachLease(leaseCount, func(id int64) error {
				if secondTTLs[id-1] == 0 {
					return nil
				}
				return errors.Join(GetError(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})),
					GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: secondTTLs[id-1]})))
			}))
			abortIfTTLElapsed(startTime, shortTTL)
			Expect(err).To(Succeed())
			Eventually(ctx, func() []clientv3.LeaseStatus { return Must(m.Client().Leases(ctx)).Leases }).WithPolling(250*time.Millisecond).
				Should(ConsistOf(expected), "the leases of %d s must expire, and those of %d s must remain", shortTTL, longTTL)
		})

		It("expires by its own time under the id of a longer one that was revoked", ID("data.lease.reused-id"), func(ctx SpecContext) {
			const leaseCount = 8
			m := startCluster(ctx, framework.Config{}).Member(0)
			leases := pb.NewLeaseClient(m.Conn())
			for index := range int64(leaseCount) {
				Must(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: index + 1, TTL: longTTL}))
			}
			Must(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: leaseCount}))
			ttl := Must(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: leaseCount, TTL: 1})).TTL
			Eventually(ctx, func() []clientv3.LeaseStatus { return Must(m.Client().Leases(ctx)).Leases }).WithPolling(250*time.Millisecond).
				Should(And(HaveLen(leaseCount-1), Not(ContainElement(clientv3.LeaseStatus{ID: leaseCount}))), "lease %d of %d s must expire", leaseCount, ttl)
		})

		It("expires by its own time after another has changed its position in the expiry order twice", ID("data.lease.expiry-reordered"), func(ctx SpecContext) {
			const extendedID, shortTTL, longLeaseCount = 1, 5, 12
			m := startCluster(ctx, framework.Config{}).Member(0)
			leases := pb.NewLeaseClient(m.Conn())
			// In etcd's expiry heap, lease 2 moves lease 1 down from the root, and lease 4 becomes the child of lease 1. Long
			// leases fill the end, because each removal moves the last entry to the root, which would repair its position.
			ttls := append([]int64{shortTTL, shortTTL - 2, longTTL, shortTTL}, slices.Repeat([]int64{longTTL}, longLeaseCount)...)
			expected := []clientv3.LeaseStatus{{ID: extendedID}}
			startTime := time.Now()
			for index, ttl := range ttls {
				id := Must(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: int64(index + 1), TTL: ttl})).ID
				if ttl == longTTL {
					expected = append(expected, clientv3.LeaseStatus{ID: clientv3.LeaseID(id)})
				}
			}
			err := errors.Join(GetError(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: extendedID})),
				GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: extendedID, TTL: longTTL})))
			abortIfTTLElapsed(startTime, shortTTL)
			Expect(err).To(Succeed())
			Eventually(ctx, func() []clientv3.LeaseStatus { return Must(m.Client().Leases(ctx)).Leases }).WithPolling(250*time.Millisecond).
				Should(ConsistOf(expected), "the leases of at most %d s must expire, and those of %d s must remain", shortTTL, longTTL)
		})

		It("cannot be renewed once its time has elapsed", ID("data.lease.late-renewal"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			m := c.Member(0)
			granted := Must(m.Client().Grant(ctx, 1))
			grantTime, ttl := time.Now(), time.Duration(granted.TTL)*time.Second
			// etcd looks for expired leases twice a second, so the renewal usually arrives before the revocation.
			Eventually(ctx, func() time.Duration { return time.Since(grantTime) }).WithPolling(10 * time.Millisecond).Should(BeNumerically(">", ttl))
			renewalCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
			defer cancel()
			renewed, err := sendKeepAlive(renewalCtx, pb.NewLeaseClient(m.Conn()), int64(granted.ID))
			Expect(err).To(Succeed(), "the renewal of an expired lease must get a response")
			Expect(renewed.TTL).To(BeZero(), "the seconds that a renewal gives to a lease whose %s have elapsed", ttl)
			Expect(Must(m.Client().TimeToLive(ctx, granted.ID)).TTL).To(BeEquivalentTo(-1), "the time to live of the expired lease")
		})

		It("outlasts an election, also if the election timeout is raised after its grant", ID("data.lease.minimum-ttl"), func(ctx SpecContext) {
			const electionTimeout, shortTTL = 5 * time.Second, 5
			m := startCluster(ctx, framework.Config{Settings: settings.Values{"heartbeat-interval": "100", "election-timeout": "1000"}}).Member(0)
			grantTime := time.Now()
			earlier := grantLease(ctx, m.Client(), shortTTL)
			// After a graceful stop the member loads the lease from its database, and does not replay the grant.
			StopGracefully(ctx, m)
			abortIfTTLElapsed(grantTime, shortTTL)
			m.Settings["election-timeout"] = fmt.Sprint(electionTimeout.Milliseconds())
			Expect(m.Start(ctx)).To(Succeed())
			restoredTTL, minimumTTL := Must(m.Client().TimeToLive(ctx, earlier)).GrantedTTL, Must(m.Client().Grant(ctx, 1)).TTL
			Expect(minimumTTL).To(BeNumerically(">", electionTimeout.Seconds()), "the time granted for 1 s under an election timeout of %s", electionTimeout)
			Expect(restoredTTL).To(Equal(minimumTTL), "the time of an earlier lease of %d s under an election timeout of %s", shortTTL, electionTimeout)
			for _, ttl := range []int64{minimumTTL - 1, minimumTTL, minimumTTL + 1} {
				Expect(Must(m.Client().Grant(ctx, ttl)).TTL).To(Equal(max(ttl, minimumTTL)), "the time granted for %d s, when the minimum is %d s", ttl, minimumTTL)
			}
		})
	})

	It("A new leader spreads the expiry of thousands of equal leases, and delays no other", ID("data.sizes.lease-spread"), ReleaseOnly, func(ctx SpecContext) {
		// etcd revokes at most 1,000 leases in a second. The leases above equalCount have a longer TTL.
		const equalCount, leaseCount, minimumSpread = 3000, 3100, 3 * time.Second
		c := startCluster(ctx, framework.Config{})
		m, leases := c.Member(0), pb.NewLeaseClient(c.Member(0).Conn())
		getGrantedTTL := func(id int64) int64 { return longTTL * (1 + (id-1)/equalCount) }
		Expect(callForEachLease(leaseCount, func(id int64) error {
			return GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: getGrantedTTL(id)}))
		})).To(Succeed())
		Expect(m.Kill()).To(Succeed())
		killTime := time.Now()
		Expect(m.Start(ctx)).To(Succeed())
		startDuration := time.Since(killTime)

		// Each lease expires between these bounds, which are relative to killTime plus its granted TTL.
		earliest, latest := make([]time.Duration, leaseCount), make([]time.Duration, leaseCount)
		Expect(callForEachLease(leaseCount, func(id int64) error {
			requestTime := time.Since(killTime)
			response, err := leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
			extension := time.Duration(response.GetTTL()-getGrantedTTL(id)) * time.Second
			earliest[id-1], latest[id-1] = requestTime+extension, time.Since(killTime)+extension+time.Second
			return err
		})).To(Succeed())
		grace := c.Config().ElectionTimeout()
		Expect(slices.Min(latest)).To(BeNumerically(">=", grace), "the shortest extension of a lease by a new leader")
		Expect(slices.Max(latest[:equalCount])-slices.Min(earliest[:equalCount])).To(BeNumerically(">=", minimumSpread), "the period in which %d equal leases expire", equalCount)
		Expect(slices.Max(earliest[:equalCount])).To(BeNumerically("<=", startDuration+grace+2*minimumSpread), "the longest extension among %d equal leases", equalCount)
		Expect(slices.Max(earliest[equalCount:])).To(BeNumerically("<=", startDuration+grace), "the longest extension among %d leases that expire later", leaseCount-equalCount)
	})
}

// abortIfTTLElapsed ends the spec as inconclusive if a lease of ttl seconds that was granted at grantTime may have expired.
func abortIfTTLElapsed(grantTime time.Time, ttl int64) {
	if time.Since(grantTime).Seconds() >= float64(ttl) {
		env.AbortAsInconclusive(fmt.Sprintf("the machine stalled for the whole %d s of a lease", ttl))
	}
}
