package durability

import (
	"context"
	"errors"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/history"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// longTTL, in seconds, exceeds the timeout of any spec.
const longTTL = 3600

func registerClusterStateSpecs() {
	Describe("A power loss of all members", Injects(framework.FaultPowerLoss), func() {
		It("keeps granted leases, does not revive revoked ones, and lets leases expire", ID("durability.power-loss.leases"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newDiskConfig(3, nil))
			client := c.Member(0).Client()
			putWithLease := func(key string, ttl int64) (id clientv3.LeaseID) {
				Expect(c.Await(ctx, "a key with a lease", func(ctx context.Context) error {
					lease, err := client.Grant(ctx, ttl)
					if err != nil {
						return err
					}
					id = lease.ID
					return GetError(client.Put(ctx, key, "v", clientv3.WithLease(id)))
				})).To(Succeed())
				return id
			}
			putWithLease("kept", longTTL)
			revoked := putWithLease("revoked", longTTL)
			expectContentsSurvivePowerLoss(ctx, c)
			revoke := func(ctx context.Context) error { return GetError(client.Revoke(ctx, revoked)) }
			Expect(RetryNonIdempotentCall(ctx, c, revoke, rpctypes.ErrLeaseNotFound)).To(Succeed())
			expectContentsSurvivePowerLoss(ctx, c)

			putWithLease("expiring", 1)
			powerCycleCluster(ctx, c)
			Expect(c.Await(ctx, "the short lease to expire", func(ctx context.Context) error {
				response, err := client.Get(ctx, "expiring")
				if err == nil && response.Count > 0 {
					return errors.New("its key exists")
				}
				return err
			})).To(Succeed())
			Expect(readContents(ctx, c, c.Member(0), ContentsQuery{}).KeyValues).To(ConsistOf(HaveField("Key", "kept")))
		})

		It("keeps each acknowledged change of auth", ID("durability.power-loss.auth"), NeedsMutualTLS, func(ctx SpecContext) {
			c := env.StartCluster(ctx, newDiskConfig(1, settings.Values{"bcrypt-cost": "4"}))
			m := c.Member(0)
			root := m.Client()
			applyChange := func(change func(context.Context) error, alreadyAppliedErrors ...error) {
				GinkgoHelper()
				Expect(RetryNonIdempotentCall(ctx, c, change, alreadyAppliedErrors...)).To(Succeed())
			}
			putAsUser := func(password string) error {
				conn := Must(m.Dial())
				return RetryOnTransientError(ctx, c, func(ctx context.Context) error {
					return GetError(pb.NewKVClient(history.LogIn(conn, "user", password)).Put(ctx, &pb.PutRequest{Key: []byte("key")}))
				})
			}
			for _, name := range []string{"root", "user"} {
				applyChange(func(ctx context.Context) error { return GetError(root.UserAdd(ctx, name, "old")) }, rpctypes.ErrUserAlreadyExist)
				applyChange(func(ctx context.Context) error { return GetError(root.RoleAdd(ctx, name)) }, rpctypes.ErrRoleAlreadyExist)
				applyChange(func(ctx context.Context) error { return GetError(root.UserGrantRole(ctx, name, name)) })
			}
			applyChange(func(ctx context.Context) error { return GetError(root.AuthEnable(ctx)) })
			powerCycleCluster(ctx, c)
			Expect(putAsUser("old")).To(FailWith(rpctypes.ErrPermissionDenied), "after auth was enabled")

			applyChange(func(ctx context.Context) error {
				return GetError(root.RoleGrantPermission(ctx, "user", "key", "", clientv3.PermissionType(clientv3.PermReadWrite)))
			})
			powerCycleCluster(ctx, c)
			Expect(putAsUser("old")).To(Succeed(), "after a permission was granted")

			applyChange(func(ctx context.Context) error { return GetError(root.UserChangePassword(ctx, "user", "new")) })
			powerCycleCluster(ctx, c)
			authenticate := func(ctx context.Context) error { return GetError(root.Authenticate(ctx, "user", "old")) }
			Expect(RetryOnTransientError(ctx, c, authenticate)).To(FailWith(rpctypes.ErrAuthFailed), "after the password was changed")
			Expect(putAsUser("new")).To(Succeed(), "after the password was changed")

			applyChange(func(ctx context.Context) error { return GetError(root.RoleRevokePermission(ctx, "user", "key", "")) }, rpctypes.ErrPermissionNotGranted)
			powerCycleCluster(ctx, c)
			Expect(putAsUser("new")).To(FailWith(rpctypes.ErrPermissionDenied), "after the permission was revoked")
		})

		It("keeps each acknowledged change of membership", ID("durability.power-loss.membership"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newDiskConfig(1, settings.Values{"heartbeat-interval": "50", "election-timeout": "500"}))
			firstMember, log := c.Member(0), &writeLog{cluster: c}
			expectChangeSurvives := func(err error) {
				GinkgoHelper()
				Expect(err).To(Succeed())
				Expect(c.PowerOffAll()).To(Succeed())
				// A new learner exits unless the voters have applied its addition again.
				Expect(framework.FaultPowerLoss.Recover(ctx, c, framework.FaultTarget{Members: c.Voters()})).To(Succeed())
				Expect(c.StartAll(ctx)).To(Succeed())
				Expect(CheckListedMembers(ctx, c)).To(Succeed())
				Expect(CheckStoredMembers(ctx, c)).To(Succeed())
				log.expectDurable(ctx)
				log.putKeys(ctx, firstMember, 3)
			}
			log.putKeys(ctx, firstMember, 3)
			removed, promoted := Must(c.Prepare()), Must(c.Prepare())
			By("adding a learner")
			expectChangeSurvives(c.RegisterLearner(ctx, removed))
			By("removing it")
			expectChangeSurvives(c.Remove(ctx, removed))
			By("promoting another learner")
			Expect(c.RegisterLearner(ctx, promoted)).To(Succeed())
			Expect(promoted.Start(ctx)).To(Succeed())
			expectChangeSurvives(c.Promote(ctx, promoted))
		})

		It("keeps the removal of one of two voters", ID("durability.power-loss.last-voter"), ReleaseOnly, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2, DiskFaults: true})
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			log := &writeLog{cluster: c}
			log.putKeys(ctx, leader, 3)
			Expect(c.Remove(ctx, followers[0])).To(Succeed())
			Expect(c.PowerOffAll()).To(Succeed())
			logOffset := len(leader.Logs())
			err := leader.Start(ctx)
			isSolicitingVote := strings.Contains(leader.Logs()[logOffset:], fmt.Sprintf("Vote request to %x", followers[0].ID()))
			if err != nil && leader.Running() && isSolicitingVote && !errors.Is(err, framework.ErrCannotJudge) {
				FailWithCode(codeRemovalForgotten, "after a power loss, %s needs the vote of the removed member: %w", leader, err)
			}
			Expect(err).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
			log.expectDurable(ctx)
		})
	})
}
