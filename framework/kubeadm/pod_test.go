package kubeadm

import (
	"crypto/x509"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
)

func newMachineSpec(address string) machineSpec {
	return machineSpec{
		Name: "node", DataDir: "/var/lib/etcd", Address: address, ClientPort: "2379", PeerPort: "2380", MetricsPort: "2381",
		Server: pki.Files{CA: "/pki/ca.crt", Cert: "/pki/server.crt", Key: "/pki/server.key"},
		Peer:   pki.Files{CA: "/pki/ca.crt", Cert: "/pki/peer.crt", Key: "/pki/peer.key"},
	}
}

func TestFlagsOfTheFirstNode(t *testing.T) {
	require.Equal(t, []string{
		"--advertise-client-urls=https://192.0.2.1:2379",
		"--cert-file=/pki/server.crt",
		"--client-cert-auth=true",
		"--data-dir=/var/lib/etcd",
		"--feature-gates=InitialCorruptCheck=true",
		"--initial-advertise-peer-urls=https://192.0.2.1:2380",
		"--initial-cluster=node=https://192.0.2.1:2380",
		"--key-file=/pki/server.key",
		"--listen-client-urls=https://127.0.0.1:2379,https://192.0.2.1:2379",
		"--listen-metrics-urls=http://127.0.0.1:2381",
		"--listen-peer-urls=https://192.0.2.1:2380",
		"--name=node",
		"--peer-cert-file=/pki/peer.crt",
		"--peer-client-cert-auth=true",
		"--peer-key-file=/pki/peer.key",
		"--peer-trusted-ca-file=/pki/ca.crt",
		"--snapshot-count=10000",
		"--trusted-ca-file=/pki/ca.crt",
		"--watch-progress-notify-interval=5s",
	}, buildDefaultFlags(newMachineSpec("192.0.2.1"), bootstrapSpec{}).Flags())
}

func TestFlagsOfAJoinerOnIPv6(t *testing.T) {
	require.Subset(t, buildDefaultFlags(newMachineSpec("2001:db8::1"), bootstrapSpec{Existing: true, Members: []initialMember{{"a", "pa"}, {"node", "pn"}}}), settings.Values{
		"listen-client-urls": "https://[::1]:2379,https://[2001:db8::1]:2379", "listen-metrics-urls": "http://[::1]:2381",
		"initial-cluster": "a=pa,node=pn", "initial-cluster-state": "existing",
	})
}

func TestTheManifestReadsBackAsItsFlags(t *testing.T) {
	for _, dataDir := range []string{"/var/lib/etcd", "/a b/'c' #d: $(e) $$f"} {
		machine := newMachineSpec("192.0.2.1")
		machine.DataDir = dataDir
		pod := Pod{Binary: newBinary(t, "3.7.5"), Flags: buildDefaultFlags(machine, bootstrapSpec{})}
		manifest, err := pod.renderManifest()
		require.NoError(t, err)
		file, err := configfile.Parse(manifest)
		require.NoError(t, err)
		read := settings.Values{}
		for _, setting := range file.Settings {
			read[setting.Name] = setting.Value
		}
		require.Equal(t, pod.Flags, read)
	}
}

func TestProbesFollowTheVersionAndTheMetricsURL(t *testing.T) {
	for version, expected := range map[string][]string{
		"3.5.10": {"/health?exclude=NOSPACE&serializable=true 10 10 8", "/health?serializable=false 10 10 24"},
		"3.5.11": {"/livez 10 10 8", "/readyz 0 1 3", "/readyz 10 10 24"},
		"3.6.0":  {"/livez 10 10 8", "/readyz 0 1 3", "/readyz 10 10 24"},
	} {
		manifest, err := Pod{Binary: newBinary(t, version), Flags: settings.Values{"listen-metrics-urls": "https://[::1]:9,http://other:1"}}.renderManifest()
		require.NoError(t, err)
		var pod podObject
		require.NoError(t, yaml.Unmarshal(manifest, &pod))
		container := pod.Spec.Containers[0]
		var probes []string
		for _, probe := range []*podProbe{container.Liveness, container.Readiness, container.Startup} {
			if probe != nil {
				require.Equal(t, httpGet{Host: "::1", Port: 9, Scheme: "HTTPS", Path: probe.HTTPGet.Path}, probe.HTTPGet)
				probes = append(probes, fmt.Sprint(probe.HTTPGet.Path, " ", probe.Delay, probe.Period, probe.Failures))
			}
		}
		require.Equal(t, expected, probes, version)
	}
	_, err := Pod{}.renderManifest()
	require.ErrorContains(t, err, "listen-metrics-urls")
}

func TestCertificateProfiles(t *testing.T) {
	certificates, err := NewPKI(pki.ECDSA)
	require.NoError(t, err)
	defer certificates.Close()
	_, _, err = certificates.Member("node", []string{"127.0.0.2", "127.0.0.1"})
	require.NoError(t, err)
	require.Equal(t, "CN=etcd-ca", certificates.CA.Certificate.Subject.String())
	require.WithinDuration(t, time.Now().AddDate(10, 0, 0), certificates.CA.Certificate.NotAfter, time.Hour)

	serving := fmt.Sprint("CN=node [localhost node] [127.0.0.1 127.0.0.2 ::1] ", []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth})
	client := fmt.Sprint(" [] [] ", []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth})
	for certificate, expected := range map[Certificate]string{
		Server: serving, Peer: serving,
		HealthcheckClient: "CN=kube-etcd-healthcheck-client" + client, APIServerClient: "CN=kube-apiserver-etcd-client" + client,
	} {
		pair, err := certificates.getFiles("node", certificate).LoadCertificate()
		require.NoError(t, err)
		leaf := pair.Leaf
		require.Equal(t, expected, fmt.Sprint(leaf.Subject, leaf.DNSNames, leaf.IPAddresses, leaf.ExtKeyUsage))
		require.NoError(t, leaf.CheckSignatureFrom(certificates.CA.Certificate))
	}
}
