package framework_test

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

func TestIsolatedMemberReceivesNoWritesUntilHeal(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := etcdtest.Start(t, framework.Config{Members: 3, Binary: etcdtest.Binary(t, "3.6"), Faults: true})
	isolated, err := c.Leader(ctx)
	require.NoError(t, err)
	require.NoError(t, c.Isolate(ctx, isolated))
	leader, err := c.Leader(ctx)
	require.NoError(t, err)
	require.NotSame(t, isolated, leader)
	put, err := leader.Client().Put(ctx, "key", "value")
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		status, err := isolated.Status(ctx)
		return err == nil && status.Leader == 0 && status.Header.Revision < put.Header.Revision
	}, time.Minute, 20*time.Millisecond)

	require.NoError(t, c.Heal(ctx))
	require.NoError(t, isolated.AwaitReady(ctx))
	status, err := isolated.Status(ctx)
	require.NoError(t, err)
	require.Equal(t, put.Header.Revision, status.Header.Revision)
}

func TestDelayAppliesToBothDirections(t *testing.T) {
	t.Parallel()
	const latency = 100 * time.Millisecond
	c := etcdtest.Start(t, framework.Config{Members: 2, Binary: etcdtest.Binary(t, "3.6"), Faults: true})
	require.NoError(t, c.Delay(t.Context(), c.Member(0), latency))
	start := time.Now()
	_, err := c.Client().Put(t.Context(), "key", "value")
	require.NoError(t, err)
	require.GreaterOrEqual(t, time.Since(start), 2*latency)
}

func TestHealMemberKeepsOtherPartitions(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := etcdtest.Start(t, framework.Config{Members: 3, Binary: etcdtest.Binary(t, "3.6"), Faults: true})
	require.NoError(t, c.Isolate(ctx, c.Member(1)))
	require.NoError(t, c.Isolate(ctx, c.Member(2)))
	require.NoError(t, c.HealMember(ctx, c.Member(1)))
	require.NoError(t, c.Member(1).AwaitReady(ctx))
	require.ErrorIs(t, c.Member(2).AwaitReady(ctx), framework.ErrNoQuorum)
}

func TestProxyPresentsPeerCertificateOfLastStart(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, "3.6"), Faults: true})
	m := c.Member(0)
	getPresentedCertificate := func() *x509.Certificate {
		config, err := m.PeerFiles.LoadClientTLSConfig()
		require.NoError(t, err)
		conn, err := tls.Dial("tcp", strings.TrimPrefix(m.PeerURL(), "https://"), config)
		require.NoError(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0]
	}
	first := getPresentedCertificate()
	second, err := c.PKI.PeerCA.Issue(c.PKI.PeerRequest(m.Name, m.Hosts()))
	require.NoError(t, err)
	m.PeerFiles.Cert, m.PeerFiles.Key = filepath.Join(c.Dir(), "second.crt"), filepath.Join(c.Dir(), "second.key")
	require.NoError(t, second.Write(m.PeerFiles))
	require.True(t, first.Equal(getPresentedCertificate()), "the running member still has the first certificate")

	require.NoError(t, m.Kill())
	require.NoError(t, m.Launch(t.Context()))
	require.True(t, second.Certificate.Equal(getPresentedCertificate()), "the restarted member has the second certificate")
}
