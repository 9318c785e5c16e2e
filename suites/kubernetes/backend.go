package kubernetes

import (
	"context"
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerBackendSpecs() {
	// The factory opens its own connections, which bypass the guard, so none of these specs is ClientSide.
	Describe("An API server that connects by its own settings", func() {
		It("stores an object where an etcd client with those settings reads it", ID("kubernetes.backend.raw-read"), Disposable, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			config := s.newBackendConfig()
			store, destroy, err := factory.Create(*config.ForResource(apiserver.Resource), apiserver.NewPod, apiserver.NewPodList, apiserver.ParseKey, apiserver.ResourcePrefix)
			Expect(err).To(Succeed())
			DeferCleanup(destroy)
			written := Must(apiserver.PodStore{Interface: store}.CreatePod(ctx, "web", map[string]string{"text": "naïve ☃"}, 0))

			key := s.Prefix + "registry/pods/default/web"
			stored := Must(newBackendClient(config.Transport).Get(ctx, s.Prefix, clientv3.WithPrefix())).Kvs
			Expect(stored).To(HaveExactElements(HaveField("Key", BeEquivalentTo(key))), "the keys in etcd")
			var read example.Pod
			Expect(runtime.DecodeInto(config.Codec, stored[0].Value, &read)).To(Succeed())
			read.ResourceVersion = formatResourceVersion(stored[0].ModRevision)
			Expect(&read).To(Equal(written))
		})

		It("finds etcd healthy and ready, and learns its size", ID("kubernetes.backend.health"), Disposable, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(1))
			for name, check := range s.startHealthChecks(ctx) {
				Eventually(ctx, check).Should(Succeed(), "the %s check", name)
			}
			monitor := Must(factory.CreateMonitor(*s.newBackendConfig()))
			DeferCleanup(monitor.Close)
			Expect(Must(monitor.Monitor(ctx)).Size).To(BeNumerically(">", 0), "the size of the database")
		})

		It("finds etcd unhealthy and unready for as long as it lacks a quorum", ID("kubernetes.backend.health-follows-quorum"), func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			checks := s.startHealthChecks(ctx)
			expectPassing := func(when string) {
				GinkgoHelper()
				for name, check := range checks {
					Eventually(ctx, check).Should(Succeed(), "the %s check %s", name, when)
				}
			}
			expectPassing("with all members")
			survivor := s.Cluster.Member(0)
			Expect(s.Cluster.Member(1).Kill()).To(Succeed())
			Expect(s.Cluster.Member(2).Kill()).To(Succeed())
			Eventually(ctx, survivor.Status).Should(HaveField("Leader", BeZero()), "%s must know that it has no leader", survivor)
			for name, check := range checks {
				Expect(runCheckOnMember(ctx, s.Cluster, survivor, check)).To(HaveOccurred(), "the %s check passed on %s, one member of three", name, survivor)
			}
			Expect(s.Cluster.Member(1).Start(ctx)).To(Succeed())
			expectPassing("with two members of three")
		})
	})
}

// newBackendConfig returns the configuration that an API server derives from --etcd-servers, --etcd-prefix and its
// certificate flags.
func (s *apiServer) newBackendConfig() *storagebackend.Config {
	config := storagebackend.NewDefaultConfig(s.Prefix+"registry", apiserver.Codec())
	config.CompactionInterval = 0
	config.Transport.ServerList = s.Endpoints
	config.Transport.TrustedCAFile, config.Transport.CertFile, config.Transport.KeyFile = s.Files.CA, s.Files.Cert, s.Files.Key
	return config
}

// startHealthChecks returns the health and readiness checks by name. They run until ctx ends.
func (s *apiServer) startHealthChecks(ctx context.Context) map[string]func() error {
	GinkgoHelper()
	return map[string]func() error{
		"health": Must(factory.CreateHealthCheck(*s.newBackendConfig(), ctx.Done())),
		"ready":  Must(factory.CreateReadyCheck(*s.newBackendConfig(), ctx.Done())),
	}
}

// runCheckOnMember repeats check until its read reaches m, and returns that result. Any other call may return a cached
// result, or fail on the connection to a dead member.
func runCheckOnMember(ctx context.Context, c *framework.Cluster, m *framework.Member, check func() error) (result error) {
	GinkgoHelper()
	before := countRangeRequests(ctx, c, m)
	err := c.Await(ctx, "a check to reach "+m.String(), func(context.Context) error {
		if result = check(); countRangeRequests(ctx, c, m) == before {
			return errors.New("its metrics count no further read")
		}
		return nil
	})
	if err != nil && c.Err() == nil {
		env.AbortAsInconclusive(err.Error())
	}
	Expect(err).To(Succeed())
	return result
}

func countRangeRequests(ctx context.Context, c *framework.Cluster, m *framework.Member) (count float64) {
	GinkgoHelper()
	for _, series := range RetryIdempotentCall(ctx, c, m.Metrics)["grpc_server_started_total"].GetMetric() {
		for _, label := range series.GetLabel() {
			if label.GetName() == "grpc_method" && label.GetValue() == "Range" {
				count += series.GetCounter().GetValue()
			}
		}
	}
	return count
}

func newBackendClient(settings storagebackend.TransportConfig) *clientv3.Client {
	GinkgoHelper()
	files := transport.TLSInfo{TrustedCAFile: settings.TrustedCAFile, CertFile: settings.CertFile, KeyFile: settings.KeyFile}
	client := Must(framework.NewClient(clientv3.Config{Endpoints: settings.ServerList, TLS: Must(files.ClientConfig())}))
	DeferCleanup(func() { client.Close() })
	return client
}
