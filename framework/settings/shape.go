package settings

// Shape is the layout of a member's listeners and certificates. The zero value is mutual TLS on both ports,
// with ECDSA keys under one authority.
type Shape struct {
	// Client and Peer are the protection of the client and peer ports. The default is MutualTLS.
	Client Security `json:"client,omitempty"`
	Peer   Security `json:"peer,omitempty"`
	// SeparateAuthorities signs peer certificates with an authority of their own.
	SeparateAuthorities bool `json:"separateAuthorities,omitempty"`
	// RSA gives every certificate an RSA-2048 key instead of ECDSA P-256.
	RSA bool `json:"rsa,omitempty"`
	// HTTPListener serves HTTP on a different port than gRPC (--listen-client-http-urls).
	HTTPListener bool `json:"httpListener,omitempty"`
	// MetricsListener adds a plain-HTTP port for metrics and probes (--listen-metrics-urls).
	MetricsListener bool `json:"metricsListener,omitempty"`
}

// Security is how one kind of port is protected.
type Security string

// The levels of Security.
const (
	MutualTLS Security = ""
	ServerTLS Security = "server-tls"
	Plain     Security = "plain"
)
