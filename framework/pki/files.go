package pki

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"go.etcd.io/etcd/client/pkg/v3/tlsutil"

	"github.com/etcdconform/etcdconform/internal/atomicfile"
)

// Pair is a certificate with its private key.
type Pair struct {
	// Certificate is the parsed certificate.
	Certificate *x509.Certificate
	// Key is the certificate's private key.
	Key crypto.Signer
}

// TLS returns the pair as a tls.Certificate.
func (p Pair) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{p.Certificate.Raw}, PrivateKey: p.Key, Leaf: p.Certificate}
}

// Write saves the pair as files.Cert and files.Key. etcd reads them at each handshake, so writing over
// a member's files rotates its certificate.
func (p Pair) Write(files Files) error {
	key, err := x509.MarshalPKCS8PrivateKey(p.Key)
	if err != nil {
		return err
	}
	return errors.Join(
		atomicfile.Write(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
		atomicfile.Write(files.Cert, p.encodeCertificatePEM()))
}

func (p Pair) encodeCertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate.Raw})
}

// WriteBundle saves the certificates of authorities to be trusted. etcd reads a bundle only when it starts.
func WriteBundle(path string, authorities ...*Authority) error {
	var bundle []byte
	for _, authority := range authorities {
		bundle = append(bundle, authority.encodeCertificatePEM()...)
	}
	return atomicfile.Write(path, bundle)
}

// Files are the paths that one end of a connection needs.
type Files struct {
	// CA is the bundle of trusted authorities.
	CA string
	// Cert and Key are the certificate to present and its private key.
	Cert, Key string
}

// LoadCertificate loads Cert and Key.
func (f Files) LoadCertificate() (tls.Certificate, error) { return tls.LoadX509KeyPair(f.Cert, f.Key) }

// LoadClientTLSConfig loads the files for a client. With no CA it trusts the system's roots; with no Cert it is anonymous.
func (f Files) LoadClientTLSConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if f.CA != "" {
		roots, err := tlsutil.NewCertPool([]string{f.CA})
		if err != nil {
			return nil, err
		}
		config.RootCAs = roots
	}
	if f.Cert != "" {
		certificate, err := f.LoadCertificate()
		if err != nil {
			return nil, err
		}
		SetClientCertificate(config, certificate)
	}
	return config, nil
}

// SetClientCertificate makes a client send this certificate even to a server that names other authorities. Go would
// otherwise send none, and a test of a foreign certificate would test a missing one.
func SetClientCertificate(config *tls.Config, certificate tls.Certificate) {
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
}
