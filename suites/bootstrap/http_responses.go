package bootstrap

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerHTTPResponseSpecs() {
	Describe("A member's HTTP handlers", NeedsMutualTLS, func() {
		It("declare their content type, their cluster and the method that they allow", ID("bootstrap.handlers.headers"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, learner := c.Member(0), Must(c.AddLearner(ctx))
			client, peer := newHTTPPort(c, m), newPeerPort(c, m)
			clusterID := formatID(Must(m.Status(ctx)).Header.ClusterId)
			for _, endpoint := range []struct {
				port         port
				method, path string
				headers      headerValues
			}{
				{client, http.MethodGet, "/health", headerValues{}},
				{client, http.MethodGet, "/version", headerValues{"Content-Type": "application/json"}},
				{client, http.MethodGet, "/debug/vars", headerValues{"Content-Type": "application/json; charset=utf-8"}},
				{peer, http.MethodGet, "/version", headerValues{"Content-Type": "application/json"}},
				{peer, http.MethodGet, "/members", headerValues{"Content-Type": "application/json", clusterIDHeader: clusterID}},
				{peer, http.MethodGet, "/downgrade/enabled", headerValues{"Content-Type": "text/plain", clusterIDHeader: clusterID}},
				{peer, http.MethodPost, fmt.Sprint("/members/promote/", learner.ID()), headerValues{"Content-Type": "application/json", clusterIDHeader: clusterID}},
				// bootstrap.peer-protocol.requests checks the other responses of these.
				{peer, http.MethodPost, pipelinePath, nil},
				{peer, http.MethodPost, snapshotPath, nil},
				{peer, http.MethodGet, messageStreamPath + "1", nil},
			} {
				expectOnlyMethod(ctx, endpoint.port, endpoint.method, endpoint.path)
				if endpoint.headers != nil {
					source := fmt.Sprintf("%s on %s", endpoint.path, endpoint.port)
					var response framework.Response
					// A promotion is refused until the learner has caught up.
					Eventually(ctx, func() framework.Response {
						response = endpoint.port.sendRequest(ctx, endpoint.method, endpoint.path)
						return response
					}).Should(HaveField("Status", http.StatusOK), source)
					expectHeaders(response.Header, endpoint.headers, source)
				}
			}
			Expect(c.RecordVoterAddition(ctx, learner)).To(Succeed())
			Eventually(ctx, peer.sendRequest).WithArguments(http.MethodGet, "/downgrade/enabled").Should(HaveField("Body", "false"), "/downgrade/enabled on %s", peer)
			Expect(peer.sendRequest(ctx, http.MethodGet, probingPath).Body).To(ContainSubstring(`"OK":true`), "%s on %s", probingPath, peer)
		})

		It("list exactly the selected checks of /livez and /readyz", ID("bootstrap.handlers.probe-checks"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			requireHTTPPath(ctx, m, "/readyz/linearizable_read", fixtures.HealthProbes)
			for path, requiredChecks := range map[string][]string{"/livez": {"serializable_read"}, "/readyz": {"data_corruption", "linearizable_read", "serializable_read"}} {
				expectBody := func(suffix string, expectedLines ...string) {
					GinkgoHelper()
					response := Must(m.Get(ctx, path+suffix))
					Expect(response.Status).To(Equal(http.StatusOK), "the status of %s: %s", path+suffix, response.Body)
					Expect(strings.Split(response.Body, "\n")).To(ConsistOf(append(expectedLines, "ok", "")), "the lines of %s", path+suffix)
					expectHeaders(response.Header, headerValues{"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}, path+suffix)
				}
				// A later release may have more checks.
				allLines := strings.Split(strings.TrimSuffix(Must(m.Get(ctx, path+"?verbose")).Body, "\nok\n"), "\n")
				expectBody("")
				expectBody("?verbose&exclude=&exclude=unknown", allLines...)
				expectOnlyMethod(ctx, newHTTPPort(c, m), http.MethodGet, path)
				expectHTTPResponse(ctx, m, path+"/unknown", http.StatusNotFound)
				query, remainingLines := "?verbose", allLines
				for _, check := range requiredChecks {
					line := "[+]" + check + " ok"
					Expect(allLines).To(ContainElement(line), "the lines of %s?verbose", path)
					expectBody("/" + check)
					expectBody("/"+check+"?verbose", line)
					query += "&exclude=" + check
					remainingLines = slices.DeleteFunc(slices.Clone(remainingLines), func(other string) bool { return other == line })
					expectBody(query, remainingLines...)
				}
			}
		})

		It("give the reason for ill health, and report no cluster version before the first quorum", ID("bootstrap.handlers.without-quorum"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Members: 2})
			Expect(c.Member(0).Launch(ctx)).To(Succeed())
			var versions framework.Versions
			Expect(json.Unmarshal([]byte(newPeerPort(c, c.Member(0)).sendRequest(ctx, http.MethodGet, "/version").Body), &versions)).To(Succeed())
			Expect(versions).To(HaveField("Cluster", "not_decided"), "/version of a member that has never had a quorum")

			Expect(c.StartAll(ctx)).To(Succeed())
			m := killFollowerOfTwo(ctx, c)
			for _, query := range []string{"", "?serializable=false", "?exclude=NOSPACE"} {
				Expect(Must(m.Get(ctx, "/health"+query)).Body).To(MatchJSON(`{"health": "false", "reason": "RAFT NO LEADER"}`), "/health%s without a leader", query)
			}

			By("listing the members without a quorum")
			api := pb.NewClusterClient(m.Conn())
			listCtx, cancelList := context.WithTimeout(ctx, c.Config().Patience())
			defer cancelList()
			Expect(api.MemberList(listCtx, &pb.MemberListRequest{})).To(HaveField("Members", HaveLen(2)), "a serializable member list")
			if m.Version().Has(fixtures.LinearizableMemberList) {
				shortCtx, cancel := context.WithTimeout(ctx, c.Config().ElectionTimeout())
				defer cancel()
				Expect(GetError(api.MemberList(shortCtx, &pb.MemberListRequest{Linearizable: true}))).To(Satisfy(framework.Unanswered), "a linearizable member list")
			}
		})
	})
}

func (p port) sendRequest(ctx context.Context, method, path string) framework.Response {
	GinkgoHelper()
	return Must(SendHTTPRequest(Must(http.NewRequestWithContext(ctx, method, p.url+path, nil)), p.newValidTLS()))
}

// expectOnlyMethod checks that path rejects the method PUT, and names allowedMethod in its response.
func expectOnlyMethod(ctx context.Context, p port, allowedMethod, path string) {
	GinkgoHelper()
	source := fmt.Sprintf("the response to PUT %s on %s", path, p)
	response := p.sendRequest(ctx, http.MethodPut, path)
	Expect(response.Status).To(Equal(http.StatusMethodNotAllowed), "the status of %s", source)
	expectHeaders(response.Header, headerValues{"Allow": allowedMethod}, source)
}
