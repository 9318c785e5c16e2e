package auth

import (
	"context"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	. "github.com/etcdconform/etcdconform/runner/spec"
)

// authChange is one call that alters users or roles.
type authChange func(context.Context, *clientv3.Client) error

// duplicateChangeErrors are the errors that etcd returns for a change that has already been applied.
var duplicateChangeErrors = []error{
	rpctypes.ErrUserAlreadyExist, rpctypes.ErrUserNotFound, rpctypes.ErrRoleAlreadyExist, rpctypes.ErrRoleNotFound,
	rpctypes.ErrRoleNotGranted, rpctypes.ErrPermissionNotGranted,
	// After AuthEnable, etcd rejects the harness's calls unless its certificate names a user.
	rpctypes.ErrUserEmpty,
}

func addUser(u user) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.UserAdd(ctx, u.name, u.password()))
	}
}

func addUserWithoutPassword(name string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true}))
	}
}

func deleteUser(name string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error { return GetError(admin.UserDelete(ctx, name)) }
}

func changePassword(name, password string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.UserChangePassword(ctx, name, password))
	}
}

func addRole(name string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error { return GetError(admin.RoleAdd(ctx, name)) }
}

func deleteRole(name string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error { return GetError(admin.RoleDelete(ctx, name)) }
}

func grantRole(name, role string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.UserGrantRole(ctx, name, role))
	}
}

func revokeRole(name, role string) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.UserRevokeRole(ctx, name, role))
	}
}

var permissionTypes = map[accessType]clientv3.PermissionType{
	read:         clientv3.PermissionType(clientv3.PermRead),
	write:        clientv3.PermissionType(clientv3.PermWrite),
	read | write: clientv3.PermissionType(clientv3.PermReadWrite),
}

func grantPermission(role string, g grant) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.RoleGrantPermission(ctx, role, g.key, g.end, permissionTypes[g.access]))
	}
}

func revokePermission(role string, s keyRange) authChange {
	return func(ctx context.Context, admin *clientv3.Client) error {
		return GetError(admin.RoleRevokePermission(ctx, role, s.key, s.end))
	}
}

func enableAuth(ctx context.Context, admin *clientv3.Client) error {
	return GetError(admin.AuthEnable(ctx))
}

func disableAuth(ctx context.Context, admin *clientv3.Client) error {
	return GetError(admin.AuthDisable(ctx))
}
