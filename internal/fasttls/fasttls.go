// Package fasttls lowers the CPU time of the handshakes between the harness and the members that it starts.
package fasttls

import "crypto/tls"

// RestrictKeyExchange makes a client with this config offer only P-256, which every TLS 1.3 server must support, and
// returns config. Go's default key shares cost several times as much. It accepts nil.
func RestrictKeyExchange(config *tls.Config) *tls.Config {
	if config != nil {
		config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	}
	return config
}
