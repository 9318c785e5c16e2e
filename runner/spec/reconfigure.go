package spec

import (
	"context"
	"fmt"
	"strings"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// WithoutSnapshots keeps a cluster from taking raft snapshots, so that a restart replays every entry.
func WithoutSnapshots(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"snapshot-count": "1000000"}.MergeOverrides(config.Settings)
	return config
}

// AddAndRemoveLearner changes the membership twice and leaves it as it was. The learner never runs. etcd allows
// the addition only once peer links are 5 s old, so the next change is allowed immediately.
func AddAndRemoveLearner(ctx context.Context, c *framework.Cluster) error {
	m, err := c.Prepare()
	if err != nil {
		return err
	}
	if err := c.RegisterLearner(ctx, m); err != nil {
		return err
	}
	return c.Remove(ctx, m)
}

// JoinAsVoter adds a prepared member as a voter, with no time as a learner, and starts it.
func JoinAsVoter(ctx context.Context, c *framework.Cluster, m *framework.Member) error {
	if err := c.RegisterVoter(ctx, m); err != nil {
		return err
	}
	return m.Start(ctx)
}

// CheckRemovedMemberExits starts a removed member on its old data, and checks that it exits because of the removal.
func CheckRemovedMemberExits(ctx context.Context, m *framework.Member) error {
	exit, err := m.StartRefused(ctx)
	if err == nil && !strings.Contains(m.Logs(), "permanently removed") {
		return fmt.Errorf("the removed member did not learn of its removal: %w", exit)
	}
	return err
}
