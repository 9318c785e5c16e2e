package auth

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerManagementSpecs() {
	Describe("Auth", NeedsMutualTLS, func() {
		It("turns on only with a root user in the root role, and keeps users while it is off", ID("auth.manage.on-and-off"), Smoke, func(ctx SpecContext) {
			c := newAuthCluster(ctx, framework.Config{})
			Expect(c.StartAll(ctx)).To(Succeed())
			m := c.Member(0)
			c.addUsers(ctx, reader)
			caller := c.connectWithCertificate(m, reader.name)
			c.expectRejected(ctx, "turning auth on without root", enableAuth, rpctypes.ErrRootUserNotExist)
			c.applyChanges(ctx, addUser(root))
			c.expectRejected(ctx, "turning auth on without the root role", enableAuth, rpctypes.ErrRootRoleNotExist)
			c.applyChanges(ctx, grantRole(root.name, "root"))

			for range 2 {
				caller.expectAllowed(ctx, put.bindRange(ungrantedKey))
				Expect(GetError(c.requestToken(ctx, m, reader.name, reader.password()))).To(FailWith(rpctypes.ErrAuthNotEnabled))
				c.applyChanges(ctx, enableAuth, enableAuth)
				caller.expectDecisions(ctx, reader.grants, toRequests(get, put), grantedKey, ungrantedKey)
				c.applyChanges(ctx, disableAuth, disableAuth)
			}

			By("removing root while auth is off")
			c.applyChanges(ctx, addRole("root"), revokeRole(root.name, "root"), deleteRole("root"), deleteUser(root.name))
			Expect(RetryIdempotentCall(ctx, c.Cluster, c.Client().UserList).Users).To(ConsistOf(reader.name))
			Expect(RetryIdempotentCall(ctx, c.Cluster, c.Client().RoleList).Roles).To(ConsistOf(reader.name))
		})

		It("rejects changes that make no sense or would lock root out", ID("auth.manage.mistakes"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, reader)
			for _, invalid := range []struct {
				name     string
				change   authChange
				expected error
			}{
				{"adding a user twice", addUser(reader), rpctypes.ErrUserAlreadyExist},
				{"adding a user without a name", addUser(user{}), rpctypes.ErrUserEmpty},
				{"adding a role twice", addRole(reader.name), rpctypes.ErrRoleAlreadyExist},
				{"adding a role without a name", addRole(""), rpctypes.ErrRoleEmpty},
				{"deleting an unknown user", deleteUser("unknown"), rpctypes.ErrUserNotFound},
				{"deleting an unknown role", deleteRole("unknown"), rpctypes.ErrRoleNotFound},
				{"changing an unknown user's password", changePassword("unknown", "password"), rpctypes.ErrUserNotFound},
				{"granting to an unknown user", grantRole("unknown", reader.name), rpctypes.ErrUserNotFound},
				{"granting an unknown role", grantRole(reader.name, "unknown"), rpctypes.ErrRoleNotFound},
				{"granting to an unknown role", grantPermission("unknown", grant{grantedPrefix, read}), rpctypes.ErrRoleNotFound},
				{"revoking a role that was not granted", revokeRole(reader.name, "root"), rpctypes.ErrRoleNotGranted},
				{"revoking a role from an unknown user", revokeRole("unknown", reader.name), rpctypes.ErrUserNotFound},
				{"revoking from an unknown role", revokePermission("unknown", grantedPrefix), rpctypes.ErrRoleNotFound},
				{"reading an unknown user", func(ctx context.Context, admin *clientv3.Client) error {
					return GetError(admin.UserGet(ctx, "unknown"))
				}, rpctypes.ErrUserNotFound},
				{"reading an unknown role", func(ctx context.Context, admin *clientv3.Client) error {
					return GetError(admin.RoleGet(ctx, "unknown"))
				}, rpctypes.ErrRoleNotFound},
				{"revoking part of a permission", revokePermission(reader.name, grantedKey), rpctypes.ErrPermissionNotGranted},
				{"deleting the root user", deleteUser(root.name), rpctypes.ErrInvalidAuthMgmt},
				{"deleting the root role", deleteRole("root"), rpctypes.ErrInvalidAuthMgmt},
				{"taking the root role from root", revokeRole(root.name, "root"), rpctypes.ErrInvalidAuthMgmt},
			} {
				c.expectRejected(ctx, invalid.name, invalid.change, invalid.expected)
			}
			c.connectWithPassword(ctx, c.Member(0), reader).expectDecisions(ctx, reader.grants, toRequests(get, put), grantedKey, ungrantedKey)
			c.connectWithPassword(ctx, c.Member(0), root).expectAllowed(ctx, put.bindRange(ungrantedKey))
		})

		It("rejects a grant on no keys", ID("auth.manage.empty-grants"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, unprivilegedUser)
			for _, emptyRange := range []keyRange{{"b", "a"}, {"a", "a"}, {"", ""}, {"", "a"}} {
				c.expectRejected(ctx, "a grant on "+emptyRange.String(), grantPermission(unprivilegedUser.name, grant{emptyRange, read}), rpctypes.ErrInvalidAuthMgmt)
			}
			c.connectWithCertificate(c.Member(0), root.name).expectRefused(ctx, "permission not given",
				newUnaryAction("grant nothing", pb.NewAuthClient, pb.AuthClient.RoleGrantPermission, &pb.AuthRoleGrantPermissionRequest{Name: unprivilegedUser.name}))
			Expect(c.getRole(ctx, c.Member(0).Conn(), unprivilegedUser.name).Perm).To(BeEmpty(), "a rejected grant was stored")
		})

		It("shows root all users and roles, and a user its own", ID("auth.manage.listing"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, reader, writer)
			c.applyChanges(ctx, grantRole(reader.name, writer.name), grantRole(reader.name, writer.name))
			Expect(RetryIdempotentCall(ctx, c.Cluster, c.Client().UserList).Users).To(ConsistOf(root.name, reader.name, writer.name))
			Expect(RetryIdempotentCall(ctx, c.Cluster, c.Client().RoleList).Roles).To(ConsistOf("root", reader.name, writer.name))

			readerCaller := c.connectWithPassword(ctx, c.Member(0), reader)
			Expect(c.getUser(ctx, readerCaller, reader.name).Roles).To(ConsistOf(reader.name, writer.name))
			Expect(c.getRole(ctx, readerCaller, writer.name).Perm).To(ConsistOf(And(
				HaveField("PermType", clientv3.PermWrite), HaveField("Key", []byte(grantedPrefix.key)), HaveField("RangeEnd", []byte(grantedPrefix.end)))))

			c.applyChanges(ctx, deleteRole(writer.name))
			Expect(c.getUser(ctx, c.Member(0).Conn(), reader.name).Roles).To(ConsistOf(reader.name), "a deleted role is still held")
			if c.Member(0).Version().Has(fixtures.RootRolePermission) {
				Expect(c.getRole(ctx, c.Member(0).Conn(), "root").Perm).To(ConsistOf(And(
					HaveField("PermType", clientv3.PermReadWrite), HaveField("Key", BeEmpty()), HaveField("RangeEnd", []byte(openEnd)))), "the permissions of the root role")
			}
		})

		It("applies each change at once, on every member and to callers already logged in", ID("auth.manage.changes-apply"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{Members: 2}, owner)
			var callers []caller
			for _, m := range c.Members() {
				callers = append(callers, c.connectWithPassword(ctx, m, owner), c.connectWithCertificate(m, owner.name))
			}
			name := owner.name
			for _, step := range []struct {
				name    string
				changes []authChange
				grants  []grant
			}{
				{"changing nothing", nil, owner.grants},
				{"narrowing the permission", []authChange{grantPermission(name, grant{grantedPrefix, read})}, reader.grants},
				{"revoking the permission", []authChange{revokePermission(name, grantedPrefix)}, nil},
				{"granting a permission", []authChange{grantPermission(name, grant{grantedPrefix, write})}, writer.grants},
				{"revoking the role", []authChange{revokeRole(name, name)}, nil},
				{"granting the root role", []authChange{grantRole(name, "root")}, superuser.grants},
				{"swapping it for the old role", []authChange{revokeRole(name, "root"), grantRole(name, name)}, writer.grants},
				{"deleting the role", []authChange{deleteRole(name)}, nil},
				{"making a new role of that name", []authChange{addRole(name), grantPermission(name, grant{grantedPrefix, read})}, nil},
			} {
				By(step.name)
				c.applyChanges(ctx, step.changes...)
				for _, caller := range callers {
					caller.expectDecisions(ctx, step.grants, append(toRequests(get, put), watch), grantedKey)
				}
			}
		})
	})
}

func (c authCluster) getUser(ctx context.Context, conn grpc.ClientConnInterface, name string) *pb.AuthUserGetResponse {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c.Cluster, func(ctx context.Context) (*pb.AuthUserGetResponse, error) {
		return pb.NewAuthClient(conn).UserGet(ctx, &pb.AuthUserGetRequest{Name: name})
	})
}

func (c authCluster) getRole(ctx context.Context, conn grpc.ClientConnInterface, name string) *pb.AuthRoleGetResponse {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c.Cluster, func(ctx context.Context) (*pb.AuthRoleGetResponse, error) {
		return pb.NewAuthClient(conn).RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
	})
}

func (c authCluster) expectRejected(ctx context.Context, description string, change authChange, expected error) {
	GinkgoHelper()
	Expect(RetryOnTransientError(ctx, c.Cluster, func(ctx context.Context) error { return change(ctx, c.Client()) })).To(FailWith(expected), description)
}
