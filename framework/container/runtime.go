package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/sleep"
)

// MaxClusters is how many clusters to run at once. Each takes two or three networks, of the 31 that Docker's
// default address pools allow.
const MaxClusters = 8

// Runtime runs each member as a container. Set it as framework.Config.Runtime.
type Runtime struct {
	// Base is the image in which to mount a member's binary that is a local file, as when an image is upgraded
	// from a downloaded release. That binary must be statically linked.
	Base string
}

// Open makes a cluster's two networks. One carries only the ports published on loopback, so that clients still
// reach a member that is taken off the other, where its peers are.
func (r Runtime) Open(ctx context.Context, dir string) (framework.ProcessLauncher, error) {
	s, err := newLauncher(ctx, r.Base, dir)
	if err != nil {
		return nil, err
	}
	if err := s.createNetworks(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// SupportsFault reports whether fault is a partition, a pause or a kill.
func (Runtime) SupportsFault(fault *framework.Fault) bool {
	return fault == framework.FaultPartition || fault == framework.FaultPause || fault == framework.FaultKill
}

type containerLauncher struct {
	engine    *engine
	base, dir string
	// clientNetwork and sharedPeerNetwork are network names.
	clientNetwork, sharedPeerNetwork string
	gateway                          string

	mu sync.Mutex
	// partitionNetworks holds the peer network of each member that is partitioned. It is empty for one that is alone.
	partitionNetworks map[string]string
	members           map[string]*containerProcess
	partitionTime     time.Time
}

func newLauncher(ctx context.Context, base, dir string) (*containerLauncher, error) {
	if err := os.WriteFile(filepath.Join(dir, markerFile), nil, 0o600); err != nil {
		return nil, err
	}
	e, err := connectEngine(ctx)
	if err != nil {
		return nil, err
	}
	_ = e.removeStaleResources() // Another program's stale resources must not stop this one.
	return &containerLauncher{engine: e, base: base, dir: dir, partitionNetworks: map[string]string{}, members: map[string]*containerProcess{}}, nil
}

func (s *containerLauncher) createNetworks(ctx context.Context) (err error) {
	if s.sharedPeerNetwork, err = s.engine.createNetwork(s.dir, true); err != nil {
		return err
	}
	if s.clientNetwork, err = s.engine.createNetwork(s.dir, false); err != nil {
		return err
	}
	found, err := s.engine.NetworkInspect(ctx, s.clientNetwork, client.NetworkInspectOptions{})
	if err != nil {
		return err
	}
	for _, pool := range found.Network.IPAM.Config {
		if pool.Gateway.Is4() {
			s.gateway = pool.Gateway.String()
			return nil
		}
	}
	return errors.New("the engine gave the cluster's network no IPv4 gateway")
}

// getPeerHost is an alias that exists only on the peer network.
func (s *containerLauncher) getPeerHost(member string) string { return member + ".peer" }

// ResolveAddresses makes a member listen on every address of its container. Connections to a published port come from
// the gateway.
func (s *containerLauncher) ResolveAddresses(member, clientHost string) (framework.MemberAddresses, error) {
	if clientHost != loopback.String() {
		return framework.MemberAddresses{}, fmt.Errorf("%w: members on a private network cannot advertise %s", framework.ErrUnsupported, clientHost)
	}
	return framework.MemberAddresses{ListenIP: "0.0.0.0", PeerHost: s.getPeerHost(member), HarnessHost: s.gateway}, nil
}

// Partition takes members off their peer network. Those that shared one get a new one to share.
func (s *containerLauncher) Partition(ctx context.Context, members []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.partitionTime = time.Now() }()
	groups := map[string][]string{}
	for _, member := range members {
		groups[s.getPeerNetwork(member)] = append(groups[s.getPeerNetwork(member)], member)
	}
	delete(groups, "")
	for _, group := range groups {
		var networkName string
		var err error
		if len(group) > 1 {
			networkName, err = s.engine.createNetwork(s.dir, true)
		}
		for _, member := range group {
			err = errors.Join(err, s.moveToNetwork(ctx, member, networkName))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// minPartitionDuration outlasts the 5 s of silence after which etcd drops a connection to a peer. If a partition were healed
// sooner, TCP would deliver what was sent into it, and nothing would have been lost.
const minPartitionDuration = 6 * time.Second

// Heal puts every member back on the one peer network.
func (s *containerLauncher) Heal(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := sleep.For(ctx, time.Until(s.partitionTime.Add(minPartitionDuration))); err != nil {
		return err
	}
	var unusedNetworks []string
	for member, networkName := range s.partitionNetworks {
		if err := s.moveToNetwork(ctx, member, s.sharedPeerNetwork); err != nil {
			return err
		}
		if networkName != "" && !slices.Contains(unusedNetworks, networkName) {
			unusedNetworks = append(unusedNetworks, networkName)
		}
	}
	clear(s.partitionNetworks)
	for _, networkName := range unusedNetworks {
		if _, err := s.engine.NetworkRemove(ctx, networkName, client.NetworkRemoveOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (s *containerLauncher) getPeerNetwork(member string) string {
	if networkName, partitioned := s.partitionNetworks[member]; partitioned {
		return networkName
	}
	return s.sharedPeerNetwork
}

func (s *containerLauncher) moveToNetwork(ctx context.Context, member, to string) error {
	from := s.getPeerNetwork(member)
	s.partitionNetworks[member] = to
	r := s.members[member]
	if r == nil {
		return nil
	}
	var err error
	if from != "" {
		_, err = s.engine.NetworkDisconnect(ctx, from, client.NetworkDisconnectOptions{Container: r.id})
	}
	if err == nil {
		err = s.connectToPeerNetwork(ctx, r.id, member)
	}
	return r.ignoreErrorIfExited(err)
}

func (s *containerLauncher) Close() error {
	defer s.engine.Close()
	return s.engine.removeOwnedBy(func(owner string) bool { return owner == s.dir })
}
