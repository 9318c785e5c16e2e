package settings

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// putHistogramPattern matches the sample count of the latency histogram of Put.
var putHistogramPattern = regexp.MustCompile(`(?m)^grpc_server_handling_seconds_count\{grpc_method="Put".* (\d+)$`)

func registerHTTPSpecs() {
	Describe("On each HTTP listener, a member", NeedsMutualTLS, func() {
		It("allows cross-origin requests from exactly the origins of --cors, and by default from all", ID("settings.http.cors"), func(ctx SpecContext) {
			listedOrigins := []string{"http://first.test:80", "https://second.test:8443"}
			origins := append([]string{"", "http://other.test:80", "http://first.test:8080"}, listedOrigins...)
			for _, s := range listListeningServers(ctx, allSources, "cors", "enable-grpc-gateway") {
				for _, values := range []settings.Values{nil, {"cors": strings.Join(listedOrigins, ",")}} {
					s.start(ctx, values)
					for _, l := range s.selectListeners(httpAPI) {
						for _, origin := range origins {
							expected := ""
							if values == nil {
								expected = "*"
							} else if slices.Contains(listedOrigins, origin) {
								expected = origin
							}
							for _, r := range []httpRequest{rangeRequest, {method: http.MethodOptions, path: rangeRequest.path}} {
								r.origin = origin
								expectCORSHeaders(l, r, l.expectStatus(ctx, r, http.StatusOK).Header, expected)
							}
						}
					}
				}
			}
		})

		It("serves plaintext requests for exactly the hosts of --host-whitelist, and by default for all", ID("settings.http.host-whitelist"), func(ctx SpecContext) {
			isListed := map[string]bool{
				"first.test": true, "second.test": true, "second.test:2379": true,
				"other.test": false, "sub.first.test": false, "first.test.other.test": false, loopbackIP: false,
			}
			for _, s := range listListeningServers(ctx, flagsAndFile, "host-whitelist", "enable-grpc-gateway") {
				for _, values := range []settings.Values{nil, {"host-whitelist": "first.test,second.test"}} {
					s.start(ctx, values)
					for _, l := range s.selectListeners(httpAPI) {
						for host, isHostListed := range isListed {
							isServed := isHostListed || values == nil || l.tlsConfig != nil
							r, expected := rangeRequest, http.StatusMisdirectedRequest
							if r.host = host; isServed {
								expected = http.StatusOK
							}
							Expect(strings.Contains(l.expectStatus(ctx, r, expected).Body, `"revision"`)).To(Equal(isServed), "whether %s executed a request for the host %s", l, host)
						}
					}
				}
			}
		})

		It("serves the JSON gateway unless --enable-grpc-gateway is false", ID("settings.http.gateway"), func(ctx SpecContext) {
			for _, s := range listListeningServers(ctx, flagsAndFile, "enable-grpc-gateway") {
				for _, isEnabled := range []bool{true, false} {
					s.start(ctx, settings.Values{"enable-grpc-gateway": strconv.FormatBool(isEnabled)})
					for _, l := range s.selectListeners(httpAPI) {
						l.expectStatus(ctx, httpRequest{path: "/health"}, http.StatusOK)
						l.expectStatus(ctx, rangeRequest, selectStatus(isEnabled))
						l.expectStatus(ctx, httpRequest{path: "/v3beta/kv/range", body: rangeRequest.body}, selectStatus(isEnabled))
					}
				}
			}
		})

		It("serves profiles only under --enable-pprof or the log level debug, and traces only under that level", ID("settings.http.pprof"), func(ctx SpecContext) {
			for _, s := range listListeningServers(ctx, flagsAndFile, "enable-pprof", "log-level") {
				for _, values := range []settings.Values{nil, {"enable-pprof": "true"}, {"log-level": "debug"}} {
					s.start(ctx, values)
					for _, l := range s.selectListeners(httpAPI | metricsAPI | peerAPI) {
						hasProfiles, hasTraces := l.serves(httpAPI) && values != nil, l.serves(httpAPI) && values["log-level"] == "debug"
						l.expectStatus(ctx, httpRequest{path: "/debug/pprof/"}, selectStatus(hasProfiles))
						if response := l.expectStatus(ctx, httpRequest{path: "/debug/pprof/goroutine?debug=1"}, selectStatus(hasProfiles)); hasProfiles {
							Expect(response.Body).To(HavePrefix("goroutine profile: total"), "the profile from %s", l)
						}
						if response := l.expectStatus(ctx, httpRequest{path: "/debug/requests"}, selectStatus(hasTraces)); hasTraces {
							Expect(strings.Contains(response.Body, "grpc.Recv")).To(BeTrue(), "whether the traces from %s include gRPC calls", l)
						}
						l.expectStatus(ctx, httpRequest{path: "/debug/events"}, selectStatus(hasTraces))
					}
				}
			}
		})

		It("exports latency histograms of gRPC calls only under --metrics=extensive", ID("settings.http.metrics-level"), func(ctx SpecContext) {
			for _, s := range listListeningServers(ctx, flagsAndFile, "metrics") {
				for _, values := range []settings.Values{nil, {"metrics": "extensive"}} {
					s.start(ctx, values)
					grpcListeners, expected := s.selectListeners(grpcAPI), ""
					for _, l := range grpcListeners {
						Expect(putValueOfSize(ctx, l.dialGRPC(), 1)).To(Succeed(), "a put through %s", l)
					}
					if values != nil {
						expected = strconv.Itoa(len(grpcListeners))
					}
					for _, l := range s.selectListeners(httpAPI | metricsAPI) {
						metrics, actual := l.expectStatus(ctx, httpRequest{path: "/metrics"}, http.StatusOK).Body, ""
						Expect(strings.Contains(metrics, "\ngrpc_server_handled_total{")).To(BeTrue(), "whether %s exports grpc_server_handled_total", l)
						if match := putHistogramPattern.FindStringSubmatch(metrics); match != nil {
							actual = match[1]
						}
						Expect(actual).To(Equal(expected), "the count of puts in grpc_server_handling_seconds from %s", l)
					}
				}
			}
		})
	})
}

// expectCORSHeaders checks that header allows exactly expectedOrigin, or no origin if that is empty.
func expectCORSHeaders(l listener, r httpRequest, header http.Header, expectedOrigin string) {
	GinkgoHelper()
	Expect(strings.Join(header.Values("Access-Control-Allow-Origin"), ", ")).To(Equal(expectedOrigin), "Access-Control-Allow-Origin for %+v from %s", r, l)
	if expectedOrigin != "" {
		Expect(header.Get("Access-Control-Allow-Methods")).To(ContainSubstring(http.MethodPost), "Access-Control-Allow-Methods from %s", l)
		Expect(header.Get("Access-Control-Allow-Headers")).To(And(ContainSubstring("content-type"), ContainSubstring("authorization")), "Access-Control-Allow-Headers from %s", l)
	}
}
