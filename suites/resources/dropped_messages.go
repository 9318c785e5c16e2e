package resources

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log"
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

// proposalQueueLength is the number of one peer's proposals that a member queues while it has no leader.
const proposalQueueLength = 4096

func registerDroppedMessageSpecs() {
	It("A member without a leader keeps reading a peer's stream, and counts the proposals that it drops", ID("resources.metrics.dropped-proposals"), NeedsMutualTLS, func(ctx SpecContext) {
		const proposalCount = 2 * proposalQueueLength
		env.SkipInContainers("the member must connect to a mock peer on the loopback interface")
		c := env.StartCluster(ctx, framework.Config{Members: 2})
		o, peer := observer{c.Member(0), c}, c.Member(1)
		proposal := Must(proto.Marshal(&raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(peer.ID()), To: new(o.ID()), Entries: []*raftpb.Entry{{}}}))
		from := fmt.Sprintf(" From=%x", peer.ID())
		Expect(peer.Kill()).To(Succeed())
		o.expectValues(ctx, "the loss of the leader", expectations{"etcd_server_has_leader": exactly(0)})
		o.expectDeltas(ctx, "more proposals than it queues", expectations{
			receivedBytes + from: atLeast(float64(proposalCount * len(proposal))), receiveFailures + from: atLeast(1),
		}, func() { serveMessageStream(peer, bytes.Repeat(prependLength(proposal), proposalCount)) })
	})
}

// serveMessageStream listens on the peer port of the stopped member m until the spec ends, and sends messages on each
// stream of raft messages that another member opens.
func serveMessageStream(m *framework.Member, messages []byte) {
	GinkgoHelper()
	config := &tls.Config{Certificates: []tls.Certificate{Must(m.PeerFiles.LoadCertificate())}}
	listener, err := tls.Listen("tcp", strings.TrimPrefix(m.DirectPeerURL(), "https://"), config)
	if err != nil {
		env.AbortAsInconclusive(fmt.Sprintf("starting a mock peer: %v", err))
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/raft/stream/message/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Server-Version", r.Header.Get("X-Server-Version"))
		// After a failed write, the member opens another stream.
		_, _ = w.Write(messages)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	server := &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	env.DeferUntilClustersClosed(server.Close)
}
