package clusterhistory

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// EnableAuth enables auth with a user "tenant" who may access "granted/". The user's permission on "revoked/" has been
// revoked, and the password has been changed.
func EnableAuth(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	auth := c.Member(0).Client()
	applyChange := func(call func(context.Context) error, alreadyAppliedErrors ...error) {
		GinkgoHelper()
		Expect(RetryNonIdempotentCall(ctx, c, call, alreadyAppliedErrors...)).To(Succeed(), "changing users and roles as root")
	}
	for _, u := range []struct{ name, password, role string }{{pki.RootUser, "unused", "root"}, {"tenant", "former", "tenants"}} {
		applyChange(func(ctx context.Context) error { return GetError(auth.UserAdd(ctx, u.name, u.password)) }, rpctypes.ErrUserAlreadyExist)
		applyChange(func(ctx context.Context) error { return GetError(auth.RoleAdd(ctx, u.role)) }, rpctypes.ErrRoleAlreadyExist)
		applyChange(func(ctx context.Context) error { return GetError(auth.UserGrantRole(ctx, u.name, u.role)) })
	}
	for _, prefix := range []string{"granted/", "revoked/"} {
		applyChange(func(ctx context.Context) error {
			return GetError(auth.RoleGrantPermission(ctx, "tenants", prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
		})
	}
	applyChange(func(ctx context.Context) error { return GetError(auth.AuthEnable(ctx)) })
	applyChange(func(ctx context.Context) error {
		return GetError(auth.RoleRevokePermission(ctx, "tenants", "revoked/", clientv3.GetPrefixRangeEnd("revoked/")))
	}, rpctypes.ErrPermissionNotGranted)
	applyChange(func(ctx context.Context) error { return GetError(auth.UserChangePassword(ctx, "tenant", "current")) })
}

// ExpectAuthDecisions checks that m enforces the permissions and the password of EnableAuth. It writes one key.
func ExpectAuthDecisions(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	writeAs := func(password, key string) error {
		return RetryOnTransientError(ctx, c, func(ctx context.Context) error { return writeAsTenant(ctx, m, password, key) })
	}
	Expect(writeAs("current", "granted/key")).To(Succeed(), "a permitted write through %s", m)
	Expect(writeAs("current", "revoked/key")).To(FailWith(rpctypes.ErrPermissionDenied), "a write under a revoked grant through %s", m)
	Expect(writeAs("former", "granted/key")).To(FailWith(rpctypes.ErrAuthFailed), "a former password on %s", m)
}

func writeAsTenant(ctx context.Context, m *framework.Member, password, key string) error {
	login, err := pb.NewAuthClient(m.Conn()).Authenticate(ctx, &pb.AuthenticateRequest{Name: "tenant", Password: password})
	if err != nil {
		return err
	}
	ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, login.Token)
	return GetError(pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: []byte(key)}))
}
