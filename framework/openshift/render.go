package openshift

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"al.essio.dev/pkg/shellescape"
	"go.yaml.in/yaml/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/internal/staticpod"
	"github.com/etcdconform/etcdconform/framework/internal/tlsflags"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
)

// Platform is the infrastructure that OpenShift is installed on.
type Platform string

// The platforms with slower timing. Any other has the standard one.
const (
	Azure       Platform = "Azure"
	IBMCloudVPC Platform = "IBMCloud VPC"
)

func (p Platform) hasSlowTiming() bool { return p == Azure || p == IBMCloudVPC }

// Timing is the platform's heartbeat and election timeout.
func (p Platform) Timing() settings.Values {
	if p.hasSlowTiming() {
		return settings.Values{"heartbeat-interval": "500", "election-timeout": "2500"}
	}
	return settings.Values{"heartbeat-interval": "100", "election-timeout": "1000"}
}

// templateData is what the bootstrap member's static Pod is rendered from.
type templateData struct {
	Hostname, Image string
	Strategy        Strategy
	BootstrapIP     netip.Addr
	Ports           listenPorts
	DataDir         string
	Serving, Peer   pki.Files
}

// listenPorts are a member's ports. If HTTP is 0, the client port serves HTTP too.
type listenPorts struct{ Client, HTTP, Peer, Metrics uint16 }

func getBootstrapMemberName(strategy Strategy, hostname string) string {
	if strategy == InPlace {
		return "etcd-" + hostname
	}
	return BootstrapName
}

func (d templateData) buildFlags() settings.Values {
	// OpenShift listens on the family's wildcard. That would open a test cluster to the network.
	formatURL := func(port uint16) string { return "https://" + netip.AddrPortFrom(d.BootstrapIP, port).String() }
	name := getBootstrapMemberName(d.Strategy, d.Hostname)
	flags := settings.Values{
		"name": name, "data-dir": d.DataDir,
		"initial-cluster": name + "=" + formatURL(d.Ports.Peer), "initial-cluster-state": "new",
		"listen-client-urls": formatURL(d.Ports.Client), "advertise-client-urls": formatURL(d.Ports.Client),
		"listen-peer-urls": formatURL(d.Ports.Peer), "initial-advertise-peer-urls": formatURL(d.Ports.Peer),
		"listen-metrics-urls": formatURL(d.Ports.Metrics),
	}
	if d.Ports.HTTP != 0 {
		flags["listen-client-http-urls"] = formatURL(d.Ports.HTTP)
	}
	tlsflags.AddFlags(flags, settings.Shape{}, d.Serving, d.Peer)
	return flags
}

type pod struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name, Namespace string }
	Spec       struct {
		HostNetwork bool `yaml:"hostNetwork"`
		Containers  []container
	}
}

type container struct {
	Name    string
	Image   quotedString
	Command []string
	Env     []environmentVariable
}

type environmentVariable struct {
	Name  string
	Value quotedString
}

// quotedString is always written in double quotes. The YAML library indents a block scalar wrongly if it begins with
// white space.
type quotedString string

func (q quotedString) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(q)}, nil
}

// renderPod returns the bootstrap member's static Pod manifest. The values that d.buildFlags names become flags, and
// the rest environment variables. All are escaped for YAML, the kubelet and the shell.
func (d templateData) renderPod(values settings.Values) ([]byte, error) {
	etcd := container{Name: "etcd", Image: quotedString(d.Image)}
	script, flags := "set -eu\nexec etcd", d.buildFlags()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if _, isFlag := flags[name]; isFlag {
			script += " \\\n  " + shellescape.Quote("--"+name+"="+values[name])
		} else {
			etcd.Env = append(etcd.Env, environmentVariable{settings.FormatVariableName(name), quotedString(staticpod.EscapeLiteral(values[name]))})
		}
	}
	etcd.Command = []string{"/bin/sh", "-c", staticpod.EscapeLiteral(script + "\n")}
	manifest := pod{APIVersion: "v1", Kind: "Pod"}
	manifest.Metadata.Name, manifest.Metadata.Namespace = "etcd-bootstrap-member", namespace
	manifest.Spec.HostNetwork, manifest.Spec.Containers = true, []container{etcd}
	return yaml.Marshal(manifest)
}

func readPod(manifest []byte) (*framework.Invocation, error) {
	file, err := configfile.Parse(manifest)
	if err != nil {
		return nil, fmt.Errorf("reading the rendered Pod: %w", err)
	}
	return staticpod.BuildInvocation(file)
}
