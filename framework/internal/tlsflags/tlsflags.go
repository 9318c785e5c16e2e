// Package tlsflags generates the TLS flags of etcd's client port and peer port.
package tlsflags

import (
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// AddFlags adds to values the TLS flags that shape requires. The zero Shape is mutual TLS on both ports.
func AddFlags(values settings.Values, shape settings.Shape, server, peer pki.Files) {
	addPortFlags(values, "", shape.Client, server)
	addPortFlags(values, "peer-", shape.Peer, peer)
}

func addPortFlags(values settings.Values, prefix string, security settings.Security, files pki.Files) {
	if security == settings.Plain {
		return
	}
	values[prefix+"cert-file"], values[prefix+"key-file"] = files.Cert, files.Key
	if security == settings.MutualTLS {
		values[prefix+"client-cert-auth"] = "true"
	}
	// A trusted CA file makes etcd require client certificates, so it is omitted for server-only TLS, except that peers
	// need it to verify each other.
	if security == settings.MutualTLS || prefix != "" {
		values[prefix+"trusted-ca-file"] = files.CA
	}
}
