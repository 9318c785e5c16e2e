package chaos

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/spec"
)

// defragmentMember defragments m, and checks that its count of defragmentations has risen.
func defragmentMember(ctx context.Context, c *framework.Cluster, m *framework.Member) error {
	countDefragmentations := func() float64 {
		return spec.RetryIdempotentCall(ctx, c, m.Metrics).Sum("etcd_disk_backend_defrag_duration_seconds")
	}
	previousCount := countDefragmentations()
	callCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
	defer cancel()
	if _, err := pb.NewMaintenanceClient(m.Conn()).Defragment(callCtx, &pb.DefragmentRequest{}); err != nil {
		return fmt.Errorf("defragmenting %s: %w", m, err)
	}
	if countDefragmentations() == previousCount {
		return fmt.Errorf("%w: %s acknowledged a defragmentation that its metrics do not count", framework.ErrCannotJudge, m)
	}
	return nil
}

// compactPhysically compacts at the current revision, waits until m has deleted the older revisions from its database,
// and checks that m rejects a read of them. The traffic's own compactions do not wait for the deletion.
func compactPhysically(ctx context.Context, c *framework.Cluster, traffic *spec.Traffic, m *framework.Member) error {
	kv := pb.NewKVClient(m.Conn())
	for {
		// The read below needs a revision above 0, which means the latest.
		revision := max(2, spec.RetryIdempotentCall(ctx, c, m.Status).Header.Revision)
		// The checker needs the traffic's watches to deliver every revision before it is compacted.
		if err := traffic.Flows(ctx); err != nil {
			return err
		}
		err := spec.RetryNonIdempotentCall(ctx, c, func(ctx context.Context) error {
			return spec.GetError(kv.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true}))
		}, rpctypes.ErrCompacted)
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			continue // The traffic compacted first.
		}
		if err != nil {
			return fmt.Errorf("compacting at revision %d through %s: %w", revision, m, err)
		}
		err = spec.RetryOnTransientError(ctx, c, func(ctx context.Context) error {
			return spec.GetError(kv.Range(ctx, &pb.RangeRequest{Key: probeKey, Revision: revision - 1}))
		})
		if err == nil {
			return fmt.Errorf("%s answered a read at revision %d after a compaction at revision %d", m, revision-1, revision)
		}
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			return nil
		}
		return fmt.Errorf("reading the compacted revision %d from %s: %w", revision-1, m, err)
	}
}
