package framework

import (
	"cmp"
	"net"
	"strconv"

	"github.com/etcdconform/etcdconform/framework/settings"
)

// ClientURL returns the URL of the member's gRPC API, which is also the URL that the member advertises.
func (m *Member) ClientURL() string { return m.formatClientURL(m.ports.publicClient, m.ports.client) }

// DirectClientURL is ClientURL without the proxy of Config.ClientFaults, so client faults do not affect it.
func (m *Member) DirectClientURL() string { return m.formatClientURL(m.ports.client) }

// HTTPURL returns the base URL of /health, /version, /metrics and the JSON gateway. It equals ClientURL unless
// Shape.HTTPListener is set.
func (m *Member) HTTPURL() string {
	return m.formatClientURL(m.ports.publicHTTP, m.ports.http, m.ports.publicClient, m.ports.client)
}

func (m *Member) directHTTPURL() string { return m.formatClientURL(m.ports.http, m.ports.client) }

// formatClientURL returns the URL of the first of ports that is not 0.
func (m *Member) formatClientURL(ports ...int) string {
	return formatURL(m.cluster.config.Shape.Client, m.cluster.config.Host, cmp.Or(ports...))
}

// MetricsURL returns the URL of the plain-HTTP metrics listener, or "" unless Shape.MetricsListener is set.
func (m *Member) MetricsURL() string {
	if m.ports.metrics == 0 {
		return ""
	}
	return formatURL(settings.Plain, m.cluster.config.Host, m.ports.metrics)
}

// PeerURL returns the URL that the member advertises to its peers.
func (m *Member) PeerURL() string {
	return formatURL(m.cluster.config.Shape.Peer, m.addresses.PeerHost, cmp.Or(m.ports.publicPeer, m.ports.peer))
}

// DirectPeerURL returns a URL at which this process can reach the peer port, bypassing any proxy or private network.
func (m *Member) DirectPeerURL() string {
	return formatURL(m.cluster.config.Shape.Peer, m.cluster.config.Host, m.ports.peer)
}

func formatURL(security settings.Security, host string, port int) string {
	if security == settings.Plain {
		return "http://" + formatAddress(host, port)
	}
	return "https://" + formatAddress(host, port)
}

func formatAddress(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
