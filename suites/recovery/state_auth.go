package recovery

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/etcdconform/etcdconform/framework/pki"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const oldPassword, newPassword = "the old password", "the new password"

// expectedAccess gives, for each role, the access that the user "changed" has after changeAuth to the key of that
// name. Before it, the user may read and write each key but "added".
var expectedAccess = []struct {
	role            string
	canRead, canPut bool
}{
	{"kept", true, true}, {"narrowed", true, false}, {"emptied", false, false}, {"revoked", false, false}, {"deleted", false, false}, {"added", false, true},
}

// applyAuthChange makes a change of users or roles through the writer.
func (f *stateFixture) applyAuthChange(ctx context.Context, change func(context.Context, clientv3.Auth) error) {
	GinkgoHelper()
	Expect(RetryNonIdempotentCall(ctx, f.Cluster, func(ctx context.Context) error { return change(ctx, f.writer.Client()) },
		rpctypes.ErrUserAlreadyExist, rpctypes.ErrUserNotFound, rpctypes.ErrRoleAlreadyExist, rpctypes.ErrRoleNotFound,
		rpctypes.ErrRoleNotGranted, rpctypes.ErrPermissionNotGranted)).To(Succeed())
}

func (f *stateFixture) addUser(ctx context.Context, name, role string) {
	GinkgoHelper()
	f.applyAuthChange(ctx, func(ctx context.Context, auth clientv3.Auth) error {
		return GetError(auth.UserAdd(ctx, name, oldPassword))
	})
	f.grantRole(ctx, name, role)
}

func (f *stateFixture) grantRole(ctx context.Context, user, role string) {
	GinkgoHelper()
	f.applyAuthChange(ctx, func(ctx context.Context, auth clientv3.Auth) error {
		return GetError(auth.UserGrantRole(ctx, user, role))
	})
}

// grantPermission adds the round's role of that name if it is missing, and grants it access to the key of its name.
func (f *stateFixture) grantPermission(ctx context.Context, name string, access clientv3.PermissionType) {
	GinkgoHelper()
	role := f.formatName(name)
	Expect(RetryOnTransientError(ctx, f.Cluster, func(ctx context.Context) error { return GetError(f.writer.Client().RoleAdd(ctx, role)) })).
		To(Or(Succeed(), FailWith(rpctypes.ErrRoleAlreadyExist)))
	f.applyAuthChange(ctx, func(ctx context.Context, auth clientv3.Auth) error {
		return GetError(auth.RoleGrantPermission(ctx, role, role, "", access))
	})
}

func (f *stateFixture) setAuthEnabled(ctx context.Context, isEnabled bool) {
	GinkgoHelper()
	f.applyAuthChange(ctx, func(ctx context.Context, auth clientv3.Auth) error {
		if isEnabled {
			return GetError(auth.AuthEnable(ctx))
		}
		return GetError(auth.AuthDisable(ctx))
	})
	f.hasAuth = isEnabled
}

func (f *stateFixture) prepareAuth(ctx context.Context) {
	if !f.hasAuth {
		f.addUser(ctx, pki.RootUser, "root")
	}
	f.grantPermission(ctx, "kept", clientv3.PermissionType(clientv3.PermReadWrite))
	for _, user := range []string{"changed", "deleted"} {
		f.addUser(ctx, f.formatName(user), f.formatName("kept"))
	}
	for _, role := range []string{"narrowed", "emptied", "revoked", "deleted"} {
		f.grantPermission(ctx, role, clientv3.PermissionType(clientv3.PermReadWrite))
		f.grantRole(ctx, f.formatName("changed"), f.formatName(role))
	}
	if f.round != addRound {
		f.setAuthEnabled(ctx, true)
	}
}

func (f *stateFixture) changeAuth(ctx context.Context) {
	f.setAuthEnabled(ctx, f.round != removeRound)
	user := f.formatName("changed")
	f.grantPermission(ctx, "narrowed", clientv3.PermissionType(clientv3.PermRead))
	f.grantPermission(ctx, "added", clientv3.PermissionType(clientv3.PermWrite))
	f.grantRole(ctx, user, f.formatName("added"))
	for _, change := range []func(context.Context, clientv3.Auth) error{
		func(ctx context.Context, auth clientv3.Auth) error {
			return GetError(auth.RoleRevokePermission(ctx, f.formatName("emptied"), f.formatName("emptied"), ""))
		},
		func(ctx context.Context, auth clientv3.Auth) error {
			return GetError(auth.UserRevokeRole(ctx, user, f.formatName("revoked")))
		},
		func(ctx context.Context, auth clientv3.Auth) error {
			return GetError(auth.RoleDelete(ctx, f.formatName("deleted")))
		},
		func(ctx context.Context, auth clientv3.Auth) error {
			return GetError(auth.UserChangePassword(ctx, user, newPassword))
		},
		func(ctx context.Context, auth clientv3.Auth) error {
			return GetError(auth.UserDelete(ctx, f.formatName("deleted")))
		},
	} {
		f.applyAuthChange(ctx, change)
	}
	// This is the last change, and the name sorts last, so that the known defect stale-user-record has no effect.
	f.addUser(ctx, f.formatName("new"), f.formatName("kept"))
}

func (f *stateFixture) verifyAuth(ctx context.Context) {
	requestToken := func(user, password string) (token string, err error) {
		err = RetryOnTransientError(ctx, f.Cluster, func(ctx context.Context) error {
			response, err := pb.NewAuthClient(f.target.Conn()).Authenticate(ctx, &pb.AuthenticateRequest{Name: f.formatName(user), Password: password})
			token = response.GetToken()
			return err
		})
		return token, err
	}
	if !f.hasAuth {
		Expect(GetError(requestToken("new", oldPassword))).To(FailWith(rpctypes.ErrAuthNotEnabled), "a login after auth was disabled")
		f.writer = f.target
		f.setAuthEnabled(ctx, true)
	}
	Expect(GetError(requestToken("changed", oldPassword))).To(FailWith(rpctypes.ErrAuthFailed), "a login with a replaced password")
	Expect(GetError(requestToken("deleted", oldPassword))).To(FailWith(rpctypes.ErrAuthFailed), "the login of a deleted user")
	Expect(GetError(requestToken("new", oldPassword))).To(Succeed(), "the login of a new user")

	userCtx := metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, Must(requestToken("changed", newPassword)))
	kv := clientv3.NewKVFromKVClient(pb.NewKVClient(f.target.Conn()), nil)
	for _, expected := range expectedAccess {
		key := f.formatName(expected.role)
		expectDecision := func(verb string, op clientv3.Op, isAllowed bool) {
			matcher := FailWith(rpctypes.ErrPermissionDenied)
			if isAllowed {
				matcher = Succeed()
			}
			Expect(RetryOnTransientError(userCtx, f.Cluster, func(ctx context.Context) error { return GetError(kv.Do(ctx, op)) })).
				To(matcher, fmt.Sprintf("a %s of the key of the %s role, through %s", verb, expected.role, f.target))
		}
		expectDecision("read", clientv3.OpGet(key), expected.canRead)
		expectDecision("put", clientv3.OpPut(key, "v"), expected.canPut)
	}
}
