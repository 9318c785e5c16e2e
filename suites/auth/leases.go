package auth

import (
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
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLeaseSpecs() {
	Describe("With auth on, a lease", NeedsMutualTLS, func() {
		// The spec checks that actions on a lease need the access `required` to the key that is attached to it.
		newLeaseAccessSpec := func(memberCount int, required accessType, actions func(clientv3.LeaseID) []action) func(SpecContext) {
			return func(ctx SpecContext) {
				c := startAuthCluster(ctx, framework.Config{Members: memberCount}, allUsers...)
				c.applyChanges(ctx, addRole("elsewhere"), grantPermission("elsewhere", grant{ungrantedKey, read | write}))
				for _, u := range allUsers {
					c.applyChanges(ctx, grantRole(u.name, "elsewhere"))
					for _, m := range c.Members() {
						lease := c.grantLeaseWithKey(ctx, grantedKey, 600)
						if caller := c.connectWithPassword(ctx, m, u); isPermitted(u.grants, required, grantedKey) {
							caller.expectAllowed(ctx, actions(lease)...)
						} else {
							revisionBefore := c.getRevision(ctx)
							caller.expectRefused(ctx, reasonDenied, actions(lease)...)
							Expect(c.getRevision(ctx)).To(Equal(revisionBefore), "the revision moved, though %s was refused", caller)
						}
					}
				}
			}
		}
		toActionList := func(newAction func(clientv3.LeaseID) action) func(clientv3.LeaseID) []action {
			return func(lease clientv3.LeaseID) []action { return []action{newAction(lease)} }
		}

		It("shows its keys only to those who may read them", ID("auth.leases.keys"), newLeaseAccessSpec(2, read, toActionList(newListKeysAction)))

		It("is listed only to those who may read its keys", ID("auth.leases.list"),
			newLeaseAccessSpec(1, read, func(clientv3.LeaseID) []action { return []action{listLeases} }))

		It("is renewed only by those who may write its keys", ID("auth.leases.renew"), newLeaseAccessSpec(2, write, toActionList(newRenewAction)))

		It("is revoked only by those who may write its keys", ID("auth.leases.revoke"), newLeaseAccessSpec(1, write, toActionList(newRevokeAction)))

		It("takes further keys only from those who may write the ones it has", ID("auth.leases.attach"), newLeaseAccessSpec(1, write, func(lease clientv3.LeaseID) []action {
			attach := newLeasedPut(lease)
			return []action{attach.bindRange(ungrantedKey), attach.wrapInTxn().bindRange(ungrantedKey), attach.wrapInTxn().wrapInTxn().bindRange(ungrantedKey)}
		}))

		It("needs grants for all of its keys, and none if it has no key", ID("auth.leases.every-key"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, owner)
			caller, lease := c.connectWithPassword(ctx, c.Member(0), owner), c.grantLeaseWithKey(ctx, ungrantedKey, 600)
			applyAsRoot := func(op clientv3.Op) {
				RetryIdempotentCall(ctx, c.Cluster, func(ctx context.Context) (clientv3.OpResponse, error) { return c.Client().Do(ctx, op) })
			}
			// etcd checks the keys in random order.
			for index := range 15 {
				applyAsRoot(newLeasedPut(lease).buildOp(keyRange{key: fmt.Sprint(grantedKey.key, index)}))
			}
			actions := []action{newListKeysAction(lease), listLeases, newRenewAction(lease), newLeasedPut(lease).bindRange(grantedKey), newRevokeAction(lease)}
			caller.expectRefused(ctx, reasonDenied, actions...)
			caller.expectAllowed(ctx, newUnaryAction("read the TTL of a lease", pb.NewLeaseClient, pb.LeaseClient.LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: int64(lease)}))

			By("deleting the keys")
			applyAsRoot(deleteRange.buildOp(ungrantedKey))
			applyAsRoot(deleteRange.buildOp(grantedPrefix))
			caller.expectAllowed(ctx, actions...)

			By("using the revoked lease")
			caller.expectAllowed(ctx, grantLease, newListKeysAction(lease), newRenewAction(lease))
			caller.expectRefused(ctx, "lease not found", newLeasedPut(lease).bindRange(grantedKey))
		})

		It("expires, and takes its keys along", ID("auth.leases.expire"), func(ctx SpecContext) {
			startAuthCluster(ctx, framework.Config{}).expectLeasesExpire(ctx)
		})
	})
}

// grantLeaseWithKey grants a lease as root, and attaches the first key of s. It retries if the lease expires before
// the put.
func (c authCluster) grantLeaseWithKey(ctx context.Context, s keyRange, ttlSeconds int64) (lease clientv3.LeaseID) {
	GinkgoHelper()
	Expect(RetryOnTransientError(ctx, c.Cluster, func(ctx context.Context) error {
		startTime := time.Now()
		granted, err := c.Client().Grant(ctx, ttlSeconds)
		if err != nil {
			return err
		}
		lease = granted.ID
		err = GetError(c.Client().Do(ctx, newLeasedPut(lease).buildOp(s)))
		if errors.Is(err, rpctypes.ErrLeaseNotFound) && time.Since(startTime).Seconds() >= float64(ttlSeconds) {
			return fmt.Errorf("the lease ran out before its key was written: %w", context.DeadlineExceeded)
		}
		return err
	})).To(Succeed())
	c.waitUntilApplied(ctx)
	return lease
}

// expectLeasesExpire checks that a lease expires. With auth on, the leader needs an internal root token to revoke it.
func (c authCluster) expectLeasesExpire(ctx context.Context) {
	GinkgoHelper()
	c.grantLeaseWithKey(ctx, grantedKey, 3)
	Eventually(ctx, func(ctx context.Context) (int64, error) {
		response, err := pb.NewKVClient(c.Member(0).Conn()).Range(ctx, &pb.RangeRequest{Key: []byte(grantedKey.key)})
		return response.GetCount(), err
	}).WithPolling(250*time.Millisecond).Should(BeZero(), "a key outlived its lease of three seconds")
}

func newListKeysAction(lease clientv3.LeaseID) action {
	return newUnaryAction("list the keys of a lease", pb.NewLeaseClient, pb.LeaseClient.LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: int64(lease), Keys: true})
}

func newRenewAction(lease clientv3.LeaseID) action {
	return action{name: "renew a lease", call: func(ctx context.Context, conn grpc.ClientConnInterface) error {
		stream, err := pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
		if err == nil {
			_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}) // If Send fails, Recv returns the cause.
		}
		return receiveFirstResponse(stream, err)
	}}
}

func newRevokeAction(lease clientv3.LeaseID) action {
	return newUnaryAction("revoke a lease", pb.NewLeaseClient, pb.LeaseClient.LeaseRevoke, &pb.LeaseRevokeRequest{ID: int64(lease)}).
		withDuplicateErrors(rpctypes.ErrLeaseNotFound)
}

var (
	grantLease = newUnaryAction("make a lease", pb.NewLeaseClient, pb.LeaseClient.LeaseGrant, &pb.LeaseGrantRequest{TTL: 600})
	listLeases = newUnaryAction("list the leases", pb.NewLeaseClient, pb.LeaseClient.LeaseLeases, &pb.LeaseLeasesRequest{})
)
