package framework

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Leader waits until all running voters that are connected to a quorum report the same one of them as leader, and
// returns it.
func (c *Cluster) Leader(ctx context.Context) (leader *Member, err error) {
	err = c.Await(ctx, "the voters to agree on a leader", func(ctx context.Context) error {
		leader, err = c.findAgreedLeader(ctx)
		return err
	})
	return leader, err
}

// Followers waits as Leader does, and returns the other running voters that are connected to a quorum.
func (c *Cluster) Followers(ctx context.Context) ([]*Member, error) {
	leader, err := c.Leader(ctx)
	return slices.DeleteFunc(c.listConnectedVoters(), func(m *Member) bool { return m == leader }), err
}

func (c *Cluster) findAgreedLeader(ctx context.Context) (*Member, error) {
	voters := c.listConnectedVoters()
	if len(voters) == 0 {
		return nil, NewPermanentError(fmt.Errorf("%w of voters is running and connected; start or resume members, or heal their links", ErrNoQuorum))
	}
	var first *pb.StatusResponse
	var leader *Member
	for _, m := range voters {
		status, err := m.Status(ctx)
		if err != nil {
			return nil, err
		}
		if first == nil {
			first = status
		}
		if status.Leader == 0 {
			return nil, fmt.Errorf("%s has no leader", m)
		}
		if status.Leader != first.Leader {
			return nil, fmt.Errorf("%s follows %x, but %s follows %x", voters[0], first.Leader, m, status.Leader)
		}
		if status.Header.MemberId == status.Leader {
			leader = m
		}
	}
	if leader == nil {
		return nil, fmt.Errorf("the voters follow %x, which is down or cut off", first.Leader)
	}
	c.mu.Lock()
	changed := c.leader != leader
	c.leader = leader
	c.mu.Unlock()
	if changed {
		leader.emitEvent("leader", fmt.Sprintf("term %d", first.RaftTerm))
	}
	return leader, nil
}

// listConnectedVoters lists the running voters that have working links to a quorum.
func (c *Cluster) listConnectedVoters() []*Member {
	return c.filterConnectedVoters(slices.DeleteFunc(c.Voters(), func(m *Member) bool { return !m.Running() }))
}

// filterConnectedVoters returns those of the voters in running that have working links to a quorum among them.
func (c *Cluster) filterConnectedVoters(running []*Member) []*Member {
	voters := c.Voters()
	return slices.DeleteFunc(slices.Clone(running), func(m *Member) bool {
		reached := slices.DeleteFunc(slices.Clone(running), func(other *Member) bool { return !c.areConnected(m, other) })
		return len(reached) <= len(voters)/2
	})
}

// MoveLeader transfers leadership to the voter to, and waits until it is the leader.
func (c *Cluster) MoveLeader(ctx context.Context, to *Member) error {
	if err := c.checkRole(to, "move leadership to", "choose one of Cluster.Voters", voter); err != nil {
		return err
	}
	if err := cmp.Or(to.checkRunning(), to.checkQuorum()); err != nil {
		return err
	}
	return c.Await(ctx, to.String()+" to lead", func(ctx context.Context) error {
		leader, err := c.findAgreedLeader(ctx)
		if err != nil || leader == to {
			return err
		}
		if _, err = pb.NewMaintenanceClient(leader.conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: to.ID()}); err != nil {
			return markPermanentUnlessTransient(err)
		}
		if leader, err = c.findAgreedLeader(ctx); err != nil || leader == to {
			return err
		}
		return fmt.Errorf("%s leads", leader)
	})
}
