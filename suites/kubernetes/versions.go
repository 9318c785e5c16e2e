package kubernetes

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/busy"
)

func registerVersionsSpecs() {
	Describe("Between the minor below and the subject,", Uses(env.RoleFrom), func() { registerMinorPairSpecs("from", env.FromBinary, env.BinaryUnderTest) })
	Describe("Between the subject and the minor above,", Uses(env.RoleTo), func() { registerMinorPairSpecs("to", env.BinaryUnderTest, env.ToBinary) })
}

func registerMinorPairSpecs(role string, older, newer func() binaries.Binary) {
	connectToOlder := func(ctx context.Context) *env.Store {
		config := newClusterConfig(3)
		config.Binary = older()
		return openStore(ctx, config)
	}
	startWorkload := func(ctx context.Context) (*framework.Cluster, *busy.Workload, framework.RollOption) {
		s := startAPIServerOn(ctx, connectToOlder(ctx))
		workload := Must(busy.StartWorkload(ctx, s.Cluster, s.direct, s.startCache(ctx).PodStore))
		Expect(workload.WaitForUpdates(ctx)).To(Succeed())
		return s.Cluster, workload, framework.AfterStep(func(ctx context.Context, _ *framework.Member) error { return workload.WaitForUpdates(ctx) })
	}

	It("a mixed cluster gives the progress and the lists that the API server expects", ID("kubernetes.mixed."+role), func(ctx SpecContext) {
		store := connectToOlder(ctx)
		Expect(store.Cluster.Roll(ctx, newer(), framework.InOrder(store.Cluster.Member(2)), framework.Quickly())).To(Succeed())
		startAPIServerWithPrefix(ctx, *store, "progress").expectProgressWhereTrusted(ctx)
		startAPIServerWithPrefix(ctx, *store, "consistent").expectConsistentLists(ctx)
		startAPIServerWithPrefix(ctx, *store, "whole").expectCompleteLists(ctx)
	})

	It("a busy API server loses no update and no event in a rolling upgrade", ID("kubernetes.busy.upgrade-"+role), func(ctx SpecContext) {
		c, workload, waitForUpdates := startWorkload(ctx)
		// Only one member stops gracefully, since that takes 7 s with an open watch.
		Expect(c.Roll(ctx, newer(), framework.InOrder(c.Member(2), c.Member(1)), waitForUpdates, framework.Quickly())).To(Succeed())
		Expect(c.Roll(ctx, newer(), framework.InOrder(c.Member(0)), waitForUpdates)).To(Succeed())
		Expect(c.AwaitClusterVersion(ctx, newer().Version.MajorMinor())).To(Succeed())
		Expect(workload.StopAndVerify(ctx)).To(Succeed())
	})

	It("a busy API server loses no update and no event when an upgrade is rolled back", ID("kubernetes.busy.rollback-"+role), func(ctx SpecContext) {
		c, workload, waitForUpdates := startWorkload(ctx)
		Expect(c.AwaitClusterVersion(ctx, older().Version.MajorMinor())).To(Succeed())
		majority := framework.InOrder(c.Member(1), c.Member(2))
		Expect(c.Roll(ctx, newer(), majority, waitForUpdates, framework.Quickly())).To(Succeed())
		Expect(c.Roll(ctx, older(), majority, waitForUpdates, framework.Quickly())).To(Succeed())
		Expect(workload.StopAndVerify(ctx)).To(Succeed())
	})
}

// startAPIServerWithPrefix starts an API server under a new prefix, for a check that expects only its own Pods.
func startAPIServerWithPrefix(ctx context.Context, store env.Store, name string) *apiServer {
	store.Prefix += name + "/"
	return startAPIServerOn(ctx, &store)
}
