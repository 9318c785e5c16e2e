package framework

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/internal/fasttls"
	"github.com/etcdconform/etcdconform/internal/sleep"
)

// peerMembership is the membership that one member has applied. The peer port serves it without a quorum or
// authentication.
type peerMembership struct {
	clusterID string
	members   []peerInfo
}

type peerInfo struct {
	ID        uint64   `json:"id"`
	PeerURLs  []string `json:"peerURLs"`
	IsLearner bool     `json:"isLearner"`
}

func (v peerMembership) findMember(m *Member) (id uint64, listedRole role) {
	for _, peer := range v.members {
		switch {
		case !slices.Contains(peer.PeerURLs, m.PeerURL()):
		case peer.IsLearner:
			return peer.ID, learner
		default:
			return peer.ID, voter
		}
	}
	return 0, nonMember
}

const clusterIDHeader = "X-Etcd-Cluster-ID"

func (m *Member) fetchPeerMembership(ctx context.Context) (peerMembership, error) {
	response, err := sendGetRequest(ctx, m.peerHTTP, m.DirectPeerURL()+"/members")
	if err != nil {
		return peerMembership{}, err
	}
	view := peerMembership{clusterID: response.Header.Get(clusterIDHeader)}
	if err := json.Unmarshal([]byte(response.Body), &view.members); err != nil {
		return peerMembership{}, fmt.Errorf("the member list on the peer port of %s (status %d): %w", m, response.Status, err)
	}
	if id, listedRole := view.findMember(m); listedRole != nonMember && m.ID() == 0 {
		m.setID(id)
	}
	return view, nil
}

// createPeerClient creates a client that authenticates with the member's own peer certificate. It keeps a connection
// only between the calls of one operation, so that the member's connections remain those of its real peers.
func (m *Member) createPeerClient() error {
	m.peerHTTP = &http.Client{Transport: &http.Transport{DialTLSContext: m.dialPeerPort, IdleConnTimeout: 200 * time.Millisecond, DisableCompression: true}}
	m.cluster.addCleanup(m.peerHTTP.CloseIdleConnections)
	return nil
}

// dialPeerPort reloads the certificate files, because they may have been rotated.
func (m *Member) dialPeerPort(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := m.getStartedPeerFiles().LoadClientTLSConfig()
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{Config: fasttls.RestrictKeyExchange(config)}).DialContext(ctx, network, address)
}

// triggerFirstElection sends the member a MsgTimeoutNow, which makes it campaign immediately. The message has term 1,
// so raft ignores it once any election has begun, and repeating it is safe. Errors are ignored, because the election
// timeout then triggers the election.
func (m *Member) triggerFirstElection(ctx context.Context) {
	view, err := m.fetchPeerMembership(ctx)
	if err != nil {
		return
	}
	id, _ := view.findMember(m)
	message, err := proto.Marshal(&raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), To: &id, From: &id, Term: new(uint64(1))})
	if err != nil {
		return
	}
	// Raft also ignores the message until the member has applied its bootstrap entries, so it is repeated.
	for interval := 2 * time.Millisecond; ; interval *= 2 {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.DirectPeerURL()+"/raft", bytes.NewReader(message))
		if err != nil {
			return
		}
		request.Header.Set(clusterIDHeader, view.clusterID)
		request.Header.Set("X-Server-Version", m.Version().MajorMinor()+".0")
		request.Header.Set("X-Min-Cluster-Version", "3.0.0")
		if _, err := sendRequest(m.peerHTTP, request); err != nil || sleep.For(ctx, interval) != nil {
			return
		}
	}
}
