package auth

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// The actions in each of the following lists succeed for root when they run in order.

func listMaintenanceActions(m *framework.Member) []action {
	client := pb.NewMaintenanceClient
	newAlarmAction := func(name string, alarmAction pb.AlarmRequest_AlarmAction) action {
		return newUnaryAction(name, client, pb.MaintenanceClient.Alarm, &pb.AlarmRequest{Action: alarmAction, MemberID: m.ID(), Alarm: pb.AlarmType_NOSPACE})
	}
	return []action{
		newUnaryAction("defragment", client, pb.MaintenanceClient.Defragment, &pb.DefragmentRequest{}),
		newUnaryAction("hash the database", client, pb.MaintenanceClient.Hash, &pb.HashRequest{}),
		newUnaryAction("hash the keys", client, pb.MaintenanceClient.HashKV, &pb.HashKVRequest{}),
		{name: "take a snapshot", call: func(ctx context.Context, conn grpc.ClientConnInterface) error {
			return receiveFirstResponse(client(conn).Snapshot(ctx, &pb.SnapshotRequest{}))
		}},
		newUnaryAction("compact", pb.NewKVClient, pb.KVClient.Compact, &pb.CompactionRequest{Revision: 1}).
			withDuplicateErrors(rpctypes.ErrCompacted),
		newAlarmAction("raise an alarm", pb.AlarmRequest_ACTIVATE),
		newAlarmAction("clear an alarm", pb.AlarmRequest_DEACTIVATE),
		newUnaryAction("move leadership", client, pb.MaintenanceClient.MoveLeader, &pb.MoveLeaderRequest{TargetID: m.ID()}),
	}
}

func listUserManagementActions() []action {
	client := pb.NewAuthClient
	// With this name, the known defect stale-user-record does not affect the spec.
	const name = "visitor"
	permission := &authpb.Permission{Key: []byte("key")}
	return []action{
		newUnaryAction("add a user", client, pb.AuthClient.UserAdd, &pb.AuthUserAddRequest{Name: name, Password: "one"}).
			withDuplicateErrors(rpctypes.ErrUserAlreadyExist),
		newUnaryAction("change a password", client, pb.AuthClient.UserChangePassword, &pb.AuthUserChangePasswordRequest{Name: name, Password: "two"}),
		newUnaryAction("add a role", client, pb.AuthClient.RoleAdd, &pb.AuthRoleAddRequest{Name: name}).
			withDuplicateErrors(rpctypes.ErrRoleAlreadyExist),
		newUnaryAction("grant a permission", client, pb.AuthClient.RoleGrantPermission, &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: permission}),
		newUnaryAction("grant a role", client, pb.AuthClient.UserGrantRole, &pb.AuthUserGrantRoleRequest{User: name, Role: name}),
		newUnaryAction("see another user", client, pb.AuthClient.UserGet, &pb.AuthUserGetRequest{Name: name}),
		newUnaryAction("see another's role", client, pb.AuthClient.RoleGet, &pb.AuthRoleGetRequest{Role: name}),
		newUnaryAction("list the users", client, pb.AuthClient.UserList, &pb.AuthUserListRequest{}),
		newUnaryAction("list the roles", client, pb.AuthClient.RoleList, &pb.AuthRoleListRequest{}),
		newUnaryAction("revoke a permission", client, pb.AuthClient.RoleRevokePermission, &pb.AuthRoleRevokePermissionRequest{Role: name, Key: permission.Key}).
			withDuplicateErrors(rpctypes.ErrPermissionNotGranted),
		newUnaryAction("revoke a role", client, pb.AuthClient.UserRevokeRole, &pb.AuthUserRevokeRoleRequest{Name: name, Role: name}).
			withDuplicateErrors(rpctypes.ErrRoleNotGranted),
		newUnaryAction("delete a role", client, pb.AuthClient.RoleDelete, &pb.AuthRoleDeleteRequest{Role: name}).
			withDuplicateErrors(rpctypes.ErrRoleNotFound),
		newUnaryAction("delete a user", client, pb.AuthClient.UserDelete, &pb.AuthUserDeleteRequest{Name: name}).
			withDuplicateErrors(rpctypes.ErrUserNotFound),
		newUnaryAction("turn auth on", client, pb.AuthClient.AuthEnable, &pb.AuthEnableRequest{}),
		newUnaryAction("turn auth off", client, pb.AuthClient.AuthDisable, &pb.AuthDisableRequest{}),
	}
}

func newAddLearnerAction(m *framework.Member) action {
	return newUnaryAction("add a member", pb.NewClusterClient, pb.ClusterClient.MemberAdd, &pb.MemberAddRequest{PeerURLs: []string{m.PeerURL()}, IsLearner: true}).
		withDuplicateErrors(rpctypes.ErrMemberExist, rpctypes.ErrPeerURLExist)
}

func newPromoteAction(m *framework.Member) action {
	return newUnaryAction("promote a member", pb.NewClusterClient, pb.ClusterClient.MemberPromote, &pb.MemberPromoteRequest{ID: m.ID()})
}

func listUpdateAndRemoveActions(m *framework.Member) []action {
	return []action{
		newUnaryAction("update a member", pb.NewClusterClient, pb.ClusterClient.MemberUpdate, &pb.MemberUpdateRequest{ID: m.ID(), PeerURLs: []string{m.PeerURL()}}),
		newUnaryAction("remove a member", pb.NewClusterClient, pb.ClusterClient.MemberRemove, &pb.MemberRemoveRequest{ID: m.ID()}).
			withDuplicateErrors(rpctypes.ErrMemberNotFound),
	}
}

