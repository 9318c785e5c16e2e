package framework

import (
	"context"
	"errors"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

// ValidateDowngrade checks whether the cluster can be downgraded to majorMinor, such as "3.6". It changes nothing.
func (c *Cluster) ValidateDowngrade(ctx context.Context, majorMinor string) error {
	return c.sendDowngradeRequest(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: majorMinor})
}

// EnableDowngrade starts a downgrade to majorMinor. Call AwaitStorageVersion before starting any member with the older
// binary.
func (c *Cluster) EnableDowngrade(ctx context.Context, majorMinor string) error {
	return c.sendDowngradeRequest(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: majorMinor})
}

// CancelDowngrade cancels a downgrade. The cluster version stays lowered while any member runs the older binary.
func (c *Cluster) CancelDowngrade(ctx context.Context) error {
	return c.sendDowngradeRequest(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_CANCEL})
}

func (c *Cluster) sendDowngradeRequest(ctx context.Context, request *pb.DowngradeRequest) error {
	mayHaveApplied := false
	goal := strings.TrimSpace("downgrade " + strings.ToLower(request.Action.String()) + " " + request.Version)
	return c.Await(ctx, goal, func(ctx context.Context) error {
		leader, err := c.findAgreedLeader(ctx)
		if err != nil {
			return err
		}
		// If an earlier call was applied but its response was lost, etcd would reject a retry.
		if mayHaveApplied {
			if enabled, err := leader.IsDowngradeEnabled(ctx); err != nil || enabled == (request.Action == pb.DowngradeRequest_ENABLE) {
				return err
			}
		}
		if _, err = pb.NewMaintenanceClient(leader.conn).Downgrade(ctx, request); err == nil {
			return nil
		}
		mayHaveApplied = request.Action != pb.DowngradeRequest_VALIDATE
		return markPermanentUnlessTransient(err)
	})
}

// IsDowngradeEnabled reports whether a downgrade is enabled. It makes one linearizable call to the member.
func (m *Member) IsDowngradeEnabled(ctx context.Context) (bool, error) {
	versions, err := m.Versions(ctx)
	if err != nil {
		return false, err
	}
	target, err := binaries.ParseVersion(versions.Cluster)
	if err != nil {
		return false, fmt.Errorf("the cluster version of %s: %w", m, err)
	}
	// The Status response of 3.5 has no downgrade information, but every minor rejects the validation of a second
	// downgrade.
	target.Minor--
	_, err = pb.NewMaintenanceClient(m.conn).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: target.MajorMinor()})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrDowngradeInProcess) {
		return true, nil
	}
	return false, err
}

// AwaitStorageVersion waits until the cluster version, and then the storage version of each running member, is
// majorMinor. It skips members whose version has no storage version.
func (c *Cluster) AwaitStorageVersion(ctx context.Context, majorMinor string) error {
	if err := c.AwaitClusterVersion(ctx, majorMinor); err != nil {
		return err
	}
	return c.Await(ctx, "storage version "+majorMinor, func(ctx context.Context) error {
		for _, m := range c.Running() {
			if !m.Version().Has(fixtures.StorageVersion) {
				continue
			}
			versions, err := m.Versions(ctx)
			if err != nil {
				return err
			}
			if !strings.HasPrefix(versions.Storage, majorMinor+".") {
				return fmt.Errorf("%s reports %q", m, versions.Storage)
			}
		}
		return nil
	})
}
