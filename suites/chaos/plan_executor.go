package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/sleep"
	"github.com/etcdconform/etcdconform/runner/spec"
)

// planExecutor executes the steps of a faultPlan on a cluster.
type planExecutor struct {
	*framework.Cluster
	traffic *spec.Traffic
	// upgradeBinary is the target of `upgrade`. The target of `rollBack` is the binary in the cluster's Config.
	upgradeBinary binaries.Binary
	learner       *framework.Member
}

func (p *planExecutor) executeStep(ctx context.Context, s planStep) error {
	// Roles are resolved before the first fault, after which there may be no leader.
	leader, followers := spec.WaitForLeaderAndFollowers(ctx, p.Cluster)
	voters := slices.Insert(followers, 0, leader)
	if len(s.faults) == 0 {
		if err := p.applyChange(ctx, s.change, voters); err != nil {
			return err
		}
		return p.traffic.Flows(ctx)
	}
	if err := p.runMaintenance(ctx, s.maintenance, voters); err != nil {
		return err
	}
	for _, fault := range s.faults {
		if err := p.injectFault(ctx, fault, s.tearSeed, voters); err != nil {
			return err
		}
	}
	endTime := time.Now().Add(s.duration)
	if s.keepsQuorum() {
		if err := p.traffic.Flows(ctx); err != nil {
			return fmt.Errorf("a connected majority must go on serving: %w", err)
		}
	}
	sleepFor(ctx, time.Until(endTime))
	return recoverCluster(ctx, p.Cluster, p.traffic)
}

// sleepFor sets the duration of a fault. It returns early if ctx ends.
func sleepFor(ctx context.Context, duration time.Duration) { _ = sleep.For(ctx, duration) }

// recoverCluster removes all faults, and waits until every member serves and the traffic makes progress.
func recoverCluster(ctx context.Context, c *framework.Cluster, traffic *spec.Traffic) error {
	err := errors.Join(c.Heal(ctx), framework.FaultSlowDisk.Recover(ctx, c, framework.FaultTarget{Members: c.Members()}))
	for _, m := range c.Members() {
		err = errors.Join(err, m.Resume())
	}
	if err != nil {
		return err
	}
	if err := c.StartAll(ctx); err != nil {
		return err
	}
	for _, m := range c.Members() {
		if err := m.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return traffic.Flows(ctx)
}

// orderVotersFromTarget rotates leaderFirst so that the target is at index 0.
func (m targetedAction) orderVotersFromTarget(leaderFirst []*framework.Member) []*framework.Member {
	index := 0
	if m.targetIndex > 0 {
		index = 1 + (m.targetIndex-1)%(len(leaderFirst)-1)
	}
	return slices.Concat(leaderFirst[index:], leaderFirst[:index])
}

func (p *planExecutor) injectFault(ctx context.Context, m targetedAction, tearSeed uint64, leaderFirst []*framework.Member) error {
	voters := m.orderVotersFromTarget(leaderFirst)
	leader, target := leaderFirst[0], voters[0]
	var powerLossOptions []framework.PowerLossOption
	if tearSeed != 0 {
		powerLossOptions = append(powerLossOptions, framework.TearWrites(tearSeed))
	}
	switch m.action {
	case isolate:
		return p.Isolate(ctx, target)
	case split:
		return p.Split(ctx, voters[:(len(voters)-1)/2]...)
	case cutLink:
		return p.Cut(ctx, leader, target)
	case cutToLeader:
		return p.CutOneWay(ctx, target, leader)
	case cutFromLeader:
		return p.CutOneWay(ctx, leader, target)
	case delay:
		return p.Delay(ctx, target, linkLatency)
	case jitter:
		return framework.FaultDelay.Inject(ctx, p.Cluster, framework.FaultTarget{Members: voters[:1], Latency: time.Millisecond, Jitter: linkJitter})
	case slowDisk:
		return framework.FaultSlowDisk.Inject(ctx, p.Cluster, framework.FaultTarget{Members: voters[:1], Latency: syncLatency})
	case powerOff:
		return target.PowerOff(powerLossOptions...)
	case powerOffAll:
		return p.PowerOffMembers(p.Members(), powerLossOptions...)
	case kill:
		return target.Kill()
	case killAll:
		return p.KillAll()
	case pause:
		return target.Pause(ctx)
	}
	return fmt.Errorf("%w: action %q is not a fault", framework.ErrCannotJudge, m)
}

func (p *planExecutor) runMaintenance(ctx context.Context, m targetedAction, leaderFirst []*framework.Member) error {
	switch target := m.orderVotersFromTarget(leaderFirst)[0]; m.action {
	case defragment:
		return defragmentMember(ctx, p.Cluster, target)
	case compact:
		return compactPhysically(ctx, p.Cluster, p.traffic, target)
	}
	return nil
}

func (p *planExecutor) applyChange(ctx context.Context, m targetedAction, leaderFirst []*framework.Member) (err error) {
	voters := m.orderVotersFromTarget(leaderFirst)
	switch m.action {
	case addLearner:
		p.learner, err = p.AddLearner(ctx)
		return err
	case promote:
		return p.Promote(ctx, p.learner)
	case removeKilled:
		if err := voters[0].Kill(); err != nil {
			return err
		}
		return p.Remove(ctx, voters[0])
	case removeRunning:
		return p.Remove(ctx, voters[0])
	case recoverBySnapshot:
		return p.restartAfterLogCompaction(ctx, voters[0])
	case upgrade:
		return restartNextMemberOn(ctx, voters, p.upgradeBinary)
	case rollBack:
		return restartNextMemberOn(ctx, voters, p.Config().Binary)
	}
	return fmt.Errorf("%w: action %q is not a change", framework.ErrCannotJudge, m)
}

// restartAfterLogCompaction kills m, and restarts it when it can catch up only from a raft snapshot.
// The cluster must be configured with WithFrequentSnapshots.
func (p *planExecutor) restartAfterLogCompaction(ctx context.Context, m *framework.Member) error {
	if err := m.Kill(); err != nil {
		return err
	}
	if err := spec.WriteUntilLogCompacted(ctx, p.Cluster); err != nil {
		return err
	}
	if err := m.Start(ctx); err != nil {
		return err
	}
	return spec.AwaitSnapshot(ctx, p.Cluster, m)
}

// restartNextMemberOn kills the first of members that does not run binary, and restarts it on binary.
func restartNextMemberOn(ctx context.Context, members []*framework.Member, binary binaries.Binary) error {
	i := slices.IndexFunc(members, func(m *framework.Member) bool { return m.Binary.SHA256 != binary.SHA256 })
	if i < 0 {
		return fmt.Errorf("%w: every member already runs etcd %s", framework.ErrCannotJudge, binary.Version)
	}
	if err := members[i].Kill(); err != nil {
		return err
	}
	return members[i].RestartOn(ctx, binary)
}
