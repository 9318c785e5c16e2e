package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerBackgroundSpecs() {
	Describe("When leadership moves,", func() {
		It("each new leader expires leases, and the former one stops", ID("bootstrap.background.leases"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2})
			first, followers := WaitForLeaderAndFollowers(ctx, c)
			// Granted leases last at least 1.5 election timeouts, and a new leader adds one.
			ttl := 3*time.Second + 2*c.Config().ElectionTimeout()
			renewed := grantLeaseWithKey(ctx, c, "renewed", ttl)
			lastRenewal := time.Now()
			for _, leader := range []*framework.Member{followers[0], first} {
				// Once the marker has expired, the renewed lease is past the time at which the former leader would expire it.
				grantLeaseWithKey(ctx, c, "marker", ttl)
				Expect(c.MoveLeader(ctx, leader)).To(Succeed())
				Expect(c.Await(ctx, "a lease to expire under "+leader.String(), func(ctx context.Context) error {
					attemptStart := time.Now()
					if _, err := leader.Client().KeepAliveOnce(ctx, renewed); framework.Unanswered(err) {
						return err
					} else if gap := time.Since(lastRenewal); err != nil && gap >= ttl {
						return framework.NewPermanentError(fmt.Errorf("%w: the renewals were %s apart", framework.ErrCannotJudge, gap))
					} else if err != nil {
						return framework.NewPermanentError(fmt.Errorf("a lease of %s was lost %s after a renewal: %w", ttl, gap, err))
					}
					lastRenewal = attemptStart
					return checkKeyAbsent(ctx, leader, "marker")
				})).To(Succeed())
			}
			Expect(c.Await(ctx, "the lease to expire once it is not renewed", func(ctx context.Context) error {
				return checkKeyAbsent(ctx, first, "renewed")
			})).To(Succeed())
		})

		It("each new leader adjusts the cluster version, and each member its storage version", ID("bootstrap.background.versions"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.Downgrade)
			c := env.StartCluster(ctx, framework.Config{Members: 2})
			current := env.BinaryUnderTest().Version
			previous := binaries.Version{Major: current.Major, Minor: current.Minor - 1}.MajorMinor()
			Expect(c.AwaitStorageVersion(ctx, current.MajorMinor())).To(Succeed())
			first, followers := WaitForLeaderAndFollowers(ctx, c)

			Expect(c.MoveLeader(ctx, followers[0])).To(Succeed())
			Expect(c.EnableDowngrade(ctx, previous)).To(Succeed())
			Expect(c.AwaitStorageVersion(ctx, previous)).To(Succeed())
			expectClusterVersionGauge(ctx, c, previous)

			Expect(c.MoveLeader(ctx, first)).To(Succeed())
			Expect(c.CancelDowngrade(ctx)).To(Succeed())
			Expect(c.AwaitStorageVersion(ctx, current.MajorMinor())).To(Succeed())
			expectClusterVersionGauge(ctx, c, current.MajorMinor())
		})

		It("a former follower ends a downgrade that is complete", ID("bootstrap.background.downgrade"), Uses(env.RoleTo), ReleaseOnly, func(ctx SpecContext) {
			older, newer := env.BinaryUnderTest(), env.ToBinary()
			if newer.Version.MajorMinor() == older.Version.MajorMinor() || !newer.Version.Has(fixtures.Downgrade) {
				env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s cannot be downgraded to %s", newer.Version, older.Version))
			}
			c := env.StartCluster(ctx, framework.Config{Members: 3, Binary: newer, Settings: settings.Values{"downgrade-check-time": "200ms"}})
			Expect(c.AwaitStorageVersion(ctx, newer.Version.MajorMinor())).To(Succeed())
			Expect(c.EnableDowngrade(ctx, older.Version.MajorMinor())).To(Succeed())
			Expect(c.AwaitStorageVersion(ctx, older.Version.MajorMinor())).To(Succeed())
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			for _, m := range followers {
				Expect(m.RestartOn(ctx, older)).To(Succeed())
			}
			Expect(c.MoveLeader(ctx, followers[0])).To(Succeed())
			// The new leader checks the downgrade several times in this interval.
			intervalCtx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_ = c.Await(intervalCtx, "the downgrade to end early", func(ctx context.Context) error { // The next call decides.
				isEnabled, err := leader.IsDowngradeEnabled(ctx)
				if isEnabled {
					return errors.New("it is enabled")
				}
				return err
			})
			if !RetryIdempotentCall(ctx, c, leader.IsDowngradeEnabled) {
				env.RecordFinding(NewViolation(codeEarlyDowngradeEnd, fmt.Errorf("the downgrade must last while %s runs the newer minor", leader)))
			}
			Expect(leader.RestartOn(ctx, older)).To(Succeed())
			Eventually(ctx, followers[0].IsDowngradeEnabled).WithContext(ctx).Should(BeFalse(), "whether the downgrade is still enabled")
		})
	})
}

func grantLeaseWithKey(ctx context.Context, c *framework.Cluster, key string, ttl time.Duration) clientv3.LeaseID {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (clientv3.LeaseID, error) {
		lease, err := c.Client().Grant(ctx, int64(math.Ceil(ttl.Seconds())))
		if err != nil {
			return 0, err
		}
		return lease.ID, GetError(c.Client().Put(ctx, key, "", clientv3.WithLease(lease.ID)))
	})
}

func checkKeyAbsent(ctx context.Context, m *framework.Member, key string) error {
	response, err := m.Client().Get(ctx, key)
	if err == nil && response.Count > 0 {
		return errors.New("its key still exists")
	}
	return err
}

func expectClusterVersionGauge(ctx context.Context, c *framework.Cluster, majorMinor string) {
	GinkgoHelper()
	for _, m := range c.Running() {
		awaitMetrics(ctx, c, m, map[string]float64{clusterVersionGauge: 1, clusterVersionGauge + " cluster_version=" + majorMinor: 1})
	}
}
