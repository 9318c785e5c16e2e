package probe

import (
	"context"
	"crypto/tls"
	"net"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner/internal/job"
)

func TestNormalizeStore(t *testing.T) {
	g := NewWithT(t)
	g.Expect(NormalizeStore(job.Store{Endpoints: []string{"127.0.0.1:1", " http://[::1]:2/"}})).
		To(HaveField("Endpoints", []string{"http://127.0.0.1:1", "http://[::1]:2"}))
	g.Expect(NormalizeStore(job.Store{Endpoints: []string{"localhost:1"}, CACert: "ca"})).To(HaveField("Endpoints", []string{"https://localhost:1"}))
	for cause, store := range map[string]job.Store{
		"is empty":           {},
		"go together":        {Endpoints: []string{"localhost:1"}, Cert: "cert"},
		"is not https":       {Endpoints: []string{"http://localhost:1"}, CACert: "ca"},
		"is not http,":       {Endpoints: []string{"http://localhost:1", "https://localhost:2"}},
		`"localhost" is not`: {Endpoints: []string{"localhost"}},
		`:1/v3" is not`:      {Endpoints: []string{"http://localhost:1/v3"}},
		`sock:1" is not`:     {Endpoints: []string{"unix://sock:1"}},
		"password":           {Endpoints: []string{"http://root:secret@localhost:1"}},
	} {
		g.Expect(NormalizeStore(store)).Error().To(MatchError(And(ContainSubstring(cause), Not(ContainSubstring("secret")))))
	}
}

// minimalServer implements only Status and Range.
type minimalServer struct {
	pb.UnimplementedKVServer
	pb.UnimplementedMaintenanceServer
}

func (minimalServer) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Version: "3.5.13"}, nil
}

func (minimalServer) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{}, nil
}

func openListener(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { listener.Close() })
	return listener
}

func startServer(t *testing.T, options ...grpc.ServerOption) string {
	listener, server := openListener(t), grpc.NewServer(options...)
	pb.RegisterKVServer(server, minimalServer{})
	pb.RegisterMaintenanceServer(server, minimalServer{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// startTLSServer requires a client certificate, and returns the files of a valid one.
func startTLSServer(t *testing.T) (string, pki.Files) {
	g := NewWithT(t)
	layout, err := pki.NewLayout(t.TempDir(), pki.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	files, _, err := layout.Member("m0", []string{"127.0.0.1"})
	g.Expect(err).NotTo(HaveOccurred())
	certificate, err := files.LoadCertificate()
	g.Expect(err).NotTo(HaveOccurred())
	trust, err := files.LoadClientTLSConfig()
	g.Expect(err).NotTo(HaveOccurred())
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, ClientCAs: trust.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert}
	return startServer(t, grpc.Creds(credentials.NewTLS(config))), layout.Client()
}

func createExpiredClientFiles(t *testing.T) pki.Files {
	g := NewWithT(t)
	authority, err := pki.NewAuthority(pki.Request{CommonName: "authority"})
	g.Expect(err).NotTo(HaveOccurred())
	pair, err := authority.Issue(pki.Request{CommonName: "client"}.Expired())
	g.Expect(err).NotTo(HaveOccurred())
	files := pki.Files{Cert: filepath.Join(t.TempDir(), "client.crt"), Key: filepath.Join(t.TempDir(), "client.key")}
	g.Expect(pair.Write(files)).To(Succeed())
	return files
}

func TestInspectEndpoints(t *testing.T) {
	g := NewWithT(t)
	plain := startServer(t)
	secure, valid := startTLSServer(t)
	_, untrusted := startTLSServer(t)
	expired := createExpiredClientFiles(t)
	closed := openListener(t)
	closed.Close()
	store := func(ca string, client pki.Files, endpoints ...string) job.Store {
		return job.Store{Endpoints: endpoints, CACert: ca, Cert: client.Cert, Key: client.Key}
	}
	var none pki.Files

	g.Expect(InspectEndpoints(t.Context(), store("", none, "http://"+plain))).To(HaveExactElements(HaveField("Status.Version", "3.5.13")))
	g.Expect(InspectEndpoints(t.Context(), store(valid.CA, valid, "https://"+secure))).To(HaveExactElements(HaveField("Status.Version", "3.5.13")))
	for cause, invalid := range map[string]job.Store{
		closed.Addr().String() + ".*refused":     store("", none, "http://"+plain, "http://"+closed.Addr().String()),
		"may expect TLS":                         store("", none, "http://"+secure),
		"may not speak TLS":                      store(valid.CA, valid, "https://"+plain),
		"unknown authority.*--cacert":            store(untrusted.CA, valid, "https://"+secure),
		"require a client certificate":           store(valid.CA, none, "https://"+secure),
		"refused the client certificate":         store(valid.CA, untrusted, "https://"+secure),
		"--cert: .* expired on":                  store(valid.CA, expired, "https://"+secure),
		"does not match":                         store(valid.CA, pki.Files{Cert: valid.Cert, Key: untrusted.Key}, "https://"+secure),
		"--cacert .*" + filepath.Base(valid.Key): store(valid.Key, valid, "https://"+secure),
	} {
		g.Expect(InspectEndpoints(t.Context(), invalid)).Error().To(MatchError(MatchRegexp(cause)))
	}
}

func TestUnresponsiveEndpointTimesOut(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	unresponsive := job.Store{Endpoints: []string{"http://" + openListener(t).Addr().String()}}
	NewWithT(t).Expect(InspectEndpoints(ctx, unresponsive)).Error().To(MatchError(ContainSubstring("no answer to Status")))
}
