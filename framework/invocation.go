package framework

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/tlsflags"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// Style selects how a member receives its settings.
type Style int

// The values of Style: command-line flags, ETCD_* environment variables, or a file for --config-file.
const (
	Flags Style = iota
	Variables
	ConfigFile
)

// Omit, as a value in Member.Settings, removes a setting that the member would otherwise receive.
const Omit = "\x00omit"

// EffectiveSettings returns all settings for the member's next start, with the names that its Binary uses.
func (m *Member) EffectiveSettings() settings.Values {
	values, _ := m.generateSettings().MergeOverrides(m.cluster.config.Settings)
	values, _ = values.MergeOverrides(m.Settings)
	return m.cluster.config.ResolveSettings(m.Binary, values)
}

// ResolveSettings returns values as binary receives them: without omitted settings, after Tailor, and with the names that
// its version uses.
func (cfg Config) ResolveSettings(binary binaries.Binary, values settings.Values) settings.Values {
	values = maps.Clone(values)
	maps.DeleteFunc(values, func(_, value string) bool { return value == Omit })
	if cfg.Tailor != nil {
		values = cfg.Tailor(binary, values)
	}
	return values.TranslateForVersion(binary.Version)
}

func (m *Member) generateSettings() settings.Values {
	c := m.cluster
	shape, listen := c.config.Shape, m.addresses.ListenIP
	values := settings.Values{
		"name":                        m.Name,
		"data-dir":                    m.DataDir,
		"logger":                      "zap",
		"listen-client-urls":          formatURL(shape.Client, listen, m.ports.client),
		"advertise-client-urls":       m.ClientURL(),
		"listen-peer-urls":            formatURL(shape.Peer, listen, m.ports.peer),
		"initial-advertise-peer-urls": m.PeerURL(),
		"initial-cluster":             m.formatInitialCluster(),
		"initial-cluster-token":       c.token,
		"initial-cluster-state":       "existing",
	}
	if m.isInitialMember {
		values["initial-cluster-state"] = "new"
	}
	if shape.HTTPListener {
		values["listen-client-http-urls"] = formatURL(shape.Client, listen, m.ports.http)
	}
	if shape.MetricsListener {
		values["listen-metrics-urls"] = formatURL(settings.Plain, listen, m.ports.metrics)
	}
	tlsflags.AddFlags(values, shape, m.ServerFiles, m.PeerFiles)
	return values
}

func (m *Member) formatInitialCluster() string {
	var entries []string
	for _, other := range m.cluster.filterMembers(func(other *Member) bool { return other == m || other.role != nonMember }) {
		entries = append(entries, other.Name+"="+other.PeerURL())
	}
	return strings.Join(entries, ",")
}

// prepareInvocation returns the arguments and environment of the next start, and creates the files and the proxy that
// they refer to.
func (m *Member) prepareInvocation() (Invocation, error) {
	if m.Invocation != nil && m.cluster.config.ClientFaults {
		return Invocation{}, newUsageError("%s has an Invocation, which Config.ClientFaults does not support: use Member.Settings", m)
	}
	if m.Invocation != nil {
		return *m.Invocation, nil
	}
	values := m.EffectiveSettings()
	if m.cluster.config.ClientFaults {
		if err := m.openClientProxy(values); err != nil {
			return Invocation{}, fmt.Errorf("the client proxy of %s: %w", m.Name, err)
		}
	}
	switch m.Style {
	case Variables:
		var env []string
		for _, name := range slices.Sorted(maps.Keys(values)) {
			env = append(env, settings.FormatVariableName(name)+"="+values[name])
		}
		return Invocation{Env: env}, nil
	case ConfigFile:
		path := filepath.Join(m.cluster.Dir(), m.Name+".json")
		content, err := values.FormatConfigFile()
		if err != nil {
			return Invocation{}, err
		}
		return Invocation{Args: []string{"--config-file=" + path}}, os.WriteFile(path, content, 0o600)
	default:
		return Invocation{Args: values.Flags()}, nil
	}
}
