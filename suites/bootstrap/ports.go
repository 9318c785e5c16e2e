package bootstrap

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Patterns for the cause of a rejected connection. Each matches etcd's log line and, if it has one, the TLS alert.
const (
	noCertificate    = `didn't provide a certificate|certificate required|handshake failure`
	unknownAuthority = `signed by unknown authority|unknown certificate authority`
	outsideValidity  = `has expired or is not yet valid|expired certificate`
	wrongUsage       = `incompatible key usage`
	wrongAddress     = `certificate is valid for 127\.255\.255\.254`
	nameNotAllowed   = `client certificate authentication failed`
	revoked          = `certificate serial \w+ revoked`
	wrongVersion     = `unsupported versions|protocol version not supported`
	noCommonCipher   = `no cipher suite supported|handshake failure`
)

// port is a listener of a member, with the credentials that it accepts.
type port struct {
	cluster   *framework.Cluster
	member    *framework.Member
	kind, url string
	// files are the certificate files that the member uses on this port.
	files        pki.Files
	authority    *pki.Authority
	validRequest pki.Request
	call         func(ctx context.Context, config *tls.Config, url string) error
}

func newGRPCPort(c *framework.Cluster, m *framework.Member) port {
	return port{c, m, "gRPC", m.ClientURL(), m.ServerFiles, c.PKI.ClientCA, c.PKI.ClientRequest("caller"), callGRPC}
}

func newHTTPPort(c *framework.Cluster, m *framework.Member) port {
	return port{c, m, "HTTP", m.HTTPURL(), m.ServerFiles, c.PKI.ClientCA, c.PKI.ClientRequest("caller"), callHTTP}
}

func newPeerPort(c *framework.Cluster, m *framework.Member) port {
	return port{c, m, "peer", m.DirectPeerURL(), m.PeerFiles, c.PKI.PeerCA, c.PKI.PeerRequest(m.Name, m.Hosts()), callHTTP}
}

func listClientPorts(c *framework.Cluster, m *framework.Member) []port {
	return []port{newGRPCPort(c, m), newHTTPPort(c, m)}
}

func listAllPorts(c *framework.Cluster, m *framework.Member) []port {
	return append(listClientPorts(c, m), newPeerPort(c, m))
}

func (p port) String() string { return fmt.Sprintf("the %s port of %s", p.kind, p.member) }

func (p port) issueCertificate(request pki.Request) pki.Pair {
	GinkgoHelper()
	return Must(p.authority.Issue(request))
}

// issueUntrustedCertificate issues an otherwise valid certificate from an untrusted authority with the name of the
// trusted one.
func (p port) issueUntrustedCertificate() pki.Pair {
	GinkgoHelper()
	untrustedAuthority := Must(pki.NewAuthority(pki.Request{CommonName: p.authority.Certificate.Subject.CommonName}))
	return Must(untrustedAuthority.Issue(p.validRequest))
}

func (p port) newAnonymousTLS() *tls.Config {
	GinkgoHelper()
	return Must(pki.Files{CA: p.files.CA}.LoadClientTLSConfig())
}

func (p port) newTLSWithCertificate(pair pki.Pair) *tls.Config {
	GinkgoHelper()
	config := p.newAnonymousTLS()
	pki.SetClientCertificate(config, pair.TLS())
	return config
}

func (p port) newValidTLS() *tls.Config {
	GinkgoHelper()
	return p.newTLSWithCertificate(p.issueCertificate(p.validRequest))
}

func (p port) expectServes(ctx context.Context, caller string, config *tls.Config) {
	GinkgoHelper()
	Expect(p.call(ctx, config, p.url)).To(Succeed(), "%s refused %s", p, caller)
}

// expectRefuses checks that a real request fails, that it fails for `reason`, and that a valid caller is served.
func (p port) expectRefuses(ctx context.Context, caller string, config *tls.Config, reason string) {
	GinkgoHelper()
	By(fmt.Sprintf("calling %s as %s", p, caller))
	logOffset := len(p.member.Logs())
	if p.call(ctx, config, p.url) == nil {
		Fail(fmt.Sprintf("%s served %s", p, caller))
	}
	if p.url == p.member.ClientURL() && p.url != p.member.HTTPURL() {
		// A gRPC-only listener logs no rejection, and Go sends "bad certificate" for many certificate errors.
		Expect(p.readTLSAlert(ctx, config)).To(MatchError(MatchRegexp("remote error: tls: ("+reason+"|bad certificate)")), "the reason why %s refused %s", p, caller)
	} else {
		awaitRejection(ctx, p.cluster, p.member, logOffset, reason)
	}
	p.expectServes(ctx, "a good certificate", p.newValidTLS())
}

var rejectionPattern = regexp.MustCompile(`rejected connection.*`)

func awaitRejection(ctx context.Context, c *framework.Cluster, m *framework.Member, logOffset int, reason string) {
	GinkgoHelper()
	reasonPattern := regexp.MustCompile(reason)
	Expect(c.Await(ctx, fmt.Sprintf("%s to log a refusal with %q", m, reason), func(context.Context) error {
		lines := rejectionPattern.FindAllString(m.Logs()[logOffset:], -1)
		if !slices.ContainsFunc(lines, reasonPattern.MatchString) {
			return fmt.Errorf("%d other refusals %s", len(lines), lines[:min(1, len(lines))])
		}
		return nil
	})).To(Succeed())
}

// readTLSAlert returns the error with which the port closes a connection. It writes nothing, because a write could
// cause a TCP reset that discards the alert.
func (p port) readTLSAlert(ctx context.Context, config *tls.Config) error {
	conn, err := p.dialTLS(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return cmp.Or(GetError(conn.Read(make([]byte, 1))), errors.New("the handshake succeeded"))
}

func (p port) dialTLS(ctx context.Context, config *tls.Config) (*tls.Conn, error) {
	config = config.Clone()
	config.NextProtos = []string{"h2"}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", p.address())
	if err != nil {
		return nil, err
	}
	return conn.(*tls.Conn), nil
}

func (p port) address() string { return strings.TrimPrefix(p.url, "https://") }

// callGRPC, like callHTTP, makes a connection of its own. A nil config means no TLS.
func callGRPC(ctx context.Context, config *tls.Config, url string) error {
	conn, err := framework.Dial(url, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return GetError(pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("key"), Serializable: true}))
}

func callHTTP(ctx context.Context, config *tls.Config, url string) error {
	if config == nil {
		url = strings.Replace(url, "https://", "http://", 1)
	}
	return GetError(getHTTPBody(ctx, config, url+"/version"))
}

func getHTTPBody(ctx context.Context, config *tls.Config, url string) (string, error) {
	response, err := SendHTTPRequest(Must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)), config)
	if err == nil && response.Status != http.StatusOK {
		return "", fmt.Errorf("%d %s", response.Status, http.StatusText(response.Status))
	}
	return response.Body, err
}

// withOwnTLSPolicy removes the user's TLS access settings, so that only those in config apply. It also calls
// withInfoLogging.
func withOwnTLSPolicy(config framework.Config) framework.Config {
	userSettings := settings.Values{
		"peer-cert-allowed-cn": "", "peer-cert-allowed-hostname": "", "client-cert-allowed-hostname": "",
		"peer-skip-client-san-verification": "", "tls-min-version": "", "tls-max-version": "", "cipher-suites": "",
	}.ExcludeSettings(config.Settings)
	config.Tailor = func(_ binaries.Binary, values settings.Values) settings.Values {
		return values.ExcludeSettings(userSettings)
	}
	return withInfoLogging(config)
}
