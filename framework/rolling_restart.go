package framework

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// RollOption configures Cluster.Roll.
type RollOption func(*rollingRestart)

type rollingRestart struct {
	order            []*Member
	afterStep        func(context.Context, *Member) error
	skipGracefulStop bool
}

// InOrder restarts only the given members, in the given order.
func InOrder(members ...*Member) RollOption { return func(r *rollingRestart) { r.order = members } }

// AfterStep calls hook each time a restarted member serves again. An error aborts the rolling restart.
func AfterStep(hook func(context.Context, *Member) error) RollOption {
	return func(r *rollingRestart) { r.afterStep = hook }
}

// Quickly replaces each graceful stop with a leadership transfer and a kill.
func Quickly() RollOption { return func(r *rollingRestart) { r.skipGracefulStop = true } }

// Roll performs a rolling restart: it restarts the members with binary, one at a time and the leader last.
func (c *Cluster) Roll(ctx context.Context, binary binaries.Binary, options ...RollOption) error {
	leader, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	r := rollingRestart{order: append(slices.DeleteFunc(c.Members(), func(m *Member) bool { return m == leader }), leader)}
	for _, option := range options {
		option(&r)
	}
	for _, m := range r.order {
		if err := r.restartMember(ctx, m, binary); err != nil {
			return fmt.Errorf("rolling %s to etcd %s: %w", m.Name, binary.Version, err)
		}
	}
	return nil
}

func (r rollingRestart) restartMember(ctx context.Context, m *Member, binary binaries.Binary) error {
	if r.skipGracefulStop {
		if err := m.transferLeadership(ctx); err != nil {
			return err
		}
		if err := m.Kill(); err != nil {
			return err
		}
	}
	if err := m.RestartOn(ctx, binary); err != nil {
		return err
	}
	if _, err := m.cluster.Leader(ctx); err != nil || r.afterStep == nil {
		return err
	}
	return r.afterStep(ctx, m)
}

func (m *Member) transferLeadership(ctx context.Context) error {
	followers, err := m.cluster.Followers(ctx)
	if err != nil || len(followers) == 0 || slices.Contains(followers, m) || m.cluster.getRole(m) != voter {
		return err
	}
	return m.cluster.MoveLeader(ctx, followers[0])
}
