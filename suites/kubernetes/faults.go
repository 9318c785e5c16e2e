package kubernetes

import (
	"context"
	"maps"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/busy"
)

func registerFaultsSpecs() {
	Describe("A busy API server loses no update and no event", func() {
		It("when the leader that its cache watches dies", ID("kubernetes.busy.leader-loss"), func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			leader := Must(s.Cluster.Leader(ctx))
			workload := s.startLoadWatchingMember(ctx, leader)

			Expect(leader.Kill()).To(Succeed())
			Expect(workload.WaitForUpdates(ctx)).To(Succeed())
			Expect(leader.Start(ctx)).To(Succeed())
			Expect(workload.StopAndVerify(ctx)).To(Succeed())
		})

		It("when the leader that its cache watches is cut off", ID("kubernetes.busy.partition"), func(ctx SpecContext) {
			config := newClusterConfig(3)
			config.Faults = true
			s := startAPIServer(ctx, config)
			leader := Must(s.Cluster.Leader(ctx))
			workload := s.startLoadWatchingMember(ctx, leader)

			By("cutting off " + leader.String() + ", which must end the cache's watch because it has no leader")
			Expect(s.Cluster.Isolate(ctx, leader)).To(Succeed())
			Expect(workload.WaitForUpdates(ctx)).To(Succeed())
			By("healing the partition")
			Expect(s.Cluster.Heal(ctx)).To(Succeed())
			Expect(workload.StopAndVerify(ctx)).To(Succeed())
		})

		It("while learners join and the first member leaves", ID("kubernetes.busy.learner-scaling"), func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(1))
			first, client := s.Cluster.Member(0), s.newEndpointClient(s.Endpoints[0])
			workload := Must(busy.StartWorkload(ctx, s.Cluster, s.direct, s.startCacheOn(ctx, client).PodStore))
			Expect(workload.WaitForUpdates(ctx)).To(Succeed())

			Expect(s.Cluster.GrowTo(ctx, 3)).To(Succeed())
			s.Client.SetEndpoints(s.Cluster.Endpoints()...)
			client.SetEndpoints(s.Cluster.Endpoints()...)
			Expect(workload.WaitForUpdates(ctx)).To(Succeed())
			Expect(s.Cluster.Remove(ctx, first)).To(Succeed())
			Expect(workload.StopAndVerify(ctx)).To(Succeed())
		})
	})

	Describe("The API server's watch cache", func() {
		It("lists again after a restore with a revision bump, and drops what the snapshot lacks", ID("kubernetes.cache.restore"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			cache := s.startCache(ctx)
			saved := s.createPods(ctx, 3, "")
			// The linearizable read makes the member apply all writes, which a snapshot does not wait for.
			Must(apiserver.RetryCall(ctx, func(bool) (*clientv3.GetResponse, error) { return s.Cluster.Member(0).Client().Get(ctx, s.Prefix) }))
			snapshot := Must(s.Cluster.Member(0).SaveSnapshot(ctx))
			later := maps.Clone(saved)
			s.updatePod(ctx, later, "pod-000")
			s.deletePod(ctx, later, "pod-001")
			later["unsaved"] = s.createPod(ctx, "unsaved").ResourceVersion
			expectCached(ctx, cache, later)

			Expect(s.Cluster.Restore(ctx, framework.Restore{Snapshot: snapshot, Tool: env.GetBinary(env.RoleEtcdutl), BumpRevision: 1_000_000})).To(Succeed())
			expectCached(ctx, cache, saved)
			s.updatePod(ctx, saved, "pod-002")
			expectCached(ctx, cache, saved)
		})
	})
}

// startLoadWatchingMember starts a workload whose cache watches m, and uses the other members after that watch ends.
func (s *apiServer) startLoadWatchingMember(ctx context.Context, m *framework.Member) *busy.Workload {
	GinkgoHelper()
	client := s.newEndpointClient(m.ClientURL())
	workload := Must(busy.StartWorkload(ctx, s.Cluster, s.direct, s.startCacheOn(ctx, client).PodStore))
	Expect(workload.WaitForUpdates(ctx)).To(Succeed())
	// gRPC keeps an open stream on its connection after the endpoint is removed.
	client.SetEndpoints(slices.DeleteFunc(s.Cluster.Endpoints(), func(endpoint string) bool { return endpoint == m.ClientURL() })...)
	return workload
}
