package inspect

import (
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings"
)

// deriveShape reads the layout of listeners and certificates from the settings that are replaced.
func (in *inspector) deriveShape() settings.Shape {
	if in.isConfigFileUnseen() {
		return settings.Shape{} // The layout is in another file, so the default applies.
	}
	clientCA, peerCA := in.findEffective("trusted-ca-file").Value, in.findEffective("peer-trusted-ca-file").Value
	ciphers := in.findEffective("cipher-suites")
	shape := settings.Shape{
		Client:              in.deriveSecurity("listen-client-urls", ""),
		Peer:                in.deriveSecurity("listen-peer-urls", "peer-"),
		SeparateAuthorities: clientCA != "" && peerCA != "" && clientCA != peerCA,
		RSA:                 ciphers.status == Kept && strings.Contains(ciphers.Value, "_RSA_") && !strings.Contains(ciphers.Value, "_ECDSA_"),
		HTTPListener:        in.findEffective("listen-client-http-urls").Value != "",
		MetricsListener:     in.findEffective("listen-metrics-urls").Value != "",
	}
	if shape.RSA {
		ciphers.note = "test certificates get RSA keys, which these suites need"
	}
	if metrics := in.findEffective("listen-metrics-urls"); metrics.status == Replaced && secureScheme.MatchString(metrics.Value) {
		metrics.note += ", and serve metrics there without TLS"
	}
	return shape
}

// deriveSecurity returns the protection of one kind of port. prefix is the prefix of its TLS flags.
func (in *inspector) deriveSecurity(listen, prefix string) settings.Security {
	urls, auth := in.findEffective(listen).Value, in.findEffective(prefix+"client-cert-auth")
	level := settings.ServerTLS
	switch {
	case in.file.IsManaged && urls == "":
		level = settings.MutualTLS
	case !secureScheme.MatchString(urls) && (strings.Contains(urls, "http://") || !in.hasCertificate(prefix)):
		level = settings.Plain
	case in.usesAutoTLS(prefix):
	case auth.IsTrue() || in.findEffective(prefix+"trusted-ca-file").Value != "":
		// A trusted CA alone makes etcd require client certificates.
		level = settings.MutualTLS
	}
	if auth.status == Replaced && auth.Unresolved == "" && auth.IsTrue() == (level == settings.MutualTLS) {
		auth.setStatus(Kept, "")
	}
	return level
}

// hasCertificate reports whether the port with this prefix has a certificate and its key, or may generate them.
func (in *inspector) hasCertificate(prefix string) bool {
	hasCertificate, hasKey := in.isSet(prefix+"cert-file"), in.isSet(prefix+"key-file")
	return hasCertificate && hasKey || in.usesAutoTLS(prefix) || !hasCertificate && !hasKey && in.findEffective(prefix+"auto-tls").Unresolved != ""
}

func (in *inspector) usesAutoTLS(prefix string) bool {
	return in.findEffective(prefix+"auto-tls").IsTrue() && !in.isSet(prefix+"cert-file") && !in.isSet(prefix+"key-file")
}
