package settings

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var tlsPolicySettings = []string{"tls-min-version", "tls-max-version", "cipher-suites"}

func registerTLSSpecs() {
	Describe("Each TLS listener, including those for metrics and on Unix sockets,", NeedsMutualTLS, func() {
		It("applies the configured TLS versions and cipher suites", ID("settings.tls.versions-and-ciphers"), func(ctx SpecContext) {
			// Each list has one suite for ECDSA keys and one for RSA keys.
			unlisted := []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384}
			listed := []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
			env.RequireSettings(settings.Values{"tls-min-version": "TLS1.3"})
			for _, s := range listListeningServers(ctx, flagsAndFile, tlsPolicySettings...) {
				s.start(ctx, settings.Values{"tls-min-version": "TLS1.3"})
				s.expectTLSRefusal(ctx, "a TLS 1.2 client", allAPIs, func(config *tls.Config) { config.MaxVersion = tls.VersionTLS12 })
				s.start(ctx, settings.Values{"tls-max-version": "TLS1.2", "cipher-suites": tls.CipherSuiteName(listed[0]) + "," + tls.CipherSuiteName(listed[1])})
				s.expectTLSRefusal(ctx, "a TLS 1.3 client", allAPIs, func(config *tls.Config) { config.MinVersion = tls.VersionTLS13 })
				s.expectTLSRefusal(ctx, "a client without a listed cipher suite", allAPIs, func(config *tls.Config) { config.CipherSuites = unlisted })
			}
		})

		It("refuses a client with no certificate, an untrusted one or a revoked one", ID("settings.tls.client-certificates"), func(ctx SpecContext) {
			for _, s := range listListeningServers(ctx, flagsAndFile) {
				request := pki.Request{CommonName: "client"}
				revoked := Must(s.cluster.PKI.ClientCA.Issue(request))
				certificates := map[string]tls.Certificate{"no": {}, "an untrusted": Must(Must(pki.NewAuthority(request)).Issue(request)).TLS()}
				values := settings.Values{}
				if s.source != fromFile { // A file has no key for a revocation list.
					values["client-crl-file"], certificates["a revoked"] = s.getPath("crl"), revoked.TLS()
					Expect(s.cluster.PKI.ClientCA.Revoke(s.getPath("crl"), revoked)).To(Succeed())
				}
				s.start(ctx, values)
				for description, certificate := range certificates {
					s.expectTLSRefusal(ctx, "a client with "+description+" certificate", allAPIs&^peerAPI, func(config *tls.Config) { pki.SetClientCertificate(config, certificate) })
				}
			}
		})
	})

	Describe("A member", func() {
		It("generates certificates under --auto-tls and --peer-auto-tls, valid for --self-signed-cert-validity, and keeps them", ID("settings.tls.self-signed"), ReleaseOnly, func(ctx SpecContext) {
			const setting = "self-signed-cert-validity"
			env.RequireSettings(settings.Values{setting: "3"})
			for _, src := range flagsAndFile {
				for yearCount, values := range map[int]settings.Values{1: nil, 3: {setting: "3"}} {
					s, addresses := newSelfSigningServer(ctx, src, setting)
					s.start(ctx, values)
					certificates := map[string]*x509.Certificate{}
					for _, address := range addresses {
						certificates[address] = fetchCertificate(ctx, address)
					}
					s.start(ctx, values)
					for address, certificate := range certificates {
						expectedEnd := certificate.NotBefore.Add(time.Duration(yearCount) * 365 * 24 * time.Hour)
						Expect(certificate.NotAfter).To(BeTemporally("~", expectedEnd, 24*time.Hour), "the expiry of a certificate of %s", s)
						Expect(certificate.VerifyHostname(loopbackIP)).To(Succeed(), "the names in a certificate of %s", s)
						Expect(fetchCertificate(ctx, address).SerialNumber).To(Equal(certificate.SerialNumber), "the serial number after a restart of %s", s)
					}
				}
			}
		})

		It("keeps its configured certificates and authorities under --auto-tls and --peer-auto-tls", ID("settings.tls.configured-over-self-signed"), NeedsMutualTLS, func(ctx SpecContext) {
			s := listListeningServers(ctx, []source{fromFlags})[0]
			s.start(ctx, settings.Values{"auto-tls": "true", "peer-auto-tls": "true"})
			s.expectTLSRefusal(ctx, "a client with no certificate", allAPIs, func(config *tls.Config) { pki.SetClientCertificate(config, tls.Certificate{}) })
		})

		It("applies --tls-max-version and --cipher-suites to the certificates that it generates", ID("settings.tls.self-signed-policy"), ReleaseOnly, func(ctx SpecContext) {
			const listed, unlisted = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
			values := settings.Values{"tls-max-version": "TLS1.2", "cipher-suites": tls.CipherSuiteName(listed)}
			values["self-signed-cert-validity"] = "0" // In a file, 0 selects the default.
			env.RequireSettings(values)
			s, addresses := newSelfSigningServer(ctx, fromFile, tlsPolicySettings...)
			s.start(ctx, values)
			for _, address := range addresses {
				Expect(performHandshake(ctx, address, nil)).To(And(HaveField("Version", uint16(tls.VersionTLS12)), HaveField("CipherSuite", listed)), "a handshake with %s on %s", s, address)
				Expect(GetError(performHandshake(ctx, address, []uint16{unlisted}))).NotTo(Succeed(), "a handshake without a listed cipher suite with %s on %s", s, address)
			}
		})

		It("dials its peers and its gateway with --peer-client-cert-file and --client-cert-file", ID("settings.tls.dialing-certificates"), ReleaseOnly, NeedsMutualTLS, func(ctx SpecContext) {
			env.RequireSettings(settings.Values{"client-cert-file": "path"})
			for _, src := range flagsAndFile {
				// The certificates of the listeners are not valid for dialing, so nothing works if etcd dials with them.
				servers := newServers(ctx, src, framework.Config{Members: 2, Settings: omitSettings("enable-grpc-gateway")})
				for _, s := range servers {
					layout := s.cluster.PKI
					s.addCertificatesByUsage("", layout.ClientCA, layout.ServerRequest(s.Name, s.Hosts()))
					s.addCertificatesByUsage("peer-", layout.PeerCA, layout.PeerRequest(s.Name, s.Hosts()))
					s.configure(nil)
				}
				s := servers[0]
				Expect(s.cluster.StartAll(ctx)).To(Succeed(), "forming a cluster with client certificates from %s", src.description)
				l := listener{server: s, flag: "listen-client-urls", scheme: "https", address: strings.TrimPrefix(s.HTTPURL(), "https://"), tlsConfig: Must(s.cluster.ClientTLS())}
				l.expectStatus(ctx, rangeRequest, http.StatusOK)
			}
		})
	})
}

