package framework_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func startWithClientFaults(t *testing.T, config framework.Config) (*framework.Cluster, *framework.Member) {
	config.Binary, config.ClientFaults = etcdtest.Binary(t, "3.6"), true
	c := etcdtest.Start(t, config)
	return c, c.Member(0)
}

func waitForKey(t *testing.T, c *framework.Cluster, key string) {
	t.Helper()
	require.NoError(t, c.Await(t.Context(), key, func(ctx context.Context) error {
		response, err := c.Member(0).DirectClient().Get(ctx, key, clientv3.WithCountOnly())
		if err == nil && response.Count == 0 {
			return fmt.Errorf("%s does not exist", key)
		}
		return err
	}))
}

// startCall runs call in a goroutine, and returns the channel that receives its error.
func startCall(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func startPut(t *testing.T, client *clientv3.Client, key, value string) <-chan error {
	return startCall(func() error {
		_, err := client.Put(t.Context(), key, value)
		return err
	})
}

func TestDroppedResponseBelongsToAnAppliedRequest(t *testing.T) {
	t.Parallel()
	for name, shape := range map[string]settings.Shape{
		"mutual TLS": {}, "server TLS and an HTTP listener": {Client: settings.ServerTLS, HTTPListener: true}, "plaintext": {Client: settings.Plain},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			c, m := startWithClientFaults(t, framework.Config{Shape: shape})
			require.NoError(t, <-startPut(t, c.Client(), "before", ""))
			membership, err := c.Membership(ctx)
			require.NoError(t, err)
			require.NoError(t, c.DropResponses(ctx, m))

			newClient, err := c.NewClient(clientv3.Config{Endpoints: membership[0].ClientURLs})
			require.NoError(t, err)
			largeValue := strings.Repeat("x", 1400<<10) // It exceeds the initial flow control window.
			results := map[string]<-chan error{
				"old connection": startPut(t, c.Client(), "old connection", largeValue),
				"new connection": startPut(t, newClient, "new connection", largeValue),
				"http": startCall(func() error {
					response, err := m.HTTP().Post(m.HTTPURL()+"/v3/kv/put", "application/json", strings.NewReader(`{"key": "aHR0cA=="}`))
					if err == nil {
						response.Body.Close()
					}
					return err
				}),
			}
			for key := range results {
				waitForKey(t, c, key)
			}
			// Each failure also proves that no response has arrived.
			require.NoError(t, m.Kill())
			for key, result := range results {
				require.Error(t, <-result, key)
			}

			require.NoError(t, m.Start(ctx))
			require.NoError(t, c.Heal(ctx))
			require.NoError(t, <-startPut(t, newClient, "after", ""))
		})
	}
}

func TestBlockedClientsAreRefusedWhileTheHarnessIsNot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c, m := startWithClientFaults(t, framework.Config{})
	stream, err := pb.NewWatchClient(m.Conn()).Watch(ctx)
	require.NoError(t, err)
	require.NoError(t, c.BlockClients(ctx, m))
	_, err = stream.Recv()
	require.True(t, framework.Unanswered(err), err)

	require.NoError(t, m.Restart(ctx))
	_, err = m.Get(ctx, "/health")
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = c.Leader(ctx)
	require.NoError(t, err)
	_, err = m.Versions(ctx)
	require.NoError(t, err)
	_, err = m.Metrics(ctx)
	require.NoError(t, err)
	_, err = m.SaveSnapshot(ctx)
	require.NoError(t, err)

	require.NoError(t, c.Heal(ctx))
	response, err := m.Get(ctx, "/health")
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.Status)
	require.NoError(t, m.Kill())
	_, err = tls.Dial("tcp", strings.TrimPrefix(m.ClientURL(), "https://"), nil)
	require.ErrorIs(t, err, syscall.ECONNREFUSED, "the port of a killed member is closed")
}

func TestDelayedClientsWaitUntilTheLatencyEndsOrHeal(t *testing.T) {
	t.Parallel()
	const latency = 100 * time.Millisecond
	ctx := t.Context()
	c, m := startWithClientFaults(t, framework.Config{})
	require.NoError(t, <-startPut(t, c.Client(), "connect", ""))
	require.NoError(t, c.DelayClients(ctx, m, latency))
	start := time.Now()
	require.NoError(t, <-startPut(t, c.Client(), "slow", ""))
	require.GreaterOrEqual(t, time.Since(start), 2*latency)

	require.NoError(t, c.DelayClients(ctx, m, time.Hour))
	result := startPut(t, c.Client(), "held", "")
	require.Never(t, func() bool { return len(result) > 0 }, 4*latency, latency)
	require.NoError(t, c.Heal(ctx))
	require.NoError(t, <-result)
}

func TestClientProxyPreservesIdentitiesAndRejections(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c, err := framework.New(ctx, framework.Config{Binary: etcdtest.Binary(t, "3.6"), ClientFaults: true, Settings: settings.Values{"tls-min-version": "TLS1.3"}})
	require.NoError(t, err)
	defer c.Close()
	issue := func(authority *pki.Authority, request pki.Request) pki.Pair {
		pair, err := authority.Issue(request)
		require.NoError(t, err)
		return pair
	}
	m, root := c.Member(0), c.PKI.ClientRequest(pki.RootUser)
	revoked := issue(c.PKI.ClientCA, root)
	m.Settings["client-crl-file"] = filepath.Join(c.Dir(), "revoked.crl")
	require.NoError(t, c.PKI.ClientCA.Revoke(m.Settings["client-crl-file"], revoked))
	require.NoError(t, c.StartAll(ctx))
	require.NoError(t, c.EnableAuth(ctx, "password"))
	put := func(pair pki.Pair, maxVersion uint16) error {
		config, err := c.ClientTLS()
		require.NoError(t, err)
		pki.SetClientCertificate(config, pair.TLS())
		config.MaxVersion = maxVersion
		conn, err := framework.Dial(m.ClientURL(), config)
		require.NoError(t, err)
		defer conn.Close()
		_, err = pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("key")})
		return rpctypes.Error(err)
	}
	foreignAuthority, err := pki.NewAuthority(pki.Request{CommonName: "foreign"})
	require.NoError(t, err)

	require.NoError(t, put(issue(c.PKI.ClientCA, root), 0))
	require.ErrorIs(t, put(issue(c.PKI.ClientCA, c.PKI.ClientRequest("alice")), 0), rpctypes.ErrPermissionDenied)
	require.True(t, framework.Unanswered(put(issue(foreignAuthority, root), 0)), "foreign")
	require.True(t, framework.Unanswered(put(issue(c.PKI.ClientCA, root.Expired()), 0)), "expired")
	require.True(t, framework.Unanswered(put(revoked, 0)), "revoked")
	require.True(t, framework.Unanswered(put(issue(c.PKI.ClientCA, root), tls.VersionTLS12)), "TLS 1.2")
}
