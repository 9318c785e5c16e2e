package openshift

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/openshift"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// readinessProbes requests a node's readyz sidecar and etcd's own /readyz.
type readinessProbes struct {
	node    *openshift.Node
	sidecar *openshift.ReadyzSidecar
}

func startProbes(p *openshift.ControlPlane, n *openshift.Node) readinessProbes {
	GinkgoHelper()
	sidecar := Must(p.StartReadyz(n))
	DeferCleanup(sidecar.Close)
	return readinessProbes{n, sidecar}
}

func (p readinessProbes) expectSidecarStatus(ctx context.Context, status int) {
	GinkgoHelper()
	for _, path := range []string{"/readyz", "/healthz"} {
		Expect(fetchURL(ctx, pki.Files{CA: p.node.ServerFiles.CA}, p.sidecar.URL+path)).
			To(HaveField("Status", status), "the sidecar's %s for %s", path, p.node)
	}
}

// expectEtcdStatus waits until etcd's /readyz has this status. If an etcd before 3.6 lacks check, it only adds a note,
// so that the sidecar is still tested.
func (p readinessProbes) expectEtcdStatus(ctx context.Context, check string, status int) {
	GinkgoHelper()
	// With the check excluded, the response is immediate even without a quorum.
	if response := Must(p.node.Get(ctx, "/readyz/"+check+"?exclude="+check)); response.Status == http.StatusNotFound && !p.node.Version().Has(fixtures.NonLearnerCheck) {
		env.AddNote(fmt.Sprintf("etcd %s lacks /readyz/%s", p.node.Version(), check))
		return
	}
	Eventually(ctx, p.node.Get).WithArguments("/readyz").Should(HaveField("Status", status), "the /readyz of %s itself", p.node)
}

func registerSidecarsSpecs() {
	Describe("OpenShift's sidecar", NeedsMutualTLS, func() {
		It("for readiness passes a learner and a member without quorum, which etcd's own /readyz fails", ID("openshift.sidecars.readyz"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			first, n := p.Nodes[0], startLearner(ctx, p)
			probes := startProbes(p, n)
			probes.expectSidecarStatus(ctx, http.StatusOK)
			probes.expectEtcdStatus(ctx, "non_learner", http.StatusServiceUnavailable)

			By("promoting it")
			Expect(p.Promote(ctx)).To(selectNode(n))
			probes.expectSidecarStatus(ctx, http.StatusOK)
			probes.expectEtcdStatus(ctx, "linearizable_read", http.StatusOK)

			By("taking its quorum away")
			Expect(first.Kill()).To(Succeed())
			probes.expectEtcdStatus(ctx, "linearizable_read", http.StatusServiceUnavailable)
			probes.expectSidecarStatus(ctx, http.StatusOK)

			By("crashing it")
			Expect(n.Kill()).To(Succeed())
			probes.expectSidecarStatus(ctx, http.StatusServiceUnavailable)
		})

		It("for metrics relays etcd's to scrapers whose certificate opens no port of etcd", ID("openshift.sidecars.metrics-proxy"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			n, scraper, client := p.Nodes[0], p.Certificates.MetricClient(), p.Certificates.Client()
			proxy := Must(p.StartMetricsProxy(ctx, n))
			identity := fmt.Sprintf(`etcd_server_id{server_id="%x"} 1`, n.ID())
			responseContains := func(path, text string) bool {
				return strings.Contains(Must(fetchURL(ctx, scraper, proxy+path)).Body, text)
			}
			Expect(responseContains("/metrics", identity)).To(BeTrue(), "the proxy's /metrics lacks %s", identity)
			if n.Version().Has(fixtures.ProxyOwnMetrics) {
				Expect(responseContains("/proxy/metrics", "etcd_grpc_proxy_")).To(BeTrue(), "/proxy/metrics lacks the proxy's own metrics")
				Expect(responseContains("/proxy/metrics", identity)).To(BeFalse(), "/proxy/metrics has the member's metrics")
			}
			expectAcceptsOnly(ctx, proxy+"/metrics", scraper, client, n.PeerFiles)
			expectAcceptsOnly(ctx, n.HTTPURL()+"/version", client, scraper)

			By("restarting the member behind the proxy")
			Expect(n.Kill()).To(Succeed())
			Expect(fetchURL(ctx, scraper, proxy+"/metrics")).To(HaveField("Status", http.StatusInternalServerError), "a scrape while %s is down", n)
			Expect(p.StartEtcd(ctx, n)).To(Succeed())
			Expect(responseContains("/metrics", identity)).To(BeTrue(), "after the restart, the proxy's /metrics lacks %s", identity)
		})

		It("for the revision file records a raft index that bounds the revision, while any member answers", ID("openshift.sidecars.revision-file"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 2)
			n, other := p.Nodes[0], p.Nodes[1]
			recordRevision := func() *openshift.RevisionRecord {
				Expect(p.RecordRevision(ctx, n)).To(Succeed())
				return Must(n.ReadRevisionRecord())
			}
			writeKeys(ctx, p, n, "key/", 50)
			header, both := getHeader(ctx, p, n), recordRevision()
			Expect(both.ClusterID).To(Equal(header.ClusterId), "the recorded cluster id")
			Expect(both.RaftIndex).To(HaveLen(2))
			Expect(both.MaxRaftIndex).To(BeNumerically(">=", header.Revision), "a restore's bump relies on the raft index being at least the revision")

			By("losing the quorum, and then the last member")
			Expect(other.Kill()).To(Succeed())
			alone := recordRevision()
			Expect(alone.RaftIndex).To(HaveKeyWithValue(n.ClientURL(), BeNumerically(">=", both.RaftIndex[n.ClientURL()])))
			Expect(alone.RaftIndex).To(HaveLen(1))
			Expect(n.Kill()).To(Succeed())
			Expect(recordRevision()).To(Equal(alone), "the file changed though no member answered")
		})
	})
}
