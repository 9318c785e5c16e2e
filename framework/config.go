// Package framework starts and controls clusters of real etcd processes.
//
// It returns errors and depends on no test library; package etcdtest adapts it to Go tests. Only one goroutine at a
// time may change a Cluster (start or stop members, change the membership, inject faults). Any number of goroutines may
// query it and use its clients.
package framework

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// MaxMembers is the largest value of Config.Members.
const MaxMembers = 9

const defaultHost = "127.0.0.1"

// Config describes a cluster. With only Binary set, it describes one member on 127.0.0.1 with mutual TLS and etcd's
// default settings.
type Config struct {
	// Members is the initial number of voting members, from 1 to MaxMembers. The default is 1.
	Members int
	// Binary is the etcd server that the members run. It is required; get one from a binaries.Resolver.
	Binary binaries.Binary
	// Settings holds etcd flags for all members, named without leading dashes. Names are translated for each member's
	// version. The default is etcd's own defaults.
	Settings settings.Values
	// Tailor, if not nil, overrides settings: it receives a member's binary and settings, and returns the settings to
	// start that member with.
	Tailor func(binaries.Binary, settings.Values) settings.Values
	// Shape selects the TLS mode of each port and the additional listeners. The default is mutual TLS on the client and
	// peer ports, and no additional listener.
	Shape settings.Shape
	// Host is the host in all advertised URLs: a loopback address such as "::1", or "localhost" to test with a DNS
	// name. The default is "127.0.0.1".
	Host string
	// ClientPort is the port of the first member's ClientURL, such as 2379. The certificates are then also valid for
	// "localhost". The default, 0, selects a free port.
	ClientPort int
	// Env holds variables for every member, each as NAME=value. Members do not inherit ETCD_* variables from this process.
	// The default is none.
	Env []string
	// StartTimeout limits each wait for a member to start. The default is the deadline of the caller's context, or
	// Patience if that has none.
	StartTimeout time.Duration
	// Faults routes peer traffic through proxies, which Isolate, Split, Cut, CutOneWay and Delay require. It needs TLS
	// between peers. The default is direct connections.
	Faults bool
	// ClientFaults routes client traffic through proxies, which BlockClients, DelayClients and DropResponses require.
	// The members advertise the proxies' URLs. The proxies terminate TLS, and pass on each client's identity. New returns
	// the error of FaultBlockClients.CheckAvailable if there is one. The default is direct connections.
	ClientFaults bool
	// DiskFaults journals each member's file operations, which PowerOff, InjectDiskError, InjectDiskLatency and
	// RecordDisk require. Syncs are then simulated and take about 1 ms. New returns the error of
	// FaultPowerLoss.CheckAvailable if there is one. The default is direct access to the disk.
	DiskFaults bool
	// NaturalElection makes the first election wait for raft's election timeout. By default the first member is told to
	// campaign as soon as all members are up, which saves most of that timeout.
	NaturalElection bool
	// Issuer provides the certificates; Cluster.PKI is nil if it is set. The default is newly generated certificates.
	Issuer Issuer
	// Name returns the name of the member with the given index. The default names are m0, m1 and so on.
	Name func(index int) string
	// Runtime runs the members. The default, nil, runs them as local processes.
	Runtime Runtime
	// DialOptions holds additional options, such as interceptors, for every gRPC connection that the cluster creates:
	// those of Client, NewClient, Member.Conn and Member.Dial. Interceptors must use grpc.WithChainUnaryInterceptor and
	// grpc.WithChainStreamInterceptor, because clientv3 sets its own. The default is none.
	DialOptions []grpc.DialOption
	// Observe, if not nil, is called with each Event. It may be called from several goroutines concurrently.
	Observe func(Event)
}

// Issuer provides a cluster's certificates. *pki.Layout implements it.
type Issuer interface {
	// Member issues the client-port and peer-port certificates of a member, valid for hosts.
	Member(name string, hosts []string) (server, peer pki.Files, err error)
	// Client returns the certificate of the harness's own client.
	Client() pki.Files
}