var listMembers = newUnaryAction("list the members", pb.NewClusterClient, pb.ClusterClient.MemberList, &pb.MemberListRequest{})

// superuser has read and write permission on all keys, but not the root role.
var superuser = user{"superuser", []grant{{keyRange{"\x00", openEnd}, read | write}}}

func registerAdministrationSpecs() {
	Describe("With auth on", NeedsMutualTLS, func() {
		newRootOnlySpec := func(actions func(*framework.Member) []action) func(SpecContext) {
			return func(ctx SpecContext) {
				c := startAuthCluster(ctx, framework.Config{}, superuser)
				m := c.Member(0)
				caller := c.connectWithPassword(ctx, m, superuser)
				caller.expectRefused(ctx, reasonDenied, actions(m)...)

				By("giving that user the root role")
				c.applyChanges(ctx, grantRole(superuser.name, "root"))
				caller.expectAllowed(ctx, actions(m)...)
			}
		}

		It("only the root role maintains the store", ID("auth.root.maintenance"), newRootOnlySpec(listMaintenanceActions))

		It("only the root role manages users and roles", ID("auth.root.users"), newRootOnlySpec(func(*framework.Member) []action { return listUserManagementActions() }))

		It("only the root role downgrades the cluster", ID("auth.root.downgrade"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.DowngradeValidation)
			c := startAuthCluster(ctx, framework.Config{}, superuser)
			cancelDowngrade := newUnaryAction("cancel a downgrade", pb.NewMaintenanceClient, pb.MaintenanceClient.Downgrade, &pb.DowngradeRequest{Action: pb.DowngradeRequest_CANCEL})
			c.connectWithPassword(ctx, c.Member(0), superuser).expectRefused(ctx, reasonDenied, cancelDowngrade)
			Expect(fmt.Sprint(c.connectWithPassword(ctx, c.Member(0), root).runAction(ctx, cancelDowngrade))).NotTo(ContainSubstring(reasonDenied), "root was refused too")
		})

		It("only the root role changes the membership", ID("auth.root.membership"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, superuser)
			nonRootCaller, rootCaller := c.connectWithPassword(ctx, c.Member(0), superuser), c.connectWithPassword(ctx, c.Member(0), root)
			learner := Must(c.Prepare())
			nonRootCaller.expectRefused(ctx, reasonDenied, newAddLearnerAction(learner))
			rootCaller.expectAllowed(ctx, newAddLearnerAction(learner))
			Expect(c.RecordLearnerAddition(ctx, learner)).To(Succeed())

			nonRootCaller.expectRefused(ctx, reasonDenied, append(listUpdateAndRemoveActions(learner), newPromoteAction(learner))...)
			nonRootCaller.expectAllowed(ctx, listMembers)
			Expect(c.Membership(ctx)).To(HaveMembers(1, 1))
			rootCaller.expectRefused(ctx, "in sync with leader", newPromoteAction(learner))
			rootCaller.expectAllowed(ctx, listUpdateAndRemoveActions(learner)[1])
		})

		It("a caller without credentials can do nothing but log in", ID("auth.root.anonymous"), func(ctx SpecContext) {
			c := newAuthCluster(ctx, framework.Config{Shape: settings.Shape{Client: settings.ServerTLS}, Settings: settings.Values{"client-cert-auth": "false"}})
			Expect(c.StartAll(ctx)).To(Succeed())
			m, lease := c.Member(0), c.grantLeaseWithKey(ctx, grantedKey, 600)
			actions := slices.Concat([]action{
				get.bindRange(grantedKey), serializableGet.bindRange(grantedKey), compare.bindRange(grantedKey), put.bindRange(ungrantedKey), put.wrapInTxn().bindRange(ungrantedKey), deleteRange.bindRange(ungrantedKey), listMembers,
				newUnaryAction("ask for the status", pb.NewMaintenanceClient, pb.MaintenanceClient.Status, &pb.StatusRequest{}),
				newUnaryAction("list the alarms", pb.NewMaintenanceClient, pb.MaintenanceClient.Alarm, &pb.AlarmRequest{}),
				watch.bindRange(grantedKey), grantLease, listLeases, newListKeysAction(lease), newRenewAction(lease), newRevokeAction(lease),
			}, listMaintenanceActions(m), []action{newAddLearnerAction(Must(c.Prepare()))}, listUserManagementActions())
			c.addUsersAndEnableAuth(ctx)

			caller{m.Conn(), c, "a caller without credentials"}.expectRefused(ctx, reasonNoUser, actions...)
			c.connectWithPassword(ctx, m, root).expectAllowed(ctx, actions...)
		})

		It("health checks need no user", ID("auth.root.health"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{Shape: settings.Shape{MetricsListener: true}})
			for _, path := range []string{"/health", "/livez", "/readyz", "/metrics"} {
				code, body := c.sendRequest(ctx, http.MethodGet, c.Member(0).MetricsURL()+path, "", nil, "")
				// Early patch releases of 3.5 lack these two probes. The bootstrap suite checks that they exist.
				if code != http.StatusNotFound || path != "/livez" && path != "/readyz" {
					Expect(code).To(Equal(http.StatusOK), "%s answered %s", path, body)
				}
			}
		})
	})
}
