package framework

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/disk"
	"github.com/etcdconform/etcdconform/framework/internal/links"
	"github.com/etcdconform/etcdconform/framework/internal/ports"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// Member is one etcd server. Its ports and data directory persist across restarts. All exported fields except Name may
// be changed; a change takes effect at the next start.
type Member struct {
	// Name is the member's --name, from Config.Name.
	Name string
	// Binary is the etcd server to run. The default is the binary of the oldest voter, or else Config.Binary.
	Binary binaries.Binary
	// DataDir is the member's --data-dir. The default is NAME.etcd in Cluster.Dir.
	DataDir string
	// Settings overrides Config.Settings and the generated settings, such as "initial-cluster". The value Omit removes
	// a setting. The default is an empty map.
	Settings settings.Values
	// Style selects how settings are passed to etcd. The default is Flags.
	Style Style
	// Invocation, if not nil, replaces the generated arguments and environment. Settings and Style are then ignored.
	Invocation *Invocation
	// ServerFiles and PeerFiles are the certificate files of the client port and of the peer port. The default is those
	// from the cluster's Issuer.
	ServerFiles, PeerFiles pki.Files

	cluster   *Cluster
	addresses MemberAddresses
	ports     memberPorts
	// client, conn and http connect directly, for the harness's own calls.
	client *clientv3.Client
	conn   *grpc.ClientConn
	http   *http.Client
	// peerHTTP connects to DirectPeerURL.
	peerHTTP *http.Client
	// proxiedClient and proxiedConn connect to ClientURL. Without Config.ClientFaults they equal client and conn.
	proxiedClient *clientv3.Client
	proxiedConn   *grpc.ClientConn
	clientProxy   links.ClientProxy
	// disk is nil unless Config.DiskFaults is set.
	disk       *disk.Disk
	diskFaults []*DiskFault

	// Guarded by cluster.mu.
	id              uint64
	role            role
	isInitialMember bool
	run             *processRun
	injectedErrors  []error
	// startedPeerFiles is the value of PeerFiles at the last start.
	startedPeerFiles pki.Files
	// onPortConflict, if not nil, receives the error of an exit that a port conflict has caused.
	onPortConflict func(error)
}

// memberPorts holds a member's port numbers, with 0 for an absent listener. The public ports are those of its proxies.
type memberPorts struct{ client, http, metrics, peer, publicClient, publicHTTP, publicPeer int }

// role is a member's membership state, according to the changes that the harness has made or recorded.
type role int

const (
	nonMember role = iota
	learner
	voter
)

