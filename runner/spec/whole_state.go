package spec

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
)

// readRemainingState fills History and Properties. Revision must be set.
func (c *Contents) readRemainingState(ctx context.Context, m *framework.Member) error {
	c.Properties = map[string]string{}
	for _, part := range []struct {
		name string
		read func(context.Context, *framework.Member) error
	}{
		{"history", c.readHistory}, {"alarms", c.readAlarms}, {"users", c.readUsers}, {"roles", c.readRoles},
		{"auth status", c.readAuthStatus}, {"membership", c.readMembership}, {"versions", c.readVersions},
	} {
		if err := part.read(ctx, m); err != nil {
			return fmt.Errorf("reading the %s of %s: %w", part.name, m, err)
		}
	}
	return nil
}

func (c *Contents) readHistory(ctx context.Context, m *framework.Member) error {
	hash, err := pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{})
	if err != nil {
		return err
	}
	c.Properties["hash of the history"], c.Properties["compaction revision"] = fmt.Sprint(hash.Hash), fmt.Sprint(hash.CompactRevision)
	// Revision 1 is the empty store.
	lastRevision := max(hash.CompactRevision, 1)
	if lastRevision >= c.Revision {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewWatchClient(m.Conn()).Watch(ctx)
	if err != nil {
		return err
	}
	// If Send fails, Recv returns the cause.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: lastRevision + 1},
	}})
	for lastRevision < c.Revision {
		response, err := stream.Recv()
		if err != nil {
			return fmt.Errorf("waiting for the events after revision %d: %w", lastRevision, err)
		}
		if response.Canceled {
			return fmt.Errorf("the watch was cancelled after revision %d: {%v}", lastRevision, response)
		}
		for _, event := range response.Events {
			c.History, lastRevision = append(c.History, copyKeyValue(event.Kv)), event.Kv.ModRevision
		}
	}
	return nil
}

func (c *Contents) readAlarms(ctx context.Context, m *framework.Member) error {
	alarms, err := ListAlarms(ctx, m)
	slices.Sort(alarms)
	c.Properties["alarms"] = fmt.Sprintf("%q", alarms)
	return err
}

func (c *Contents) readUsers(ctx context.Context, m *framework.Member) error {
	client := pb.NewAuthClient(m.Conn())
	list, err := client.UserList(ctx, &pb.AuthUserListRequest{})
	for _, name := range list.GetUsers() {
		user, err := client.UserGet(ctx, &pb.AuthUserGetRequest{Name: name})
		if err != nil {
			return err
		}
		c.Properties[fmt.Sprintf("user %q", name)] = fmt.Sprintf("roles %q", user.Roles)
	}
	return err
}

func (c *Contents) readRoles(ctx context.Context, m *framework.Member) error {
	client := pb.NewAuthClient(m.Conn())
	list, err := client.RoleList(ctx, &pb.AuthRoleListRequest{})
	for _, name := range list.GetRoles() {
		// What etcd lists for the root role is a constant that differs between minors.
		if name == "root" {
			c.Properties[`role "root"`] = "exists"
			continue
		}
		role, err := client.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
		if err != nil {
			return err
		}
		var permissions []string
		for _, permission := range role.Perm {
			permissions = append(permissions, fmt.Sprintf("%s from %q to %q", permission.PermType, permission.Key, permission.RangeEnd))
		}
		c.Properties[fmt.Sprintf("role %q", name)] = fmt.Sprint(permissions)
	}
	return err
}

func (c *Contents) readAuthStatus(ctx context.Context, m *framework.Member) error {
	if !m.Version().Has(fixtures.AuthStatus) {
		return nil
	}
	status, err := pb.NewAuthClient(m.Conn()).AuthStatus(ctx, &pb.AuthStatusRequest{})
	c.Properties["auth status"] = fmt.Sprintf("enabled=%t at auth revision %d", status.GetEnabled(), status.GetAuthRevision())
	return err
}

func (c *Contents) readMembership(ctx context.Context, m *framework.Member) error {
	members, err := m.Membership(ctx)
	for _, member := range members {
		c.Properties[fmt.Sprintf("member %x", member.ID)] = formatMember(member)
	}
	return err
}

func (c *Contents) readVersions(ctx context.Context, m *framework.Member) error {
	status, err := m.Status(ctx)
	if err != nil {
		return err
	}
	c.Properties["cluster id"] = fmt.Sprintf("%x", status.Header.GetClusterId())
	if downgrade := status.GetDowngradeInfo(); downgrade.GetEnabled() {
		c.Properties["downgrade target"] = downgrade.TargetVersion
	}
	versions, err := m.Versions(ctx)
	c.Properties["versions"] = fmt.Sprintf("cluster %q, storage %q", versions.Cluster, versions.Storage)
	return err
}
