package openshift

import (
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func TestRenderedPod(t *testing.T) {
	data := templateData{Hostname: "sno", Strategy: InPlace, BootstrapIP: netip.IPv6Loopback(), Ports: listenPorts{2379, 2381, 2380, 9978}}
	values, _ := data.buildFlags().MergeOverrides(Azure.Timing())
	manifest, err := data.renderPod(values)
	require.NoError(t, err)
	invocation, err := readPod(manifest)
	require.NoError(t, err)
	assert.Subset(t, invocation.Args, []string{
		"--name=etcd-sno", "--initial-cluster=etcd-sno=https://[::1]:2380", "--listen-client-urls=https://[::1]:2379",
		"--listen-client-http-urls=https://[::1]:2381", "--listen-metrics-urls=https://[::1]:9978",
		"--client-cert-auth=true", "--peer-client-cert-auth=true",
	})
	assert.Equal(t, []string{"ETCD_ELECTION_TIMEOUT=2500", "ETCD_HEARTBEAT_INTERVAL=500"}, invocation.Env)
}

func TestRenderPodEscapesValues(t *testing.T) {
	pieces := []string{"'", `"`, `\`, "\n", " ", "\t", "$", "$(ETCD_CORS)", "${HOME}", "`id`", "; exit", "#", ": ", "- ", "*", "---", "é", "a"}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 6).Draw(t, "pieces"), "")
		data := templateData{Image: text, DataDir: text, Peer: pki.Files{Key: text}}
		values, _ := data.buildFlags().MergeOverrides(settings.Values{"cors": "x", "metrics": text})
		manifest, err := data.renderPod(values)
		require.NoError(t, err)
		invocation, err := readPod(manifest)
		require.NoError(t, err, "%q", text)
		require.Equal(t, &framework.Invocation{Args: data.buildFlags().Flags(), Env: []string{"ETCD_CORS=x", "ETCD_METRICS=" + text}}, invocation)
		var parsed pod
		require.NoError(t, yaml.Unmarshal(manifest, &parsed))
		require.EqualValues(t, text, parsed.Spec.Containers[0].Image)
	})
}

func TestTailorOverridesBootstrapMemberSettings(t *testing.T) {
	installer, err := NewInstaller(t.TempDir(), InstallConfig{ECDSA: true})
	require.NoError(t, err)
	c, err := framework.New(t.Context(), installer.Config(framework.Config{
		Binary:   etcdtest.Binary(t, "3.6"),
		Settings: settings.Values{"max-txn-ops": "7", "snapshot-count": "9"},
		Tailor: func(_ binaries.Binary, values settings.Values) settings.Values {
			values["snapshot-count"] = "500"
			delete(values, "listen-metrics-urls")
			return values
		},
	}))
	require.NoError(t, err)
	defer c.Close()
	p, err := installer.Start(t.Context(), c)
	require.NoError(t, err)
	assert.Contains(t, p.Bootstrap.Invocation.Env, "ETCD_MAX_TXN_OPS=7")
	assert.Contains(t, p.Bootstrap.Invocation.Env, "ETCD_SNAPSHOT_COUNT=500")
	assert.NotContains(t, p.Bootstrap.Invocation.Args, "--listen-metrics-urls="+p.Bootstrap.SecureMetricsURL)
}

func TestNewInstallerRejectsInvalidConfig(t *testing.T) {
	outside := NewLoopbackNetwork()
	outside.Addresses = []Address{{Prefix: netip.MustParsePrefix("10.0.0.7/24")}}
	for cause, install := range map[string]InstallConfig{
		"only on loopback": {Network: &outside},
		"no service CIDR":  {Network: &Network{}},
		"DNS name":         {Hostname: "../escape"},
		"-1 replicas":      {Topology: Topology{Replicas: -1}},
	} {
		_, err := NewInstaller(t.TempDir(), install)
		assert.ErrorContains(t, err, cause)
	}
}

func readCertificate(t *testing.T, files pki.Files) *x509.Certificate {
	pair, err := files.LoadCertificate()
	require.NoError(t, err)
	return pair.Leaf
}

func isTrustedByBundle(t *testing.T, bundle string, certificate *x509.Certificate) bool {
	config, err := pki.Files{CA: bundle}.LoadClientTLSConfig()
	require.NoError(t, err)
	_, err = certificate.Verify(x509.VerifyOptions{Roots: config.RootCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil
}

func TestCertificates(t *testing.T) {
	c, err := newCertificates(t.TempDir(), pki.ECDSA)
	require.NoError(t, err)
	_, peerFiles, err := c.Member("master-0", []string{"10.0.0.7"})
	require.NoError(t, err)
	peer, scraper := readCertificate(t, peerFiles), readCertificate(t, c.MetricClient())
	assert.Equal(t, "etcd-peer-master-0.crt", filepath.Base(peerFiles.Cert))
	assert.Equal(t, "10.0.0.7", peer.Subject.CommonName)
	for _, host := range []string{"127.0.0.1", "::1", "localhost", "etcd.openshift-etcd.svc.cluster.local"} {
		assert.NoError(t, peer.VerifyHostname(host))
	}
	assert.Error(t, peer.VerifyHostname("master-0"))
	assert.ElementsMatch(t, []string{"system:etcd", "etcd-metric"}, scraper.Subject.Organization)
	assert.False(t, isTrustedByBundle(t, peerFiles.CA, scraper))
	assert.True(t, isTrustedByBundle(t, c.MetricClient().CA, scraper))

	for months, expected := range map[int][2]bool{26: {false, false}, 27: {true, false}, 50: {true, false}, 51: {true, true}} {
		then := time.Now().AddDate(0, months, 0)
		assert.Equal(t, expected, [2]bool{isRefreshDue(peer, then), isRefreshDue(c.data.current().Certificate, then)}, "after %d months", months)
	}

	require.NoError(t, c.renewLeaves(time.Now()))
	assert.Equal(t, peer, readCertificate(t, peerFiles), "a fresh leaf stays")
	require.NoError(t, c.addSigners())
	assert.ErrorContains(t, c.dropOldSigners(), "old signer")
	require.NoError(t, c.renewLeaves(time.Now()))
	assert.True(t, isTrustedByBundle(t, peerFiles.CA, peer))
	require.NoError(t, c.dropOldSigners())
	assert.False(t, isTrustedByBundle(t, peerFiles.CA, peer))
	assert.True(t, isTrustedByBundle(t, peerFiles.CA, readCertificate(t, peerFiles)))
}

func TestCorruptRevisionFileIsAnError(t *testing.T) {
	n := &Node{Member: &framework.Member{DataDir: t.TempDir()}}
	_, err := n.readLocalClusterID()
	assert.ErrorIs(t, err, ErrNoClusterID)
	require.NoError(t, os.WriteFile(n.RevisionFile(), []byte(`{"clusterId":`), 0o600))
	_, err = n.ReadRevisionRecord()
	assert.ErrorContains(t, err, "revision.json")
}
