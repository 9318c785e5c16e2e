package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// readWithTLS reads a key through the proxy on a new connection, without retries.
func (p *proxy) readWithTLS(ctx context.Context, config *tls.Config) error {
	conn, err := framework.Dial(p.url, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return GetError(pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: watchedKey}))
}

// withTLSVersion returns the configuration of the proxy's clients, limited to one version and to these cipher suites.
func (p *proxy) withTLSVersion(version uint16, cipherSuites ...uint16) *tls.Config {
	config := p.tls.Clone()
	config.MinVersion, config.MaxVersion, config.CipherSuites = version, version, cipherSuites
	return config
}

// acceptHandshake starts a proxy whose endpoint presents certificate, and returns the result of its first handshake.
func acceptHandshake(ctx context.Context, c *framework.Cluster, certificate pki.Pair, flags settings.Values) error {
	GinkgoHelper()
	address := leaseAddress(c)
	listener := Must(net.Listen("tcp", address)).(*net.TCPListener)
	defer listener.Close()
	p := newProxy(c, grpcProxyCommand, flags)
	p.flags["endpoints"] = "https://" + address
	// A proxy that cannot connect may exit, which RunTool allows.
	ctx, cancel := context.WithCancel(ctx)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_, _ = c.RunTool(ctx, env.BinaryUnderTest(), p.buildInvocation()) // A crash fails the cluster.
	}()
	defer func() { cancel(); <-exited }()
	Expect(listener.SetDeadline(time.Now().Add(c.Config().Patience()))).To(Succeed())
	conn := tls.Server(Must(listener.Accept()), &tls.Config{Certificates: []tls.Certificate{certificate.TLS()}, NextProtos: []string{"h2"}})
	defer conn.Close()
	return conn.HandshakeContext(ctx)
}

func registerTLSSpecs() {
	Describe("The gRPC proxy", NeedsMutualTLS, func() {
		It("serves only clients with a trusted certificate that is not revoked, over its cipher suites", ID("proxy.tls.clients"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			revoked, crl := Must(c.PKI.ClientCA.Issue(c.PKI.ClientRequest("revoked"))), filepath.Join(c.Dir(), "proxy.crl")
			Expect(c.PKI.ClientCA.Revoke(crl, revoked)).To(Succeed())
			allowed, forbidden := tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
			if c.Config().Shape.RSA {
				allowed, forbidden = tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
			}
			p := startGRPCProxy(ctx, c, settings.Values{"client-crl-file": crl, "listen-cipher-suites": tls.CipherSuiteName(allowed)})
			withCertificate := func(certificate tls.Certificate) *tls.Config {
				config := p.tls.Clone()
				pki.SetClientCertificate(config, certificate)
				return config
			}
			foreign := Must(Must(pki.NewAuthority(pki.Request{CommonName: "foreign"})).Issue(c.PKI.ClientRequest("root")))
			for name, config := range map[string]*tls.Config{
				"no TLS":                          nil,
				"no certificate":                  withCertificate(tls.Certificate{}),
				"another authority's certificate": withCertificate(foreign.TLS()),
				"a revoked certificate":           withCertificate(revoked.TLS()),
				"a cipher suite that is not set":  p.withTLSVersion(tls.VersionTLS12, forbidden),
			} {
				Expect(p.readWithTLS(ctx, config)).NotTo(Succeed(), "a client with %s", name)
			}
			Expect(p.readWithTLS(ctx, p.tls)).To(Succeed())
			Expect(p.readWithTLS(ctx, p.withTLSVersion(tls.VersionTLS12, allowed))).To(Succeed())
		})

		It("accepts only the TLS versions within its limits", ID("proxy.tls.versions"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			requireFlag(ctx, c, "tls-min-version", fixtures.ProxyTLSVersions)
			minimum := startGRPCProxy(ctx, c, settings.Values{"tls-min-version": "TLS1.3"})
			Expect(minimum.readWithTLS(ctx, minimum.withTLSVersion(tls.VersionTLS13))).To(Succeed())
			Expect(minimum.readWithTLS(ctx, minimum.withTLSVersion(tls.VersionTLS12))).NotTo(Succeed(), "TLS 1.2 with a minimum of 1.3")
			maximum := startGRPCProxy(ctx, c, settings.Values{"tls-max-version": "TLS1.2"})
			Expect(maximum.readWithTLS(ctx, maximum.withTLSVersion(tls.VersionTLS12))).To(Succeed())
			Expect(maximum.readWithTLS(ctx, maximum.withTLSVersion(tls.VersionTLS13))).NotTo(Succeed(), "TLS 1.3 with a maximum of 1.2")
			expectRefusals(ctx, c, grpcProxyCommand, []refusal{
				{settings.Values{"tls-min-version": "TLS9"}, "tls-min-version"},
				{settings.Values{"tls-max-version": "TLS9"}, "tls-max-version"},
				{settings.Values{"tls-min-version": "TLS1.3", "tls-max-version": "TLS1.2"}, "greater than max version"},
				{settings.Values{"tls-min-version": "TLS1.3", "listen-cipher-suites": "TLS_AES_128_GCM_SHA256"}, "cipher suites"},
			})
		})

		It("with --auto-tls serves a certificate that it has stored in its data directory", ID("proxy.tls.generated"), ReleaseOnly, func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			directory := filepath.Join(c.Dir(), "proxy")
			p := startGRPCProxy(ctx, c, settings.Values{
				"auto-tls": "true", "data-dir": directory, "cert-file": "", "key-file": "", "trusted-ca-file": "", "advertise-client-url": "",
				"self-signed-cert-validity": "3",
			})
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(Must(os.ReadFile(filepath.Join(directory, "fixtures", "proxy", "cert.pem"))))
			validities := make(chan time.Duration, 16)
			config := &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
				validities <- state.PeerCertificates[0].NotAfter.Sub(state.PeerCertificates[0].NotBefore)
				return GetError(state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots})) // It does not name the host.
			}}
			Expect(p.readWithTLS(ctx, config)).To(Succeed())
			Expect(p.readWithTLS(ctx, nil)).NotTo(Succeed(), "a client without TLS")
			const day = 24 * time.Hour
			Expect(validities).To(Receive(BeNumerically("~", 3*365*day, 2*day)), "the validity period of a certificate for three years")
		})

		It("connects only to a member that it can verify, unless it is told to skip that", ID("proxy.tls.members"), func(ctx SpecContext) {
			c := newCluster(ctx, framework.Config{})
			request := c.PKI.ServerRequest("member", []string{c.Config().Host})
			foreign := Must(Must(pki.NewAuthority(pki.Request{CommonName: "foreign"})).Issue(request))
			Expect(acceptHandshake(ctx, c, Must(c.PKI.ClientCA.Issue(request)), nil)).To(Succeed())
			Expect(acceptHandshake(ctx, c, foreign, nil)).NotTo(Succeed(), "a member with another authority's certificate")
			Expect(acceptHandshake(ctx, c, foreign, settings.Values{"insecure-skip-tls-verify": "true"})).To(Succeed())
		})
	})
}
