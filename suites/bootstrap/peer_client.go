package bootstrap

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Headers of the peer protocol.
const (
	clusterIDHeader     = "X-Etcd-Cluster-ID"
	minVersionHeader    = "X-Min-Cluster-Version"
	peerURLsHeader      = "X-PeerURLs"
	receiverHeader      = "X-Raft-To"
	senderHeader        = "X-Server-From"
	serverVersionHeader = "X-Server-Version"
)

// headerValues holds HTTP headers by name.
type headerValues map[string]string

// peerClient sends requests to the peer port of a member, with the headers of a compatible peer.
type peerClient struct {
	member    *framework.Member
	clusterID string
	transport *http.Transport
}

func newPeerClient(ctx context.Context, m *framework.Member) peerClient {
	GinkgoHelper()
	transport := &http.Transport{TLSClientConfig: Must(m.PeerFiles.LoadClientTLSConfig())}
	DeferCleanup(transport.CloseIdleConnections)
	return peerClient{m, formatID(Must(m.Status(ctx)).Header.ClusterId), transport}
}

func (p peerClient) newRequest(ctx context.Context, method, path string, overrides headerValues, body []byte) *http.Request {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(ctx, method, p.member.DirectPeerURL()+path, bytes.NewReader(body)))
	headers := headerValues{
		clusterIDHeader: p.clusterID, serverVersionHeader: formatMinor(0), minVersionHeader: "3.0.0", receiverHeader: formatID(p.member.ID()),
	}
	maps.Copy(headers, overrides)
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	return request
}

// sendRequest returns the response. It does not read the body of an accepted stream, which never ends.
func (p peerClient) sendRequest(ctx context.Context, method, path string, overrides headerValues, body []byte) framework.Response {
	GinkgoHelper()
	response, err := p.transport.RoundTrip(p.newRequest(ctx, method, path, overrides, body))
	Expect(err).To(Succeed(), "%s %s on the peer port of %s", method, path, p.member)
	defer response.Body.Close()
	result := framework.Response{Status: response.StatusCode, Header: response.Header}
	if response.ContentLength >= 0 {
		result.Body = string(Must(io.ReadAll(response.Body)))
	}
	return result
}

// openStream opens a stream on which the member sends its messages for peerID. It closes when the spec ends.
func (p peerClient) openStream(ctx context.Context, path string, peerID uint64) io.Reader {
	GinkgoHelper()
	response, err := p.transport.RoundTrip(p.newRequest(ctx, http.MethodGet, path+formatID(peerID), nil, nil)) //nolint:bodyclose // DeferCleanup closes it.
	Expect(err).To(Succeed(), "opening %s on %s", path, p.member)
	DeferCleanup(func() { _ = response.Body.Close() })
	Expect(response.StatusCode).To(Equal(http.StatusOK), "the status of %s on %s", path, p.member)
	return response.Body
}

func formatID(id uint64) string { return fmt.Sprintf("%x", id) }

// encodeStaleHeartbeat returns a heartbeat of term 1. A member that has had an election changes no state for it, and
// responds with its own term.
func encodeStaleHeartbeat(from, to uint64) []byte {
	GinkgoHelper()
	return Must(proto.Marshal(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: &from, To: &to, Term: new(uint64(1))}))
}

// addLengthPrefix frames a message as on a message stream and in a snapshot request.
func addLengthPrefix(message []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(len(message))), message...)
}

// readFramedMessage reads one message in the format of addLengthPrefix.
func readFramedMessage(stream io.Reader) (*raftpb.Message, error) {
	var length int64
	if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(stream, length))
	if err != nil {
		return nil, err
	}
	message := &raftpb.Message{}
	return message, proto.Unmarshal(data, message)
}

// expectHeaders checks that header has each expected value. source names the request or the response.
func expectHeaders(header http.Header, expected headerValues, source string) {
	GinkgoHelper()
	for name, value := range expected {
		Expect(header.Get(name)).To(Equal(value), "the header %s of %s", name, source)
	}
}
