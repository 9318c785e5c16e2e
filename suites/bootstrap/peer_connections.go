package bootstrap

import (
	"context"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerPeerConnectionSpecs() {
	Describe("A member", NeedsMutualTLS, func() {
		It("identifies itself to a peer, and follows an update of the peer's URLs", ID("bootstrap.peer-protocol.url-update"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, oldPeer, newPeer := c.Member(0), startMockPeer(Must(c.Prepare())), startMockPeer(Must(c.Prepare()))
			Expect(c.RegisterLearner(ctx, oldPeer.member)).To(Succeed())
			peerID, status := oldPeer.member.ID(), Must(m.Status(ctx))
			expectRequests := func(peer *mockPeer) {
				GinkgoHelper()
				for path, specificHeaders := range map[string]headerValues{
					pipelinePath:      {"Content-Type": "application/protobuf"},
					appendStreamPath:  {receiverHeader: formatID(peerID)},
					messageStreamPath: {receiverHeader: formatID(peerID)},
				} {
					header, source := peer.awaitRequests(ctx, c, path, 1)[0].header, "a request for "+path
					expectHeaders(header, specificHeaders, source)
					expectHeaders(header, headerValues{
						clusterIDHeader: formatID(status.Header.ClusterId), senderHeader: formatID(m.ID()), serverVersionHeader: status.Version, peerURLsHeader: m.PeerURL(),
					}, source)
					Expect(binaries.ParseVersion(header.Get(minVersionHeader))).To(HaveField("Minor", BeNumerically("<", m.Version().Minor)), "the header %s of %s", minVersionHeader, source)
				}
				// The peer opens no stream, so its messages arrive as single requests.
				message := &raftpb.Message{}
				Expect(proto.Unmarshal(peer.listRequests(pipelinePath)[0].body, message)).To(Succeed())
				Expect([]uint64{message.GetFrom(), message.GetTo()}).To(Equal([]uint64{m.ID(), peerID}), "the sender and the receiver of a message")
			}
			expectRequests(oldPeer)
			oldPeer.awaitRequests(ctx, c, probingPath, 1)

			By("updating the peer's URL")
			RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.MemberUpdateResponse, error) {
				return pb.NewClusterClient(m.Conn()).MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: peerID, PeerURLs: []string{newPeer.member.PeerURL()}})
			})
			oldPeer.reset(nil)
			expectRequests(newPeer)
			// Requests that were in flight during the update have arrived after one probing interval.
			newPeer.awaitRequests(ctx, c, probingPath, 1)
			oldPeer.reset(nil)
			newPeer.awaitRequests(ctx, c, probingPath, 3)
			for _, path := range []string{pipelinePath, probingPath, appendStreamPath, messageStreamPath} {
				Expect(oldPeer.listRequests(path)).To(BeEmpty(), "the requests for %s at the former URL", path)
			}
		})

		It("tries a peer's next URL after each kind of failed request", ID("bootstrap.peer-protocol.url-failover"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			peers := []*mockPeer{startMockPeer(Must(c.Prepare())), startMockPeer(Must(c.Prepare()))}
			Must(pb.NewClusterClient(c.Member(0).Conn()).MemberAdd(ctx, &pb.MemberAddRequest{IsLearner: true, PeerURLs: []string{peers[0].member.PeerURL(), peers[1].member.PeerURL()}}))
			for _, failure := range []struct {
				name    string
				handler http.HandlerFunc
			}{
				{"a closed connection", abortConnection},
				{"status 404", newFixedHandler(http.StatusNotFound, "")},
				{"status 500", newFixedHandler(http.StatusInternalServerError, "")},
				{"another cluster id", newFixedHandler(http.StatusPreconditionFailed, clusterMismatchBody)},
				{"an incompatible version", newFixedHandler(http.StatusPreconditionFailed, versionMismatchBody)},
				{"another failed precondition", newFixedHandler(http.StatusPreconditionFailed, "unknown")},
				{"a truncated body", func(w http.ResponseWriter, r *http.Request) {
					truncateBody(w, r)
					w.WriteHeader(http.StatusPreconditionFailed)
				}},
				{"a response without a version", func(w http.ResponseWriter, _ *http.Request) { w.Header().Del(serverVersionHeader) }},
			} {
				// All requests to a peer share the selected URL, so only one kind fails at a time.
				for _, path := range []string{pipelinePath, messageStreamPath} {
					By("answering requests for " + path + " with " + failure.name)
					for _, peer := range peers {
						peer.reset(peerRoutes{path: failure.handler})
					}
					for _, peer := range peers {
						peer.awaitRequests(ctx, c, path, 2)
					}
				}
			}
			writeRandomValues(ctx, c, c.Member(0), "key")
		})

		// The checks of membership changes and the choice of a successor depend on this state.
		It("counts a peer as connected or disconnected after each kind of request", ID("bootstrap.peer-protocol.activity"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, peer := c.Member(0), startMockPeer(Must(c.Prepare()))
			peer.reset(peerRoutes{pipelinePath: withholdResponse})
			Expect(c.RegisterLearner(ctx, peer.member)).To(Succeed())
			By("accepting only streams")
			awaitActivePeer(ctx, c, m, peer.member, 1)

			By("failing only messages")
			peer.reset(peerRoutes{pipelinePath: abortConnection})
			awaitActivePeer(ctx, c, m, peer.member, 0)

			By("accepting only messages")
			peer.reset(peerRoutes{appendStreamPath: withholdResponse, messageStreamPath: withholdResponse})
			awaitActivePeer(ctx, c, m, peer.member, 1)

			By("failing only streams")
			peer.reset(peerRoutes{pipelinePath: withholdResponse, appendStreamPath: abortConnection, messageStreamPath: abortConnection})
			awaitActivePeer(ctx, c, m, peer.member, 0)

			By("opening a stream to the member, and accepting no request")
			peer.reset(peerRoutes{pipelinePath: withholdResponse, appendStreamPath: withholdResponse, messageStreamPath: withholdResponse})
			client := newPeerClient(ctx, m)
			Eventually(ctx, func() error {
				// A request that times out marks the peer as disconnected again, so each attempt needs a new stream.
				client.openStream(ctx, appendStreamPath, peer.member.ID())
				return checkMetrics(ctx, m, map[string]float64{"etcd_network_active_peers": 1})
			}).Should(Succeed())
		})

		It("exits with code 0 when a peer reports its removal on either kind of request", ID("bootstrap.peer-protocol.removal-notice"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, peer := c.Member(0), startMockPeer(Must(c.Prepare()))
			Expect(c.RegisterLearner(ctx, peer.member)).To(Succeed())
			for path, status := range map[string]int{pipelinePath: http.StatusForbidden, messageStreamPath: http.StatusGone} {
				By("answering requests for " + path + " with the status " + http.StatusText(status))
				m.AllowExit()
				peer.reset(peerRoutes{path: newFixedHandler(status, "")})
				Expect(m.AwaitExit(ctx)).To(HaveField("Code", 0), "the exit of %s", m)
				peer.reset(nil)
				Expect(m.Start(ctx)).To(Succeed())
			}
		})
	})
}
