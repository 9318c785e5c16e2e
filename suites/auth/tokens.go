package auth

import (
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// tokenExpiryInterval is the interval at which etcd deletes expired simple tokens.
const tokenExpiryInterval = time.Second

func registerTokenSpecs() {
	Describe("A simple token", NeedsMutualTLS, func() {
		It("stays valid beyond its TTL while it is used", ID("auth.tokens.renewed-by-use"), func(ctx SpecContext) {
			const tokenTTL = 2 * time.Second
			values := settings.Values{"auth-token-ttl": fmt.Sprint(tokenTTL.Seconds())}
			env.RequireSettings(values)
			c := startAuthCluster(ctx, framework.Config{Settings: values}, owner)
			tokenCaller, loginTime := c.connectWithPassword(ctx, c.Member(0), owner), time.Now()
			// A busy machine can delay a use beyond the TTL, so a refused token is replaced.
			Eventually(ctx, func() time.Duration {
				age := time.Since(loginTime)
				if tokenCaller.runAction(ctx, serializableGet.bindRange(grantedKey)) != nil {
					tokenCaller, loginTime, age = c.connectWithPassword(ctx, c.Member(0), owner), time.Now(), 0
				}
				return age
			}).WithPolling(tokenTTL/8).Should(BeNumerically(">", tokenTTL+2*tokenExpiryInterval), "the age of a token that is in use, with a TTL of %s", tokenTTL)
		})

		It("has the default TTL if --auth-token-ttl is 0, and stays valid when other users change", ID("auth.tokens.stay-valid"), func(ctx SpecContext) {
			values := settings.Values{"auth-token-ttl": "0"}
			env.RequireSettings(values)
			c := startAuthCluster(ctx, framework.Config{Settings: values}, owner, reader)
			first, second := c.connectWithPassword(ctx, c.Member(0), owner), c.connectWithPassword(ctx, c.Member(0), owner)
			c.applyChanges(ctx, changePassword(reader.name, "new"), deleteUser(reader.name), enableAuth)
			Consistently(ctx, func() error { return first.checkAllowed(ctx, serializableGet.bindRange(grantedKey)) }).
				WithTimeout(2 * tokenExpiryInterval).WithPolling(tokenExpiryInterval / 4).Should(Succeed())
			second.expectAllowed(ctx, put.bindRange(grantedKey))
		})

		It("that is invalid is refused by every service, even with root's certificate", ID("auth.tokens.invalid-everywhere"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{})
			m, lease := c.Member(0), c.grantLeaseWithKey(ctx, grantedKey, 600)
			c.dialMember(m, root.name, "root's certificate with an invalid token", grpc.WithPerRPCCredentials(tokenCredentials("invalid.1"))).
				expectRefused(ctx, reasonInvalidToken, slices.Concat([]action{
					compare.bindRange(grantedKey), put.wrapInTxn().bindRange(grantedKey), deleteRange.bindRange(grantedKey), watch.bindRange(grantedKey),
					grantLease, listLeases, newListKeysAction(lease), newRenewAction(lease), newRevokeAction(lease), listMembers, newAddLearnerAction(Must(c.Prepare())),
					newUnaryAction("ask for the status", pb.NewMaintenanceClient, pb.MaintenanceClient.Status, &pb.StatusRequest{}),
				}, listMaintenanceActions(m), listUserManagementActions())...)
		})
	})
}
