// Package links forwards traffic through proxies that inject faults: a Network between the members, and a ClientProxy
// between each member and its clients.
//
// All members dial the same URL for a peer, so a proxy has to identify the caller. It terminates TLS, reads the
// caller's certificate, and connects to the peer with the same certificate.
package links

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

// Link is the direction from one member to another, by name, whichever of them opened the connection.
type Link struct{ From, To string }

// Fault blocks or delays a set of links.
type Fault struct {
	// Matches reports whether the fault applies to a link.
	Matches func(Link) bool
	// Delay is the added latency. The default, 0, blocks the link.
	Delay time.Duration
	// Jitter is the upper bound of a random addition to Delay, drawn for each read. The default is 0.
	Jitter time.Duration
	// Targets lists the members that the fault was injected into, by name.
	Targets []string

	hitCount int
}

// Peer describes a member to the proxies.
type Peer struct {
	// Name is the member's name.
	Name string
	// Public is the address that other members dial.
	Public string
	// GetPrivateAddress returns the address on which the member listens.
	GetPrivateAddress func() string
	// Certificate loads the member's current peer certificate.
	Certificate func() (tls.Certificate, error)
}

// Network holds the proxies of one cluster. The zero value is ready to use.
type Network struct {
	mu        sync.Mutex
	peers     []Peer
	listeners []net.Listener
	tunnels   map[*tunnel]struct{}
	faults    []*Fault
	closed    bool
	err       error
}

// AddPeer starts the proxy for one member.
func (n *Network) AddPeer(peer Peer) error {
	listener, err := net.Listen("tcp", peer.Public)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peers = append(n.peers, peer)
	n.listeners = append(n.listeners, listener)
	go acceptConnections(listener, func(conn net.Conn) { n.serveConnection(conn, peer) }, func(err error) { n.recordError(peer, err) })
	return nil
}

// Err returns the first error with which the machine kept a proxy from forwarding a connection, or nil.
func (n *Network) Err() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.err
}

func (n *Network) recordError(peer Peer, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.err == nil {
		n.err = fmt.Errorf("the peer proxy of %s: %w", peer.Name, err)
	}
}

// InjectFault activates fault in addition to the active ones.
func (n *Network) InjectFault(fault *Fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = append(n.faults, fault)
}

// HasAffectedTraffic reports whether fault has blocked or delayed any traffic.
func (n *Network) HasAffectedTraffic(fault *Fault) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return fault.hitCount > 0
}

// HasFault reports whether predicate returns true for an active fault.
func (n *Network) HasFault(predicate func(*Fault) bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.faults, predicate)
}

// IsBlocked reports whether an active fault blocks link.
func (n *Network) IsBlocked(link Link) bool {
	return n.HasFault(func(f *Fault) bool { return f.Delay == 0 && f.Matches(link) })
}

// Heal removes the faults for which shouldRemove returns true. It closes the blocked connections, so the bytes that were
// sent on them are discarded.
func (n *Network) Heal(shouldRemove func(*Fault) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = slices.DeleteFunc(n.faults, shouldRemove)
	for t := range n.tunnels {
		if t.hasLostBytes {
			t.close()
		}
	}
}

// Close stops every proxy.
func (n *Network) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, listener := range n.listeners {
		listener.Close()
	}
	for t := range n.tunnels {
		t.close()
	}
}

// applyFaults returns the combined effect of the active faults on bytes that are about to be sent on link.
func (n *Network) applyFaults(t *tunnel, link Link) (delay time.Duration, block bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, fault := range n.faults {
		if fault.Matches(link) {
			fault.hitCount++
			delay += fault.Delay + rand.N(fault.Jitter+1)
			block = block || fault.Delay == 0
		}
	}
	t.hasLostBytes = t.hasLostBytes || block
	return delay, block
}
