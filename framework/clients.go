package framework

import (
	"context"
	"crypto/tls"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/fasttls"
	"github.com/etcdconform/etcdconform/internal/transcript"
)

// fastReconnect replaces gRPC's default backoff, which starts at 1 s.
var fastReconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 200 * time.Millisecond},
	MinConnectTimeout: 20 * time.Second,
})

// NewClient creates a client that has a short reconnect backoff and, unless config.Logger is set, logs nothing. The
// caller must close it.
func NewClient(config clientv3.Config) (*clientv3.Client, error) {
	if config.Logger == nil {
		config.Logger = zap.NewNop()
	}
	config.DialOptions = append(transcript.AppendDialOptions(fastReconnect), config.DialOptions...)
	return clientv3.New(config)
}

// Dial creates a plain gRPC connection, without clientv3's retries and watch resumption. A nil config disables TLS. The
// caller must close it.
func Dial(endpoint string, config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
	}
	target := strings.TrimPrefix(strings.TrimPrefix(endpoint, "https://"), "http://")
	return grpc.NewClient("passthrough:///"+target, append(transcript.AppendDialOptions(
		grpc.WithTransportCredentials(security), fastReconnect,
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	), options...)...)
}

// ClientFiles returns the certificate files of the harness's client. They are empty if the client port has no TLS.
func (c *Cluster) ClientFiles() pki.Files {
	if c.config.Shape.Client == settings.Plain {
		return pki.Files{}
	}
	return c.config.Issuer.Client()
}

// ClientTLS loads ClientFiles. It returns nil if the client port has no TLS.
func (c *Cluster) ClientTLS() (*tls.Config, error) {
	if c.config.Shape.Client == settings.Plain {
		return nil, nil
	}
	config, err := c.ClientFiles().LoadClientTLSConfig()
	return fasttls.RestrictKeyExchange(config), err
}

// Client returns a client that balances calls over all voters that it can connect to, including paused and isolated
// ones.
func (c *Cluster) Client() *clientv3.Client { return c.client }

// NewClient creates a client that Close closes. config.Endpoints and config.TLS default to those of Client.
func (c *Cluster) NewClient(config clientv3.Config) (_ *clientv3.Client, err error) {
	if err := c.checkUsable(); err != nil {
		return nil, err
	}
	if config.Endpoints == nil {
		config.Endpoints = c.Endpoints()
	}
	if config.TLS == nil {
		if config.TLS, err = c.ClientTLS(); err != nil {
			return nil, err
		}
	}
	config.DialOptions = slices.Concat(c.config.DialOptions, config.DialOptions)
	client, err := NewClient(config)
	if err != nil {
		return nil, err
	}
	c.addCleanup(func() { client.Close() })
	return client, nil
}

// Reconnect replaces Client, and each member's Client and Conn, after ClientFiles have changed. No other goroutine may
// call those methods concurrently.
func (c *Cluster) Reconnect() (err error) {
	for _, m := range c.Members() {
		if err := m.createClients(); err != nil {
			return err
		}
	}
	c.client, err = c.newRootClient(nil)
	return err
}

// newRootClient creates one of the cluster's own clients, which act as root after EnableAuth. config may be nil.
func (c *Cluster) newRootClient(config *tls.Config, endpoints ...string) (*clientv3.Client, error) {
	return c.NewClient(clientv3.Config{Endpoints: endpoints, TLS: config, DialOptions: c.listRootDialOptions()})
}

func (m *Member) createClients() error {
	c := m.cluster
	config, err := c.ClientTLS()
	if err != nil {
		return err
	}
	m.http = newHTTPClient(config)
	c.addCleanup(m.http.CloseIdleConnections)
	connect := func(url string) (*grpc.ClientConn, *clientv3.Client, error) {
		conn, err := c.dial(url, config, c.listRootDialOptions())
		if err != nil {
			return nil, nil, err
		}
		client, err := c.newRootClient(config, url)
		return conn, client, err
	}
	m.conn, m.client, err = connect(m.DirectClientURL())
	m.proxiedConn, m.proxiedClient = m.conn, m.client
	if err == nil && c.config.ClientFaults {
		m.proxiedConn, m.proxiedClient, err = connect(m.ClientURL())
	}
	return err
}

// Client returns a client for this member only. Like any clientv3.Client, it retries and blocks while the member is
// down.
func (m *Member) Client() *clientv3.Client { return m.proxiedClient }

// DirectClient is Client for DirectClientURL. Use it to see what the member has applied during a client fault.
func (m *Member) DirectClient() *clientv3.Client { return m.client }

// Conn returns a plain gRPC connection to this member, for the stubs of etcdserverpb. Calls fail while the member is
// down.
func (m *Member) Conn() *grpc.ClientConn { return m.proxiedConn }

// Dial creates an additional connection like Conn, which Cluster.Close closes.
func (m *Member) Dial(options ...grpc.DialOption) (*grpc.ClientConn, error) {
	if err := m.cluster.checkUsable(); err != nil {
		return nil, err
	}
	config, err := m.cluster.ClientTLS()
	if err != nil {
		return nil, err
	}
	return m.cluster.dial(m.ClientURL(), config, options)
}

func (c *Cluster) dial(url string, config *tls.Config, options []grpc.DialOption) (*grpc.ClientConn, error) {
	conn, err := Dial(url, config, slices.Concat(c.config.DialOptions, options)...)
	if err != nil {
		return nil, err
	}
	c.addCleanup(func() { conn.Close() })
	return conn, nil
}

// HTTP returns an HTTP client with the harness's certificate, for HTTPURL and MetricsURL.
func (m *Member) HTTP() *http.Client { return m.http }

// Response is an HTTP response whose body has been read.
type Response struct {
	// Status is the HTTP status code.
	Status int
	// Header holds the response headers.
	Header http.Header
	// Body is the complete response body.
	Body string
}

// Get sends a GET request for a path, such as "/health", to HTTPURL.
func (m *Member) Get(ctx context.Context, path string) (Response, error) {
	return sendGetRequest(ctx, m.http, m.HTTPURL()+path)
}

func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableCompression: true}}
}

func sendGetRequest(ctx context.Context, client *http.Client, url string) (Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return Response{}, err
	}
	return sendRequest(client, request)
}

const maxResponseBytes = 64 << 20

func sendRequest(client *http.Client, request *http.Request) (Response, error) {
	response, err := client.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxResponseBytes))
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}
