package settings

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const loopbackIP = "127.0.0.1"

// service is a set of the APIs that a listener serves.
type service int

const (
	grpcAPI service = 1 << iota
	httpAPI
	metricsAPI
	peerAPI
	allAPIs = grpcAPI | httpAPI | metricsAPI | peerAPI
)

// listener is one URL on which a member listens.
type listener struct {
	server   *server
	services service
	// flag is the setting that lists the URL.
	flag, scheme, address string
	// tlsConfig holds credentials that the listener accepts. It is nil for a plaintext listener.
	tlsConfig *tls.Config
}

// listeningServer is a server with a listener of each kind.
type listeningServer struct {
	*server
	listeners []listener
}

// listListeningServers prepares one listeningServer for each source. The one that reads a file serves HTTP and gRPC on
// separate listeners. The spec needs the label NeedsMutualTLS.
func listListeningServers(ctx context.Context, sources []source, defaultedNames ...string) []listeningServer {
	GinkgoHelper()
	env.SkipInContainers("a container publishes only its standard ports")
	var servers []listeningServer
	for _, src := range sources {
		s := listeningServer{server: newServer(ctx, src, defaultedNames...)}
		// A metrics listener resolves the host names in a client's certificate, so the clients here have none.
		s.baseValues = omitSettings("listen-client-http-urls", "client-cert-allowed-hostname")
		s.addListeners(src == fromFile && env.AcceptsSettings(s.Binary, settings.Values{"listen-client-http-urls": s.ClientURL()}))
		servers = append(servers, s)
	}
	return servers
}

func (s *listeningServer) addListeners(hasSeparateHTTP bool) {
	GinkgoHelper()
	clientTLS, hasUnixSockets := s.newClientTLSConfig(), s.hasUnixSockets()
	urls := map[string][]string{}
	add := func(flag string, services service, schemes ...string) {
		for _, scheme := range schemes {
			l := listener{server: s.server, services: services, flag: flag, scheme: scheme}
			switch {
			case len(s.listeners) == 0:
				l.address = strings.TrimPrefix(s.ClientURL(), "https://")
			case !l.isUnixSocket():
				l.address = s.leaseAddress()
			case hasUnixSockets:
				l.address = s.getPath(fmt.Sprint(len(s.listeners)))
			default:
				continue
			}
			if strings.HasSuffix(scheme, "s") {
				l.tlsConfig = clientTLS
			}
			s.listeners, urls[flag] = append(s.listeners, l), append(urls[flag], l.formatURL())
			s.baseValues[flag] = strings.Join(urls[flag], ",")
		}
	}
	if hasSeparateHTTP {
		add("listen-client-urls", grpcAPI, "https", "http", "unixs")
		add("listen-client-http-urls", httpAPI, "https", "http", "unix")
	} else {
		add("listen-client-urls", grpcAPI|httpAPI, "https", "http", "unixs", "unix")
	}
	add("listen-metrics-urls", metricsAPI, "https", "http")
	s.listeners = append(s.listeners, listener{
		server: s.server, services: peerAPI, flag: "listen-peer-urls", scheme: "https",
		address: strings.TrimPrefix(s.DirectPeerURL(), "https://"), tlsConfig: Must(s.PeerFiles.LoadClientTLSConfig()),
	})
}

func (s *server) hasUnixSockets() bool {
	return runtime.GOOS != "windows" &&
		(s.Version().Has(fixtures.UnixSocketPaths) || env.AcceptsSettings(s.Binary, settings.Values{"listen-client-urls": "unix:///path"}))
}

// leaseAddress reserves a loopback port, and returns its address.
func (s *server) leaseAddress() string {
	GinkgoHelper()
	return fmt.Sprintf("%s:%d", loopbackIP, Must(s.cluster.LeasePort()))
}

func (s *server) newClientTLSConfig() *tls.Config {
	GinkgoHelper()
	config := Must(pki.Files{CA: s.ServerFiles.CA}.LoadClientTLSConfig())
	pki.SetClientCertificate(config, Must(s.cluster.PKI.ClientCA.Issue(pki.Request{CommonName: "client"})).TLS())
	return config
}

// selectListeners returns the listeners that serve any of services.
func (s listeningServer) selectListeners(services service) []listener {
	return slices.DeleteFunc(slices.Clone(s.listeners), func(l listener) bool { return !l.serves(services) })
}

func (l listener) serves(services service) bool { return l.services&services != 0 }

func (l listener) isUnixSocket() bool { return strings.HasPrefix(l.scheme, "unix") }

func (l listener) formatURL() string { return l.scheme + "://" + l.address }

func (l listener) String() string {
	return fmt.Sprintf("the %s listener of --%s on %s", l.scheme, l.flag, l.server)
}

// dial opens a connection without TLS.
func (l listener) dial(ctx context.Context) (net.Conn, error) {
	network := "tcp"
	if l.isUnixSocket() {
		network = "unix"
	}
	return (&net.Dialer{}).DialContext(ctx, network, l.address)
}

// cloneTLSConfig returns a copy of tlsConfig that is valid whatever host a request names.
func (l listener) cloneTLSConfig() *tls.Config {
	config := l.tlsConfig.Clone()
	if config != nil {
		config.ServerName = loopbackIP
	}
	return config
}

// dialGRPC returns a connection that is closed when the spec ends.
func (l listener) dialGRPC() *grpc.ClientConn {
	GinkgoHelper()
	conn := Must(framework.Dial(loopbackIP, l.cloneTLSConfig(), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.dial(ctx) })))
	DeferCleanup(conn.Close)
	return conn
}

// httpRequest describes a request. The default method is GET, or POST if there is a body. The default host is loopbackIP.
type httpRequest struct{ method, path, body, host, origin string }

// sendHTTP makes one request on a connection of its own. The request's host is only a header, and is never resolved.
func (l listener) sendHTTP(ctx context.Context, r httpRequest) (framework.Response, error) {
	if r.method == "" && r.body != "" {
		r.method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, r.method, "http://"+loopbackIP+r.path, strings.NewReader(r.body))
	if err != nil {
		return framework.Response{}, err
	}
	if request.Host = r.host; l.tlsConfig != nil {
		request.URL.Scheme = "https"
	}
	if r.origin != "" {
		request.Header.Set("Origin", r.origin)
	}
	response, err := (&http.Transport{
		TLSClientConfig: l.cloneTLSConfig(), DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return l.dial(ctx) },
	}).RoundTrip(request)
	if err != nil {
		return framework.Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return framework.Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}

// expectStatus sends a request, checks the status of the response, and returns the response.
func (l listener) expectStatus(ctx context.Context, r httpRequest, expected int) framework.Response {
	GinkgoHelper()
	response, err := l.sendHTTP(ctx, r)
	Expect(err).To(Succeed(), "requesting %s from %s", r.path, l)
	Expect(response.Status).To(Equal(expected), "the status of %.200v from %s, with the body %.200q", fmt.Sprintf("%+v", r), l, response.Body)
	return response
}

// selectStatus returns 200 if isServed is set, and otherwise 404.
func selectStatus(isServed bool) int {
	if isServed {
		return http.StatusOK
	}
	return http.StatusNotFound
}
