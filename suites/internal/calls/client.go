// Package calls lists each kind of call and stream that a client can make, for specs whose guarantee holds for all of
// them.
package calls

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/onsi/ginkgo/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/spec"
)

// streamWindowBytes is HTTP/2's initial flow-control window. The server blocks once a stream has this much unread.
const streamWindowBytes = 64 << 10

// Client has connections of its own to one member. It uses the generated stubs, so nothing is retried.
type Client struct {
	// Member is the member that the client calls.
	Member *framework.Member

	conn        *grpc.ClientConn
	http        *http.Client
	tls         *tls.Config
	kv          pb.KVClient
	leases      pb.LeaseClient
	watches     pb.WatchClient
	maintenance pb.MaintenanceClient
	auth        pb.AuthClient
	locks       v3lockpb.LockClient
	elections   v3electionpb.ElectionClient

	mu           sync.Mutex
	sockets      []*net.TCPConn
	disconnected bool
}

// NewClient creates a client for member m of c. It disconnects when the spec ends.
func NewClient(c *framework.Cluster, m *framework.Member) *Client {
	ginkgo.GinkgoHelper()
	client := &Client{Member: m, tls: spec.Must(c.ClientTLS())}
	conn := spec.Must(m.Dial(grpc.WithStaticStreamWindowSize(streamWindowBytes), grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return client.dialTCP(ctx, "tcp", address)
	})))
	client.conn, client.kv, client.leases, client.watches = conn, pb.NewKVClient(conn), pb.NewLeaseClient(conn), pb.NewWatchClient(conn)
	client.maintenance, client.auth = pb.NewMaintenanceClient(conn), pb.NewAuthClient(conn)
	client.locks, client.elections = v3lockpb.NewLockClient(conn), v3electionpb.NewElectionClient(conn)
	client.http = &http.Client{Transport: &http.Transport{
		TLSClientConfig: client.tls.Clone(), DialContext: client.dialTCP, DisableCompression: true, MaxIdleConnsPerHost: 16,
	}}
	ginkgo.DeferCleanup(client.Disconnect)
	return client
}

func (c *Client) dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.disconnected {
		return nil, errors.Join(net.ErrClosed, conn.Close())
	}
	c.sockets = append(c.sockets, conn.(*net.TCPConn))
	return conn, nil
}

// Disconnect resets the client's TCP connections without ending its calls first, as a crash of the client does. The
// client cannot be used afterwards.
func (c *Client) Disconnect() {
	c.mu.Lock()
	c.disconnected = true
	for _, socket := range c.sockets {
		_ = socket.SetLinger(0) // It fails only if the socket is closed already.
		socket.Close()
	}
	c.mu.Unlock()
	c.conn.Close()
}

// CloseIdleHTTPConnections closes the connections that finished HTTP requests have left open.
func (c *Client) CloseIdleHTTPConnections() { c.http.CloseIdleConnections() }

// openHTTP sends a GET request, or a POST request if body is not empty, and returns the body of the response.
func (c *Client) openHTTP(ctx context.Context, path, body string, expectedStatus int) (io.ReadCloser, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, c.Member.HTTPURL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != expectedStatus {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return nil, fmt.Errorf("%s %s gave status %d, expected %d: %s", method, path, response.StatusCode, expectedStatus, text)
	}
	return response.Body, nil
}

func (c *Client) sendHTTP(ctx context.Context, path, body string, expectedStatus int) error {
	response, err := c.openHTTP(ctx, path, body, expectedStatus)
	if err != nil {
		return err
	}
	defer response.Close()
	return spec.GetError(io.Copy(io.Discard, response))
}

// dialURL opens a TCP connection to the host of rawURL, which closes when ctx ends.
func (c *Client) dialURL(ctx context.Context, rawURL string) (net.Conn, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	conn, err := c.dialTCP(ctx, "tcp", parsed.Host)
	if err == nil {
		context.AfterFunc(ctx, func() { conn.Close() })
	}
	return conn, err
}

var lastID atomic.Int64

// newID returns a number that no other call uses, for a lease or a name. All have the same number of digits.
func newID() int64 { return 1_000_000 + lastID.Add(1) }
