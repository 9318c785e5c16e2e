package resources

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing/iotest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	. "github.com/etcdconform/etcdconform/runner/spec"
)

const receiveFailures = "etcd_network_peer_received_failures_total"

func registerMessageMetricSpecs() {
	It("A member's metrics count the raft messages that are malformed or truncated", ID("resources.metrics.invalid-messages"), NeedsMutualTLS, func(ctx SpecContext) {
		o := startObserver(ctx, newStableConfig(nil))
		const messagePath, snapshotPath, senderID, from = "/raft", "/raft/snapshot", 0xabc, " From=abc"
		clusterID, identity := Must(o.Status(ctx)).Header.ClusterId, Must(o.PeerFiles.LoadClientTLSConfig())
		sendRequest := func(ctx context.Context, method, path string, clusterID uint64, body io.Reader) (status int, err error) {
			request, err := http.NewRequestWithContext(ctx, method, o.DirectPeerURL()+path, body)
			if err != nil {
				return 0, err
			}
			request.Header.Set("X-Etcd-Cluster-ID", fmt.Sprintf("%x", clusterID))
			request.Header.Set("X-Server-Version", o.Version().MajorMinor()+".0")
			request.Header.Set("X-Min-Cluster-Version", "3.0.0")
			response, err := SendHTTPRequest(request, identity)
			return response.Status, err
		}
		// Raft ignores a response from a sender that is not a member.
		response := Must(proto.Marshal(&raftpb.Message{Type: raftpb.MsgHeartbeatResp.Enum(), From: new(uint64(senderID)), To: new(o.ID())}))
		malformed := []byte{0xff}

		for _, test := range []struct {
			event, method, path string
			clusterID           uint64
			body                []byte
			status              int
			expected            expectations
		}{
			{"a malformed message", http.MethodPost, messagePath, clusterID, malformed, http.StatusBadRequest, expectations{receiveFailures: exactly(1)}},
			{"a valid message", http.MethodPost, messagePath, clusterID, response, http.StatusNoContent,
				expectations{receivedBytes + from: exactly(float64(len(response))), receiveFailures: exactly(0)}},
			{"a snapshot with the wrong method", http.MethodGet, snapshotPath, clusterID, nil, http.StatusMethodNotAllowed, expectations{snapshotReceiveFailures: exactly(1)}},
			{"a snapshot from another cluster", http.MethodPost, snapshotPath, clusterID + 1, nil, http.StatusPreconditionFailed, expectations{snapshotReceiveFailures: exactly(1)}},
			{"a malformed snapshot", http.MethodPost, snapshotPath, clusterID, prependLength(malformed), http.StatusBadRequest,
				expectations{snapshotReceiveFailures: exactly(1), receiveFailures: exactly(1)}},
			{"another message in place of a snapshot", http.MethodPost, snapshotPath, clusterID, prependLength(response), http.StatusBadRequest,
				expectations{snapshotReceiveFailures + from: exactly(1), receivedBytes + from: atLeast(float64(len(response)))}},
		} {
			o.expectDeltas(ctx, test.event, test.expected, func() {
				Expect(sendRequest(ctx, test.method, test.path, test.clusterID, bytes.NewReader(test.body))).To(Equal(test.status), "the HTTP status for %s", test.event)
			})
		}

		// padding exceeds the client's write buffer, so that the member receives the start of a request that is not complete.
		padding := strings.Repeat("x", 32<<10)
		o.expectDeltas(ctx, "a truncated message", expectations{receiveFailures: exactly(1)}, func() {
			body := io.MultiReader(strings.NewReader(padding), iotest.ErrReader(io.ErrUnexpectedEOF))
			Expect(GetError(sendRequest(ctx, http.MethodPost, messagePath, clusterID, body))).To(HaveOccurred())
		})

		header := Must(proto.Marshal(&raftpb.Message{
			Type: raftpb.MsgSnap.Enum(), From: new(uint64(senderID)), To: new(o.ID()), Snapshot: &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(1))}},
		}))
		o.expectDeltas(ctx, "a truncated snapshot", expectations{snapshotReceiveFailures + from: exactly(1), snapshotReceiveGauge: exactly(0), snapshotReceipts + from: exactly(0)}, func() {
			remainder, writer := io.Pipe()
			defer writer.CloseWithError(errors.New("the snapshot is truncated"))
			body := io.MultiReader(bytes.NewReader(prependLength(header)), strings.NewReader(padding), remainder)
			startCall(func() error { return GetError(sendRequest(ctx, http.MethodPost, snapshotPath, clusterID, body)) })
			o.expectValues(ctx, "a snapshot in transit", expectations{snapshotReceiveGauge + from: exactly(1)})
		})
	})
}

// prependLength encodes message as the start of a snapshot request.
func prependLength(message []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(len(message))), message...)
}
