package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerClientsSpecs() {
	Describe("", func() {
		registerBothDirections("a client's watch and renewed lease last through the roll", "clients.watch-and-lease", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, framework.Config{Members: 3})
			client := t.Client()
			lease := t.grantLease(ctx, longLeaseTTL).ID
			Expect(t.createKey(ctx, t.Member(0), "client/held", clientv3.WithLease(lease))).To(Succeed())
			revision := Must(client.Get(ctx, "client/held")).Header.Revision
			events := client.Watch(ctx, "client/", clientv3.WithPrefix(), clientv3.WithRev(revision+1))
			expectNext := func(expected string) {
				GinkgoHelper()
				var response clientv3.WatchResponse
				Eventually(ctx, events).Should(Receive(&response), "the watch should deliver %s", expected)
				Expect(response.Err()).To(Succeed())
				Expect(formatEvents(response.Events)).To(ConsistOf(expected), "the next events of the watch")
			}

			for _, m := range t.Members() {
				t.killAndRestartOn(ctx, p.newer, m)
				Expect(t.Await(ctx, "a renewal through "+m.String(), func(ctx context.Context) error {
					return GetError(m.Client().KeepAliveOnce(ctx, lease))
				})).To(Succeed())
				key := "client/" + m.Name
				Expect(t.createKey(ctx, m, key)).To(Succeed())
				expectNext("PUT " + key)
			}
			t.awaitVersion(ctx, p.newer)
			revoke := func(ctx context.Context) error { return GetError(client.Revoke(ctx, lease)) }
			Expect(RetryNonIdempotentCall(ctx, t.Cluster, revoke, rpctypes.ErrLeaseNotFound)).To(Succeed())
			expectNext("DELETE client/held")
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a lease that nobody renews still expires", "clients.lease-expires", func(ctx context.Context, p upgradePath) {
			// An overloaded machine may take longer than the first TTL to restart the member.
			if !expectLeaseExpiresAfterUpgrade(ctx, p, 5) && !expectLeaseExpiresAfterUpgrade(ctx, p, 30) {
				env.AbortAsInconclusive("the lease ran out before the newer binary served")
			}
		})
	})
}

// expectLeaseExpiresAfterUpgrade upgrades a new cluster that has a lease of ttl seconds, and waits for it to expire.
// It returns false if the upgrade took so long that the lease had already expired.
func expectLeaseExpiresAfterUpgrade(ctx context.Context, p upgradePath, ttl int64) bool {
	GinkgoHelper()
	t := startFixture(ctx, p.older, framework.Config{})
	grantTime := time.Now()
	lease := t.grantLease(ctx, ttl)
	lifetime := time.Duration(lease.TTL) * time.Second
	err := t.createKey(ctx, t.Member(0), "abandoned", clientv3.WithLease(lease.ID))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) && time.Since(grantTime) >= lifetime {
		return false
	}
	Expect(err).To(Succeed())
	t.killAndRestartOn(ctx, p.newer, t.Member(0))
	getKey := func(ctx context.Context) (*clientv3.GetResponse, error) { return t.Client().Get(ctx, "abandoned") }
	if RetryIdempotentCall(ctx, t.Cluster, getKey).Count == 0 {
		Expect(time.Since(grantTime)).To(BeNumerically(">=", lifetime), "the upgrade deleted the key of a lease before its TTL of %d s", lease.TTL)
		return false
	}
	t.awaitVersion(ctx, p.newer)
	Eventually(ctx, getKey).WithTimeout(lifetime+t.Config().Patience()).WithPolling(250*time.Millisecond).
		Should(HaveField("Kvs", BeEmpty()), "the key of a lease of %d s", ttl)
	t.verifyFinalState(ctx)
	return true
}

func (t *upgradeFixture) grantLease(ctx context.Context, ttl int64) *clientv3.LeaseGrantResponse {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, t.Cluster, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return t.Client().Grant(ctx, ttl) })
}

// createKey puts key through m unless it exists, so that a retry causes no second event.
func (t *upgradeFixture) createKey(ctx context.Context, m *framework.Member, key string, options ...clientv3.OpOption) error {
	return t.Await(ctx, "a write through "+m.String(), func(ctx context.Context) error {
		isAbsent := clientv3.Compare(clientv3.Version(key), "=", 0)
		_, err := m.Client().Txn(ctx).If(isAbsent).Then(clientv3.OpPut(key, "", options...)).Commit()
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return framework.NewPermanentError(err)
		}
		return err
	})
}

func formatEvents(events []*clientv3.Event) []string {
	var texts []string
	for _, event := range events {
		texts = append(texts, fmt.Sprintf("%s %s", event.Type, event.Kv.Key))
	}
	return texts
}