// Event records a change of a cluster's state.
type Event struct {
	// Time is when the change was observed.
	Time time.Time `json:"time"`
	// Kind is start, retry, stop, kill, exit, pause, resume, leader, membership, fault or heal.
	Kind string `json:"kind"`
	// Member is the name of the affected member. It is empty for an event of the whole cluster.
	Member string `json:"member,omitempty"`
	// Version is the etcd version of that member.
	Version string `json:"version,omitempty"`
	// Detail is optional free text, such as an exit status or the description of a fault.
	Detail string `json:"detail,omitempty"`
}

func (cfg Config) applyDefaults() (Config, error) {
	cfg.Members = cmp.Or(cfg.Members, 1)
	cfg.Host = cmp.Or(cfg.Host, defaultHost)
	if cfg.Name == nil {
		cfg.Name = func(index int) string { return fmt.Sprintf("m%d", index) }
	}
	switch {
	case cfg.Members < 1 || cfg.Members > MaxMembers:
		return cfg, fmt.Errorf("a cluster starts with 1 to %d members, not %d", MaxMembers, cfg.Members)
	case cfg.Binary.IsZero():
		return cfg, errors.New("no Binary is set: get one from a binaries.Resolver")
	case !net.ParseIP(cfg.loopbackIP()).IsLoopback():
		return cfg, fmt.Errorf(`host %q is neither a loopback address nor "localhost"`, cfg.Host)
	case cfg.ClientPort < 0 || cfg.ClientPort > math.MaxUint16:
		return cfg, fmt.Errorf("the client port must be from 1 to %d, not %d", math.MaxUint16, cfg.ClientPort)
	case cfg.StartTimeout < 0:
		return cfg, fmt.Errorf("the start timeout must be positive, not %s", cfg.StartTimeout)
	case cfg.Faults && cfg.Shape.Peer == settings.Plain:
		return cfg, errors.New("link faults need TLS between peers, because the proxies identify callers by their certificates")
	}
	if cfg.DiskFaults {
		if err := FaultPowerLoss.CheckAvailable(cfg.Runtime); err != nil {
			return cfg, err
		}
	}
	if cfg.ClientFaults {
		if err := FaultBlockClients.CheckAvailable(cfg.Runtime); err != nil {
			return cfg, err
		}
	}
	for _, security := range []settings.Security{cfg.Shape.Client, cfg.Shape.Peer} {
		if !slices.Contains([]settings.Security{settings.MutualTLS, settings.ServerTLS, settings.Plain}, security) {
			return cfg, fmt.Errorf("the Shape has the unknown security %q: use settings.MutualTLS, settings.ServerTLS or settings.Plain", security)
		}
	}
	for name := range cfg.Settings {
		if strings.HasPrefix(name, "-") {
			return cfg, fmt.Errorf("setting %q must be named without its leading dashes", name)
		}
	}
	return cfg, binaries.ValidateVariables(cfg.Env)
}

// resolveLoopbackIP returns the IP address for a value of Config.Host.
func resolveLoopbackIP(host string) string {
	if host == "localhost" {
		return defaultHost
	}
	return host
}

func (cfg Config) loopbackIP() string { return resolveLoopbackIP(cfg.Host) }

// ElectionTimeout returns the members' election-timeout setting. The default is 1 s.
func (cfg Config) ElectionTimeout() time.Duration {
	return time.Duration(cfg.Settings.GetInt("election-timeout", 1000)) * time.Millisecond
}

// Patience returns the timeout of each wait for a condition: 20 s plus ten election timeouts. That allows for several
// of etcd's internal retries, each of which takes 5 s plus two election timeouts.
func (cfg Config) Patience() time.Duration { return 20*time.Second + 10*cfg.ElectionTimeout() }

func (cfg Config) buildPKIOptions() pki.Options {
	getFirstItem := func(setting string) []string {
		if first, _, _ := strings.Cut(cfg.Settings[setting], ","); first != "" {
			return []string{first}
		}
		return nil
	}
	options := pki.Options{
		SeparateAuthorities: cfg.Shape.SeparateAuthorities,
		PeerCommonName:      cmp.Or(getFirstItem("peer-cert-allowed-cn")...),
		PeerHosts:           getFirstItem("peer-cert-allowed-hostname"),
		ClientHosts:         getFirstItem("client-cert-allowed-hostname"),
	}
	if cfg.Shape.RSA {
		options.Key = pki.RSA
	}
	return options
}
