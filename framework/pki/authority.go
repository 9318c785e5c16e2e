// Package pki generates temporary certificate authorities and certificates, both valid and deliberately invalid.
package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"net"
	"time"

	"github.com/etcdconform/etcdconform/internal/atomicfile"
)

// KeyType is a kind of private key.
type KeyType int

// The key types: ECDSA on P-256, and RSA of 2048 bits.
const (
	ECDSA KeyType = iota
	RSA
)

func (k KeyType) generateKey() (crypto.Signer, error) {
	if k == RSA {
		return rsa.GenerateKey(rand.Reader, 2048)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// Usage selects a certificate's extended key usages.
type Usage int

// The usages. etcd's server and peer certificates need both usages, since a member also dials with them.
const (
	ServerAndClient Usage = iota
	ClientOnly
	ServerOnly
)

// Request describes a certificate.
type Request struct {
	// CommonName is the subject's common name, which etcd takes as the user name. The default is none.
	CommonName string
	// Organizations are the subject's organizations. The default is none.
	Organizations []string
	// Hosts are the subject alternative names: IP addresses and DNS names. The default is none.
	Hosts []string
	// Usage is the extended key usage. The default is ServerAndClient.
	Usage Usage
	// Key is the type of the private key. The default is ECDSA.
	Key KeyType
	// NotBefore and NotAfter bound the validity period. The defaults are five minutes ago and one year from now.
	NotBefore, NotAfter time.Time
}

// Expired returns r with a validity period that ended an hour ago.
func (r Request) Expired() Request {
	r.NotBefore, r.NotAfter = time.Now().Add(-2*time.Hour), time.Now().Add(-time.Hour)
	return r
}

// WithWrongName returns r with a common name and an address that no member has. The address is on loopback and there is no
// DNS name, so that checking the certificate sends nothing off the machine.
func (r Request) WithWrongName() Request {
	r.CommonName, r.Hosts = "stranger", []string{"127.255.255.254"}
	return r
}

func (r Request) newTemplate() *x509.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: r.CommonName, Organization: r.Organizations},
		NotBefore:             cmp.Or(r.NotBefore, time.Now().Add(-5*time.Minute)),
		NotAfter:              cmp.Or(r.NotAfter, time.Now().AddDate(1, 0, 0)),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		BasicConstraintsValid: true,
	}
	for _, host := range r.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// Authority signs certificates. Its own key stays in memory unless Write is called.
type Authority struct{ Pair }

// NewAuthority creates a self-signed authority. The request's Usage is not used.
func NewAuthority(request Request) (*Authority, error) {
	template := request.newTemplate()
	template.IsCA = true
	template.KeyUsage |= x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	key, err := request.Key.generateKey()
	if err != nil {
		return nil, err
	}
	pair, err := signCertificate(template, key, Pair{Certificate: template, Key: key})
	return &Authority{pair}, err
}

// Issue creates a leaf certificate with a new key.
func (a *Authority) Issue(request Request) (Pair, error) {
	template := request.newTemplate()
	if request.Usage != ClientOnly {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if request.Usage != ServerOnly {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	key, err := request.Key.generateKey()
	if err != nil {
		return Pair{}, err
	}
	return signCertificate(template, key, a.Pair)
}

// Reissue creates a leaf certificate with a new key, and with the subject, names, serial number, validity period and
// usages of original.
func (a *Authority) Reissue(original *x509.Certificate) (Pair, error) {
	key, err := ECDSA.generateKey()
	if err != nil {
		return Pair{}, err
	}
	return signCertificate(&x509.Certificate{
		RawSubject: original.RawSubject, SerialNumber: original.SerialNumber, NotBefore: original.NotBefore, NotAfter: original.NotAfter,
		DNSNames: original.DNSNames, IPAddresses: original.IPAddresses, URIs: original.URIs, EmailAddresses: original.EmailAddresses,
		KeyUsage: original.KeyUsage, ExtKeyUsage: original.ExtKeyUsage,
	}, key, a.Pair)
}

func signCertificate(template *x509.Certificate, key crypto.Signer, signer Pair) (Pair, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Certificate, key.Public(), signer.Key)
	if err != nil {
		return Pair{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return Pair{Certificate: certificate, Key: key}, err
}

// Revoke writes a revocation list of exactly these leaves. It is in DER, which every minor of etcd reads.
func (a *Authority) Revoke(path string, leaves ...Pair) error {
	now := time.Now()
	list := &x509.RevocationList{Number: big.NewInt(now.UnixNano()), ThisUpdate: now, NextUpdate: now.AddDate(1, 0, 0)}
	for _, leaf := range leaves {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: leaf.Certificate.SerialNumber, RevocationTime: now})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, a.Certificate, a.Key)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, der)
}
