package kubeadm

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// portRequest sends one request on a new connection.
type portRequest func(context.Context, *kubeadm.Node, *tls.Config) error

var requestsByPort = map[string]portRequest{
	"client port": func(ctx context.Context, n *kubeadm.Node, identity *tls.Config) error {
		conn, err := framework.Dial(n.ClientURL(), identity)
		if err != nil {
			return err
		}
		defer conn.Close()
		return GetError(pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(objectsPrefix), Serializable: true}))
	},
	"peer port": func(ctx context.Context, n *kubeadm.Node, identity *tls.Config) error {
		status, err := getHTTPStatus(ctx, http.MethodGet, n.PeerURL()+"/members", identity)
		if err == nil && status != http.StatusOK {
			return framework.NewPermanentError(fmt.Errorf("/members answers with status %d", status))
		}
		return err
	},
}

func getHTTPStatus(ctx context.Context, method, url string, identity *tls.Config) (int, error) {
	response, err := SendHTTPRequest(Must(http.NewRequestWithContext(ctx, method, url, nil)), identity)
	return response.Status, err
}

func (s *controlPlaneFixture) expectBothPortsAccept(ctx context.Context, n *kubeadm.Node, certificate kubeadm.Certificate) {
	GinkgoHelper()
	identity := Must(n.CertificateFiles(certificate).LoadClientTLSConfig())
	for port, sendRequest := range requestsByPort {
		// The peer port closes a connection whose handshake stalls for 5 s, so only a rejection is final.
		Expect(s.Cluster.Await(ctx, "a response from "+n.String(), func(ctx context.Context) error {
			err := sendRequest(ctx, n, identity)
			if err != nil && strings.Contains(err.Error(), "tls:") {
				return framework.NewPermanentError(err)
			}
			return err
		})).To(Succeed(), "%s on the %s", certificate, port)
	}
}

// getServerCertificate returns the certificate that the port at url presents on a new connection.
func (s *controlPlaneFixture) getServerCertificate(ctx context.Context, n *kubeadm.Node, url string) (certificate *x509.Certificate) {
	GinkgoHelper()
	dialer := tls.Dialer{Config: Must(n.CertificateFiles(kubeadm.HealthcheckClient).LoadClientTLSConfig())}
	Expect(s.Cluster.Await(ctx, "a TLS handshake with "+url, func(ctx context.Context) error {
		conn, err := dialer.DialContext(ctx, "tcp", strings.TrimPrefix(url, "https://"))
		if err != nil {
			return err
		}
		defer conn.Close()
		certificate = conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
		return nil
	})).To(Succeed())
	return certificate
}

// getSerialNumbers returns the serial numbers of the certificates on the client port and the peer port.
func (s *controlPlaneFixture) getSerialNumbers(ctx context.Context, n *kubeadm.Node) (serialNumbers []string) {
	GinkgoHelper()
	for _, url := range []string{n.ClientURL(), n.PeerURL()} {
		serialNumbers = append(serialNumbers, s.getServerCertificate(ctx, n, url).SerialNumber.String())
	}
	return serialNumbers
}

func (s *controlPlaneFixture) expectRenewedCertificates(ctx context.Context, n *kubeadm.Node, before []string) {
	GinkgoHelper()
	var onDisk []string
	for _, certificate := range []kubeadm.Certificate{kubeadm.Server, kubeadm.Peer} {
		onDisk = append(onDisk, Must(n.CertificateFiles(certificate).LoadCertificate()).Leaf.SerialNumber.String())
	}
	Expect(onDisk).NotTo(ContainElement(BeElementOf(before)), "the serial numbers after the renewal")
	Expect(s.getSerialNumbers(ctx, n)).To(Equal(onDisk), "the serial numbers that the client and peer ports of %s present", n)
}

func (s *controlPlaneFixture) renewAllCertificates(ctx context.Context, n *kubeadm.Node) {
	GinkgoHelper()
	By("renewing the certificates of " + n.Name)
	before := s.getSerialNumbers(ctx, n)
	Expect(n.Renew(kubeadm.ListCertificates()...)).To(Succeed())
	s.expectRenewedCertificates(ctx, n, before)
}

