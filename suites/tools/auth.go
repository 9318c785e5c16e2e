package tools

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// listPermissions returns each permission of the role "staff" as in `READ "a" "b"`.
func listPermissions(ctx context.Context, m *framework.Member) (permissions []string) {
	GinkgoHelper()
	for _, permission := range Must(m.Client().RoleGet(ctx, "staff")).Perm {
		permissions = append(permissions, fmt.Sprintf("%s %q %q", permission.PermType, permission.Key, permission.RangeEnd))
	}
	return permissions
}

func registerAuthSpecs() {
	It("role grants, shows and revokes exactly the ranges that it is given", ID("tools.role.permissions"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		ctl.expectOutput("Role staff created\n", "role add staff")
		for _, arguments := range []string{"read a", "write b cc", "readwrite d --prefix", "read f --from-key"} {
			ctl.expectOutput("Role staff updated\n", "role grant-permission staff "+arguments)
		}
		ctl.expectFailure("invalid permission type", "role grant-permission staff all x")
		ctl.expectFailure("unexpected endkey", "role grant-permission staff read x y --prefix")
		ctl.expectFailure("mutually exclusive", "role grant-permission staff read x --prefix --from-key")
		Expect(listPermissions(ctx, m)).To(HaveExactElements(`READ "a" ""`, `WRITE "b" "cc"`, `READWRITE "d" "e"`, `READ "f" "\x00"`))
		ctl.expectOutput(joinLines("Role staff", "KV Read:", "\ta", "\t[d, e) (prefix d)", "\t[f, <open ended>", "KV Write:", "\t[b, cc)", "\t[d, e) (prefix d)"), "role get staff")
		ctl.expectMessage("json", (*pb.AuthRoleGetResponse)(Must(m.Client().RoleGet(ctx, "staff"))), "role get staff")

		ctl.expectFailure(rpctypes.ErrPermissionNotGranted.Error(), "role revoke-permission staff b")
		ctl.expectOutput("Permission of key a is revoked from role staff\n", "role revoke-permission staff a")
		ctl.expectOutput("Permission of range [d, e) is revoked from role staff\n", "role revoke-permission staff d --prefix")
		ctl.expectOutput("Permission of range [f, <open ended> is revoked from role staff\n", "role revoke-permission staff f --from-key")
		ctl.expectFields([]field{{"PermType", "WRITE"}, newField("Key", "b"), newField("RangeEnd", "cc")}, "role get staff")
		ctl.readOutput("role revoke-permission staff b cc")
		ctl.readOutput("role grant-permission staff read --prefix", "")
		Expect(listPermissions(ctx, m)).To(HaveExactElements(`READ "\x00" "\x00"`), "the permissions after a grant on the empty prefix")

		Must(m.Client().RoleAdd(ctx, "other"))
		ctl.expectOutput(joinLines("other", "staff"), "role list")
		ctl.expectOutput("Role staff deleted\n", "role delete staff")
		Expect(Must(m.Client().RoleList(ctx)).Roles).To(HaveExactElements("other"))
		ctl.expectFailure(rpctypes.ErrRoleNotFound.Error(), "role get staff")
		ctl.expectFailure(rpctypes.ErrRoleAlreadyExist.Error(), "role add other")
	})

	It("user manages users, their roles and their passwords", ID("tools.user.management"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		ctl.expectOutput("User ann created\n", "user add ann:with:colon")
		ctl.readOutput("user add bob --new-user-password=flag")
		ctl.withInput("input\n").readOutput("user add cat --interactive=false")
		ctl.readOutput("user add dan --no-password")
		ctl.readOutput("user add eve:old")
		ctl.withInput("new\n").expectOutput("Password updated\n", "user passwd eve --interactive=false")
		ctl.expectFailure(rpctypes.ErrUserAlreadyExist.Error(), "user add ann:other")
		ctl.expectOutput(joinLines("ann", "bob", "cat", "dan", "eve"), "user list")

		for _, role := range []string{"first", "second"} {
			Must(m.Client().RoleAdd(ctx, role))
			ctl.expectOutput("Role "+role+" is granted to user ann\n", "user grant-role ann", role)
		}
		ctl.expectOutput(joinLines("User: ann", "Roles: first second"), "user get ann")
		ctl.expectOutput("Role first is revoked from user ann\n", "user revoke-role ann first")
		user := Must(m.Client().UserGet(ctx, "ann"))
		Expect(user.Roles).To(HaveExactElements("second"))
		ctl.expectMessage("json", (*pb.AuthUserGetResponse)(user), "user get ann")
		Must(m.Client().RoleGrantPermission(ctx, "second", "key", "", 0))
		ctl.expectOutput(joinLines("User: ann", "", "Role second", "KV Read:", "\tkey", "KV Write:"), "user get ann --detail")
		ctl.expectFailure(rpctypes.ErrRoleNotFound.Error(), "user grant-role ann absent")
		ctl.expectFailure(rpctypes.ErrRoleNotGranted.Error(), "user revoke-role ann first")

		By("logging in with each password")
		root := enableAuth(ctx, ctl.cluster)
		for name, password := range map[string]string{"ann": "with:colon", "bob": "flag", "cat": "input", "eve": "new"} {
			Expect(GetError(m.Client().Authenticate(ctx, name, password))).To(Succeed(), "a login of %s with the password %q", name, password)
		}
		Expect(GetError(m.Client().Authenticate(ctx, "eve", "old"))).To(FailWith(rpctypes.ErrAuthFailed))
		Expect(GetError(m.Client().Authenticate(ctx, "dan", ""))).NotTo(Succeed(), "a login of a user without a password")
		ctl.expectOutput("User bob deleted\n", "user delete bob --user=root:secret")
		Expect(Must(root.UserList(ctx)).Users).To(HaveExactElements("ann", "cat", "dan", "eve", "root"))
		ctl.expectFailure(rpctypes.ErrUserNotFound.Error(), "user delete bob --user=root:secret")
	})

	It("auth turns auth on and off, and each way to log in acts as that user", ID("tools.auth.logins"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		client, root := m.Client(), ctl.withFlags(settings.Values{"user": "root:secret"})
		expectStatus := func(ctl tool, enabled bool) {
			GinkgoHelper()
			if ctl.hasFeature(fixtures.AuthStatus) {
				Expect(ctl.readOutput("auth status")).To(MatchRegexp(`^Authentication Status: %t\nAuthRevision: [1-9]\d*\n$`, enabled))
			}
		}
		ctl.expectFailure(rpctypes.ErrRootUserNotExist.Error(), "auth enable")
		Must(client.UserAdd(ctx, "root", "secret"))
		Must(client.UserAdd(ctx, "ann", "password"))
		putKey(ctx, m, "key", "v")
		expectStatus(ctl, false)
		ctl.expectOutput("Authentication Enabled\n", "auth enable")
		Expect(Must(logInAsRoot(ctl.cluster).UserGet(ctx, "root")).Roles).To(HaveExactElements("root"), "the command must create and grant the root role")
		expectStatus(root, true)

		// The certificate of ctl may name root, so only a refusal proves that a login was used.
		denied := rpctypes.ErrPermissionDenied.Error()
		root.expectOutput(joinLines("key", "v"), "get key")
		ctl.expectFailure(denied, "get key --user=ann:password")
		ctl.expectFailure(denied, "get key --user=ann --password=password")
		ctl.withVariables("ETCDCTL_USER=ann:password").expectFailure(denied, "auth disable")
		ctl.expectFailure(rpctypes.ErrAuthFailed.Error(), "get key --user=root:wrong")
		if ctl.hasFeature(fixtures.TokenFlag) {
			ctl.expectFailure(denied, "get key --auth-jwt-token", Must(client.Authenticate(ctx, "ann", "password")).Token)
		}
		root.expectOutput("Authentication Disabled\n", "auth disable")
		Expect(GetError(client.Authenticate(ctx, "root", "secret"))).To(FailWith(rpctypes.ErrAuthNotEnabled))
	})
}