// Prepare creates a member with its own ports and certificates. It neither adds the member to the cluster nor starts
// it.
func (c *Cluster) Prepare() (*Member, error) {
	prepared := c.listPreparedMembers()
	name := c.config.Name(len(prepared))
	if err := c.checkUsable(); err != nil {
		return nil, err
	}
	if name == "" || strings.ContainsAny(name, `,=/\`) || slices.ContainsFunc(prepared, func(m *Member) bool { return m.Name == name }) {
		return nil, newUsageError("Config.Name returned %q for index %d: a name must be unique and not empty, with no comma, equals sign or slash", name, len(prepared))
	}
	m := &Member{
		Name:     name,
		Binary:   c.config.Binary,
		DataDir:  filepath.Join(c.Dir(), name+".etcd"),
		Settings: settings.Values{},
		cluster:  c,
	}
	if c.config.DiskFaults {
		m.disk = disk.New(c.Dir())
	}
	if voters := c.Voters(); len(voters) > 0 {
		m.Binary = voters[0].Binary
	}
	c.addCleanup(m.clientProxy.Close)
	for _, step := range []func() error{m.resolveAddresses, m.leasePorts, m.RenewCertificates, m.startProxy, m.createClients, m.createPeerClient} {
		if err := step(); err != nil {
			return nil, markInconclusive(fmt.Errorf("preparing %s: %w", name, err))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = append(c.members, m)
	return m, nil
}

func (m *Member) resolveAddresses() (err error) {
	m.addresses, err = m.cluster.launcher.ResolveAddresses(m.Name, m.cluster.config.Host)
	return err
}

func (m *Member) leasePorts() (err error) {
	c := m.cluster
	shape, advertisedPort := c.config.Shape, &m.ports.client
	if c.config.ClientFaults {
		advertisedPort = &m.ports.publicClient
	}
	if c.config.ClientPort != 0 && len(c.listPreparedMembers()) == 0 {
		lease, err := ports.AcquirePort(c.config.loopbackIP(), c.config.ClientPort)
		if err != nil {
			return newUsageError("the client port %d is not available; stop the program that uses it, or choose another port: %w", c.config.ClientPort, err)
		}
		c.addCleanup(lease.Release)
		*advertisedPort = lease.Port
	}
	for port, required := range map[*int]bool{
		&m.ports.client: true, &m.ports.peer: true, &m.ports.http: shape.HTTPListener, &m.ports.metrics: shape.MetricsListener,
		&m.ports.publicClient: c.config.ClientFaults, &m.ports.publicHTTP: c.config.ClientFaults && shape.HTTPListener,
	} {
		if !required || *port != 0 {
			continue
		}
		if *port, err = c.LeasePort(); err != nil {
			return err
		}
	}
	return nil
}

// RenewCertificates obtains new certificates for the member from the cluster's Issuer.
func (m *Member) RenewCertificates() error {
	server, peer, err := m.cluster.config.Issuer.Member(m.Name, m.Hosts())
	if m.PeerFiles != peer || m.ServerFiles != server {
		m.ServerFiles, m.PeerFiles = server, peer
	}
	return err
}

func (m *Member) startProxy() (err error) {
	c := m.cluster
	if !c.supportsProxies || !c.config.Faults {
		return nil
	}
	if m.ports.publicPeer, err = c.LeasePort(); err != nil {
		return err
	}
	m.recordPeerFiles()
	return c.network.AddPeer(links.Peer{
		Name:        m.Name,
		Public:      c.formatLoopbackAddress(m.ports.publicPeer),
		Certificate: func() (tls.Certificate, error) { return m.getStartedPeerFiles().LoadCertificate() },
		GetPrivateAddress: func() string {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.formatLoopbackAddress(m.ports.peer)
		},
	})
}

// recordPeerFiles makes the peer proxies and the peer client identify the member by the current value of PeerFiles.
func (m *Member) recordPeerFiles() {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	m.startedPeerFiles = m.PeerFiles
}

func (m *Member) getStartedPeerFiles() pki.Files {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	return m.startedPeerFiles
}

// Hosts lists the host names and addresses for which the member's certificates must be valid.
func (m *Member) Hosts() []string {
	hosts := []string{m.cluster.config.Host, m.addresses.PeerHost, m.addresses.HarnessHost}
	if m.cluster.config.Host != "localhost" {
		// etcd verifies a peer's source address, which is one of these for a connection to any loopback address.
		hosts = append(hosts, "127.0.0.1", "::1")
	}
	if m.cluster.config.ClientPort != 0 {
		hosts = append(hosts, "localhost")
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// ID returns the member's raft ID. It is 0 until the member has been added or has started.
func (m *Member) ID() uint64 {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	return m.id
}

// PID returns the process id of the member. It is 0 if the member has no process, or if a Runtime runs it.
func (m *Member) PID() int {
	if m.hasProcess() {
		if local, ok := m.currentRun().process.(interface{ PID() int }); ok {
			return local.PID()
		}
	}
	return 0
}

// String returns the name and version, for example "m1 (etcd 3.7.5)".
func (m *Member) String() string { return fmt.Sprintf("%s (etcd %s)", m.Name, m.Version()) }

// Version returns the version of the binary that the member last ran, or that of Binary if it was never started.
func (m *Member) Version() binaries.Version {
	if r := m.currentRun(); r != nil {
		return r.program.Binary.Version
	}
	return m.Binary.Version
}

func (m *Member) emitEvent(kind, detail string) {
	m.cluster.emitEvent(Event{Kind: kind, Member: m.Name, Version: m.Version().String(), Detail: detail})
}
