package proxy

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// The subcommands of etcd that this suite tests.
const (
	grpcProxyCommand = "grpc-proxy"
	gatewayCommand   = "gateway"
)

// proxy is a gRPC proxy or a gateway on a port of its cluster's host.
type proxy struct {
	*framework.Sidecar

	cluster *framework.Cluster
	command string
	// flags always name every address that the process dials or listens on, so that no default address is used.
	flags        settings.Values
	address, url string
	// variables are added to the process's environment, each as NAME=value.
	variables []string
	// tls is the configuration of the proxy's clients. It is nil without TLS.
	tls *tls.Config
}

// newCluster prepares a cluster, and starts no member.
func newCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	GinkgoHelper()
	env.SkipInContainers("a proxy runs only as a local process")
	return env.NewCluster(ctx, WithMinimumLimits(config))
}

func startCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	GinkgoHelper()
	c := newCluster(ctx, config)
	Expect(c.StartAll(ctx)).To(Succeed())
	return c
}

// withClientSecurity returns the configuration of one member whose client port has this security.
func withClientSecurity(security settings.Security) framework.Config {
	return framework.Config{Shape: settings.Shape{Client: security}}
}

func leaseAddress(c *framework.Cluster) string {
	GinkgoHelper()
	return net.JoinHostPort(c.Config().Host, strconv.Itoa(Must(c.LeasePort())))
}

// newProxy prepares a process that forwards to the first member. Its clients use the cluster's ClientFiles.
func newProxy(c *framework.Cluster, command string, flags settings.Values) *proxy {
	GinkgoHelper()
	p := &proxy{cluster: c, command: command, address: leaseAddress(c), tls: Must(c.ClientTLS())}
	p.url = "http://" + p.address
	if p.tls != nil {
		p.url = "https://" + p.address
	}
	p.flags = settings.Values{"listen-addr": p.address, "endpoints": c.Member(0).ClientURL()}
	if command == grpcProxyCommand {
		p.flags["advertise-client-url"] = p.address
		if p.tls != nil {
			// The proxy refuses a client certificate with a common name, which would make every caller that user.
			client := issueCertificate(c, c.PKI.ClientCA, c.PKI.ClientRequest(""))
			server := issueCertificate(c, c.PKI.ClientCA, c.PKI.ServerRequest(command, []string{c.Config().Host}))
			maps.Copy(p.flags, settings.Values{
				"cacert": client.CA, "cert": client.Cert, "key": client.Key,
				"trusted-ca-file": server.CA, "cert-file": server.Cert, "key-file": server.Key,
			})
		}
	}
	maps.Copy(p.flags, flags)
	return p
}

// issueCertificate writes a new certificate into the cluster's directory. The files' CA is that of the client port.
func issueCertificate(c *framework.Cluster, authority *pki.Authority, request pki.Request) pki.Files {
	GinkgoHelper()
	pair := Must(authority.Issue(request))
	path := filepath.Join(c.Dir(), pair.Certificate.SerialNumber.Text(16))
	files := pki.Files{CA: c.PKI.Client().CA, Cert: path + ".crt", Key: path + ".key"}
	Expect(pair.Write(files)).To(Succeed())
	return files
}

func startGRPCProxy(ctx context.Context, c *framework.Cluster, flags settings.Values) *proxy {
	GinkgoHelper()
	return newProxy(c, grpcProxyCommand, flags).startProcess(ctx)
}

func startGateway(ctx context.Context, c *framework.Cluster, flags settings.Values) *proxy {
	GinkgoHelper()
	return newProxy(c, gatewayCommand, flags).startProcess(ctx)
}

// startProxiedMember starts one member, and a gRPC proxy in front of it.
func startProxiedMember(ctx context.Context, flags settings.Values) (*proxy, *framework.Member) {
	GinkgoHelper()
	c := startCluster(ctx, framework.Config{})
	return startGRPCProxy(ctx, c, flags), c.Member(0)
}

