package calls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Readiness is the HTTP probe that depends on a member's role.
var Readiness = Call{Name: "a readiness probe", Feature: fixtures.HealthProbes, Invoke: newHTTPCall("/readyz", "", http.StatusOK)}

// RoleProbe is the check of Readiness that looks up the member's role. It is in no group.
var RoleProbe = Call{Name: "a probe of the role", Feature: fixtures.NonLearnerCheck, Invoke: newHTTPCall("/readyz/non_learner", "", http.StatusOK)}

// HTTP are the requests to the JSON gateway and to the other HTTP handlers of the client port.
var HTTP = Group{ID: "http", Name: "HTTP requests", Calls: []Call{
	{Name: "a read through the gateway", Invoke: newHTTPCall("/v3/kv/range", formatJSON("key", datasetKey), http.StatusOK)},
	{Name: "a put through the gateway", Invoke: newHTTPCall("/v3/kv/put", formatJSON("key", string(scratchKey)), http.StatusOK)},
	{Name: "a query of an election through the gateway", Invoke: newHTTPCall("/v3/election/leader", formatJSON("name", heldName), http.StatusOK)},
	{Name: "malformed JSON for the gateway", Invoke: newHTTPCall("/v3/kv/range", "{", http.StatusBadRequest)},
	{Name: "a health check", Invoke: newHTTPCall("/health", "", http.StatusOK)},
	Readiness,
	{Name: "a request for the version", Invoke: newHTTPCall("/version", "", http.StatusOK)},
	{Name: "a scrape of the metrics", IsExpensive: true, Invoke: newHTTPCall("/metrics", "", http.StatusOK)},
}}

// Connections are connections that end at once, most of them with a failed handshake.
var Connections = Group{ID: "connections", Name: "short connections and failed handshakes", Calls: []Call{
	{Name: "a gRPC connection for one call", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		conn, err := framework.Dial(c.Member.ClientURL(), c.tls)
		if err != nil {
			return err
		}
		defer conn.Close()
		return GetError(pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: firstKey, Serializable: true}))
	}},
	{Name: "an empty connection to the client port", Invoke: newConnectionCall((*framework.Member).ClientURL, sendText(""))},
	{Name: "an empty connection to the peer port", Invoke: newConnectionCall((*framework.Member).DirectPeerURL, sendText(""))},
	{Name: "plain text for the client port", Invoke: newConnectionCall((*framework.Member).ClientURL, sendText(malformedRequest))},
	{Name: "plain text for the peer port", Invoke: newConnectionCall((*framework.Member).DirectPeerURL, sendText(malformedRequest))},
	{Name: "a failed TLS handshake on the client port", IsExpensive: true, Invoke: newConnectionCall((*framework.Member).ClientURL, failHandshake)},
	{Name: "a failed TLS handshake on the peer port", IsExpensive: true, Invoke: newConnectionCall((*framework.Member).DirectPeerURL, failHandshake)},
}}

const malformedRequest = "neither TLS nor a request of HTTP\r\n\r\n"

// formatJSON returns an object with one field of bytes.
func formatJSON(field, content string) string {
	return fmt.Sprintf(`{%q: %q}`, field, base64.StdEncoding.EncodeToString([]byte(content)))
}

func newHTTPCall(path, body string, expectedStatus int) func(context.Context, *Client) error {
	return func(ctx context.Context, c *Client) error { return c.sendHTTP(ctx, path, body, expectedStatus) }
}

// newConnectionCall connects to a port, calls use, and waits until the server has closed the connection.
func newConnectionCall(getURL func(*framework.Member) string, use func(net.Conn)) func(context.Context, *Client) error {
	return func(ctx context.Context, c *Client) error {
		conn, err := c.dialURL(ctx, getURL(c.Member))
		if err != nil {
			return err
		}
		defer conn.Close()
		use(conn)
		// The server may reset the connection at any time, so errors are expected.
		_ = conn.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
		return ctx.Err()
	}
}

func sendText(text string) func(net.Conn) {
	return func(conn net.Conn) { _, _ = io.WriteString(conn, text) }
}

// failHandshake starts a handshake in which the client rejects the server's certificate.
func failHandshake(conn net.Conn) {
	_ = tls.Client(conn, &tls.Config{ServerName: "wrong.invalid", RootCAs: x509.NewCertPool()}).Handshake()
}
