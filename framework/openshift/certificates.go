package openshift

import (
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/framework/pki"
)

const namespace = "openshift-etcd"

const (
	year                          = 365 * 24 * time.Hour
	signerLifetime, signerRefresh = 5 * year, 42 * (year / 10)
	leafLifetime, leafRefresh     = 3 * year, 22 * (year / 10)
)

// nodeHosts are in every node's certificates. etcd resolves a peer's DNS names only if none of its IP addresses matches
// the source address, and one of these always does.
var nodeHosts = []string{
	"127.0.0.1", "::1", "localhost",
	"etcd.kube-system.svc", "etcd.kube-system.svc.cluster.local",
	"etcd.openshift-etcd.svc", "etcd.openshift-etcd.svc.cluster.local",
}

// isRefreshDue reports whether the operator would replace a signer or a leaf at this time.
func isRefreshDue(certificate *x509.Certificate, now time.Time) bool {
	age := now.Sub(certificate.NotBefore)
	return age >= signerRefresh || !certificate.IsCA && age >= leafRefresh
}

// signer is one of the two authorities, with its predecessors that the bundle still holds. The newest is last.
type signer struct {
	name, bundle string
	generations  []*pki.Authority
}

func (s *signer) current() *pki.Authority { return s.generations[len(s.generations)-1] }

func (s *signer) writeBundle(generations ...*pki.Authority) error {
	s.generations = generations
	return pki.WriteBundle(s.bundle, generations...)
}

type leaf struct {
	signer      *signer
	request     pki.Request
	certificate *x509.Certificate
}

// Certificates are an installation's two signers, their bundles and their leaves.
type Certificates struct {
	dir           string
	key           pki.KeyType
	data, metrics *signer
	leaves        map[pki.Files]*leaf
}

// newCertificates creates the signers and the two client certificates in dir.
func newCertificates(dir string, key pki.KeyType) (*Certificates, error) {
	bundles := filepath.Join(dir, "etcd-all-bundles")
	c := &Certificates{
		dir: dir, key: key, leaves: map[pki.Files]*leaf{},
		data:    &signer{name: "etcd-signer", bundle: filepath.Join(bundles, "server-ca-bundle.crt")},
		metrics: &signer{name: "etcd-metric-signer", bundle: filepath.Join(bundles, "metrics-ca-bundle.crt")},
	}
	if err := c.addSigners(); err != nil {
		return nil, err
	}
	buildClientRequest := func(name string) pki.Request {
		return pki.Request{CommonName: name, Organizations: []string{"system:etcd", name}, Usage: pki.ClientOnly}
	}
	return c, errors.Join(c.issueLeaf(c.data, c.Client(), buildClientRequest("etcd-client")), c.issueLeaf(c.metrics, c.MetricClient(), buildClientRequest("etcd-metric")))
}

// Client is the client certificate of the API server and the operator.
func (c *Certificates) Client() pki.Files { return c.getFiles(c.data, "etcd-client") }

// MetricClient is the client certificate with which Prometheus scrapes the metrics proxy.
func (c *Certificates) MetricClient() pki.Files { return c.getFiles(c.metrics, "etcd-metric-client") }

// Member issues a node's serving and peer certificates, for its addresses.
func (c *Certificates) Member(node string, addresses []string) (serving, peer pki.Files, err error) {
	serving, peer = c.getFiles(c.data, "etcd-serving-"+node), c.getFiles(c.data, "etcd-peer-"+node)
	return serving, peer, errors.Join(c.issueLeaf(c.data, serving, buildNodeRequest(addresses)), c.issueLeaf(c.data, peer, buildNodeRequest(addresses)))
}

// issueProxyCertificates issues the serving and client certificates of a node's metrics proxy. OpenShift uses the peer
// certificate as the client certificate, but upstream's grpc-proxy rejects one that has a common name.
func (c *Certificates) issueProxyCertificates(node string, addresses []string) (serving, client pki.Files, err error) {
	serving, client = c.getFiles(c.metrics, "etcd-serving-metrics-"+node), c.getFiles(c.data, "etcd-proxy-"+node)
	withoutCommonName := pki.Request{Organizations: []string{"system:etcd"}, Usage: pki.ClientOnly}
	return serving, client, errors.Join(c.issueLeaf(c.metrics, serving, buildNodeRequest(addresses)), c.issueLeaf(c.data, client, withoutCommonName))
}

func buildNodeRequest(addresses []string) pki.Request {
	hosts := slices.Compact(slices.Sorted(slices.Values(slices.Concat(addresses, nodeHosts))))
	return pki.Request{CommonName: hosts[0], Hosts: hosts}
}

func (c *Certificates) getFiles(s *signer, name string) pki.Files {
	base := filepath.Join(c.dir, "etcd-all-certs", name)
	return pki.Files{CA: s.bundle, Cert: base + ".crt", Key: base + ".key"}
}

func (c *Certificates) issueLeaf(s *signer, files pki.Files, request pki.Request) error {
	request.Key, request.NotAfter = c.key, time.Now().Add(leafLifetime)
	pair, err := s.current().Issue(request)
	if err != nil {
		return err
	}
	c.leaves[files] = &leaf{s, request, pair.Certificate}
	return pair.Write(files)
}

func (c *Certificates) addSigners() error {
	for _, s := range []*signer{c.data, c.metrics} {
		now := time.Now()
		name := fmt.Sprintf("%s_%s@%d", namespace, s.name, now.Unix())
		authority, err := pki.NewAuthority(pki.Request{CommonName: name, Key: c.key, NotAfter: now.Add(signerLifetime)})
		if err != nil {
			return err
		}
		if err := s.writeBundle(append(s.generations, authority)...); err != nil {
			return err
		}
	}
	return nil
}

func (l *leaf) hasOldSigner() bool {
	return l.certificate.CheckSignatureFrom(l.signer.current().Certificate) != nil
}

func (c *Certificates) renewLeaves(now time.Time) error {
	for files, l := range c.leaves {
		if l.hasOldSigner() || isRefreshDue(l.certificate, now) {
			if err := c.issueLeaf(l.signer, files, l.request); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Certificates) dropOldSigners() error {
	for files, l := range c.leaves {
		if l.hasOldSigner() {
			return fmt.Errorf("%s still depends on an old signer", filepath.Base(files.Cert))
		}
	}
	return errors.Join(c.data.writeBundle(c.data.current()), c.metrics.writeBundle(c.metrics.current()))
}
