package kubeadm

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

// Certificate names a leaf by its path under /etc/kubernetes/pki, without the extension.
type Certificate string

// The leaves that etcd/ca signs for each node.
const (
	Server            Certificate = "etcd/server"
	Peer              Certificate = "etcd/peer"
	HealthcheckClient Certificate = "etcd/healthcheck-client"
	APIServerClient   Certificate = "apiserver-etcd-client"
)

// ListCertificates returns all leaf certificates of a node.
func ListCertificates() []Certificate {
	return []Certificate{Server, Peer, HealthcheckClient, APIServerClient}
}

// BuildRequest returns the certificate request for a node that advertises hosts. The node's name is among the DNS
// names, but etcd never resolves it, because the caller's loopback address matches first.
func (c Certificate) BuildRequest(node string, hosts []string, key pki.KeyType) pki.Request {
	switch c {
	case HealthcheckClient:
		return pki.Request{CommonName: "kube-etcd-healthcheck-client", Usage: pki.ClientOnly, Key: key}
	case APIServerClient:
		return pki.Request{CommonName: "kube-apiserver-etcd-client", Usage: pki.ClientOnly, Key: key}
	}
	names := slices.Concat([]string{node, "localhost", "127.0.0.1", "::1"}, hosts)
	slices.Sort(names)
	return pki.Request{CommonName: node, Hosts: slices.Compact(names), Key: key}
}

// PKI is etcd/ca and each node's copy of /etc/kubernetes/pki. It is a framework.Issuer.
type PKI struct {
	// CA is etcd/ca, which signs every certificate.
	CA *pki.Authority

	key       pki.KeyType
	dir       *scratch.Dir
	firstNode string
}

// NewPKI creates the authority. kubeadm's default key type is pki.RSA. Close the PKI after the cluster.
func NewPKI(key pki.KeyType) (*PKI, error) {
	ca, err := pki.NewAuthority(pki.Request{
		CommonName: "etcd-ca", Hosts: []string{"etcd-ca"}, Key: key, NotAfter: time.Now().AddDate(10, 0, 0),
	})
	if err != nil {
		return nil, err
	}
	dir, err := scratch.New()
	if err != nil {
		return nil, err
	}
	return &PKI{CA: ca, key: key, dir: dir}, nil
}

// Close removes every certificate and key.
func (p *PKI) Close() error { return p.dir.Remove() }

// getFiles returns the paths of one of a node's certificates.
func (p *PKI) getFiles(node string, certificate Certificate) pki.Files {
	path := func(name string) string { return filepath.Join(p.dir.Path, node, "pki", name) }
	return pki.Files{CA: path("etcd/ca.crt"), Cert: path(string(certificate) + ".crt"), Key: path(string(certificate) + ".key")}
}

// Member writes the authority's certificate and all leaf certificates of a node.
func (p *PKI) Member(node string, hosts []string) (server, peer pki.Files, err error) {
	p.firstNode = cmp.Or(p.firstNode, node)
	server, peer = p.getFiles(node, Server), p.getFiles(node, Peer)
	return server, peer, errors.Join(pki.WriteBundle(server.CA, p.CA), p.issueCertificates(node, hosts, ListCertificates()))
}

// Client returns the first node's API server certificate, which the cluster's own clients use.
func (p *PKI) Client() pki.Files { return p.getFiles(p.firstNode, APIServerClient) }

func (p *PKI) issueCertificates(node string, hosts []string, certificates []Certificate) error {
	for _, certificate := range certificates {
		pair, err := p.CA.Issue(certificate.BuildRequest(node, hosts, p.key))
		if err == nil {
			err = pair.Write(p.getFiles(node, certificate))
		}
		if err != nil {
			return fmt.Errorf("issuing %s of %s: %w", certificate, node, err)
		}
	}
	return nil
}

// CertificateFiles returns the paths of one of the node's certificates.
func (n *Node) CertificateFiles(certificate Certificate) pki.Files {
	return n.plane.PKI.getFiles(n.Name, certificate)
}

// Renew is `kubeadm certs renew`: it issues new keys and certificates, valid for a year, at the same paths. It restarts
// nothing.
func (n *Node) Renew(certificates ...Certificate) error {
	return n.plane.PKI.issueCertificates(n.Name, n.Hosts(), certificates)
}
