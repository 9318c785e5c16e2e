package auth

import (
	"context"
	"fmt"
	"path"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerResponseSpecs() {
	Describe("Auth", NeedsMutualTLS, func() {
		It("gives the cluster, member, revision and term in the header of every response", ID("auth.manage.headers"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{})
			m := c.Member(0)
			Expect(PutWithRetry(ctx, c.Cluster, m, "key", "value")).To(Succeed())
			// A single member has no further election, and auth calls do not change the revision.
			expected := Must(m.Status(ctx)).Header
			checkHeader := func(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
				if err := invoke(ctx, method, request, response, conn, options...); err != nil {
					return err
				}
				if actual := response.(interface{ GetHeader() *pb.ResponseHeader }).GetHeader(); !proto.Equal(actual, expected) {
					env.RecordFinding(fmt.Errorf("the response to %s has the header {%v}, expected {%v}", path.Base(method), actual, expected))
				}
				return nil
			}
			actions := []action{newUnaryAction("log in", pb.NewAuthClient, pb.AuthClient.Authenticate, &pb.AuthenticateRequest{Name: root.name, Password: root.password()})}
			if m.Version().Has(fixtures.AuthStatus) {
				actions = append(actions, newUnaryAction("read the auth status", pb.NewAuthClient, pb.AuthClient.AuthStatus, &pb.AuthStatusRequest{}))
			}
			c.dialMember(m, root.name, "root", grpc.WithChainUnaryInterceptor(checkHeader)).expectAllowed(ctx, append(actions, listUserManagementActions()...)...)
		})

		It("reports whether it is on and its revision, which only changes raise, and keeps both after a crash", ID("auth.manage.status"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.AuthStatus)
			c := newAuthCluster(ctx, framework.Config{})
			Expect(c.StartAll(ctx)).To(Succeed())
			m := c.Member(0)
			status := RetryIdempotentCall(ctx, c.Cluster, m.Client().AuthStatus)
			Expect(status.Enabled).To(BeFalse(), "whether auth is on in a new cluster")
			// etcd treats a request with the auth revision 0 as anonymous.
			Expect(status.AuthRevision).NotTo(BeZero(), "the auth revision of a new cluster")
			c.addUsersAndEnableAuth(ctx, owner)
			status = RetryIdempotentCall(ctx, c.Cluster, m.Client().AuthStatus)

			apply := func(change authChange) func() { return func() { c.applyChanges(ctx, change) } }
			restart := func() {
				Expect(m.Kill()).To(Succeed())
				Expect(m.Start(ctx)).To(Succeed())
			}
			for _, step := range []struct {
				name       string
				run        func()
				isEnabled  bool
				comparator string
			}{
				{"a login", func() { c.connectWithPassword(ctx, m, owner) }, true, "=="},
				{"a read of a user and a role", func() { c.getUser(ctx, m.Conn(), owner.name); c.getRole(ctx, m.Conn(), owner.name) }, true, "=="},
				{"turning auth on again", apply(enableAuth), true, "=="},
				{"granting a role again", apply(grantRole(owner.name, owner.name)), true, "=="},
				{"a rejected change", func() { c.expectRejected(ctx, "adding a user twice", addUser(owner), rpctypes.ErrUserAlreadyExist) }, true, "=="},
				{"a change of password", apply(changePassword(owner.name, "new")), true, ">"},
				{"adding a user", apply(addUser(reader)), true, ">"},
				{"adding a role", apply(addRole(reader.name)), true, ">"},
				{"granting a permission", apply(grantPermission(reader.name, reader.grants[0])), true, ">"},
				{"granting a role", apply(grantRole(reader.name, reader.name)), true, ">"},
				{"revoking a permission", apply(revokePermission(reader.name, grantedPrefix)), true, ">"},
				{"revoking a role", apply(revokeRole(reader.name, reader.name)), true, ">"},
				{"deleting a role", apply(deleteRole(reader.name)), true, ">"},
				{"deleting a user", apply(deleteUser(reader.name)), true, ">"},
				{"a restart with auth on", restart, true, "=="},
				{"turning auth off", apply(disableAuth), false, ">"},
				{"turning auth off again", apply(disableAuth), false, "=="},
				{"a restart with auth off", restart, false, "=="},
				{"turning auth on", apply(enableAuth), true, ">="},
			} {
				previousRevision := status.AuthRevision
				step.run()
				status = RetryIdempotentCall(ctx, c.Cluster, m.Client().AuthStatus)
				Expect(status.Enabled).To(Equal(step.isEnabled), "whether auth is on after %s", step.name)
				Expect(status.AuthRevision).To(BeNumerically(step.comparator, previousRevision), "the auth revision after %s", step.name)
			}
		})
	})
}
