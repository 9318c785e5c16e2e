package settings

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerURLSpecs() {
	Describe("A member", NeedsMutualTLS, func() {
		It("serves TLS and plaintext on one address that is listed with both schemes", ID("settings.urls.shared-address"), func(ctx SpecContext) {
			s := newClientListenerServer(ctx)
			for flag, services := range map[string]service{"listen-client-urls": grpcAPI | httpAPI, "listen-client-http-urls": httpAPI} {
				plain := listener{server: s, flag: flag, scheme: "http", address: s.leaseAddress(), services: services}
				secure := plain
				secure.scheme, secure.tlsConfig = "https", s.newClientTLSConfig()
				values := settings.Values{flag: plain.formatURL() + "," + secure.formatURL()}
				if services == httpAPI && !s.Version().Has(fixtures.BackportedSettings) && !env.AcceptsSettings(s.Binary, values) {
					continue
				}
				if plain.serves(grpcAPI) {
					values[flag] += "," + s.ClientURL()
				}
				s.start(ctx, values)
				plain.expectRead(ctx)
				secure.expectRead(ctx)
				StopGracefully(ctx, s)
			}
		})

		It("serves gRPC and the JSON gateway if its only client URL is a Unix socket, and removes the socket when it stops", ID("settings.urls.only-unix-socket"), func(ctx SpecContext) {
			s := newClientListenerServer(ctx)
			if !s.hasUnixSockets() {
				env.Skip(env.SkipTarget, "this etcd cannot listen on the path of a Unix socket")
			}
			for _, scheme := range []string{"unix", "unixs"} {
				l := listener{server: s, flag: "listen-client-urls", scheme: scheme, address: s.getPath(scheme), services: grpcAPI | httpAPI}
				if scheme == "unixs" {
					l.tlsConfig = s.newClientTLSConfig()
				}
				values := settings.Values{l.flag: l.formatURL()}
				if s.Version().Has(fixtures.AdvertisedUnixSockets) {
					values["advertise-client-urls"] = l.formatURL()
				}
				s.configure(values)
				Expect(s.Launch(ctx)).To(Succeed())
				Expect(s.cluster.Await(ctx, l.String()+" to serve", l.sendAnyRequest)).To(Succeed())
				l.expectRead(ctx)
				Expect(l.expectStatus(ctx, httpRequest{path: "/v3/cluster/member/list", body: "{}"}, http.StatusOK).Body).
					To(ContainSubstring(s.EffectiveSettings()["advertise-client-urls"]), "the member list from %s", l)
				StopGracefully(ctx, s)
				Expect(l.address).NotTo(BeAnExistingFile())
			}
		})

		It("refuses to start if it cannot open one of several listeners", ID("settings.urls.failed-listener"), func(ctx SpecContext) {
			s := newClientListenerServer(ctx)
			if !s.hasUnixSockets() {
				env.Skip(env.SkipTarget, "this etcd cannot listen on the path of a Unix socket")
			}
			// etcd ignores the path in the URL of a peer or metrics socket, and a host is a relative path.
			invalidURLs := map[string]string{
				"listen-client-urls":  "unix://" + filepath.Join(s.getPath("absent"), "socket"),
				"listen-peer-urls":    "unix://" + strings.Repeat("x", 200) + ":1",
				"listen-metrics-urls": "unix://" + strings.Repeat("x", 200) + ":1",
			}
			validValues := s.EffectiveSettings()
			for flag, url := range invalidURLs {
				urls := strings.TrimPrefix(validValues[flag]+","+url, ",")
				s.expectRefusals(ctx, invalidSettings{settings.Values{flag: urls}, "listen unix"})
			}
		})

		It("forms a cluster of its own with all its peer URLs by default, and is named default without --name", ID("settings.urls.default-cluster"), func(ctx SpecContext) {
			s := newClientListenerServer(ctx)
			peerURLs := []string{s.PeerURL(), "https://" + s.leaseAddress()}
			s.baseValues["initial-advertise-peer-urls"] = peerURLs[0] + "," + peerURLs[1]
			for expectedName, values := range map[string]settings.Values{
				s.Name:    omitSettings("initial-cluster"),
				"default": {"name": framework.Omit, "initial-cluster": "default=" + peerURLs[1] + ",default=" + peerURLs[0]},
			} {
				Expect(s.Wipe()).To(Succeed())
				s.start(ctx, values)
				Expect(Must(s.Client().MemberList(ctx)).Members).
					To(HaveExactElements(And(HaveField("Name", expectedName), HaveField("PeerURLs", ConsistOf(peerURLs)))), "the member list of %s", s)
			}
		})
	})
}

// newClientListenerServer prepares a member whose client listeners serve both gRPC and the JSON gateway, and accept the
// credentials of newClientTLSConfig.
func newClientListenerServer(ctx context.Context) *server {
	GinkgoHelper()
	env.SkipInContainers("a container publishes only its standard ports")
	s := newServer(ctx, fromFlags, "enable-grpc-gateway", "client-cert-allowed-hostname", "host-whitelist", "log-level")
	s.baseValues = omitSettings("listen-client-http-urls")
	return s
}

// expectRead reads a key through each API that the listener serves.
func (l listener) expectRead(ctx context.Context) {
	GinkgoHelper()
	if l.serves(grpcAPI) {
		Expect(l.readKey(ctx)).To(Succeed(), "a gRPC call through %s", l)
	}
	l.expectStatus(ctx, rangeRequest, http.StatusOK)
}
