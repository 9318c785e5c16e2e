package bootstrap

import (
	"encoding/json"
	"fmt"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerHandlerSpecs() {
	Describe("A member's HTTP handlers", func() {
		It("give its members and versions, and refuse a wrong method or path", ID("bootstrap.handlers.methods"), NeedsMutualTLS, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			client, peer := newHTTPPort(c, m), newPeerPort(c, m)
			Expect(c.AwaitClusterVersion(ctx, m.Version().MajorMinor())).To(Succeed())
			var versions framework.Versions
			Expect(json.Unmarshal([]byte(peer.sendRequest(ctx, http.MethodGet, "/version").Body), &versions)).To(Succeed())
			Expect(versions).To(And(HaveField("Server", Must(m.Status(ctx)).Version), HaveField("Cluster", m.Version().MajorMinor()+".0")), "/version on %s", peer)
			members := peer.sendRequest(ctx, http.MethodGet, "/members")
			Expect(members.Body).To(MatchJSON(fmt.Sprintf(`[{"id": %d, "name": %q, "peerURLs": [%q], "clientURLs": [%q]}]`, m.ID(), m.Name, m.PeerURL(), m.ClientURL())))
			Expect(members.Header.Get("X-Etcd-Cluster-ID")).To(Equal(fmt.Sprintf("%x", Must(m.Status(ctx)).Header.ClusterId)), "the cluster id on %s", peer)
			var variables map[string]json.RawMessage
			Expect(json.Unmarshal([]byte(client.sendRequest(ctx, http.MethodGet, "/debug/vars").Body), &variables)).To(Succeed(), "/debug/vars")
			Expect(variables).To(HaveKeyWithValue("raft.status", ContainSubstring("StateLeader")), "/debug/vars")

			for _, request := range []struct {
				port         port
				method, path string
				status       int
			}{
				{client, http.MethodPost, "/health", http.StatusMethodNotAllowed},
				{client, http.MethodPost, "/version", http.StatusMethodNotAllowed},
				{client, http.MethodPost, "/debug/vars", http.StatusMethodNotAllowed},
				{client, http.MethodGet, "/members", http.StatusNotFound},
				{client, http.MethodGet, "/raft/probing", http.StatusNotFound},
				{peer, http.MethodGet, "/raft/probing", http.StatusOK},
				{peer, http.MethodGet, "/health", http.StatusNotFound},
				{peer, http.MethodPost, "/members", http.StatusMethodNotAllowed},
				{peer, http.MethodGet, "/members/promote/1", http.StatusMethodNotAllowed},
				{peer, http.MethodPost, "/members/promote/1", http.StatusNotFound},
				{peer, http.MethodPost, "/members/promote/not-a-number", http.StatusNotFound},
				{peer, http.MethodPost, fmt.Sprint("/members/promote/", m.ID()), http.StatusPreconditionFailed},
				{peer, http.MethodGet, "/leases", http.StatusMethodNotAllowed},
				{peer, http.MethodGet, "/raft", http.StatusMethodNotAllowed},
				{peer, http.MethodGet, "/raft/snapshot", http.StatusMethodNotAllowed},
				{peer, http.MethodPost, "/raft/stream/message/1", http.StatusMethodNotAllowed},
				// These lack the header with the cluster id.
				{peer, http.MethodPost, "/raft", http.StatusPreconditionFailed},
				{peer, http.MethodPost, "/raft/snapshot", http.StatusPreconditionFailed},
				{peer, http.MethodGet, "/raft/stream/message/1", http.StatusPreconditionFailed},
			} {
				if response := request.port.sendRequest(ctx, request.method, request.path); response.Status != request.status {
					env.RecordFinding(fmt.Errorf("%s %s on %s gave status %d, expected %d: %s", request.method, request.path, request.port, response.Status, request.status, response.Body))
				}
			}
		})
	})
}
