package proxy

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func haveResponse(status int, text string) OmegaMatcher {
	return And(HaveField("Status", status), HaveField("Body", ContainSubstring(text)))
}

func haveMetricsOf(m *framework.Member) OmegaMatcher {
	return haveResponse(http.StatusOK, fmt.Sprintf(`etcd_server_id{server_id="%x"} 1`, m.ID()))
}

func skipWithHTTPListener(c *framework.Cluster) {
	if c.Config().Shape.HTTPListener {
		env.Skip(env.SkipTarget, "the proxy reads metrics from the gRPC port, and this configuration serves them on another")
	}
}

func registerHTTPSpecs() {
	Describe("The gRPC proxy", func() {
		It("reports the cluster's health and its own on both listeners, as the member fails and returns", ID("proxy.http.health"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			p, metricsAddress := newProxy(c, grpcProxyCommand, nil), leaseAddress(c)
			p.flags["metrics-addr"] = strings.Replace(p.url, p.address, metricsAddress, 1)
			p.startProcess(ctx).awaitListener(ctx, metricsAddress)
			paths := []string{"/health"}
			if env.BinaryUnderTest().Version.Has(fixtures.ProxyOwnHealth) {
				paths = append(paths, "/proxy/health")
			}
			awaitHealth := func(status int, health string) {
				GinkgoHelper()
				for _, path := range paths {
					for _, url := range []string{p.url + path, p.flags["metrics-addr"] + path} {
						Eventually(ctx, fetchURL).WithArguments(url, p.tls).Should(haveResponse(status, `"health":"`+health+`"`), url)
					}
				}
			}
			awaitHealth(http.StatusOK, "true")
			Expect(c.Member(0).Kill()).To(Succeed())
			awaitHealth(http.StatusServiceUnavailable, "false")
			Expect(c.Member(0).Start(ctx)).To(Succeed())
			awaitHealth(http.StatusOK, "true")
		})

		It("reports itself as unhealthy, with a reason, if it cannot read or cannot create a watch", ID("proxy.http.watch-health"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.ProxyOwnHealth)
			// Neither mock member creates watches.
			unreadable := new(mockMember).startProxy(ctx, nil)
			for _, path := range []string{"/health", "/proxy/health"} {
				Eventually(ctx, fetchURL).WithArguments(unreadable.url+path, unreadable.tls).
					Should(haveResponse(http.StatusServiceUnavailable, "the mock member expects no call"), "%s while reads fail", path)
			}

			readable := &mockMember{handlers: methodHandlers{pb.KV_Range_FullMethodName: answerRange}}
			p := readable.startProxy(ctx, nil)
			Eventually(ctx, fetchURL).WithArguments(p.url+"/health", p.tls).Should(haveResponse(http.StatusOK, `"health":"true"`))
			const probeCount = 40
			var healthyCount int
			Eventually(ctx, func(g Gomega) {
				responses := make([]framework.Response, probeCount)
				var group errgroup.Group
				for i := range responses {
					group.Go(func() (err error) {
						responses[i], err = fetchURL(ctx, p.url+"/proxy/health", p.tls)
						return err
					})
				}
				g.Expect(group.Wait()).To(Succeed())
				g.Expect(responses).To(ContainElement(haveResponse(http.StatusServiceUnavailable, "WATCH")), "/proxy/health while no watch is created")
				healthyCount = len(slices.DeleteFunc(responses, func(r framework.Response) bool { return r.Status != http.StatusOK }))
			}).Should(Succeed())
			if healthyCount > 0 {
				FailWithCode(falseHealthCode, "%d of %d requests for /proxy/health succeeded while no watch was created", healthyCount, probeCount)
			}
		})

		It("relays a member's metrics over TLS on both listeners, and fails while the member is down", ID("proxy.http.metrics-tls"), NeedsMutualTLS, func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			skipWithHTTPListener(c)
			m, metricsAddress := c.Member(0), leaseAddress(c)
			metricsURL := "https://" + metricsAddress
			p := startGRPCProxy(ctx, c, nil)
			// An endpoint without a scheme gets that of the request.
			separate := startGRPCProxy(ctx, c, settings.Values{"metrics-addr": metricsURL, "endpoints": strings.TrimPrefix(m.ClientURL(), "https://")})
			separate.awaitListener(ctx, metricsAddress)
			for _, url := range []string{p.url, metricsURL} {
				Expect(fetchURL(ctx, url+"/metrics", p.tls)).To(haveMetricsOf(m), url)
				anonymous := p.tls.Clone()
				pki.SetClientCertificate(anonymous, tls.Certificate{})
				Expect(GetError(fetchURL(ctx, url+"/metrics", anonymous))).NotTo(Succeed(), "a request to %s without a certificate", url)
			}
			if env.BinaryUnderTest().Version.Has(fixtures.ProxyOwnMetrics) {
				Expect(fetchURL(ctx, metricsURL+"/proxy/metrics", p.tls)).To(haveResponse(http.StatusOK, "etcd_grpc_proxy_cache_keys_total 0"))
			}
			Expect(m.Kill()).To(Succeed())
			Expect(fetchURL(ctx, p.url+"/metrics", p.tls)).To(HaveField("Status", BeNumerically(">=", http.StatusInternalServerError)), "/metrics without a member")
		})

		It("with --insecure-skip-tls-verify alone relays calls and metrics of a member that it cannot verify", ID("proxy.http.metrics-unverified"), func(ctx SpecContext) {
			c := startCluster(ctx, withClientSecurity(settings.ServerTLS))
			skipWithHTTPListener(c)
			m := c.Member(0)
			// Without a scheme in the endpoint, only the flag selects TLS.
			for _, endpoint := range []string{strings.TrimPrefix(m.ClientURL(), "https://"), m.ClientURL()} {
				p := startGRPCProxy(ctx, c, settings.Values{"insecure-skip-tls-verify": "true", "cacert": "", "cert": "", "key": "", "endpoints": endpoint})
				Expect(p.readWithTLS(p.withTimeout(ctx), p.tls)).To(Succeed(), "a read with the endpoint %s", endpoint)
				if endpoint == m.ClientURL() {
					Expect(fetchURL(ctx, p.url+"/metrics", p.tls)).To(haveMetricsOf(m))
				}
			}
		})

		It("relays a member's metrics, and serves profiles only when asked", ID("proxy.http.metrics"), func(ctx SpecContext) {
			c := startCluster(ctx, withClientSecurity(settings.Plain))
			skipWithHTTPListener(c)
			m := c.Member(0)
			// The proxy picks one of several endpoints, and adds the scheme that is missing.
			address := strings.TrimPrefix(m.ClientURL(), "http://")
			plain := startGRPCProxy(ctx, c, nil)
			profiled := startGRPCProxy(ctx, c, settings.Values{"enable-pprof": "true", "endpoints": address + "," + address})
			for _, p := range []*proxy{plain, profiled} {
				Expect(fetchURL(ctx, p.url+"/metrics", nil)).To(haveMetricsOf(m))
				response, err := new(http.Transport).RoundTrip(Must(http.NewRequestWithContext(ctx, http.MethodGet, p.url+"/metrics", nil)))
				Expect(err).To(Succeed())
				response.Body.Close()
				Expect(response.Header.Get("Content-Type")).To(HavePrefix("text/plain; version="), "the content type by which Prometheus selects its parser")
				Expect(fetchURL(ctx, p.url+"/unknown", nil)).To(HaveField("Status", http.StatusNotFound))
			}
			Expect(fetchURL(ctx, plain.url+"/debug/pprof/cmdline", nil)).To(HaveField("Status", http.StatusNotFound))
			Expect(fetchURL(ctx, profiled.url+"/debug/pprof/cmdline", nil)).To(haveResponse(http.StatusOK, profiled.address))
			if env.BinaryUnderTest().Version.Has(fixtures.ProxyOwnMetrics) {
				putKey(ctx, plain.newClient(), "key", "v")
				Expect(Must(fetchURL(ctx, plain.url+"/proxy/metrics", nil)).Body).To(MatchRegexp(`grpc_server_started_total\{grpc_method="Put"[^}]*\} 1\n`))
			}
		})
	})
}
