package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// Membership is the result of a MemberList call.
type Membership []*pb.Member

// Membership returns the leader's member list. It retries until there is a leader.
func (c *Cluster) Membership(ctx context.Context) (list Membership, err error) {
	err = c.Await(ctx, "the member list", func(ctx context.Context) error {
		leader, err := c.findAgreedLeader(ctx)
		if err == nil {
			list, err = leader.Membership(ctx)
		}
		return err
	})
	return list, err
}

// Membership makes one linearizable MemberList call to this member. A learner rejects it.
func (m *Member) Membership(ctx context.Context) (Membership, error) {
	response, err := pb.NewClusterClient(m.conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	if err != nil {
		return nil, fmt.Errorf("member list of %s: %w", m, err)
	}
	return response.Members, nil
}

// AddLearner adds a new member as a learner, starts it on the oldest voter's binary, and waits until it serves.
func (c *Cluster) AddLearner(ctx context.Context) (*Member, error) {
	m, err := c.Prepare()
	if err != nil {
		return nil, err
	}
	if err := c.RegisterLearner(ctx, m); err != nil {
		return nil, err
	}
	return m, m.Start(ctx)
}

// RegisterLearner adds a prepared member as a learner, without starting it.
func (c *Cluster) RegisterLearner(ctx context.Context, m *Member) error {
	return c.registerMember(ctx, m, learner)
}

// RegisterVoter adds a prepared member as a voter, without starting it. A one-member cluster then has no quorum
// until it starts.
func (c *Cluster) RegisterVoter(ctx context.Context, m *Member) error {
	return c.registerMember(ctx, m, voter)
}

func (c *Cluster) registerMember(ctx context.Context, m *Member, targetRole role) error {
	if err := c.checkRole(m, "add", "get a new member from Cluster.Prepare", nonMember); err != nil {
		return err
	}
	if err := c.waitForDecidedVersion(ctx); err != nil {
		return err
	}
	return c.changeRole(ctx, m, targetRole, func(ctx context.Context, cluster pb.ClusterClient) error {
		_, err := cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{m.PeerURL()}, IsLearner: targetRole == learner})
		return err
	})
}

// Promote promotes the learner m to a voter. It retries until the learner has caught up.
func (c *Cluster) Promote(ctx context.Context, m *Member) error {
	if err := c.checkRole(m, "promote", "get a learner from Cluster.AddLearner", learner); err != nil {
		return err
	}
	if m.currentRun() == nil {
		return m.checkRunning() // A learner that has stopped may have caught up, but not one that has never run.
	}
	return c.changeRole(ctx, m, voter, func(ctx context.Context, cluster pb.ClusterClient) error {
		_, err := cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: m.ID()})
		return err
	})
}

// Remove removes m from the cluster and kills it. Its data directory is kept.
func (c *Cluster) Remove(ctx context.Context, m *Member) error {
	if err := c.checkRole(m, "remove", "choose one of Cluster.Members", learner, voter); err != nil {
		return err
	}
	if slices.Equal(c.Voters(), []*Member{m}) {
		return newUsageError("cannot remove %s: it is the only voter; add another one first with Cluster.GrowTo", m)
	}
	restorePolicy := m.relaxPolicy(allowCleanExit)
	err := c.changeRole(ctx, m, nonMember, func(ctx context.Context, cluster pb.ClusterClient) error {
		_, err := cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: m.ID()})
		return err
	})
	if err != nil {
		restorePolicy()
		return err
	}
	if err := m.Kill(); err != nil {
		return err
	}
	_, err = c.Leader(ctx)
	return err
}

// Replace removes a member, then adds a new one as a learner and promotes it.
func (c *Cluster) Replace(ctx context.Context, old *Member) (*Member, error) {
	if err := c.Remove(ctx, old); err != nil {
		return nil, err
	}
	return c.addPromotedLearner(ctx)
}

