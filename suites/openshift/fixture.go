package openshift

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gcustom"
	"github.com/onsi/gomega/types"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/openshift"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// resourcesDirectory is a directory name with characters that are special to YAML, the kubelet and the shell.
const resourcesDirectory = "it's #1 $(HOME) ${HOME} `id`"

// startInstallation starts the installation that install describes. required overrides the user's settings.
func startInstallation(ctx context.Context, install openshift.InstallConfig, required settings.Values) *openshift.ControlPlane {
	GinkgoHelper()
	env.SkipInContainers("OpenShift's Pods share their host's network, which members in containers do not")
	dir := Must(scratch.New())
	env.DeferUntilClustersClosed(dir.Remove)
	installer := Must(openshift.NewInstaller(filepath.Join(dir.Path, resourcesDirectory), install))
	subject := env.BinaryUnderTest()
	shape := settings.Shape{
		HTTPListener: subject.Version.Has(fixtures.BackportedSettings) || env.AcceptsSettings(subject, settings.Values{"listen-client-http-urls": "https://127.0.0.1:1"}),
	}
	c := env.NewCluster(ctx, installer.Config(WithMinimumLimits(framework.Config{Settings: required, Shape: shape})))
	return Must(installer.Start(ctx, c))
}

// startBootstrapMember starts an installation that has only its bootstrap member.
func startBootstrapMember(ctx context.Context, topology openshift.Topology) *openshift.ControlPlane {
	GinkgoHelper()
	return startInstallation(ctx, openshift.InstallConfig{Topology: topology, ECDSA: true}, nil)
}

// startInstalledCluster starts a finished installation, with one member on each node.
func startInstalledCluster(ctx context.Context, replicas int) *openshift.ControlPlane {
	GinkgoHelper()
	return startInstallation(ctx, openshift.InstallConfig{Topology: openshift.Topology{Replicas: replicas}, ECDSA: true, Installed: true}, nil)
}

// startLightTraffic starts a recorded workload at a low rate, because the procedures mostly wait for etcd's 5 s health
// interval.
func startLightTraffic(ctx context.Context, p *openshift.ControlPlane, options ...TrafficOption) *Traffic {
	GinkgoHelper()
	t := StartTraffic(p.Cluster, append(options, WithRate(10), WithWriters(2))...)
	Expect(t.Flows(ctx)).To(Succeed())
	return t
}

// selectNode matches the node that a controller's reconciliation returned. expected is nil for no node.
func selectNode(expected *openshift.Node) types.GomegaMatcher {
	formatNode := func(n *openshift.Node) string {
		if n == nil {
			return "no member"
		}
		return n.String()
	}
	var actual *openshift.Node
	return gcustom.MakeMatcher(func(n *openshift.Node) (bool, error) {
		actual = n
		return n == expected, nil
	}).WithTemplate("Expected the operator {{.To}} choose {{call .Data}}", func() string {
		return fmt.Sprintf("%s, but it chose %s", formatNode(expected), formatNode(actual))
	})
}

// addUnstartedLearner creates a node and adds it as a learner, without starting it.
func addUnstartedLearner(ctx context.Context, p *openshift.ControlPlane) *openshift.Node {
	GinkgoHelper()
	n := Must(p.CreateNode(ctx))
	Expect(p.AddLearner(ctx)).To(selectNode(n))
	return n
}

// startLearner adds and starts a learner, and checks that the voters list its name.
func startLearner(ctx context.Context, p *openshift.ControlPlane) *openshift.Node {
	GinkgoHelper()
	n := addUnstartedLearner(ctx, p)
	Expect(p.StartEtcd(ctx, n)).To(Succeed())
	Expect(CheckListedMembers(ctx, p.Cluster)).To(Succeed())
	return n
}

func joinNewNode(ctx context.Context, p *openshift.ControlPlane) *openshift.Node {
	GinkgoHelper()
	n := Must(p.CreateNode(ctx))
	By("joining " + n.Name)
	Expect(p.Join(ctx, n)).To(Succeed())
	return n
}

// findFollower returns a running node that is not the leader.
func findFollower(ctx context.Context, p *openshift.ControlPlane) *openshift.Node {
	GinkgoHelper()
	leader := Must(p.Cluster.Leader(ctx))
	for _, n := range p.Nodes {
		if n.Running() && n.Member != leader {
			return n
		}
	}
	Fail("no follower is running")
	return nil
}

// deriveValue returns the value that the specs write to key, so that expectKeys can check it.
func deriveValue(key string) string { return "value of " + key }

func writeKey(ctx context.Context, p *openshift.ControlPlane, key string) {
	GinkgoHelper()
	Expect(PutWithRetry(ctx, p.Cluster, Must(p.Cluster.Leader(ctx)), key, deriveValue(key))).To(Succeed())
}

// writeKeys writes count keys under prefix through n.
func writeKeys(ctx context.Context, p *openshift.ControlPlane, n *openshift.Node, prefix string, count int) {
	GinkgoHelper()
	for i := range count {
		key := fmt.Sprintf("%s%06d", prefix, i)
		Expect(PutWithRetry(ctx, p.Cluster, n.Member, key, deriveValue(key))).To(Succeed())
	}
}

// expectKeys waits until n has count keys under prefix, and checks their values. It reads serializably, so n may be
// a learner.
func expectKeys(ctx context.Context, n *openshift.Node, prefix string, count int) {
	GinkgoHelper()
	var response *clientv3.GetResponse
	Eventually(ctx, func(ctx context.Context) (_ int64, err error) {
		if response, err = n.Client().Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithSerializable()); err != nil {
			return 0, err
		}
		return int64(len(response.Kvs)), nil
	}).Should(BeEquivalentTo(count), "the number of keys under %q on %s", prefix, n)
	for _, kv := range response.Kvs {
		Expect(string(kv.Value)).To(Equal(deriveValue(string(kv.Key))), "the value of %q on %s", kv.Key, n)
	}
}

// getHeader returns the response header of a linearizable read through n.
func getHeader(ctx context.Context, p *openshift.ControlPlane, n *openshift.Node) *pb.ResponseHeader {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, p.Cluster, func(ctx context.Context) (*clientv3.GetResponse, error) { return n.Client().Get(ctx, "health") }).Header
}

// fetchURL sends a GET request that trusts files.CA, and presents files.Cert if that is set.
func fetchURL(ctx context.Context, files pki.Files, url string) (framework.Response, error) {
	GinkgoHelper()
	return SendHTTPRequest(Must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)), Must(files.LoadClientTLSConfig()))
}

// expectAcceptsOnly checks that url serves a client with the certificate accepted, and rejects one with any of others
// or with none.
func expectAcceptsOnly(ctx context.Context, url string, accepted pki.Files, others ...pki.Files) {
	GinkgoHelper()
	// The peer port closes a connection whose handshake stalls for 5 s, so only a TLS error is final.
	Eventually(ctx, func(ctx context.Context) (framework.Response, error) {
		response, err := fetchURL(ctx, accepted, url)
		if err != nil && strings.Contains(err.Error(), "tls:") {
			return response, StopTrying("the TLS handshake failed").Wrap(err)
		}
		return response, err
	}).Should(HaveField("Status", http.StatusOK), "%s, asked with %s", url, filepath.Base(accepted.Cert))
	for _, other := range append(others, pki.Files{}) {
		other.CA = accepted.CA
		description := "no certificate"
		if other.Cert != "" {
			description = filepath.Base(other.Cert)
		}
		Expect(GetError(fetchURL(ctx, other, url))).To(HaveOccurred(), "%s answered a client with %s", url, description)
	}
}
