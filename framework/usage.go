package framework

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// ErrNoQuorum marks a call that needs a quorum, at a time when too few voters are running and connected.
var ErrNoQuorum = errors.New("no quorum")

// usageError reports a call that cannot succeed, whatever etcd does. It therefore matches ErrCannotJudge.
type usageError struct{ error }

func (e usageError) Is(target error) bool { return target == ErrCannotJudge }
func (e usageError) Unwrap() error        { return e.error }

func newUsageError(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// checkUsable returns an error if the cluster is closed, or if one of members is nil or belongs to another cluster.
func (c *Cluster) checkUsable(members ...*Member) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return newUsageError("the cluster is closed: create a new one with Start")
	}
	for _, m := range members {
		switch {
		case m == nil:
			return newUsageError("the member is nil: check the error of the call that returned it")
		case m.cluster != c:
			return newUsageError("%s does not belong to this cluster: use one of Cluster.Members", m.Name)
		}
	}
	return nil
}

// checkNotPaused returns an error if one of members is paused.
func checkNotPaused(members ...*Member) error {
	for _, m := range members {
		if m.Paused() {
			return newUsageError("%s is paused: call Member.Resume first", m)
		}
	}
	return nil
}

// checkRunning returns an error unless m is running. If the cluster has failed, the error is Err.
func (m *Member) checkRunning() error {
	if m.hasProcess() {
		return checkNotPaused(m)
	}
	if err := m.cluster.Err(); err != nil {
		return err
	}
	return newUsageError("%s is not running: call Member.Start first", m)
}

// checkQuorum returns an error that matches ErrNoQuorum if m, once it runs, cannot reach a quorum. If the cluster has
// failed, the error is Err.
func (m *Member) checkQuorum() error {
	c := m.cluster
	if c.getRole(m) == nonMember || m.overridesMembership() {
		return nil
	}
	voters := c.Voters()
	running := slices.DeleteFunc(slices.Clone(voters), func(other *Member) bool { return other != m && !other.Running() })
	switch {
	case slices.ContainsFunc(c.filterConnectedVoters(running), func(other *Member) bool { return c.areConnected(m, other) }):
		return nil
	case c.Err() != nil:
		return c.Err()
	case len(running) > len(voters)/2:
		return newUsageError("%s cannot serve: it has %w because link faults disconnect it; call Cluster.Heal first", m, ErrNoQuorum)
	}
	return newUsageError("%s cannot serve: it has %w with %d of %d voters; start the members together with Cluster.StartAll, "+
		"or one by one with Member.Launch, and resume those that are paused", m, ErrNoQuorum, len(running), len(voters))
}

// overridesMembership reports whether the member's settings can give it another membership than the harness has recorded.
func (m *Member) overridesMembership() bool {
	values := m.EffectiveSettings()
	forcesNewCluster, _ := strconv.ParseBool(values["force-new-cluster"])
	return m.Invocation != nil || forcesNewCluster || values["initial-cluster"] != m.formatInitialCluster()
}