// GrowTo adds and promotes learners, one at a time, until the number of voters equals voters.
func (c *Cluster) GrowTo(ctx context.Context, voters int) error {
	if voters < 1 {
		return newUsageError("cannot grow to %d voters: the number must be positive", voters)
	}
	for len(c.Voters()) < voters {
		if _, err := c.addPromotedLearner(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) addPromotedLearner(ctx context.Context) (*Member, error) {
	m, err := c.AddLearner(ctx)
	if err != nil {
		return nil, err
	}
	return m, c.Promote(ctx, m)
}

var roleNames = map[role]string{nonMember: "removed", learner: "a learner", voter: "a voter"}

var roleDescriptions = map[role]string{nonMember: "not a member", learner: "a learner", voter: "a voter"}

// checkRole returns an error with the given verb and remedy unless m has one of the allowed roles.
func (c *Cluster) checkRole(m *Member, verb, remedy string, allowed ...role) error {
	if err := c.checkUsable(m); err != nil {
		return err
	}
	if role := c.getRole(m); !slices.Contains(allowed, role) {
		return newUsageError("cannot %s %s: it is %s; %s", verb, m, roleDescriptions[role], remedy)
	}
	return nil
}

// changeRole sends call until m has the role to. It retries transient rejections, such as the one for peer connections
// that are less than 5 s old.
func (c *Cluster) changeRole(ctx context.Context, m *Member, to role, call func(context.Context, pb.ClusterClient) error) error {
	mayHaveApplied := false
	err := c.Await(ctx, m.String()+" to be "+roleNames[to], func(ctx context.Context) error {
		if mayHaveApplied && c.checkRoleApplied(ctx, m, to) == nil {
			return nil
		}
		endpoint, err := c.findAgreedLeader(ctx)
		if err != nil {
			return err
		}
		// A leader that removes itself may exit before it responds, so the call goes to another voter.
		if others := slices.DeleteFunc(c.listConnectedVoters(), func(v *Member) bool { return v == m }); endpoint == m && len(others) > 0 {
			endpoint = others[0]
		}
		if err = call(ctx, pb.NewClusterClient(endpoint.conn)); err == nil || mayHaveApplied {
			return err
		}
		// etcd derives a new member's ID from its peer URLs and the current second, and rejects an ID that it has removed.
		if c.getRole(m) == nonMember && errors.Is(rpctypes.Error(err), rpctypes.ErrMemberNotFound) {
			return err
		}
		mayHaveApplied = !isTransientRejection(err)
		return markPermanentUnlessTransient(err)
	})
	if err != nil {
		return err
	}
	return c.waitForRole(ctx, m, to)
}

func isTransientRejection(err error) bool {
	return slices.Contains([]error{rpctypes.ErrUnhealthy, rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrMemberNotEnoughStarted}, rpctypes.Error(err))
}

func markPermanentUnlessTransient(err error) error {
	if isTransientRejection(err) || Unanswered(err) || errors.Is(rpctypes.Error(err), rpctypes.ErrNotLeader) {
		return err
	}
	return NewPermanentError(err)
}

// RecordLearnerAddition records that m was added as a learner without the harness. It waits until all running members have
// applied the change, and fails if no member is running.
func (c *Cluster) RecordLearnerAddition(ctx context.Context, m *Member) error {
	if err := c.waitForDecidedVersion(ctx); err != nil {
		return err
	}
	return c.waitForRole(ctx, m, learner)
}

// RecordVoterAddition records that m was added as a voter or promoted without the harness. It waits as RecordLearnerAddition does.
func (c *Cluster) RecordVoterAddition(ctx context.Context, m *Member) error {
	return c.waitForRole(ctx, m, voter)
}

// RecordMemberRemoval records that m was removed without the harness. It waits as RecordLearnerAddition does. Call AllowExit
// before removing a running member.
func (c *Cluster) RecordMemberRemoval(ctx context.Context, m *Member) error {
	return c.waitForRole(ctx, m, nonMember)
}

// waitForRole waits until all members have applied m's new role, because a joining member fetches the membership from
// an arbitrary peer.
func (c *Cluster) waitForRole(ctx context.Context, m *Member, targetRole role) error {
	if err := c.checkUsable(m); err != nil {
		return err
	}
	err := c.Await(ctx, "every member to see that "+m.String()+" is "+roleNames[targetRole], func(ctx context.Context) error {
		return c.checkRoleApplied(ctx, m, targetRole)
	})
	if err == nil {
		c.setRole(m, targetRole)
	}
	return err
}

func (c *Cluster) checkRoleApplied(ctx context.Context, m *Member, targetRole role) error {
	members := c.listMembersToVerify(m, targetRole)
	if len(members) == 0 {
		return NewPermanentError(errors.New("no member is running that could confirm it"))
	}
	for _, member := range members {
		view, err := member.fetchPeerMembership(ctx)
		if err != nil {
			return err
		}
		id, listedRole := view.findMember(m)
		if listedRole != targetRole {
			return fmt.Errorf("%s has it as %s", member, roleNames[listedRole])
		}
		if targetRole != nonMember {
			m.setID(id)
		}
	}
	return nil
}

// listMembersToVerify lists the running members that must apply m's new role. It omits those that are disconnected from
// the quorum, but only if there is a quorum: by the old roles there is none once one of two voters is removed.
func (c *Cluster) listMembersToVerify(m *Member, targetRole role) []*Member {
	voters := c.listConnectedVoters()
	return slices.DeleteFunc(c.Running(), func(other *Member) bool {
		disconnected := len(voters) > 0 && !slices.ContainsFunc(voters, func(v *Member) bool { return c.areConnected(v, other) })
		return disconnected || other == m && targetRole == nonMember
	})
}

func (c *Cluster) setRole(m *Member, targetRole role) {
	c.mu.Lock()
	m.role = targetRole
	m.isInitialMember = m.isInitialMember && targetRole != nonMember
	c.mu.Unlock()
	if endpoints := c.Endpoints(); len(endpoints) > 0 {
		c.client.SetEndpoints(endpoints...)
	}
	m.emitEvent("membership", roleNames[targetRole])
}

func (c *Cluster) getRole(m *Member) role {
	c.mu.Lock()
	defer c.mu.Unlock()
	return m.role
}

func (m *Member) setID(id uint64) {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	m.id = id
}
