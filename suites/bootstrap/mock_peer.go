package bootstrap

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Path prefixes of the requests that members send to each other.
const (
	pipelinePath      = "/raft"
	probingPath       = "/raft/probing"
	snapshotPath      = "/raft/snapshot"
	appendStreamPath  = "/raft/stream/msgapp/"
	messageStreamPath = "/raft/stream/message/"
)

// peerRequest is a request that a mockPeer has received.
type peerRequest struct {
	header http.Header
	body   []byte
}

// peerRoutes overrides the handlers of a mockPeer. A key is a path, or for a stream the path without the member id.
type peerRoutes map[string]http.HandlerFunc

// mockPeer serves the peer port of a member that does not run, and records the requests. By default it accepts
// messages, probes and streams, and sends nothing on a stream.
type mockPeer struct {
	member *framework.Member

	mu           sync.Mutex
	routes       peerRoutes
	requests     map[string][]peerRequest
	routesChange chan struct{}
}

// startMockPeer listens on the peer port of m until the spec ends. It needs TLS between peers.
func startMockPeer(m *framework.Member) *mockPeer {
	GinkgoHelper()
	env.SkipInContainers("the members must connect to a mock peer on the loopback interface")
	p := &mockPeer{member: m}
	p.reset(nil)
	config := &tls.Config{Certificates: []tls.Certificate{Must(m.PeerFiles.LoadCertificate())}}
	listener, err := tls.Listen("tcp", strings.TrimPrefix(m.DirectPeerURL(), "https://"), config)
	if err != nil {
		env.AbortAsInconclusive(fmt.Sprintf("starting a mock peer: %v", err))
	}
	server := &http.Server{Handler: p, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	env.DeferUntilClustersClosed(server.Close)
	return p
}

// reset replaces the routes, discards the recorded requests, and ends the responses that are in progress.
func (p *mockPeer) reset(routes peerRoutes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.routesChange != nil {
		close(p.routesChange)
	}
	p.routes, p.requests, p.routesChange = routes, map[string][]peerRequest{}, make(chan struct{})
}

func (p *mockPeer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	path := r.URL.Path
	isStream := strings.HasPrefix(path, appendStreamPath) || strings.HasPrefix(path, messageStreamPath)
	if isStream {
		path = path[:strings.LastIndex(path, "/")+1]
	}
	p.mu.Lock()
	p.requests[path] = append(p.requests[path], peerRequest{r.Header.Clone(), body})
	handler, routesChange := p.routes[path], p.routesChange
	p.mu.Unlock()

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		select {
		case <-routesChange:
			cancel()
		case <-ctx.Done():
		}
	}()
	w.Header().Set(serverVersionHeader, formatMinor(0))
	switch {
	case handler != nil:
		handler(w, r.WithContext(ctx))
	case isStream:
		_ = http.NewResponseController(w).Flush()
		<-ctx.Done()
	case path == pipelinePath:
		w.WriteHeader(http.StatusNoContent)
	case path == probingPath:
		_, _ = io.WriteString(w, `{"OK":true}`)
	default:
		http.NotFound(w, r)
	}
}

// listRequests returns the requests for a key of peerRoutes since the last reset.
func (p *mockPeer) listRequests(path string) []peerRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests[path])
}

// awaitRequests waits until listRequests returns at least minCount requests, and returns them.
func (p *mockPeer) awaitRequests(ctx context.Context, c *framework.Cluster, path string, minCount int) (requests []peerRequest) {
	GinkgoHelper()
	Expect(c.Await(ctx, fmt.Sprintf("%d requests for %s at the peer URL of %s", minCount, path, p.member.Name), func(context.Context) error {
		if requests = p.listRequests(path); len(requests) < minCount {
			return fmt.Errorf("it has received %d", len(requests))
		}
		return nil
	})).To(Succeed())
	return requests
}

func newFixedHandler(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// abortConnection is a handler that closes the connection without a response.
func abortConnection(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// withholdResponse is a handler that blocks until the next reset.
func withholdResponse(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// truncateBody is a handler that sends a shorter body than its header declares.
func truncateBody(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "1") }

// formatMinor returns the first version of the minor at this offset from the subject's, such as "3.6.0".
func formatMinor(offset int) string {
	version := env.BinaryUnderTest().Version
	return fmt.Sprintf("%d.%d.0", version.Major, version.Minor+offset)
}
