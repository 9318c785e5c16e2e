package links

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"sync"

	"github.com/etcdconform/etcdconform/internal/fasttls"
)

func (n *Network) serveConnection(inbound net.Conn, callee Peer) {
	t := dialTunnel(inbound, callee.GetPrivateAddress(), func(err error) { n.recordError(callee, err) })
	if t == nil {
		return
	}
	defer t.close()
	if !n.registerTunnel(t) {
		return
	}
	defer n.unregisterTunnel(t)

	calleeCertificate, err := callee.Certificate()
	if err != nil {
		return
	}
	front := tls.Server(inbound, &tls.Config{Certificates: []tls.Certificate{calleeCertificate}, ClientAuth: tls.RequireAnyClientCert})
	if front.HandshakeContext(t.ctx) != nil {
		return
	}
	caller, certificate, known := n.identifyCaller(front.ConnectionState().PeerCertificates[0].Raw)
	if !known {
		return
	}
	// The caller has already verified the callee's certificate, which the proxy presented to it.
	back := tls.Client(t.callee, fasttls.RestrictKeyExchange(&tls.Config{Certificates: []tls.Certificate{certificate}, InsecureSkipVerify: true}))

	var directions sync.WaitGroup
	directions.Go(func() { n.forwardDirection(t, Link{From: caller, To: callee.Name}, front, back) })
	directions.Go(func() { n.forwardDirection(t, Link{From: callee.Name, To: caller}, back, front) })
	directions.Wait()
}

func (n *Network) registerTunnel(t *tunnel) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tunnels == nil {
		n.tunnels = map[*tunnel]struct{}{}
	}
	n.tunnels[t] = struct{}{}
	return !n.closed
}

func (n *Network) unregisterTunnel(t *tunnel) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.tunnels, t)
}

func (n *Network) identifyCaller(presented []byte) (name string, certificate tls.Certificate, known bool) {
	n.mu.Lock()
	peers := slices.Clone(n.peers)
	n.mu.Unlock()
	for _, peer := range peers {
		if certificate, err := peer.Certificate(); err == nil && bytes.Equal(certificate.Certificate[0], presented) {
			return peer.Name, certificate, true
		}
	}
	return "", tls.Certificate{}, false
}

// forwardDirection copies the direction link of a tunnel, subject to the active faults.
func (n *Network) forwardDirection(t *tunnel, link Link, from, to net.Conn) {
	t.forward(from, to, func(next *chunk) bool {
		delay, block := n.applyFaults(t, link)
		next.deliveryTime = next.deliveryTime.Add(delay)
		return block
	})
}