func registerCertificatesSpecs() {
	Describe("With kubeadm's certificates,", NeedsMutualTLS, func() {
		It("etcd runs on the default RSA keys, and each leaf of etcd/ca opens the client and the peer port", ID("kubeadm.pki.default"), func(ctx SpecContext) {
			s := startControlPlaneWithKeyType(ctx, pki.RSA, framework.Config{Settings: settings.Values{"cipher-suites": framework.Omit}})
			n := s.firstNode()
			Expect(s.getServerCertificate(ctx, n, n.ClientURL()).PublicKeyAlgorithm).To(Equal(x509.RSA))
			for _, certificate := range kubeadm.ListCertificates() {
				s.expectBothPortsAccept(ctx, n, certificate)
			}
			s.expectHealthy(ctx)
		})

		It("neither port opens to no certificate, to one of the cluster's own authority, or to an expired one", ID("kubeadm.pki.strangers"), Smoke, func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			n := s.firstNode()
			clusterCA := Must(pki.NewAuthority(pki.Request{CommonName: "kubernetes"}))
			request := kubeadm.APIServerClient.BuildRequest(n.Name, nil, pki.ECDSA)
			for description, pair := range map[string]*pki.Pair{
				"no certificate": nil,
				"a certificate from the cluster's authority": new(Must(clusterCA.Issue(request))),
				"an expired certificate":                     new(Must(s.PKI.CA.Issue(request.Expired()))),
			} {
				identity := Must(pki.Files{CA: n.CertificateFiles(kubeadm.Server).CA}.LoadClientTLSConfig())
				if pair != nil {
					pki.SetClientCertificate(identity, pair.TLS())
				}
				for port, sendRequest := range requestsByPort {
					Expect(sendRequest(ctx, n, identity)).NotTo(Succeed(), "%s on the %s", description, port)
				}
			}
			By("checking that the ports were open to others all along")
			s.expectBothPortsAccept(ctx, n, kubeadm.APIServerClient)
		})

		It("the metrics port needs no certificate, and serves no keys or members", ID("kubeadm.pki.metrics-port"), func(ctx SpecContext) {
			n := startControlPlane(ctx, framework.Config{}).firstNode()
			Expect(getHTTPStatus(ctx, http.MethodGet, n.MetricsURL()+"/metrics", nil)).To(Equal(http.StatusOK), "the status of /metrics")
			for _, path := range []string{"/v3/kv/range", "/v3/cluster/member/list", "/v2/keys", "/members"} {
				Expect(getHTTPStatus(ctx, http.MethodPost, n.MetricsURL()+path, nil)).To(Equal(http.StatusNotFound), "the status of %s", path)
			}
		})

		It("members present renewed certificates without a restart, and accept each other's after one", ID("kubeadm.renew.without-restart"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Members: 2})
			for _, n := range s.Nodes() {
				s.renewAllCertificates(ctx, n)
			}
			By("making the members connect anew")
			Expect(s.Nodes()[1].Kill()).To(Succeed())
			Expect(s.Nodes()[1].SyncPod(ctx)).To(Succeed())
			s.expectHealthy(ctx)
		})

		It("a cluster loses no write as each node renews and restarts its Pod", ID("kubeadm.renew.under-traffic"), ReleaseOnly, func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Members: 3})
			traffic := s.startTraffic(ctx)
			for _, n := range s.Nodes() {
				s.renewAllCertificates(ctx, n)
				Expect(n.Restart(ctx)).To(Succeed())
				Expect(traffic.Flows(ctx)).To(Succeed())
			}
			s.expectHealthy(ctx)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("a member whose certificates have expired fails kubeadm's check, and renewal alone cures it", ID("kubeadm.renew.after-expiry"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			n := s.firstNode()
			for _, certificate := range []kubeadm.Certificate{kubeadm.Server, kubeadm.HealthcheckClient} {
				By("letting " + string(certificate) + " expire")
				key := pki.ECDSA
				if s.Cluster.Config().Shape.RSA {
					key = pki.RSA
				}
				Expect(Must(s.PKI.CA.Issue(certificate.BuildRequest(n.Name, n.Hosts(), key).Expired())).Write(n.CertificateFiles(certificate))).To(Succeed())
				Expect(n.CheckEtcd(ctx, kubeadm.Join{})).To(And(MatchError(kubeadm.ErrUnhealthy), MatchError(ContainSubstring("certificate"))))
				Expect(n.Renew(certificate)).To(Succeed())
				s.expectHealthy(ctx)
			}
		})
	})
}
