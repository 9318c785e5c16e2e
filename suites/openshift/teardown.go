package openshift

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework/openshift"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// installationScenario is one way to scale from the bootstrap member to a complete control plane.
type installationScenario struct {
	topology openshift.Topology
	strategy openshift.Strategy
	// nodesAtTeardown is the number of nodes that must have joined before the bootstrap member is removed.
	nodesAtTeardown int
	// beforeTeardown, if not nil, is called just before the bootstrap member is removed.
	beforeTeardown func(context.Context, *openshift.ControlPlane)
}

func (i installationScenario) runSpec(ctx SpecContext) {
	Expect(i.topology.AtRuntime()).To(Equal(i.strategy))
	p := startBootstrapMember(ctx, i.topology)
	traffic := startLightTraffic(ctx, p)
	p.BootstrapComplete = true
	for len(p.Nodes) < i.nodesAtTeardown {
		Expect(p.TearDownBootstrap(ctx)).To(selectNode(nil), "with %d nodes", len(p.Nodes))
		joinNewNode(ctx, p)
	}
	p.BootstrapComplete = false
	Expect(p.TearDownBootstrap(ctx)).To(selectNode(nil), "before the installer has finished")
	p.BootstrapComplete = true
	if i.beforeTeardown != nil {
		i.beforeTeardown(ctx, p)
	}

	By("tearing the bootstrap member down")
	Expect(p.TearDownBootstrap(ctx)).To(selectNode(p.Bootstrap))
	Expect(traffic.Flows(ctx)).To(Succeed())
	for len(p.Nodes) < i.topology.Size() {
		joinNewNode(ctx, p)
	}
	Expect(p.Cluster.Membership(ctx)).To(HaveVoters(i.topology.Size()))
	Expect(CheckListedMembers(ctx, p.Cluster)).To(Succeed())
	Expect(Must(p.State(ctx)).SafeToScale()).To(Succeed())
	Expect(traffic.Verify(ctx)).To(Succeed())
}

func crashBootstrap(_ context.Context, p *openshift.ControlPlane) {
	By("crashing the bootstrap member")
	Expect(p.Bootstrap.Kill()).To(Succeed())
}

func crashAndRestartNode(ctx context.Context, p *openshift.ControlPlane) {
	n := p.Nodes[len(p.Nodes)-1]
	By("crashing " + n.Name)
	Expect(n.Kill()).To(Succeed())
	Expect(p.TearDownBootstrap(ctx)).To(selectNode(nil), "while %s is down", n)
	Expect(p.StartEtcd(ctx, n)).To(Succeed())
}

func registerTeardownSpecs() {
	Describe("OpenShift's installation", NeedsMutualTLS, func() {
		It("loses no write under the HA strategy, where the bootstrap member goes once three nodes are healthy", ID("openshift.strategy.ha"),
			installationScenario{openshift.Topology{Replicas: 3}, openshift.HA, 3, crashAndRestartNode}.runSpec)

		It("loses no write under the delayed HA strategy, where a crashed bootstrap member goes after two nodes", ID("openshift.strategy.delayed-ha"), ReleaseOnly,
			installationScenario{openshift.Topology{Replicas: 3, Delayed: true}, openshift.DelayedHA, 2, crashBootstrap}.runSpec)

		It("loses no write under the two-node strategy, where the bootstrap member goes after both nodes", ID("openshift.strategy.two-node"), ReleaseOnly,
			installationScenario{openshift.Topology{Replicas: 2}, openshift.TwoNode, 2, nil}.runSpec)

		It("loses no write under the delayed two-node strategy, where the bootstrap member goes after one node", ID("openshift.strategy.delayed-two-node"), ReleaseOnly,
			installationScenario{openshift.Topology{Replicas: 2, Delayed: true}, openshift.DelayedTwoNode, 1, nil}.runSpec)

		It("loses no write under the unsafe strategy, where the bootstrap member leaves a single node", ID("openshift.strategy.unsafe"),
			installationScenario{openshift.Topology{Replicas: 1}, openshift.Unsafe, 1, nil}.runSpec)

		It("loses no write when bootstrapping in place, where the one member stays through the reboot", ID("openshift.strategy.in-place"), func(ctx SpecContext) {
			p := startInstallation(ctx, openshift.InstallConfig{Topology: openshift.Topology{Replicas: 1, InPlace: true}, Hostname: "sno", ECDSA: true}, nil)
			traffic := startLightTraffic(ctx, p)
			p.BootstrapComplete = true
			Expect(p.TearDownBootstrap(ctx)).To(selectNode(nil))

			By("rebooting into the operator's Pod")
			Expect(p.Bootstrap.Kill()).To(Succeed())
			p.Bootstrap.Invocation = nil
			Expect(p.StartEtcd(ctx, p.Bootstrap)).To(Succeed())
			Expect(p.Cluster.Membership(ctx)).To(ConsistOf(HaveField("Name", "etcd-sno")))
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("is kept by etcd from removing the only voter, when the teardown rule counts a learner", ID("openshift.strategy.only-voter-stays"), func(ctx SpecContext) {
			p := startInstallation(ctx, openshift.InstallConfig{Topology: openshift.Topology{Replicas: 1}, ECDSA: true}, settings.Values{"strict-reconfig-check": "true"})
			p.BootstrapComplete = true
			startLearner(ctx, p)
			Expect(Must(p.State(ctx)).MayTearDown()).To(BeTrue(), "the rule should count the learner")
			removal := &pb.MemberRemoveRequest{ID: p.Bootstrap.ID()}
			Expect(GetError(pb.NewClusterClient(p.Bootstrap.Conn()).MemberRemove(ctx, removal))).To(FailWith(rpctypes.ErrMemberNotEnoughStarted))
			writeKey(ctx, p, "key")
			Expect(p.Cluster.Membership(ctx)).To(HaveMembers(1, 1))
		})
	})
}
