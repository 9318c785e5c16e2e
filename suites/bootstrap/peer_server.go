package bootstrap

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// unknownPeerID belongs to no member.
const unknownPeerID = 0xabad1dea

// Members compare the body of a response with status 412 with these texts.
const (
	clusterMismatchBody = "cluster ID mismatch\n"
	versionMismatchBody = "incompatible version\n"
)

func registerPeerServerSpecs() {
	// Members of adjacent minors share this protocol during an upgrade, so a release cannot change it.
	Describe("A member's peer port", NeedsMutualTLS, func() {
		It("accepts raft requests only with its cluster id, a compatible version and valid member ids", ID("bootstrap.peer-protocol.requests"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, removed, learner := c.Member(0), Must(c.Prepare()), Must(c.Prepare())
			Expect(c.RegisterLearner(ctx, removed)).To(Succeed())
			removedID := removed.ID()
			Expect(c.Remove(ctx, removed)).To(Succeed())
			Expect(c.RegisterLearner(ctx, learner)).To(Succeed())
			client := newPeerClient(ctx, m)
			heartbeat, stream := encodeStaleHeartbeat(learner.ID(), m.ID()), messageStreamPath+formatID(learner.ID())

			for _, endpoint := range []struct {
				method, path string
				body         []byte
				status       int
			}{
				{http.MethodPost, pipelinePath, heartbeat, http.StatusNoContent},
				// A heartbeat passes the checks of the headers, and is then rejected because it is not a snapshot.
				{http.MethodPost, snapshotPath, addLengthPrefix(heartbeat), http.StatusBadRequest},
				{http.MethodGet, stream, nil, http.StatusOK},
				{http.MethodGet, appendStreamPath + formatID(learner.ID()), nil, http.StatusOK},
			} {
				for _, variant := range []struct {
					headers   headerValues
					rejection string
				}{
					{nil, ""},
					{headerValues{serverVersionHeader: formatMinor(-1)}, ""},
					{headerValues{serverVersionHeader: formatMinor(1)}, ""},
					{headerValues{minVersionHeader: formatMinor(0)}, ""},
					{headerValues{minVersionHeader: ""}, ""},
					{headerValues{serverVersionHeader: formatMinor(1), minVersionHeader: formatMinor(1)}, versionMismatchBody},
					{headerValues{serverVersionHeader: "2.3.8"}, versionMismatchBody},
					{headerValues{serverVersionHeader: ""}, versionMismatchBody},
					{headerValues{clusterIDHeader: formatID(unknownPeerID)}, clusterMismatchBody},
					{headerValues{clusterIDHeader: ""}, clusterMismatchBody},
				} {
					request := fmt.Sprintf("%s %s with the headers %v", endpoint.method, endpoint.path, variant.headers)
					response := client.sendRequest(ctx, endpoint.method, endpoint.path, variant.headers, endpoint.body)
					if variant.rejection == "" {
						Expect(response.Status).To(Equal(endpoint.status), "the status for %s: %s", request, response.Body)
					} else {
						Expect(response).To(And(HaveField("Status", http.StatusPreconditionFailed), HaveField("Body", variant.rejection)), "the response to %s", request)
					}
					expectHeaders(response.Header, headerValues{clusterIDHeader: client.clusterID}, "the response to "+request)
				}
			}
			expectHeaders(client.sendRequest(ctx, http.MethodGet, stream, nil, nil).Header, headerValues{serverVersionHeader: Must(m.Status(ctx)).Version}, "a stream")

			for _, request := range []struct {
				name, method, path string
				headers            headerValues
				body               []byte
				status             int
			}{
				{"a malformed message", http.MethodPost, pipelinePath, nil, []byte{0xff}, http.StatusBadRequest},
				{"an empty snapshot", http.MethodPost, snapshotPath, nil, nil, http.StatusBadRequest},
				{"a snapshot with a truncated message", http.MethodPost, snapshotPath, nil, addLengthPrefix(heartbeat)[:10], http.StatusBadRequest},
				{"a snapshot with a malformed message", http.MethodPost, snapshotPath, nil, addLengthPrefix([]byte{0xff}), http.StatusBadRequest},
				{"a stream of an unknown type", http.MethodGet, "/raft/stream/unknown/" + formatID(learner.ID()), nil, nil, http.StatusNotFound},
				{"a stream for a malformed id", http.MethodGet, messageStreamPath + "not-an-id", nil, nil, http.StatusNotFound},
				{"a stream for an unknown member", http.MethodGet, messageStreamPath + formatID(unknownPeerID), nil, nil, http.StatusNotFound},
				{"a stream for a removed member", http.MethodGet, messageStreamPath + formatID(removedID), nil, nil, http.StatusGone},
				{"a stream from another member", http.MethodGet, stream, headerValues{receiverHeader: formatID(unknownPeerID)}, nil, http.StatusPreconditionFailed},
			} {
				response := client.sendRequest(ctx, request.method, request.path, request.headers, request.body)
				Expect(response.Status).To(Equal(request.status), "the status for %s: %s", request.name, response.Body)
			}
			for _, request := range []struct {
				name, path string
				body       []byte
			}{
				{"a message from a removed member", pipelinePath, encodeStaleHeartbeat(removedID, m.ID())},
				{"a message for another member", pipelinePath, encodeStaleHeartbeat(learner.ID(), unknownPeerID)},
				{"a snapshot from a removed member", snapshotPath, encodeEmptySnapshot(removedID, m.ID())},
			} {
				// etcd creates an error with status 403, but its handlers do not recognize that type and send 500.
				Expect(client.sendRequest(ctx, http.MethodPost, request.path, nil, request.body).Status).
					To(BeElementOf(http.StatusForbidden, http.StatusInternalServerError), "the status for %s", request.name)
			}
			writeRandomValues(ctx, c, m, "key")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})

		It("sends messages and keep-alives on a stream, until the stream is replaced or its peer is removed", ID("bootstrap.peer-protocol.streams"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, learner := c.Member(0), Must(c.Prepare())
			Expect(c.RegisterLearner(ctx, learner)).To(Succeed())
			// After this write the leader has sent its only append to the learner, and waits for a response.
			writeRandomValues(ctx, c, m, "key")
			client := newPeerClient(ctx, m)
			streamCtx, cancel := context.WithTimeout(ctx, 3*c.Config().Patience())
			defer cancel()
			appendStream, messageStream := client.openStream(streamCtx, appendStreamPath, learner.ID()), client.openStream(streamCtx, messageStreamPath, learner.ID())

			// A keep-alive is a heartbeat without member ids. A peer closes a stream that is silent for 5 s.
			for heartbeatCount, keepAliveCount := 0, 0; heartbeatCount < 2 || keepAliveCount < 2; {
				message, err := readFramedMessage(messageStream)
				Expect(err).To(Succeed(), "reading the message stream after %d heartbeats and %d keep-alives", heartbeatCount, keepAliveCount)
				Expect(message.GetType()).To(Equal(raftpb.MsgHeartbeat), "the type of a message for a learner that has never responded")
				if message.GetFrom() == 0 && message.GetTo() == 0 {
					keepAliveCount++
				} else {
					Expect([]uint64{message.GetFrom(), message.GetTo()}).To(Equal([]uint64{m.ID(), learner.ID()}), "the sender and the receiver of a heartbeat")
					heartbeatCount++
				}
			}
			Expect(io.ReadAll(io.LimitReader(appendStream, 2))).To(Equal([]byte{0, 0}), "the first two keep-alives on an idle append stream")

			By("replacing the message stream")
			replacement := client.openStream(streamCtx, messageStreamPath, learner.ID())
			Expect(GetError(io.Copy(io.Discard, messageStream))).To(Succeed(), "reading a replaced stream to its end")
			Expect(GetError(readFramedMessage(replacement))).To(Succeed(), "reading the new stream")

			By("removing the learner")
			Expect(c.Remove(ctx, learner)).To(Succeed())
			Expect(GetError(io.Copy(io.Discard, io.MultiReader(replacement, appendStream)))).To(Succeed(), "reading the streams of a removed member to their end")
		})

		It("responds to a sender that is not in its member list, at the URLs in the request", ID("bootstrap.peer-protocol.unlisted-sender"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m, sender := c.Member(0), startMockPeer(Must(c.Prepare()))
			client := newPeerClient(ctx, m)
			var senderID uint64
			// A member that lags behind the addition of its leader can catch up only in this way.
			for index, path := range []string{pipelinePath, snapshotPath, messageStreamPath} {
				By("announcing the sender's URL in a request for " + path)
				senderID = unknownPeerID + uint64(index)
				sender.reset(nil)
				heartbeat := encodeStaleHeartbeat(senderID, m.ID())
				method, body := http.MethodPost, heartbeat
				if strings.HasSuffix(path, "/") {
					method, path, body = http.MethodGet, path+formatID(senderID), nil
				} else if path == snapshotPath {
					body = addLengthPrefix(heartbeat)
				}
				client.sendRequest(ctx, method, path, headerValues{senderHeader: formatID(senderID), peerURLsHeader: sender.member.PeerURL()}, body)
				if path != pipelinePath {
					client.sendRequest(ctx, http.MethodPost, pipelinePath, nil, heartbeat)
				}
				response := &raftpb.Message{}
				Expect(proto.Unmarshal(sender.awaitRequests(ctx, c, pipelinePath, 1)[0].body, response)).To(Succeed())
				Expect([]uint64{response.GetFrom(), response.GetTo(), response.GetTerm()}).To(Equal([]uint64{m.ID(), senderID, Must(m.Status(ctx)).RaftTerm}),
					"the sender, the receiver and the term of the response to a stale heartbeat")
			}

			By("filling the send buffer for a sender that does not respond")
			sender.reset(peerRoutes{pipelinePath: withholdResponse})
			for range 200 {
				client.sendRequest(ctx, http.MethodPost, pipelinePath, nil, encodeStaleHeartbeat(senderID, m.ID()))
			}
			writeRandomValues(ctx, c, m, "key")
			StopGracefully(ctx, m)
		})
	})
}

// encodeEmptySnapshot returns the body of a snapshot request with an empty database.
func encodeEmptySnapshot(from, to uint64) []byte {
	GinkgoHelper()
	snapshot := &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(1))}}
	return addLengthPrefix(Must(proto.Marshal(&raftpb.Message{Type: raftpb.MsgSnap.Enum(), From: &from, To: &to, Snapshot: snapshot})))
}