func (p *proxy) buildInvocation() framework.Invocation {
	return framework.Invocation{Args: append([]string{p.command, "start"}, p.flags.Flags()...), Env: p.variables}
}

// startProcess starts the process, waits until it listens, and returns p.
func (p *proxy) startProcess(ctx context.Context) *proxy {
	GinkgoHelper()
	p.Sidecar = Must(p.cluster.SpawnSidecar(ctx, p.command, env.BinaryUnderTest(), p.buildInvocation()))
	p.awaitListener(ctx, p.address)
	return p
}

func (p *proxy) awaitListener(ctx context.Context, address string) {
	GinkgoHelper()
	Expect(p.cluster.Await(ctx, "the "+p.command+" to listen", func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})).To(Succeed())
}

// requireFlag is env.RequireFeature for a flag of the gRPC proxy.
func requireFlag(ctx context.Context, c *framework.Cluster, name string, feature fixtures.Feature) {
	GinkgoHelper()
	usage := Must(c.RunTool(ctx, env.BinaryUnderTest(), framework.Invocation{Args: []string{grpcProxyCommand, "start", "--help"}}))
	env.RequireFeature(regexp.MustCompile("--"+name+`[ \[]`).MatchString(usage), feature)
}

// newClient returns a client of the proxy, which closes with the cluster.
func (p *proxy) newClient() *clientv3.Client {
	GinkgoHelper()
	return Must(p.cluster.NewClient(clientv3.Config{Endpoints: []string{p.url}}))
}

// dialConn returns a plain gRPC connection to the proxy, which closes with the spec.
func (p *proxy) dialConn(options ...grpc.DialOption) *grpc.ClientConn {
	GinkgoHelper()
	conn := Must(framework.Dial(p.url, p.tls, options...))
	DeferCleanup(func() { conn.Close() })
	return conn
}

func fetchURL(ctx context.Context, url string, config *tls.Config) (framework.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return framework.Response{}, err
	}
	return SendHTTPRequest(request, config)
}

// withTimeout returns a context that ends after the cluster's Patience, or with the spec.
func (p *proxy) withTimeout(ctx context.Context) context.Context {
	ctx, cancel := context.WithTimeout(ctx, p.cluster.Config().Patience())
	DeferCleanup(cancel)
	return ctx
}

// readMetrics returns the proxy's own metrics.
func (p *proxy) readMetrics(ctx context.Context) (framework.Metrics, error) {
	response, err := fetchURL(ctx, p.url+"/proxy/metrics", p.tls)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(strings.NewReader(response.Body))
}

// expectMetrics waits until the proxy's own metrics, named without "etcd_grpc_proxy_", have these values. It does
// nothing on a version that does not publish them.
func (p *proxy) expectMetrics(ctx context.Context, expected map[string]float64) {
	GinkgoHelper()
	if !env.BinaryUnderTest().Version.Has(fixtures.ProxyOwnMetrics) {
		return
	}
	Eventually(ctx, func() (map[string]float64, error) {
		metrics, err := p.readMetrics(ctx)
		actual := map[string]float64{}
		for name := range expected {
			actual[name] = metrics.Sum("etcd_grpc_proxy_" + name)
		}
		return actual, err
	}).Should(Equal(expected), "the proxy's metrics")
}

// putKey returns the revision of the write.
func putKey(ctx context.Context, kv clientv3.KV, key, value string, options ...clientv3.OpOption) int64 {
	GinkgoHelper()
	return Must(kv.Put(ctx, key, value, options...)).Header.Revision
}

// readPairs returns the selected keys as "key=value", joined by spaces.
func readPairs(ctx context.Context, kv clientv3.KV, key string, options ...clientv3.OpOption) string {
	GinkgoHelper()
	return formatPairs(Must(kv.Get(ctx, key, options...)))
}

func formatPairs(response *clientv3.GetResponse) string {
	var pairs []string
	for _, kv := range response.Kvs {
		pairs = append(pairs, string(kv.Key)+"="+string(kv.Value))
	}
	return strings.Join(pairs, " ")
}
