package kubeadm

import (
	"context"
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var errKilled = errors.New("kubeadm was killed")

func newJoinInterruptedAt(step kubeadm.Step) kubeadm.Join {
	return kubeadm.Join{AfterStep: func(_ context.Context, reached kubeadm.Step) error {
		if reached == step {
			return errKilled
		}
		return nil
	}}
}

func registerJoinSpecs() {
	Describe("kubeadm join", NeedsMutualTLS, func() {
		It("grows etcd from one member to three by learners, losing no write", ID("kubeadm.join.by-learner"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			traffic := s.startTraffic(ctx)
			for range 2 {
				s.joinNewNode(ctx)
				Expect(traffic.Flows(ctx)).To(Succeed())
			}
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(3))
			s.expectHealthy(ctx)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("passes check-etcd while a majority is up, and otherwise stops before it adds a member", ID("kubeadm.join.check-etcd"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Members: 3})
			n := Must(s.NewNode())
			Expect(n.CheckEtcd(ctx, kubeadm.Join{})).To(Succeed())
			followers := Must(s.Cluster.Followers(ctx))
			By("losing one member of three")
			Expect(followers[0].Kill()).To(Succeed())
			Expect(n.CheckEtcd(ctx, kubeadm.Join{})).To(Succeed())
			By("losing a second")
			Expect(followers[1].Kill()).To(Succeed())
			Expect(n.Join(ctx, kubeadm.Join{})).To(MatchError(kubeadm.ErrUnhealthy))
			Expect(s.Cluster.StartAll(ctx)).To(Succeed())
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(3))
			s.expectHealthy(ctx)
		})

		It("leaves etcd alone for a worker, for external etcd and in a dry run, even while it is down", ID("kubeadm.join.skips"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{})
			n := Must(s.NewNode())
			joinWithoutEtcd := func() {
				for _, join := range []kubeadm.Join{{Worker: true}, {ExternalEtcd: true}, {DryRun: true}} {
					Expect(n.Join(ctx, join)).To(Succeed(), "a join where %s", join.SkipReason())
				}
			}
			joinWithoutEtcd()
			Expect(s.firstNode().Kill()).To(Succeed())
			joinWithoutEtcd()
			Expect(n.Join(ctx, kubeadm.Join{})).To(MatchError(kubeadm.ErrUnhealthy), "a join that needs etcd")
			Expect(s.firstNode().SyncPod(ctx)).To(Succeed())
			s.expectHealthy(ctx)
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(1))
		})

		DescribeTable("costs no quorum if it dies halfway, and a second run finishes with the same learner,",
			func(ctx SpecContext, step kubeadm.Step) {
				s := startControlPlane(ctx, framework.Config{})
				n := Must(s.NewNode())
				Expect(n.Join(ctx, newJoinInterruptedAt(step))).To(MatchError(errKilled))
				Expect(n.Kill()).To(Succeed())
				learner := n.ID()
				Expect(s.Cluster.Membership(ctx)).To(HaveMembers(1, 1))
				Expect(PutWithRetry(ctx, s.Cluster, s.firstNode().Member, "/registry/minions/worker", "")).To(Succeed())

				By("joining again")
				Expect(n.Join(ctx, kubeadm.Join{})).To(Succeed())
				Expect(n.ID()).To(Equal(learner), "the member ID")
				Expect(s.Cluster.Membership(ctx)).To(HaveVoters(2))
				s.expectHealthy(ctx)
			},
			Entry("after the learner is added", ID("kubeadm.join.dies-after-add"), Smoke, kubeadm.LearnerAdded),
			Entry("after its Pod has started", ID("kubeadm.join.dies-after-start"), kubeadm.PodStarted),
		)

		It("leaves a learner if its Pod cannot start, which bars other joins until that node is reset", ID("kubeadm.join.stale-learner"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Settings: settings.Values{"max-learners": framework.Omit}})
			broken, next := Must(s.NewNode()), Must(s.NewNode())
			broken.Settings = misspelledFlag
			Expect(broken.Join(ctx, kubeadm.Join{})).To(MatchError(ContainSubstring("ended with exit status")))
			Expect(s.Cluster.Membership(ctx)).To(HaveMembers(1, 1))
			Expect(next.Join(ctx, kubeadm.Join{})).To(FailWith(rpctypes.ErrTooManyLearners))

			resetWithoutWarning(ctx, broken)
			Expect(next.Join(ctx, kubeadm.Join{})).To(Succeed())
			Expect(s.Cluster.Membership(ctx)).To(HaveVoters(2))
			s.expectHealthy(ctx)
		})
	})
}
