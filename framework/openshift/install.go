package openshift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/sleep"
)

// InstallConfig describes an installation. The zero value is three replicas on 127.0.0.1, with RSA keys.
type InstallConfig struct {
	// Topology decides the scaling strategy. Its Replicas defaults to 3.
	Topology Topology
	// Network must yield a bootstrap IP on loopback, which all nodes share. The default is NewLoopbackNetwork().
	Network *Network
	// Hostname is the bootstrap machine's host name. The default is "bootstrap".
	Hostname string
	// Image is only written into the Pod manifest; the cluster's Binary runs instead. The default is "etcd".
	Image string
	// Platform selects the raft timing. The default is the standard timing.
	Platform Platform
	// ECDSA selects ECDSA keys, which are quicker to generate. The default is OpenShift's RSA keys.
	ECDSA bool
	// Installed skips the bootstrap member, and bootstraps all nodes together. The default is false.
	Installed bool
}

// Installer creates a ControlPlane from an InstallConfig. Pass the result of Config to framework.New, and that cluster
// to Start.
type Installer struct {
	install      InstallConfig
	dir          string
	ip           netip.Addr
	certificates *Certificates
}

var hostnamePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,200}[a-z0-9])?$`)

// NewInstaller selects the bootstrap IP and creates the signers. dir holds the static Pod resources, including private
// keys, and the caller must remove it.
func NewInstaller(dir string, install InstallConfig) (*Installer, error) {
	install.Topology.Replicas = cmp.Or(install.Topology.Replicas, 3)
	install.Hostname = cmp.Or(install.Hostname, "bootstrap")
	install.Image = cmp.Or(install.Image, "etcd")
	ip, err := cmp.Or(install.Network, new(NewLoopbackNetwork())).BootstrapIP()
	switch {
	case err != nil:
		return nil, err
	case !ip.IsLoopback():
		return nil, fmt.Errorf("the bootstrap IP would be %s, but members listen only on loopback", ip)
	case !hostnamePattern.MatchString(install.Hostname):
		return nil, fmt.Errorf("the host name %q is not a lower-case DNS name", install.Hostname)
	case install.Topology.Replicas < 0:
		return nil, fmt.Errorf("a control plane cannot have %d replicas", install.Topology.Replicas)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	key := pki.RSA
	if install.ECDSA {
		key = pki.ECDSA
	}
	certificates, err := newCertificates(dir, key)
	return &Installer{install: install, dir: dir, ip: ip, certificates: certificates}, err
}

func (i *Installer) bootstrapName() string {
	return getBootstrapMemberName(i.install.Topology.AtRender(), i.install.Hostname)
}

// Config is base with the installation's size, address, names and certificates.
func (i *Installer) Config(base framework.Config) framework.Config {
	base.Host, base.Members, base.Issuer = i.ip.String(), 1, issuer{i.certificates, i.bootstrapName(), i.install.Hostname}
	firstNode := 1
	if i.install.Installed {
		base.Members, firstNode = i.install.Topology.Size(), 0
	}
	base.Name = func(index int) string {
		if index < firstNode {
			return i.bootstrapName()
		}
		return fmt.Sprintf("master-%d", index-firstNode)
	}
	if i.install.Platform.hasSlowTiming() {
		// The cluster derives its timeouts from these settings.
		base.Settings, _ = i.install.Platform.Timing().MergeOverrides(base.Settings)
	}
	return base
}

// issuer names the bootstrap member's certificates after its machine.
type issuer struct {
	*Certificates
	bootstrapName, hostname string
}

func (i issuer) Member(name string, hosts []string) (server, peer pki.Files, err error) {
	if name == i.bootstrapName {
		name = i.hostname
	}
	return i.Certificates.Member(name, hosts)
}

// Start boots the bootstrap member from its rendered Pod or, if Installed, the nodes.
func (i *Installer) Start(ctx context.Context, c *framework.Cluster) (*ControlPlane, error) {
	config := c.Config()
	if config.Runtime != nil || config.Faults {
		return nil, fmt.Errorf("%w: OpenShift's members are local processes with direct links", framework.ErrUnsupported)
	}
	if config.Shape.Client != settings.MutualTLS || config.Shape.Peer != settings.MutualTLS {
		return nil, errors.New("OpenShift's members need mutual TLS on both ports")
	}
	p := &ControlPlane{
		Cluster: c, Certificates: i.certificates, Topology: i.install.Topology, resources: i.dir,
		Sleep:      func(ctx context.Context, duration time.Duration) error { return sleep.For(ctx, duration/100) },
		MachineAPI: true, BootstrapComplete: i.install.Installed,
	}
	var err error
	if p.settings, err = computeSettings(ctx, c, i.install); err != nil {
		return nil, err
	}
	for _, m := range c.Members() {
		n, err := p.configureNode(m)
		if err != nil {
			return nil, err
		}
		if i.install.Installed {
			p.Nodes = append(p.Nodes, n)
		} else if p.Bootstrap, err = n, i.renderBootstrapPod(n, config, p.settings); err != nil {
			return nil, err
		}
	}
	return p, c.StartAll(ctx)
}

// PodFile is where the bootstrap member's Pod is rendered.
func (i *Installer) PodFile() string { return filepath.Join(i.dir, "etcd-member-pod.yaml") }

func (i *Installer) renderBootstrapPod(n *Node, config framework.Config, computed settings.Values) error {
	data := templateData{
		Hostname: i.install.Hostname, Image: i.install.Image, Strategy: i.install.Topology.AtRender(), BootstrapIP: i.ip,
		Ports:   listenPorts{Client: parsePort(n.ClientURL()), Peer: parsePort(n.PeerURL()), Metrics: parsePort(n.SecureMetricsURL)},
		DataDir: n.DataDir, Serving: n.ServerFiles, Peer: n.PeerFiles,
	}
	if n.HTTPURL() != n.ClientURL() {
		data.Ports.HTTP = parsePort(n.HTTPURL())
	}
	values, _ := data.buildFlags().MergeOverrides(computed)
	manifest, err := data.renderPod(config.ResolveSettings(n.Binary, values))
	if err != nil {
		return err
	}
	if n.Invocation, err = readPod(manifest); err != nil {
		return err
	}
	return os.WriteFile(i.PodFile(), manifest, 0o600)
}

func trimScheme(url string) string { return strings.TrimPrefix(url, "https://") }

func parsePort(url string) uint16 { return netip.MustParseAddrPort(trimScheme(url)).Port() }
