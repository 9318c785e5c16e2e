package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// The TTLs, in seconds, of a lease that expires during a spec and of one that outlasts it.
const (
	shortTTLSeconds = 3
	longTTLSeconds  = 3600
)

// grantLeaseWithKey grants a lease, attaches key to it, and keeps it alive until the spec ends. etcd must not expire it
// before earliestExpiry.
func grantLeaseWithKey(ctx context.Context, c *framework.Cluster, key string, ttlSeconds int64) (id clientv3.LeaseID, earliestExpiry time.Time) {
	GinkgoHelper()
	// On a slow machine the lease can expire before the put, so the two calls are repeated together.
	Expect(c.Await(ctx, "a lease with a key", func(ctx context.Context) error {
		earliestExpiry = time.Now().Add(time.Duration(ttlSeconds) * time.Second)
		lease, err := c.Client().Grant(ctx, ttlSeconds)
		if err != nil {
			return err
		}
		id = lease.ID
		return GetError(c.Client().Put(ctx, key, "", clientv3.WithLease(id)))
	})).To(Succeed())
	Must(c.Client().KeepAlive(ctx, id))
	return id, earliestExpiry
}

func expectLeaseExpires(ctx SpecContext) {
	c := startWithClientFaults(ctx, 1)
	m := c.Member(0)
	longLease, _ := grantLeaseWithKey(ctx, c, "long", longTTLSeconds)
	shortLease, earliestExpiry := grantLeaseWithKey(ctx, c, "short", shortTTLSeconds)

	By("closing the connection that renews both leases")
	Expect(c.BlockClients(ctx, m)).To(Succeed())
	Expect(c.Await(ctx, "the key of the short lease to be deleted", func(ctx context.Context) error {
		response, err := m.DirectClient().Get(ctx, "short")
		if err == nil && response.Count > 0 {
			return errors.New("it still exists")
		}
		return err
	})).To(Succeed())
	Expect(time.Until(earliestExpiry)).To(BeNumerically("<=", 0), "the lease of a disconnected client expired before its TTL of %d s", shortTTLSeconds)

	By("renewing both leases on a new connection")
	Expect(c.Heal(ctx)).To(Succeed())
	renewLease := func(id clientv3.LeaseID) error {
		return RetryOnTransientError(ctx, c, func(ctx context.Context) error { return GetError(c.Client().KeepAliveOnce(ctx, id)) })
	}
	Expect(renewLease(shortLease)).To(MatchError(rpctypes.ErrLeaseNotFound), "renewing the expired lease")
	Expect(renewLease(longLease)).To(Succeed(), "renewing the lease whose TTL has not elapsed")
	keys := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.GetResponse, error) { return c.Client().Get(ctx, "long") })
	Expect(keys.Count).To(BeEquivalentTo(1), "the number of keys of the lease whose TTL has not elapsed")
}

func expectLostRenewalCounts(ctx SpecContext) {
	c := startWithClientFaults(ctx, 1)
	m := c.Member(0)
	lease := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return c.Client().Grant(ctx, longTTLSeconds)
	})
	// waitForTTL polls the remaining TTL until check accepts it.
	waitForTTL := func(goal string, check func(seconds int64) error) {
		GinkgoHelper()
		Expect(c.Await(ctx, goal, func(ctx context.Context) error {
			response, err := m.DirectClient().TimeToLive(ctx, lease.ID)
			if err != nil {
				return err
			}
			return check(response.TTL)
		})).To(Succeed())
	}
	var secondsBefore int64
	waitForTTL("the TTL to decrease", func(seconds int64) error {
		if secondsBefore = seconds; seconds > longTTLSeconds-3 {
			return fmt.Errorf("the lease has %d s left", seconds)
		}
		return nil
	})

	By("renewing the lease on a new connection whose responses are dropped")
	Expect(c.DropResponses(ctx, m)).To(Succeed())
	stream := Must(pb.NewLeaseClient(Must(m.Dial())).LeaseKeepAlive(ctx, grpc.WaitForReady(true)))
	waitForTTL("a renewal to increase the TTL", func(seconds int64) error {
		if seconds > secondsBefore {
			return nil
		}
		// Each attempt renews the lease, because on a slow machine the TTL can fall again before it is read.
		return cmp.Or(stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease.ID)}), fmt.Errorf("the lease has %d s left", seconds))
	})
	Expect(c.BlockClients(ctx, m)).To(Succeed())
	if GetError(stream.Recv()) == nil {
		env.AbortAsInconclusive("the response to a renewal arrived although responses are dropped")
	}
}
