package auth

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// formerOwner and deletedUser have the grants of owner until revokeAccess is called.
var (
	formerOwner      = user{"former-owner", owner.grants}
	deletedUser      = user{"departed", owner.grants}
	persistenceUsers = []user{reader, writer, formerOwner, deletedUser}
)

// revokeAccess revokes the permission of formerOwner and deletes deletedUser. A stale copy of the auth data lacks
// both changes.
func (c authCluster) revokeAccess(ctx context.Context) {
	GinkgoHelper()
	c.applyChanges(ctx, revokePermission(formerOwner.name, grantedPrefix), deleteUser(deletedUser.name))
}

// expectSameDecisions checks the authorization decisions of every member for persistenceUsers, after revokeAccess.
func (c authCluster) expectSameDecisions(ctx context.Context) {
	GinkgoHelper()
	c.waitUntilApplied(ctx)
	requests := append(toRequests(get, put), watch)
	const authRevisionMetric = "etcd_debugging_auth_revision"
	expectedRevision := Must(c.Member(0).Metrics(ctx)).Sum(authRevisionMetric)
	Expect(expectedRevision).To(BeNumerically(">", 0), "the metric %s of %s", authRevisionMetric, c.Member(0))
	for _, m := range c.Members() {
		By("asking " + m.String())
		for _, u := range []user{reader, writer, {name: formerOwner.name}, {name: deletedUser.name}} {
			c.connectWithCertificate(m, u.name).expectDecisions(ctx, u.grants, requests, grantedKey)
		}
		c.connectWithPassword(ctx, m, writer).expectDecisions(ctx, writer.grants, requests, grantedKey, ungrantedKey)
		Expect(GetError(c.requestToken(ctx, m, deletedUser.name, deletedUser.password()))).To(FailWith(rpctypes.ErrAuthFailed), "a deleted user's login through %s", m)
		Expect(Must(m.Metrics(ctx)).Sum(authRevisionMetric)).To(Equal(expectedRevision), "the auth revisions of %s and %s differ", m, c.Member(0))
	}
}

func registerPersistenceSpecs() {
	Describe("Permissions", NeedsMutualTLS, func() {
		It("are the same on every member, after a crash", ID("auth.lasting.restart"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{Members: 3}, persistenceUsers...)
			c.revokeAccess(ctx)
			Expect(c.KillAll()).To(Succeed())
			Expect(c.StartAll(ctx)).To(Succeed())
			c.expectSameDecisions(ctx)
		})

		It("are the same on a member that joined by snapshot", ID("auth.lasting.joined-by-snapshot"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, WithFrequentSnapshots(framework.Config{}), persistenceUsers...)
			c.revokeAccess(ctx)
			Expect(WriteUntilLogCompacted(ctx, c.Cluster)).To(Succeed())
			newMember := Must(c.AddLearner(ctx))
			Expect(AwaitSnapshot(ctx, c.Cluster, newMember)).To(Succeed())
			Expect(c.Promote(ctx, newMember)).To(Succeed())
			c.expectSameDecisions(ctx)
		})

		It("that were withdrawn while a member was away are gone when it catches up by snapshot", ID("auth.lasting.returned-by-snapshot"), ReleaseOnly, func(ctx SpecContext) {
			c := startAuthCluster(ctx, WithFrequentSnapshots(framework.Config{Members: 3}), persistenceUsers...)
			stopped := Must(c.Followers(ctx))[0]
			StopGracefully(ctx, stopped) // A graceful stop commits the old grants to its database.
			c.revokeAccess(ctx)
			Expect(WriteUntilLogCompacted(ctx, c.Cluster)).To(Succeed())
			Expect(stopped.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c.Cluster, stopped)).To(Succeed())
			c.expectSameDecisions(ctx)
		})

		It("are those of the snapshot after a restore", ID("auth.lasting.restore"), ReleaseOnly, Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, persistenceUsers...)
			c.revokeAccess(ctx)
			snapshot := Must(c.Member(0).SaveSnapshot(ctx))
			c.applyChanges(ctx, grantRole(reader.name, "root"), deleteUser(writer.name))
			Expect(c.Restore(ctx, framework.Restore{Snapshot: snapshot, Tool: env.GetBinary(env.RoleEtcdutl)})).To(Succeed())
			c.expectSameDecisions(ctx)
		})

		runUpgrade := func(ctx context.Context, memberCount int, from, to binaries.Binary) {
			if memberCount > 1 && !from.Version.Has(fixtures.RollingUpgradeWithAuth) {
				env.Skip(env.SkipVersion, "etcd has no rolling upgrade from "+from.Version.MajorMinor()+" with auth on")
			}
			c := startAuthCluster(ctx, framework.Config{Members: memberCount, Binary: from}, persistenceUsers...)
			c.revokeAccess(ctx)
			Expect(c.Roll(ctx, to, framework.AfterStep(func(ctx context.Context, _ *framework.Member) error {
				c.expectSameDecisions(ctx)
				return nil
			}))).To(Succeed())
		}

		It("are the same after an upgrade from the minor before", ID("auth.lasting.upgrade-from"), Uses(env.RoleFrom), func(ctx SpecContext) {
			runUpgrade(ctx, 1, env.FromBinary(), env.BinaryUnderTest())
		})

		It("are the same after an upgrade to the next minor", ID("auth.lasting.upgrade-to"), Uses(env.RoleTo), func(ctx SpecContext) {
			runUpgrade(ctx, 1, env.BinaryUnderTest(), env.ToBinary())
		})

		It("are the same on old and new members at each step of a rolling upgrade", ID("auth.lasting.rolling-upgrade"), Uses(env.RoleFrom), ReleaseOnly, func(ctx SpecContext) {
			runUpgrade(ctx, 3, env.FromBinary(), env.BinaryUnderTest())
		})

		It("can be turned on and changed under traffic, with nothing lost", ID("auth.lasting.under-traffic"), ReleaseOnly, func(ctx SpecContext) {
			c := newAuthCluster(ctx, framework.Config{Members: 2})
			Expect(c.StartAll(ctx)).To(Succeed())
			c.addUsers(ctx, root, owner)
			traffic := StartTraffic(c.Cluster, AsUser(owner.name, owner.password()), UnderPrefix(grantedPrefix.key), WithWriters(3))
			Expect(traffic.Flows(ctx)).To(Succeed())
			c.applyChanges(ctx, enableAuth)
			c.addUsers(ctx, persistenceUsers...)
			Expect(traffic.Flows(ctx)).To(Succeed())
			c.revokeAccess(ctx)
			c.applyChanges(ctx, changePassword(owner.name, owner.password()))
			Expect(traffic.Flows(ctx)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})
	})
}
