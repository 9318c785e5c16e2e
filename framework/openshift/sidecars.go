package openshift

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// ReadyzSidecar is a node's readiness sidecar, which the kubelet probes in place of etcd.
type ReadyzSidecar struct {
	// Closer stops the sidecar.
	io.Closer
	// URL serves /readyz and /healthz, and requires no client certificate.
	URL string
}

// StartReadyz serves the node's readiness from this process, until Close.
func (p *ControlPlane) StartReadyz(n *Node) (*ReadyzSidecar, error) {
	address, err := p.leaseAddress()
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", address, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, err := n.ServerFiles.LoadCertificate()
		return &certificate, err
	}})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	for _, path := range []string{"/readyz", "/healthz"} {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if err := n.checkSerializableRead(r.Context()); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
	}
	server := &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // It ends only with Close.
	return &ReadyzSidecar{Closer: server, URL: "https://" + address}, nil
}

func (n *Node) checkSerializableRead(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	conn, err := n.dialEndpoint(n.ClientURL())
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(healthKey), Serializable: true})
	return err
}

// StartMetricsProxy runs etcd's grpc-proxy in front of the node's metrics listener, until the cluster closes. It
// returns the URL to scrape with Certificates.MetricClient.
func (p *ControlPlane) StartMetricsProxy(ctx context.Context, n *Node) (string, error) {
	serving, client, err := p.Certificates.issueProxyCertificates(n.Name, n.Hosts())
	if err != nil {
		return "", err
	}
	unusedAddress, err := p.leaseAddress()
	if err != nil {
		return "", err
	}
	metricsAddress, err := p.leaseAddress()
	if err != nil {
		return "", err
	}
	flags := settings.Values{
		"endpoints": n.SecureMetricsURL, "metrics-addr": "https://" + metricsAddress, "listen-addr": unusedAddress, "advertise-client-url": "",
		"cacert": client.CA, "cert": client.Cert, "key": client.Key,
		"trusted-ca-file": serving.CA, "cert-file": serving.Cert, "key-file": serving.Key,
	}
	usage, err := p.Cluster.RunTool(ctx, n.Binary, framework.Invocation{Args: []string{"grpc-proxy", "start", "--help"}})
	if err != nil {
		return "", err
	}
	for name, value := range map[string]string{"listen-cipher-suites": cipherSuites, "tls-min-version": minTLSVersion} {
		if strings.Contains(usage, "--"+name+" ") {
			flags[name] = value
		}
	}
	invocation := framework.Invocation{Args: append([]string{"grpc-proxy", "start"}, flags.Flags()...)}
	if err := p.Cluster.StartSidecar(ctx, n.Name+"-metrics", n.Binary, invocation); err != nil {
		return "", err
	}
	return "https://" + metricsAddress, p.Cluster.Await(ctx, "the metrics proxy of "+n.String()+" to listen", func(ctx context.Context) error {
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", metricsAddress)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
