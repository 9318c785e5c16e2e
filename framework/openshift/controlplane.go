package openshift

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
)

const (
	healthKey     = "health"
	healthTimeout = 30 * time.Second
)

// ControlPlane is a cluster that the operator manages. Nothing runs in the background: each method is one
// reconciliation of a controller, or one run of a script.
type ControlPlane struct {
	// Cluster is the cluster that was passed to Installer.Start.
	Cluster *framework.Cluster
	// Certificates holds the installation's signers and certificates.
	Certificates *Certificates
	// Topology is InstallConfig.Topology.
	Topology Topology
	// Conditions may be changed between calls.
	Conditions
	// Bootstrap is the bootstrap machine. It is nil if InstallConfig.Installed was set.
	Bootstrap *Node
	// Nodes lists the other machines in order of creation, whether or not they are members.
	Nodes []*Node
	// Sleep is called in place of each of OpenShift's sleeps. The default sleeps for a hundredth of the duration.
	Sleep func(context.Context, time.Duration) error
	// DefragWarnings holds the errors that the operator would only have logged in the last call of Defragment: one for
	// each member after whose defragmentation the cluster did not become healthy in time.
	DefragWarnings []error

	resources      string
	settings       settings.Values
	bundlesPending bool
	failedDefrags  int
}

// Node is a control-plane machine and its etcd member.
type Node struct {
	// Member is the node's etcd member.
	*framework.Member
	// Host may be changed, for example to delete the Machine. State fills in its PeerURL and Waiting.
	Host Host
	// SecureMetricsURL is etcd's own metrics listener, whose certificate is from the data signer.
	SecureMetricsURL string
}

func (p *ControlPlane) leaseAddress() (string, error) {
	port, err := p.Cluster.LeasePort()
	return net.JoinHostPort(p.Cluster.Config().Host, strconv.Itoa(port)), err
}

func (p *ControlPlane) configureNode(m *framework.Member) (*Node, error) {
	metrics, err := p.leaseAddress()
	n := &Node{Member: m, Host: Host{Node: Present, Machine: Present, DeletionHook: true}, SecureMetricsURL: "https://" + metrics}
	m.Style = framework.Variables
	m.Settings, _ = settings.Values{"quota-backend-bytes": nodeQuota}.MergeOverrides(p.settings)
	m.Settings["listen-metrics-urls"] = n.SecureMetricsURL
	return n, err
}

// CreateNode creates a Machine and a Node, without adding or starting its member. It runs the revision sidecar once,
// because discovery depends on revision.json.
func (p *ControlPlane) CreateNode(ctx context.Context) (*Node, error) {
	m, err := p.Cluster.Prepare()
	if err != nil {
		return nil, err
	}
	n, err := p.configureNode(m)
	if err != nil {
		return nil, err
	}
	p.Nodes = append(p.Nodes, n)
	return n, p.RecordRevision(ctx, n)
}

// findNode returns the node that has peerURL, or nil.
func (p *ControlPlane) findNode(peerURL string) *Node {
	for _, n := range slices.Concat(p.Nodes, []*Node{p.Bootstrap}) {
		if n != nil && n.PeerURL() == peerURL {
			return n
		}
	}
	return nil
}

// State lists the members and checks the health of each. It needs a quorum.
func (p *ControlPlane) State(ctx context.Context) (State, error) {
	list, err := p.Cluster.Membership(ctx)
	if err != nil {
		return State{}, err
	}
	state := State{Topology: p.Topology, Conditions: p.Conditions}
	var voterURLs []string
	for _, listed := range list {
		n := p.findNode(listed.PeerURLs[0])
		if n == nil {
			return state, fmt.Errorf("etcd lists a member at %s, which belongs to no node", listed.PeerURLs[0])
		}
		state.Members = append(state.Members, Member{listed.Name, n.PeerURL(), listed.IsLearner, n.isHealthy(ctx, listed)})
		if !listed.IsLearner {
			voterURLs = append(voterURLs, n.ClientURL())
		}
	}
	state.StaleEndpoints = !slices.Equal(slices.Sorted(slices.Values(voterURLs)), slices.Sorted(slices.Values(p.Cluster.Endpoints())))
	for _, n := range p.Nodes {
		host := n.Host
		host.PeerURL, host.Waiting = n.PeerURL(), !n.Running()
		state.Hosts = append(state.Hosts, host)
	}
	return state, context.Cause(ctx)
}

// isHealthy reports whether the member serves a read. It returns immediately if the member's process is not running.
func (n *Node) isHealthy(ctx context.Context, listed *pb.Member) bool {
	if len(listed.ClientURLs) == 0 || !n.Running() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	var options []clientv3.OpOption
	if listed.IsLearner {
		options = append(options, clientv3.WithSerializable())
	}
	_, err := n.Client().Get(ctx, healthKey, options...)
	return err == nil
}

// AddLearner adds the node that State.NextLearner selects, and returns it. Like Promote, RemoveMember and
// TearDownBootstrap, it returns nil if the rule selects no node, and it retries etcd's transient errors.
func (p *ControlPlane) AddLearner(ctx context.Context) (*Node, error) {
	return p.reconcileMembership(ctx, State.NextLearner, p.Cluster.RegisterLearner)
}

// Promote promotes the node that State.NextPromotion selects.
func (p *ControlPlane) Promote(ctx context.Context) (*Node, error) {
	return p.reconcileMembership(ctx, State.NextPromotion, p.Cluster.Promote)
}

// RemoveMember removes the node that State.NextRemoval selects.
func (p *ControlPlane) RemoveMember(ctx context.Context) (*Node, error) {
	return p.reconcileMembership(ctx, State.NextRemoval, p.Cluster.Remove)
}

// TearDownBootstrap removes the bootstrap member if State.MayTearDown. It does not move leadership first.
func (p *ControlPlane) TearDownBootstrap(ctx context.Context) (*Node, error) {
	return p.reconcileMembership(ctx, func(s State) string {
		if !s.MayTearDown() {
			return ""
		}
		return p.Bootstrap.PeerURL()
	}, p.Cluster.Remove)
}

func (p *ControlPlane) reconcileMembership(ctx context.Context, rule func(State) string, act func(context.Context, *framework.Member) error) (*Node, error) {
	state, err := p.State(ctx)
	if err != nil {
		return nil, err
	}
	n := p.findNode(rule(state))
	if n == nil {
		return nil, nil
	}
	return n, act(ctx, n.Member)
}

// Join adds a waiting node as a learner, runs discovery, starts its member and promotes it.
func (p *ControlPlane) Join(ctx context.Context, n *Node) error {
	runStep := func(goal string, step func(context.Context) (*Node, error)) error {
		chosen, err := step(ctx)
		if err != nil || chosen == n {
			return err
		}
		state, err := p.State(ctx)
		if err != nil {
			return err
		}
		return fmt.Errorf("the operator would not %s %s, seeing the members %v", goal, n, state.Members)
	}
	if err := runStep("add", p.AddLearner); err != nil {
		return err
	}
	err := p.StartEtcd(ctx, n)
	if errors.Is(err, ErrStaleData) {
		// The revision sidecar runs again before the kubelet restarts the container.
		err = errors.Join(p.RecordRevision(ctx, n), p.StartEtcd(ctx, n))
	}
	if err != nil {
		return err
	}
	return runStep("promote", p.Promote)
}
