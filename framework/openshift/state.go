package openshift

import (
	"fmt"
	"slices"
)

// State is the input of the operator's membership decisions.
type State struct {
	// Topology decides the scaling strategy.
	Topology Topology
	// Members is etcd's member list.
	Members []Member
	// Hosts lists the control-plane machines, without the bootstrap machine.
	Hosts []Host
	// Conditions are the inputs from the rest of OpenShift.
	Conditions
	// StaleEndpoints is set while the published endpoints differ from the voters.
	StaleEndpoints bool
}

// Conditions are the operator's inputs from the rest of OpenShift.
type Conditions struct {
	// BootstrapComplete is set when the installer no longer needs the bootstrap machine.
	BootstrapComplete bool
	// RollingOut is set while a static Pod revision has not reached every node, or there is none yet.
	RollingOut bool
	// MachineAPI is set if the Machine API manages the machines. Installer.Start sets it.
	MachineAPI bool
	// DefragDisabled is set if the etcd-disable-defrag ConfigMap exists.
	DefragDisabled bool
}

// Member is an entry of etcd's member list.
type Member struct {
	// Name and PeerURL identify the member. Name is empty until the member has started.
	Name, PeerURL string
	// Learner is the member's role, and Healthy the result of its health check.
	Learner, Healthy bool
}

func (m Member) isBootstrap() bool { return m.Name == BootstrapName }

// String shows every field of the member.
func (m Member) String() string {
	return fmt.Sprintf("%q at %s (learner: %t, healthy: %t)", m.Name, m.PeerURL, m.Learner, m.Healthy)
}

// Host is the state of a control-plane machine in the Kubernetes API.
type Host struct {
	// PeerURL identifies the machine's member.
	PeerURL string
	// Node and Machine are the states of these two objects.
	Node, Machine ObjectState
	// DeletionHook is set while the Machine has the hook that blocks its deletion until its member is removed.
	DeletionHook bool
	// Waiting is set while the etcd container runs but is not ready.
	Waiting bool
}

// ObjectState is the state of a Node or a Machine.
type ObjectState int

// The values of ObjectState.
const (
	Absent ObjectState = iota
	Present
	Deleting
)

func countHealthy(members []Member) int {
	return len(slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.Healthy }))
}

func areAllHealthy(members []Member) bool { return countHealthy(members) == len(members) }

func (s State) filterMembers(keep func(Member, Host) bool) []Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m Member) bool {
		var host Host
		if i := slices.IndexFunc(s.Hosts, func(h Host) bool { return h.PeerURL == m.PeerURL }); i >= 0 {
			host = s.Hosts[i]
		}
		return !keep(m, host)
	})
}

func (s State) machineAllowsMembership(h Host) bool {
	return !s.MachineAPI || h.Machine == Present && h.DeletionHook
}

// NextLearner returns the peer URL to add as a learner, or "". An unstarted member is unhealthy, and so blocks the next
// addition.
func (s State) NextLearner() string {
	for _, h := range s.Hosts {
		listed := slices.ContainsFunc(s.Members, func(m Member) bool { return m.PeerURL == h.PeerURL })
		if areAllHealthy(s.Members) && !listed && h.Node == Present && h.Waiting && s.machineAllowsMembership(h) {
			return h.PeerURL
		}
	}
	return ""
}

// NextPromotion is the peer URL of a learner to promote, or empty.
func (s State) NextPromotion() string {
	if !areAllHealthy(s.Members) {
		return ""
	}
	return getFirstPeerURL(s.filterMembers(func(m Member, h Host) bool { return m.Learner && s.machineAllowsMembership(h) }))
}

// NextRemoval is the peer URL of the member to remove, or empty.
func (s State) NextRemoval() string {
	bootstrapping := !s.BootstrapComplete || slices.ContainsFunc(s.Members, Member.isBootstrap)
	if bootstrapping || s.RollingOut || s.StaleEndpoints || !s.MachineAPI {
		return ""
	}
	return getFirstPeerURL(slices.Concat(
		s.filterMembers(func(m Member, h Host) bool { return m.Learner && h.Machine == Deleting }),
		s.filterMembers(func(m Member, h Host) bool { return !m.Healthy && h.Machine == Absent && h.Node == Absent }),
		s.listRemovableVoters()))
}

func (s State) listRemovableVoters() []Member {
	voters, size := s.filterMembers(func(m Member, _ Host) bool { return !m.Learner }), s.Topology.Size()
	if len(voters) < size || countHealthy(voters) < computeQuorum(size) || areAllHealthy(voters) && len(voters) == size {
		return nil
	}
	return s.filterMembers(func(m Member, h Host) bool {
		return !m.Learner && h.Machine == Deleting && (areAllHealthy(voters) || !m.Healthy)
	})
}

func getFirstPeerURL(members []Member) string {
	if len(members) == 0 {
		return ""
	}
	return members[0].PeerURL
}
