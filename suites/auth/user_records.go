package auth

import (
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerUserRecordSpecs() {
	Describe("A member authorizes a call by the user's current record, so", NeedsMutualTLS, func() {
		config := framework.Config{Settings: settings.Values{"backend-batch-interval": "1h", "backend-batch-limit": "10000"}}
		listUsers := newUnaryAction("list the users", pb.NewAuthClient, pb.AuthClient.UserList, &pb.AuthUserListRequest{})

		It("a deleted user loses the root role", ID("auth.records.deleted-administrator"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, config)
			admin := user{name: "admin"}
			c.applyChanges(ctx, addUser(admin), grantRole(admin.name, "root"))
			caller := c.connectWithCertificate(c.Member(0), admin.name)
			caller.expectAllowed(ctx, put.bindRange(grantedKey), listUsers)

			c.applyChanges(ctx, deleteUser(admin.name))
			caller.description = "after its deletion, " + caller.description
			err := caller.checkRefused(ctx, reasonDenied, put.bindRange(grantedKey))
			if errors.Is(err, errAllowed) {
				err = NewViolation(codeDeletedUserAllowed, err)
			}
			Expect(err).To(Succeed())
			caller.expectRefused(ctx, reasonDenied, get.bindRange(grantedKey))
			caller.expectRefused(ctx, "user name not found", listUsers)
		})

		It("root keeps its permissions when users change", ID("auth.records.root-stays-root"), func(ctx SpecContext) {
			c := newAuthCluster(ctx, config)
			Expect(c.StartAll(ctx)).To(Succeed())
			c.applyChanges(ctx, addUser(user{name: "alice"}), addUser(root), addRole("spare"), deleteRole("spare"), grantRole(root.name, "root"), enableAuth)
			caller := c.connectWithCertificate(c.Member(0), root.name)
			caller.expectAllowed(ctx, newUnaryAction("add a user", pb.NewAuthClient, pb.AuthClient.UserAdd, &pb.AuthUserAddRequest{Name: "bob", Password: "password"}).
				withDuplicateErrors(rpctypes.ErrUserAlreadyExist))
			caller.description = "after adding a user, " + caller.description
			err := caller.checkAllowed(ctx, listUsers)
			if errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
				err = NewViolation(codeRootDenied, err)
			}
			Expect(err).To(Succeed())
			caller.expectAllowed(ctx, put.bindRange(grantedKey))
		})
	})
}
