package kubeadm

import (
	"context"
	"errors"
	"net"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// learnerTrialCount is the number of joins over which the rate of new-learner-ready is measured, once it has occurred.
const learnerTrialCount = 12

// requireReadinessProbe returns the probes of the subject. It skips the spec if they do not include /readyz.
func requireReadinessProbe() kubeadm.Probes {
	probes := kubeadm.GetProbes(env.BinaryUnderTest().Version)
	env.RequireFeature(probes.Readiness != "", fixtures.HealthProbes)
	return probes
}

func registerPodSpecs() {
	Describe("In kubeadm's static Pod, etcd", NeedsMutualTLS, func() {
		DescribeTable("serves on loopback and on its address, and has its data when the kubelet restarts it,",
			func(ctx SpecContext, address string) {
				listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
				if err != nil {
					env.Skip(env.SkipPlatform, "this machine cannot listen on "+address)
				}
				Expect(listener.Close()).To(Succeed())
				s := startControlPlane(ctx, framework.Config{Host: address})
				n := s.firstNode()
				for url := range strings.SplitSeq(n.Pod().Flags["listen-client-urls"], ",") {
					conn := Must(framework.Dial(url, Must(n.CertificateFiles(kubeadm.APIServerClient).LoadClientTLSConfig())))
					DeferCleanup(conn.Close)
					status := RetryIdempotentCall(ctx, s.Cluster, func(ctx context.Context) (*pb.StatusResponse, error) {
						return pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
					})
					Expect(status).To(HaveField("Header.MemberId", n.ID()), "the status at %s", url)
				}
				Expect(n.Kill()).To(Succeed())
				Expect(n.SyncPod(ctx)).To(Succeed())
				s.expectHealthy(ctx)
				Expect(n.Probe(ctx, kubeadm.GetProbes(n.Version()).Liveness)).To(Succeed())
			},
			Entry("at 127.0.0.1", ID("kubeadm.pod.boots"), Smoke, "127.0.0.1"),
			Entry("at an address apart from 127.0.0.1", ID("kubeadm.pod.two-addresses"), ReleaseOnly, "127.0.0.2"),
			Entry("on IPv6", ID("kubeadm.pod.ipv6"), "::1"),
		)

		It("tells an idle watch of progress within seconds, not its default ten minutes", ID("kubeadm.pod.progress-interval"), func(ctx SpecContext) {
			s := startControlPlane(ctx, framework.Config{Settings: settings.Values{"watch-progress-notify-interval": "5s"}})
			timeout := s.Cluster.Config().Patience()
			watchCtx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			stream := Must(pb.NewWatchClient(s.firstNode().Conn()).Watch(watchCtx))
			Expect(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
				CreateRequest: &pb.WatchCreateRequest{Key: []byte("/registry/idle"), ProgressNotify: true},
			}})).To(Succeed())
			created := Must(stream.Recv())
			Expect(stream.Recv()).To(And(HaveField("Events", BeEmpty()), HaveField("Canceled", false), HaveField("Header.Revision", created.Header.Revision)),
				"a progress notification within %s", timeout)
		})

		It("is live but not ready without a quorum, so the kubelet does not restart it", ID("kubeadm.probes.no-quorum"), func(ctx SpecContext) {
			probes := requireReadinessProbe()
			s := startControlPlane(ctx, framework.Config{Members: 2})
			n := s.firstNode()
			s.killOtherNodes(n)
			Expect(n.Probe(ctx, probes.Readiness)).To(MatchError(kubeadm.ErrProbeFailed), "the readiness probe")
			Expect(n.Probe(ctx, probes.Liveness)).To(Succeed())
			By("bringing the quorum back")
			Expect(s.Cluster.StartAll(ctx)).To(Succeed())
			s.expectHealthy(ctx)
		})

		It("is live and ready when out of space, though kubeadm's own check fails", ID("kubeadm.probes.out-of-space"), func(ctx SpecContext) {
			probes := requireReadinessProbe()
			s := startControlPlane(ctx, newSmallQuotaConfig())
			n := s.firstNode()
			s.exceedQuota(ctx, n)
			Expect(n.Probe(ctx, probes.Liveness)).To(Succeed())
			Expect(n.AwaitPod(ctx)).To(Succeed())
			Expect(n.CheckEtcd(ctx, kubeadm.Join{})).To(And(MatchError(kubeadm.ErrUnhealthy), MatchError(ContainSubstring("NOSPACE"))))
			s.expectObjectsIntact(ctx)
		})

		It("is live but not ready until it is promoted", ID("kubeadm.probes.learner"), func(ctx SpecContext) {
			probes := requireReadinessProbe()
			if !probeNewLearner(ctx, probes) {
				return
			}
			By("measuring how often a new learner passes its first readiness probe")
			occurrences := 1
			for range learnerTrialCount - 1 {
				if probeNewLearner(ctx, probes) {
					occurrences++
				}
			}
			env.RecordFinding(NewRaceViolation(codeNewLearnerReady, occurrences, learnerTrialCount,
				errors.New("a new learner passed its readiness probe until it had applied its own addition")))
		})
	})
}

// probeNewLearner joins a node to a new cluster, and checks its probes before and after the promotion. It reports
// whether the learner passed its first readiness probe, which is the only deviation that does not fail the spec.
func probeNewLearner(ctx context.Context, probes kubeadm.Probes) (passedFirstProbe bool) {
	GinkgoHelper()
	s := startControlPlane(ctx, framework.Config{})
	err := s.firstNode().Probe(ctx, probes.Readiness+"/non_learner")
	env.RequireFeature(err == nil || !strings.Contains(err.Error(), "404 Not Found"), fixtures.NonLearnerCheck)
	n := Must(s.NewNode())
	var firstProbeErr error
	Expect(n.Join(ctx, kubeadm.Join{AfterStep: newStepHook(kubeadm.PodStarted, func(ctx context.Context) {
		Eventually(ctx, n.Probe).WithArguments(probes.Liveness).Should(Succeed())
		firstProbeErr = n.Probe(ctx, probes.Readiness)
		// The first probe may time out before the learner has applied its own addition.
		Eventually(ctx, n.Status).Should(HaveField("IsLearner", true), "the status of %s", n)
		Expect(n.Probe(ctx, probes.Readiness)).To(MatchError(kubeadm.ErrProbeFailed), "the readiness probe of a learner")
	})})).To(Succeed())
	s.expectHealthy(ctx)
	if firstProbeErr != nil {
		Expect(firstProbeErr).To(MatchError(kubeadm.ErrProbeFailed), "the first readiness probe of a learner")
	}
	Expect(s.Cluster.KillAll()).To(Succeed())
	return firstProbeErr == nil
}
