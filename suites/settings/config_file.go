package settings

import (
	"bytes"
	"crypto/tls"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerConfigFileSpecs() {
	Describe("Under --config-file, a member", NeedsMutualTLS, func() {
		It("refuses a file that is missing or malformed, an invalid URL, and two ways to bootstrap", ID("settings.config-file.invalid"), func(ctx SpecContext) {
			s := newServer(ctx, fromFile, "log-level")
			// With failingValues, a member that ignores the error does not listen on its default ports.
			s.baseValues = failingValues
			for path, reasonPattern := range map[string]string{s.getPath("absent"): `\.absent`, s.writeFile("yaml", []byte("heartbeat-interval: 0\nname: [")): "(?i)yaml"} {
				exitCode, output := s.runUntilExit(ctx, append(failingValues.Flags(), "--config-file="+path)...)
				Expect(exitCode).To(BeNumerically(">", 0), "the exit code of %s with the file %s", s.Member, path)
				Expect(output).To(And(MatchRegexp(reasonPattern), Not(ContainSubstring(failingValuesMessage))), "the output of %s with the file %s", s.Member, path)
			}
			address := s.leaseAddress()
			for _, name := range []string{"listen-peer-urls", "listen-client-urls", "listen-client-http-urls", "listen-metrics-urls", "initial-advertise-peer-urls", "advertise-client-urls"} {
				if s.Version().Has(fixtures.BackportedSettings) || env.AcceptsSettings(s.Binary, settings.Values{name: "https://" + address}) {
					s.expectRefusals(ctx, invalidSettings{settings.Values{name: "https://" + address + ",tcp://" + address}, "scheme must be"})
				}
			}
			if s.Version().Has(fixtures.V3Discovery) {
				s.expectRefusals(ctx, invalidSettings{settings.Values{"discovery-endpoints": "http://" + address, "discovery-token": discoveryToken}, "multiple discovery or bootstrap flags"})
			}
		})

		It("takes an empty value for the default", ID("settings.config-file.empty-values"), func(ctx SpecContext) {
			s := newServer(ctx, fromFile, "log-level", modeSetting)
			s.configure(settings.Values{
				"initial-cluster-state": "", retentionSetting: "", "log-outputs": "placeholder", "feature-gates": "", "cors": "", "host-whitelist": "", "listen-metrics-urls": "",
			})
			content := bytes.Replace(Must(s.EffectiveSettings().FormatConfigFile()), []byte(`"placeholder"`), nil, 1)
			s.Invocation = &framework.Invocation{Args: []string{"--config-file=" + s.writeFile("json", content)}}
			Expect(s.cluster.StartAll(ctx)).To(Succeed(), "starting %s", s)
			Eventually(ctx, s.getLatestOutput).Should(ContainSubstring(readyMessage), "the standard error of %s with an empty list of log outputs", s.Member)
			Expect(Must(s.Get(ctx, "/version")).Header.Get("Access-Control-Allow-Origin")).To(Equal("*"), "Access-Control-Allow-Origin from %s", s)
		})

		It("takes a certificate's common name for the user only under client-cert-auth", ID("settings.config-file.client-cert-auth"), func(ctx SpecContext) {
			s := newServer(ctx, fromFile)
			s.baseValues["bcrypt-cost"] = "4"
			listUsers := func() error { return GetError(pb.NewAuthClient(s.Conn()).UserList(ctx, &pb.AuthUserListRequest{})) }
			s.start(ctx, settings.Values{"client-cert-auth": "true"})
			s.enableAuth(ctx)
			Expect(listUsers()).To(Succeed(), "a call with the certificate of root on %s", s)
			s.configure(settings.Values{"client-cert-auth": "false"})
			Expect(s.Start(ctx)).To(Succeed())
			Expect(listUsers()).To(FailWith(rpctypes.ErrUserEmpty), "a call with the certificate of root on %s", s)
		})

		It("accepts a peer certificate for another address only under skip-client-san-verification", ID("settings.config-file.skip-name-check"), func(ctx SpecContext) {
			const setting = "peer-skip-client-san-verification"
			env.SkipUnlessSupported(fixtures.SkipNameCheckInFile)
			s := listListeningServers(ctx, []source{fromFile}, setting)[0]
			certificate := s.issueMisnamedPeerCertificate().TLS()
			s.start(ctx, nil)
			s.expectTLSRefusal(ctx, "a peer with a certificate for another address", peerAPI, func(config *tls.Config) { pki.SetClientCertificate(config, certificate) })
			s.start(ctx, settings.Values{setting: "true"})
			l := s.selectListeners(peerAPI)[0]
			pki.SetClientCertificate(l.tlsConfig, certificate)
			l.expectStatus(ctx, httpRequest{path: "/version"}, http.StatusOK)
		})
	})
}

// issueMisnamedPeerCertificate returns a certificate of the peers' authority for a loopback address that no member has.
// It turns off the allowed names of the user's configuration.
func (s *server) issueMisnamedPeerCertificate() pki.Pair {
	GinkgoHelper()
	s.baseValues = mergeValues(s.baseValues, omitSettings("peer-cert-allowed-cn", "peer-cert-allowed-hostname"))
	return Must(s.cluster.PKI.PeerCA.Issue(pki.Request{}.WithWrongName()))
}
