package links

import (
	"crypto/tls"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/internal/fasttls"
)

// Route connects the address that clients dial, Public, to the one on which the member listens, Private.
type Route struct{ Public, Private string }

// Backend describes a running member to its ClientProxy.
type Backend struct {
	// Routes has one entry for each client listener.
	Routes []Route
	// TLS is the server configuration that the member itself would use. It is nil if the member has no TLS.
	TLS *tls.Config
	// Authority reissues the certificates that TLS has verified. The member must trust it.
	Authority *pki.Authority
}

// ClientProxy forwards the client connections of one member. It terminates TLS, because it can only drop responses if
// it sees the HTTP/2 frames. The member then receives a copy of the client's certificate, with the same subject, names
// and serial number.
//
// It listens only while the member runs and is not blocked, so connections are refused as they would be without a
// proxy. The zero value is ready to use.
type ClientProxy struct {
	mu        sync.Mutex
	backend   Backend
	listeners []net.Listener
	tunnels   map[*tunnel]struct{}
	err       error

	isBlocked, dropsResponses bool
	delay, jitter             time.Duration
	// healed is closed when the current delay is removed.
	healed chan struct{}
}

// SetBackend starts to forward new connections to backend. The zero Backend means that the member is not running.
func (p *ClientProxy) SetBackend(backend Backend) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backend = backend
	return p.updateListeners()
}

// updateListeners replaces the listeners with those that the state requires. The caller holds p.mu.
func (p *ClientProxy) updateListeners() error {
	for _, listener := range p.listeners {
		listener.Close()
	}
	p.listeners = nil
	if p.isBlocked {
		return nil
	}
	backend := p.backend
	for _, route := range backend.Routes {
		listener, err := net.Listen("tcp", route.Public)
		if err != nil {
			return err
		}
		p.listeners = append(p.listeners, listener)
		go acceptConnections(listener, func(conn net.Conn) { p.serveConnection(conn, route, backend) }, p.recordError)
	}
	return nil
}

// Block closes all connections and refuses new ones.
func (p *ClientProxy) Block() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isBlocked = true
	_ = p.updateListeners() // It only closes listeners, which cannot fail.
	for t := range p.tunnels {
		t.close()
	}
}

// Delay sets the latency of each direction to delay plus a random duration of up to jitter.
func (p *ClientProxy) Delay(delay, jitter time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay, p.jitter = delay, jitter
	if p.healed == nil {
		p.healed = make(chan struct{})
	}
}

// DropResponses discards the member's responses, and still forwards requests.
func (p *ClientProxy) DropResponses() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropsResponses = true
}

// Heal removes all faults. It delivers the delayed bytes, and closes the connections that have lost a response.
func (p *ClientProxy) Heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t := range p.tunnels {
		if t.hasLostBytes {
			t.close()
		}
	}
	if p.healed != nil {
		close(p.healed)
	}
	wasBlocked := p.isBlocked
	p.isBlocked, p.dropsResponses, p.delay, p.jitter, p.healed = false, false, 0, 0, nil
	if wasBlocked {
		return p.updateListeners()
	}
	return nil
}

// Close stops the proxy.
func (p *ClientProxy) Close() {
	_ = p.SetBackend(Backend{}) // It only closes listeners, which cannot fail.
	p.Block()
}

// Err returns the first error with which the machine kept the proxy from forwarding a connection, or nil.
func (p *ClientProxy) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *ClientProxy) recordError(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = err
	}
}

func (p *ClientProxy) serveConnection(inbound net.Conn, route Route, backend Backend) {
	t := dialTunnel(inbound, route.Private, p.recordError)
	if t == nil {
		return
	}
	defer t.close()
	defer p.unregisterTunnel(t)
	if !p.registerTunnel(t) {
		return
	}
	client, member, err := backend.terminateTLS(t)
	if err != nil {
		return
	}
	var directions sync.WaitGroup
	var filter responseFilter
	directions.Go(func() { t.forward(client, member, func(next *chunk) bool { return p.applyFaults(t, next, nil) }) })
	directions.Go(func() { t.forward(member, client, func(next *chunk) bool { return p.applyFaults(t, next, &filter) }) })
	directions.Wait()
}

// terminateTLS returns the plaintext streams of the two sides of t.
func (b Backend) terminateTLS(t *tunnel) (client, member net.Conn, err error) {
	if b.TLS == nil {
		return t.caller, t.callee, nil
	}
	front := tls.Server(t.caller, b.TLS)
	if err := front.HandshakeContext(t.ctx); err != nil {
		return nil, nil, err
	}
	// The client has already verified the member's certificate, which the proxy presented to it.
	state, config := front.ConnectionState(), &tls.Config{InsecureSkipVerify: true}
	if state.NegotiatedProtocol != "" {
		config.NextProtos = []string{state.NegotiatedProtocol}
	}
	if len(state.VerifiedChains) > 0 {
		pair, err := b.Authority.Reissue(state.PeerCertificates[0])
		if err != nil {
			return nil, nil, err
		}
		pki.SetClientCertificate(config, pair.TLS())
	}
	return front, tls.Client(t.callee, fasttls.RestrictKeyExchange(config)), nil
}

func (p *ClientProxy) registerTunnel(t *tunnel) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tunnels == nil {
		p.tunnels = map[*tunnel]struct{}{}
	}
	p.tunnels[t] = struct{}{}
	return !p.isBlocked
}

func (p *ClientProxy) unregisterTunnel(t *tunnel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.tunnels, t)
}

// applyFaults is the faultFunc of one direction of t. filter is nil for the direction of the requests.
func (p *ClientProxy) applyFaults(t *tunnel, next *chunk, filter *responseFilter) (stall bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	next.deliveryTime, next.release = next.deliveryTime.Add(p.delay+rand.N(p.jitter+1)), p.healed
	if filter != nil {
		var hasDropped bool
		next.data, hasDropped = filter.filterBytes(next.data, p.dropsResponses)
		t.hasLostBytes = t.hasLostBytes || hasDropped
	}
	return false
}
