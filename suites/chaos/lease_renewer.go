package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	leaseTTL        = 5 * time.Second
	renewalInterval = leaseTTL / 10
)

// leaseRenewer renews a set of leases, and fails the spec if one is revoked before its TTL has elapsed.
type leaseRenewer struct {
	cluster *framework.Cluster
	// deposed, if not nil, is the unresponsive former leader. No renewal is sent or forwarded to it.
	deposed *framework.Member
	// earliestExpiry holds, for each lease, the start of its last successful grant or renewal plus leaseTTL.
	earliestExpiry map[clientv3.LeaseID]time.Time
	// expiryError is set when a lease is found missing after its earliest expiry, which is no violation. That lease
	// is no longer renewed. The error wraps framework.ErrCannotJudge.
	expiryError error
}

func newLeaseRenewer(c *framework.Cluster) *leaseRenewer {
	return &leaseRenewer{cluster: c, earliestExpiry: map[clientv3.LeaseID]time.Time{}}
}

// grantLeasesUpTo adds leases until there are leaseCount.
func (r *leaseRenewer) grantLeasesUpTo(ctx context.Context, leaseCount int) {
	GinkgoHelper()
	for range leaseCount - len(r.earliestExpiry) {
		requestTime := time.Now()
		granted := RetryIdempotentCall(ctx, r.cluster, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
			return r.cluster.Client().Grant(ctx, int64(leaseTTL.Seconds()))
		})
		r.earliestExpiry[granted.ID] = requestTime.Add(leaseTTL)
		// Each grant waits for a disk sync, so on a slow disk the first leases could expire before the last is granted.
		Expect(r.renewAll(ctx)).To(Succeed())
	}
}

// renewFor renews all leases every renewalInterval, for duration.
func (r *leaseRenewer) renewFor(ctx context.Context, duration time.Duration) {
	GinkgoHelper()
	Consistently(ctx, r.renewAll).Within(duration).WithPolling(renewalInterval).Should(Succeed())
}

// renewUntilDeposedMemberServes renews all leases until one second after r.deposed has rejoined the cluster, so that
// the revocations which that member forwards to the new leader are detected. It clears r.deposed.
func (r *leaseRenewer) renewUntilDeposedMemberServes(ctx context.Context) {
	GinkgoHelper()
	waitCtx, stopWaiting := context.WithCancel(ctx)
	readyResult := make(chan error, 1)
	go func(m *framework.Member) {
		defer stopWaiting()
		readyResult <- m.AwaitReady(ctx)
	}(r.deposed)
	for waitCtx.Err() == nil {
		// renewFor, below, repeats a renewal that stopWaiting cancelled.
		if err := r.renewAll(waitCtx); waitCtx.Err() == nil {
			Expect(err).To(Succeed())
		}
		sleepFor(waitCtx, renewalInterval)
	}
	Expect(<-readyResult).To(Succeed())
	r.deposed = nil
	r.renewFor(ctx, time.Second)
}

func (r *leaseRenewer) renewAll(ctx context.Context) error {
	m := slices.DeleteFunc(r.cluster.Members(), func(m *framework.Member) bool { return m == r.deposed })[0]
	return r.cluster.Await(ctx, "the leases to be renewed", func(ctx context.Context) error {
		// A renewal that m forwards to the deposed member would block.
		if leader, err := getLeaderID(ctx, m); err != nil || r.deposed != nil && leader == r.deposed.ID() {
			return errors.Join(err, fmt.Errorf("%s knows of no new leader", m))
		}
		for id, expiry := range r.earliestExpiry {
			requestTime := time.Now()
			_, err := m.Client().KeepAliveOnce(ctx, id)
			switch remaining := time.Until(expiry).Round(time.Millisecond); {
			case err == nil:
				r.earliestExpiry[id] = requestTime.Add(leaseTTL)
			case !errors.Is(err, rpctypes.ErrLeaseNotFound):
				return err
			case remaining > 0:
				return framework.NewPermanentError(NewViolation(codeLiveLeaseRevoked,
					fmt.Errorf("a live lease was revoked: %s no longer has lease %x, which had at least %s to live", m, id, remaining)))
			default:
				delete(r.earliestExpiry, id)
				r.expiryError = fmt.Errorf("%w: lease %x could not be renewed in time", framework.ErrCannotJudge, id)
			}
		}
		return nil
	})
}
