package auth

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// authCluster is a cluster whose users and roles the harness manages. The harness's certificate names root.
type authCluster struct{ *framework.Cluster }

// newAuthCluster prepares a cluster. Unless config overrides them, it has the lowest bcrypt cost, and simple tokens
// with etcd's default TTL.
func newAuthCluster(ctx context.Context, config framework.Config) authCluster {
	GinkgoHelper()
	config.Settings, _ = settings.Values{"bcrypt-cost": "4", "auth-token": "simple", "auth-token-ttl": "300"}.MergeOverrides(config.Settings)
	return authCluster{env.NewCluster(ctx, config)}
}

// startAuthCluster starts a cluster, adds root and these users, and turns auth on.
func startAuthCluster(ctx context.Context, config framework.Config, users ...user) authCluster {
	GinkgoHelper()
	c := newAuthCluster(ctx, config)
	Expect(c.StartAll(ctx)).To(Succeed())
	c.addUsersAndEnableAuth(ctx, users...)
	return c
}

// addUsersAndEnableAuth adds root and users, and enables auth. The known defect stale-user-record does not affect it.
func (c authCluster) addUsersAndEnableAuth(ctx context.Context, users ...user) {
	GinkgoHelper()
	c.addUsers(ctx, append([]user{root}, users...)...)
	c.applyChanges(ctx, enableAuth)
}

// user has a role of the same name, which holds the grants.
type user struct {
	name   string
	grants []grant
}

var root = user{name: pki.RootUser}

func (u user) password() string { return "the-password-of-" + u.name }

func (c authCluster) addUsers(ctx context.Context, users ...user) {
	GinkgoHelper()
	var changes []authChange
	for _, u := range users {
		changes = append(changes, addUser(u), addRole(u.name), grantRole(u.name, u.name))
		for _, g := range u.grants {
			changes = append(changes, grantPermission(u.name, g))
		}
	}
	c.applyChanges(ctx, changes...)
}

// applyChanges applies changes as root, and returns once every running voter has applied them.
func (c authCluster) applyChanges(ctx context.Context, changes ...authChange) {
	GinkgoHelper()
	for _, change := range changes {
		call := func(ctx context.Context) error { return change(ctx, c.Running()[0].Client()) }
		Expect(RetryNonIdempotentCall(ctx, c.Cluster, call, duplicateChangeErrors...)).To(Succeed(), "changing users and roles as root")
	}
	c.waitUntilApplied(ctx)
}

// waitUntilApplied waits until every running member has applied all committed entries, because a member validates
// a token against its applied state.
func (c authCluster) waitUntilApplied(ctx context.Context) {
	GinkgoHelper()
	for _, m := range c.Running() {
		Expect(m.AwaitReady(ctx)).To(Succeed())
	}
}

// getRevision returns the store's revision, from a linearizable read.
func (c authCluster) getRevision(ctx context.Context) int64 {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c.Cluster, func(ctx context.Context) (*pb.RangeResponse, error) {
		return pb.NewKVClient(c.Running()[0].Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("revision")})
	}).Header.Revision
}
