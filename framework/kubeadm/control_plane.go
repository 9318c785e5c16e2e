// Package kubeadm runs etcd as kubeadm and the kubelet do: its certificates, its static Pod, and its procedures to
// join, reset and upgrade a control-plane node.
//
// The order of steps and the decisions are kubeadm's. Its timeouts of minutes are replaced by the cluster's timeout,
// Config.Patience, and a wait ends early if it cannot succeed. Where kubeadm deletes data, this package renames it.
package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// Config returns config adapted to a kubeadm cluster. Its Settings become the extraArgs of every node.
func Config(certificates *PKI, config framework.Config) framework.Config {
	config.Issuer = certificates
	config.Shape.MetricsListener = true
	if config.Name == nil {
		config.Name = func(index int) string { return fmt.Sprintf("control-plane-%d", index+1) }
	}
	// kubeadm's certificates share no name that these settings could allow.
	config.Settings, _ = config.Settings.MergeOverrides(settings.Values{
		"peer-cert-allowed-cn": framework.Omit, "peer-cert-allowed-hostname": framework.Omit, "client-cert-allowed-hostname": framework.Omit,
	})
	return config
}

// ControlPlane is a cluster whose members are kubeadm's nodes.
type ControlPlane struct {
	// Cluster is the cluster that was passed to Init.
	Cluster *framework.Cluster
	// PKI holds the nodes' certificates.
	PKI *PKI

	nodes []*Node
}

// Node is one control-plane machine. Its Member's Settings are the extraArgs of this node only.
type Node struct {
	// Member is the node's etcd member.
	*framework.Member

	plane *ControlPlane
	// podsByHash holds every Pod rendered for the node, by the SHA-256 of its manifest.
	podsByHash map[string]Pod
	// loadedHash is the SHA-256 of the manifest that the kubelet runs, or "" if there is none.
	loadedHash string
	// backupDirectory holds the latest backup.
	backupDirectory string
}

// Step is a point in a procedure at which its Hook is called.
type Step string

// The steps of Join and Upgrade.
const (
	LearnerAdded Step = "learner added"
	DataBackedUp Step = "data backed up"
	PodStarted   Step = "Pod started"
	PodFailed    Step = "Pod failed"
)

// Hook is called between two steps of a procedure. An error ends the procedure there, as if kubeadm had been killed.
type Hook func(context.Context, Step) error

func (h Hook) callAfterStep(ctx context.Context, step Step) error {
	if h == nil {
		return nil
	}
	return h(ctx, step)
}

// Init is `kubeadm init` on a cluster that framework.New has created from Config. If the cluster has several members,
// they bootstrap together, as in kubeadm's guide to an external etcd cluster.
func Init(ctx context.Context, c *framework.Cluster) (*ControlPlane, error) {
	config := c.Config()
	certificates, configured := config.Issuer.(*PKI)
	switch {
	case !configured:
		return nil, errors.New("the cluster was not made from kubeadm.Config")
	case config.Runtime != nil || config.Faults || config.Host == "localhost":
		return nil, fmt.Errorf("%w: a static Pod listens at the IP address that it advertises, on the host's network", framework.ErrUnsupported)
	case config.Shape.Client != settings.MutualTLS || config.Shape.Peer != settings.MutualTLS:
		return nil, errors.New("kubeadm needs mutual TLS on both ports")
	}
	p := &ControlPlane{Cluster: c, PKI: certificates}
	var initialMembers []initialMember
	for _, m := range c.Members() {
		p.registerNode(m)
		initialMembers = append(initialMembers, initialMember{Name: m.Name, PeerURL: m.PeerURL()})
	}
	needsRSAKeys := config.Shape.RSA && certificates.key != pki.RSA
	if needsRSAKeys {
		certificates.key = pki.RSA
	}
	for _, n := range p.nodes {
		if needsRSAKeys {
			if err := n.Renew(Server, Peer); err != nil {
				return nil, err
			}
		}
		if err := n.writeManifest(n.buildPod(n.Binary, bootstrapSpec{Members: initialMembers}, nil)); err != nil {
			return nil, err
		}
		if err := n.loadManifest(ctx); err != nil {
			return nil, err
		}
	}
	if err := c.StartAll(ctx); err != nil {
		return nil, err
	}
	for _, n := range p.nodes {
		if err := n.AwaitPod(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// NewNode creates a node and its certificates, without joining it.
func (p *ControlPlane) NewNode() (*Node, error) {
	m, err := p.Cluster.Prepare()
	if err != nil {
		return nil, err
	}
	return p.registerNode(m), nil
}

func (p *ControlPlane) registerNode(m *framework.Member) *Node {
	n := &Node{Member: m, plane: p, podsByHash: map[string]Pod{}}
	p.nodes = append(p.nodes, n)
	return n
}

// Nodes lists the nodes that are members of etcd, oldest first.
func (p *ControlPlane) Nodes() []*Node {
	members := p.Cluster.Members()
	return slices.DeleteFunc(slices.Clone(p.nodes), func(n *Node) bool { return !slices.Contains(members, n.Member) })
}

// isQuorumRunning reports whether the processes of a majority of the voters are running.
func (p *ControlPlane) isQuorumRunning() bool {
	voters := p.Cluster.Voters()
	running := slices.DeleteFunc(slices.Clone(voters), func(m *framework.Member) bool { return !m.Running() })
	return isMajority(len(running), len(voters))
}
