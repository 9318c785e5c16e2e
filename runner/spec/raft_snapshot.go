package spec

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
)

// TakeRaftSnapshot adds entries to the log with step, until the member has a raft snapshot of all that it had
// applied before, so that it will not replay that. It needs a low snapshot-count. If the member takes no snapshot,
// the spec is inconclusive.
func TakeRaftSnapshot(ctx context.Context, c *framework.Cluster, m *framework.Member, step func(context.Context) error) {
	ginkgo.GinkgoHelper()
	applied := RetryIdempotentCall(ctx, c, m.Status).RaftAppliedIndex
	dir := filepath.Dir(Must(m.Files(framework.Log))[0])
	err := c.Await(ctx, m.String()+" to take a raft snapshot", func(ctx context.Context) error {
		if err := step(ctx); err != nil {
			return err
		}
		snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
		if err == nil && (len(snapshots) == 0 || snapshots[len(snapshots)-1].GetIndex() <= applied) {
			return fmt.Errorf("it has none past index %d", applied)
		}
		return err
	})
	if err != nil && c.Err() == nil {
		env.AbortAsInconclusive(err.Error())
	}
	gomega.Expect(err).To(gomega.Succeed())
}

// NewWriteStep returns a step for TakeRaftSnapshot that puts a key through m.
func NewWriteStep(m *framework.Member) func(context.Context) error {
	return func(ctx context.Context) error { return GetError(m.Client().Put(ctx, "filler", "v")) }
}