// expectTLSRefusal checks that each TLS listener for services serves a valid client, but not after modifyConfig.
func (s listeningServer) expectTLSRefusal(ctx context.Context, client string, services service, modifyConfig func(*tls.Config)) {
	GinkgoHelper()
	for _, l := range s.selectListeners(services) {
		if l.tlsConfig == nil {
			continue
		}
		modified := l
		modified.tlsConfig = l.tlsConfig.Clone()
		modifyConfig(modified.tlsConfig)
		Expect(modified.sendAnyRequest(ctx)).NotTo(Succeed(), "%s must refuse %s", l, client)
		Expect(l.sendAnyRequest(ctx)).To(Succeed(), "%s must serve a valid client", l)
	}
}

// sendAnyRequest returns nil if the listener responds to a request.
func (l listener) sendAnyRequest(ctx context.Context) error {
	if l.services == grpcAPI {
		return l.readKey(ctx)
	}
	return GetError(l.sendHTTP(ctx, httpRequest{path: "/version"}))
}

// newSelfSigningServer prepares a member that generates its certificates. It returns the addresses of its TLS listeners
// for clients and for peers.
func newSelfSigningServer(ctx context.Context, src source, defaultedNames ...string) (*server, []string) {
	GinkgoHelper()
	env.SkipInContainers("a container publishes only its standard ports")
	s := newServers(ctx, src, framework.Config{Shape: settings.Shape{Client: settings.Plain, Peer: settings.Plain}, Settings: omitSettings(defaultedNames...)})[0]
	clientAddress, peerAddress := s.leaseAddress(), s.leaseAddress()
	s.baseValues = mergeValues(omitSettings("listen-client-http-urls", "client-cert-allowed-hostname", "peer-cert-allowed-cn", "peer-cert-allowed-hostname"), settings.Values{
		"auto-tls": "true", "listen-client-urls": s.ClientURL() + ",https://" + clientAddress,
		"peer-auto-tls": "true", "listen-peer-urls": s.DirectPeerURL() + ",https://" + peerAddress,
	})
	return s, []string{clientAddress, peerAddress}
}

// performHandshake makes a TLS handshake without verifying the listener. If cipherSuites is nil, it offers Go's defaults.
func performHandshake(ctx context.Context, address string, cipherSuites []uint16) (tls.ConnectionState, error) {
	conn, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, CipherSuites: cipherSuites}}).DialContext(ctx, "tcp", address)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState(), nil
}

// fetchCertificate returns the certificate that a listener presents, without verifying it.
func fetchCertificate(ctx context.Context, address string) *x509.Certificate {
	GinkgoHelper()
	return Must(performHandshake(ctx, address, nil)).PeerCertificates[0]
}

// addCertificatesByUsage gives the port with flagPrefix one certificate only for listening, and one only for dialing.
func (s *server) addCertificatesByUsage(flagPrefix string, authority *pki.Authority, request pki.Request) {
	GinkgoHelper()
	for prefix, usage := range map[string]pki.Usage{flagPrefix: pki.ServerOnly, flagPrefix + "client-": pki.ClientOnly} {
		request.Usage = usage
		files := pki.Files{Cert: s.getPath(prefix + "crt"), Key: s.getPath(prefix + "key")}
		Expect(Must(authority.Issue(request)).Write(files)).To(Succeed())
		s.baseValues[prefix+"cert-file"], s.baseValues[prefix+"key-file"] = files.Cert, files.Key
	}
}
