package calls

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/etcdconform/etcdconform/fixtures"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Leases are the calls of the Lease service.
var Leases = Group{ID: "leases", Name: "lease calls", Calls: []Call{
	{Name: "a lease that is granted, used and revoked", Invoke: func(ctx context.Context, c *Client) error {
		id := newID()
		return runSteps(
			func() error { return c.grantLease(ctx, id, shortTTL) },
			bindRequest(ctx, c.kv.Put, &pb.PutRequest{Key: newScratchKey(), Lease: id}),
			bindRequest(ctx, c.leases.LeaseRevoke, &pb.LeaseRevokeRequest{ID: id}),
		)
	}},
	{Name: "a renewal", Invoke: newRenewal(datasetLease)},
	{Name: "a renewal of an unknown lease", Invoke: newRenewal(datasetLease + 1)},
	{Name: "a query of a lease", Invoke: func(ctx context.Context, c *Client) error {
		return GetError(c.leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: datasetLease, Keys: true}))
	}},
	{Name: "a list of the leases", Invoke: func(ctx context.Context, c *Client) error {
		return GetError(c.leases.LeaseLeases(ctx, &pb.LeaseLeasesRequest{}))
	}},
}}

// Locks are the calls of the Lock and Election services that do not block.
var Locks = Group{ID: "locks", Name: "lock and election calls", Calls: []Call{
	{Name: "a lock and an unlock", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		held, err := c.locks.Lock(ctx, &v3lockpb.LockRequest{Name: newScratchKey(), Lease: datasetLease})
		if err != nil {
			return err
		}
		return GetError(c.locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: held.Key}))
	}},
	{Name: "a campaign, a proclamation and a resignation", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		won, err := c.elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: newScratchKey(), Lease: datasetLease, Value: value})
		if err != nil {
			return err
		}
		return runSteps(
			bindRequest(ctx, c.elections.Proclaim, &v3electionpb.ProclaimRequest{Leader: won.Leader, Value: value}),
			bindRequest(ctx, c.elections.Resign, &v3electionpb.ResignRequest{Leader: won.Leader}),
		)
	}},
	{Name: "a query of an election's leader", Invoke: func(ctx context.Context, c *Client) error {
		return GetError(c.elections.Leader(ctx, &v3electionpb.LeaderRequest{Name: []byte(heldName)}))
	}},
}}

// Auth are the calls of the Auth service, while authentication is off.
var Auth = Group{ID: "auth", Name: "calls on users and roles", Calls: []Call{
	{Name: "a query of the auth status", Feature: fixtures.AuthStatus, Invoke: func(ctx context.Context, c *Client) error {
		return GetError(c.auth.AuthStatus(ctx, &pb.AuthStatusRequest{}))
	}},
	{Name: "a login while authentication is off", Invoke: func(ctx context.Context, c *Client) error {
		return checkRefusal(GetError(c.auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: "user", Password: "password"})), rpctypes.ErrAuthNotEnabled)
	}},
	{Name: "a user and a role that are added, changed, read and deleted", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		name := fmt.Sprint("name", newID())
		return runSteps(
			bindRequest(ctx, c.auth.UserAdd, &pb.AuthUserAddRequest{Name: name, Options: &authpb.UserAddOptions{NoPassword: true}}),
			bindRequest(ctx, c.auth.RoleAdd, &pb.AuthRoleAddRequest{Name: name}),
			bindRequest(ctx, c.auth.RoleGrantPermission, &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: &authpb.Permission{Key: firstKey}}),
			bindRequest(ctx, c.auth.UserGrantRole, &pb.AuthUserGrantRoleRequest{User: name, Role: name}),
			bindRequest(ctx, c.auth.UserGet, &pb.AuthUserGetRequest{Name: name}),
			bindRequest(ctx, c.auth.RoleGet, &pb.AuthRoleGetRequest{Role: name}),
			bindRequest(ctx, c.auth.UserRevokeRole, &pb.AuthUserRevokeRoleRequest{Name: name, Role: name}),
			bindRequest(ctx, c.auth.RoleRevokePermission, &pb.AuthRoleRevokePermissionRequest{Role: name, Key: firstKey}),
			bindRequest(ctx, c.auth.UserDelete, &pb.AuthUserDeleteRequest{Name: name}),
			bindRequest(ctx, c.auth.RoleDelete, &pb.AuthRoleDeleteRequest{Role: name}),
		)
	}},
}}

// Status is the call of the Maintenance service that reports a member's role.
var Status = Call{Name: "a status call", Invoke: func(ctx context.Context, c *Client) error {
	return GetError(c.maintenance.Status(ctx, &pb.StatusRequest{}))
}}

// Maintenance are the calls of the Maintenance, Cluster and Health services that leave the membership as it is.
var Maintenance = Group{ID: "maintenance", Name: "maintenance calls", Calls: []Call{
	Status,
	{Name: "a gRPC health check", Invoke: func(ctx context.Context, c *Client) error {
		return GetError(grpc_health_v1.NewHealthClient(c.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}))
	}},
	{Name: "a list of the members", Invoke: func(ctx context.Context, c *Client) error {
		return GetError(pb.NewClusterClient(c.conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true}))
	}},
	{Name: "a list of the alarms", Invoke: func(ctx context.Context, c *Client) error {
		return GetError(c.maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET}))
	}},
	{Name: "a hash of the database and of the keys", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		return runSteps(bindRequest(ctx, c.maintenance.Hash, &pb.HashRequest{}), bindRequest(ctx, c.maintenance.HashKV, &pb.HashKVRequest{}))
	}},
	{Name: "a snapshot", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		stream, err := c.maintenance.Snapshot(ctx, &pb.SnapshotRequest{})
		if err != nil {
			return err
		}
		return receiveAll(stream.Recv)
	}},
	{Name: "a defragmentation", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		return GetError(c.maintenance.Defragment(ctx, &pb.DefragmentRequest{}))
	}},
}}

func (c *Client) grantLease(ctx context.Context, id, ttl int64) error {
	return GetError(c.leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl}))
}

func newRenewal(id int64) func(context.Context, *Client) error {
	return func(ctx context.Context, c *Client) error {
		stream, err := c.openKeepAlive(ctx, id)
		if err != nil {
			return err
		}
		return runSteps(stream.CloseSend, func() error { return receiveAll(stream.Recv) })
	}
}

// openKeepAlive opens a keep-alive stream, and renews the lease once.
func (c *Client) openKeepAlive(ctx context.Context, id int64) (pb.Lease_LeaseKeepAliveClient, error) {
	stream, err := c.leases.LeaseKeepAlive(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: id}) // Recv returns the cause of an error.
	return stream, GetError(stream.Recv())
}
