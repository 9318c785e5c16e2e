package kubeadm

import (
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/staticpod"
	"github.com/etcdconform/etcdconform/framework/internal/tlsflags"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// machineSpec holds the properties of a node that its Pod depends on.
type machineSpec struct {
	Name, DataDir string
	// Address is the IP address that the node advertises.
	Address                           string
	ClientPort, PeerPort, MetricsPort string
	Server, Peer                      pki.Files
}

// initialMember is one entry of --initial-cluster.
type initialMember struct{ Name, PeerURL string }

// bootstrapSpec is the initial cluster of a member that has no data. The zero value is a new cluster of that member.
type bootstrapSpec struct {
	Members  []initialMember
	Existing bool
}

// buildDefaultFlags returns kubeadm's own flags for etcd, without extraArgs, under their newest names.
func buildDefaultFlags(machine machineSpec, bootstrap bootstrapSpec) settings.Values {
	loopback := "127.0.0.1"
	if strings.Contains(machine.Address, ":") {
		loopback = "::1"
	}
	clientURL := "https://" + net.JoinHostPort(machine.Address, machine.ClientPort)
	peerURL := "https://" + net.JoinHostPort(machine.Address, machine.PeerPort)
	clientURLs := slices.Compact([]string{"https://" + net.JoinHostPort(loopback, machine.ClientPort), clientURL})
	if len(bootstrap.Members) == 0 {
		bootstrap.Members = []initialMember{{machine.Name, peerURL}}
	}
	var members []string
	for _, member := range bootstrap.Members {
		members = append(members, member.Name+"="+member.PeerURL)
	}
	flags := settings.Values{
		"name":                           machine.Name,
		"data-dir":                       machine.DataDir,
		"listen-client-urls":             strings.Join(clientURLs, ","),
		"advertise-client-urls":          clientURL,
		"listen-peer-urls":               peerURL,
		"initial-advertise-peer-urls":    peerURL,
		"listen-metrics-urls":            "http://" + net.JoinHostPort(loopback, machine.MetricsPort),
		"initial-cluster":                strings.Join(members, ","),
		"snapshot-count":                 "10000",
		"watch-progress-notify-interval": "5s",
		"feature-gates":                  "InitialCorruptCheck=true",
	}
	if bootstrap.Existing {
		flags["initial-cluster-state"] = "existing"
	}
	tlsflags.AddFlags(flags, settings.Shape{}, machine.Server, machine.Peer)
	return flags
}

// Pod is etcd's static Pod.
type Pod struct {
	// Binary runs in place of the image.
	Binary binaries.Binary
	// Flags are etcd's command-line flags, named as Binary's version names them.
	Flags settings.Values
}

// Probes are the HTTP paths that the kubelet requests.
type Probes struct {
	// Liveness, Readiness and Startup are the paths of these probes. Readiness is empty if etcd has no /readyz.
	Liveness, Readiness, Startup string
}

// GetProbes returns the probes that kubeadm configures for an etcd version. /livez and /readyz were added in 3.5.11.
func GetProbes(version binaries.Version) Probes {
	if compareVersions(version, binaries.Version{Major: 3, Minor: 5, Patch: 11}) < 0 {
		return Probes{Liveness: "/health?exclude=NOSPACE&serializable=true", Startup: "/health?serializable=false"}
	}
	return Probes{Liveness: "/livez", Readiness: "/readyz", Startup: "/readyz"}
}

// parseProbeURL returns the first URL of listen-metrics-urls, to which the kubelet sends its probes.
func (p Pod) parseProbeURL() (*url.URL, error) {
	first, _, _ := strings.Cut(p.Flags["listen-metrics-urls"], ",")
	parsed, err := url.Parse(first)
	if err != nil || parsed.Port() == "" {
		return nil, fmt.Errorf("listen-metrics-urls must begin with a URL that has a port, for the probes; it is %q", first)
	}
	return parsed, nil
}

// renderManifest returns the Pod as YAML.
func (p Pod) renderManifest() ([]byte, error) {
	target, err := p.parseProbeURL()
	if err != nil {
		return nil, err
	}
	port, _ := strconv.Atoi(target.Port()) // url.Parse has allowed only digits.
	buildProbe := func(path string, delay, period, failures int) *podProbe {
		if path == "" {
			return nil
		}
		get := httpGet{Host: target.Hostname(), Path: path, Port: port, Scheme: strings.ToUpper(target.Scheme)}
		return &podProbe{HTTPGet: get, Delay: delay, Period: period, Timeout: 15, Failures: failures}
	}
	probes := GetProbes(p.Binary.Version)
	container := podContainer{
		Name:      "etcd",
		Image:     fmt.Sprintf("registry.k8s.io/etcd:%s-0", p.Binary.Version),
		Command:   []string{"etcd"},
		Liveness:  buildProbe(probes.Liveness, 10, 10, 8),
		Readiness: buildProbe(probes.Readiness, 0, 1, 3),
		Startup:   buildProbe(probes.Startup, 10, 10, 24),
	}
	for _, flag := range p.Flags.Flags() {
		container.Command = append(container.Command, staticpod.EscapeLiteral(flag))
	}
	spec := podSpec{HostNetwork: true, PriorityClassName: "system-node-critical"}
	for _, mount := range []volumeMount{{"etcd-data", p.Flags["data-dir"]}, {"etcd-certs", filepath.Dir(p.Flags["cert-file"])}} {
		container.VolumeMounts = append(container.VolumeMounts, mount)
		spec.Volumes = append(spec.Volumes, volume{Name: mount.Name, HostPath: hostPath{Path: mount.MountPath, Type: "DirectoryOrCreate"}})
	}
	spec.Containers = []podContainer{container}
	return yaml.Marshal(podObject{APIVersion: "v1", Kind: "Pod", Spec: spec, Metadata: podMetadata{
		Name: "etcd", Namespace: "kube-system",
		Labels:      map[string]string{"component": "etcd", "tier": "control-plane"},
		Annotations: map[string]string{"kubeadm.kubernetes.io/etcd.advertise-client-urls": p.Flags["advertise-client-urls"]},
	}})
}

// The part of Kubernetes' Pod that kubeadm fills in.
type (
	podObject struct {
		APIVersion string      `json:"apiVersion"`
		Kind       string      `json:"kind"`
		Metadata   podMetadata `json:"metadata"`
		Spec       podSpec     `json:"spec"`
	}
	podMetadata struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace"`
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	}
	podSpec struct {
		Containers        []podContainer `json:"containers"`
		HostNetwork       bool           `json:"hostNetwork"`
		PriorityClassName string         `json:"priorityClassName"`
		Volumes           []volume       `json:"volumes"`
	}
	podContainer struct {
		Name         string        `json:"name"`
		Image        string        `json:"image"`
		Command      []string      `json:"command"`
		Liveness     *podProbe     `json:"livenessProbe"`
		Readiness    *podProbe     `json:"readinessProbe,omitempty"`
		Startup      *podProbe     `json:"startupProbe"`
		VolumeMounts []volumeMount `json:"volumeMounts"`
	}
	podProbe struct {
		HTTPGet  httpGet `json:"httpGet"`
		Delay    int     `json:"initialDelaySeconds,omitempty"`
		Period   int     `json:"periodSeconds"`
		Timeout  int     `json:"timeoutSeconds"`
		Failures int     `json:"failureThreshold"`
	}
	httpGet struct {
		Host   string `json:"host"`
		Path   string `json:"path"`
		Port   int    `json:"port"`
		Scheme string `json:"scheme"`
	}
	volumeMount struct {
		Name      string `json:"name"`
		MountPath string `json:"mountPath"`
	}
	volume struct {
		Name     string   `json:"name"`
		HostPath hostPath `json:"hostPath"`
	}
	hostPath struct {
		Path string `json:"path"`
		Type string `json:"type"`
	}
)
