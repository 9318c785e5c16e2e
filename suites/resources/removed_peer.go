package resources

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// pipelineFunction is run by the goroutines that post a member's raft messages to one peer.
	pipelineFunction = "go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp.(*pipeline).handle"
	// goroutinesPerPipeline is the number of those goroutines for each peer.
	goroutinesPerPipeline = 4
)

// hasOnlyLeakedPipelines reports whether all that remains is the pipelines of at most removedCount peers.
func hasOnlyLeakedPipelines(before, after usage, removedCount int) bool {
	growth := after.goroutines[pipelineFunction] - before.goroutines[pipelineFunction]
	if growth <= 0 || growth%goroutinesPerPipeline != 0 || growth > removedCount*goroutinesPerPipeline {
		return false
	}
	after.goroutines = maps.Clone(after.goroutines)
	after.goroutines[pipelineFunction] -= growth
	return checkReleased(before, after, removedCount) == nil
}

// postLateMessage sends m a heartbeat response from a removed member, as one that was in transit at the removal.
func postLateMessage(ctx context.Context, m, removed *framework.Member) {
	GinkgoHelper()
	message := Must(proto.Marshal(&raftpb.Message{Type: raftpb.MsgHeartbeatResp.Enum(), From: new(removed.ID()), To: new(m.ID())}))
	request := Must(http.NewRequestWithContext(ctx, http.MethodPost, m.DirectPeerURL()+"/raft", bytes.NewReader(message)))
	request.Header.Set("X-Etcd-Cluster-ID", fmt.Sprintf("%x", Must(m.Status(ctx)).Header.ClusterId))
	request.Header.Set("X-Server-From", fmt.Sprintf("%x", removed.ID()))
	request.Header.Set("X-Server-Version", Must(m.Status(ctx)).Version)
	request.Header.Set("X-PeerURLs", removed.DirectPeerURL())
	transport := &http.Transport{TLSClientConfig: Must(removed.PeerFiles.LoadClientTLSConfig()), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	Expect(err).To(Succeed(), "posting a raft message to %s", m)
	defer response.Body.Close()
	Expect(response.StatusCode).To(BeElementOf(http.StatusForbidden, http.StatusInternalServerError), "the status for a message from a removed member")
}
