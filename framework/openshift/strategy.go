// Package openshift runs etcd as OpenShift's installer and cluster-etcd-operator do, on local processes.
//
// Each of the operator's decisions is a pure function. A ControlPlane observes a framework.Cluster, calls those
// functions, and applies the result. It is not safe for concurrent use.
package openshift

import (
	"fmt"
	"slices"
)

// Strategy is how a control plane scales up from its bootstrap member.
type Strategy string

// The strategies.
const (
	HA             Strategy = "HA"
	DelayedHA      Strategy = "DelayedHA"
	TwoNode        Strategy = "TwoNode"
	DelayedTwoNode Strategy = "DelayedTwoNode"
	Unsafe         Strategy = "Unsafe"
	InPlace        Strategy = "BootstrapInPlace"
)

// BootstrapName is the bootstrap member's name under every strategy but InPlace.
const BootstrapName = "etcd-bootstrap"

// Topology is what decides the Strategy.
type Topology struct {
	// Replicas is the number of control-plane nodes, without the arbiter.
	Replicas int
	// Arbiter adds an arbiter node, which is a member too. The default is false.
	Arbiter bool
	// InPlace keeps the bootstrap member as the only member. It applies if Replicas is 1. The default is false.
	InPlace bool
	// Delayed is set if the installer's marker file for delayed scaling exists. The default is false.
	Delayed bool
	// UnsafeOverride is the operator's unsupported override, which does not affect AtRender. The default is false.
	UnsafeOverride bool
}

func (t Topology) isDualReplica() bool { return t.Replicas == 2 && !t.Arbiter }

// Size is the number of members once the installation is over.
func (t Topology) Size() int {
	if t.Arbiter {
		return t.Replicas + 1
	}
	return t.Replicas
}

// AtRender is the strategy that the bootstrap member is rendered for.
func (t Topology) AtRender() Strategy {
	switch {
	case t.InPlace && t.Replicas == 1:
		return InPlace
	case t.isDualReplica() && t.Delayed:
		return DelayedTwoNode
	case t.isDualReplica():
		return TwoNode
	case t.Delayed:
		return DelayedHA
	case t.Replicas == 1:
		return Unsafe
	}
	return HA
}

// AtRuntime is the strategy that the operator follows.
func (t Topology) AtRuntime() Strategy {
	if t.UnsafeOverride || t.Replicas == 1 {
		return Unsafe
	}
	return t.AtRender()
}

// thresholds holds the healthy members that scaling needs, and the listed ones that the teardown needs.
var thresholds = map[Strategy]struct{ healthy, teardown int }{
	HA: {3, 4}, DelayedHA: {3, 3}, TwoNode: {2, 3}, DelayedTwoNode: {2, 2}, Unsafe: {0, 2},
}

func computeQuorum(members int) int { return members/2 + 1 }

// FaultTolerant reports whether one more member may fail. Learners count as members.
func (s State) FaultTolerant() bool { return countHealthy(s.Members) > computeQuorum(len(s.Members)) }

// SafeToScale returns nil if a new static Pod revision may begin. Despite its name, which is OpenShift's, it does not
// affect the addition of members.
func (s State) SafeToScale() error {
	strategy, healthy := s.Topology.AtRuntime(), countHealthy(s.Members)
	switch {
	case s.RollingOut || strategy == Unsafe:
		return nil
	case healthy < thresholds[strategy].healthy:
		return fmt.Errorf("%s needs %d healthy members, and has %d", strategy, thresholds[strategy].healthy, healthy)
	case s.FaultTolerant(), s.Topology.isDualReplica() && len(s.Members) == 2:
		return nil
	}
	return fmt.Errorf("%d healthy members of %d tolerate no fault", healthy, len(s.Members))
}

// MayTearDown reports whether the bootstrap member is to be removed now. It may be unhealthy itself, and
// learners count towards the size.
func (s State) MayTearDown() bool {
	others := slices.DeleteFunc(slices.Clone(s.Members), Member.isBootstrap)
	return s.BootstrapComplete && len(others) < len(s.Members) && areAllHealthy(others) &&
		len(s.Members) >= thresholds[s.Topology.AtRuntime()].teardown
}
