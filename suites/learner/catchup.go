package learner

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCatchupSpecs() {
	Describe("A new member", func() {
		It("catches up from the log as a learner, and holds the whole history once promoted", ID("learner.catch-up.by-log"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			// From 3.6 on, a log of more than 100 entries has lost its first, whatever the settings.
			Expect(WriteKeys(ctx, c.Client(), "before/", 50, 1024)).To(Succeed())
			learner := Must(c.AddLearner(ctx))
			if Must(learner.Metrics(ctx)).Sum("etcd_snap_db_save_total_duration_seconds") > 0 {
				env.AbortAsInconclusive("the learner was sent a snapshot")
			}
			waitForValue(ctx, learner, "before/000049", strings.Repeat("x", 1024))

			traffic := StartTraffic(c)
			expectClusterHealthy(ctx, c, traffic)
			Expect(c.Promote(ctx, learner)).To(Succeed())
			expectClusterHealthy(ctx, c, traffic)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("catches up from a snapshot as a learner, and holds the whole history once promoted", ID("learner.catch-up.by-snapshot"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithFrequentSnapshots(framework.Config{}))
			traffic := startLightTraffic(ctx, c)
			learner := registerLearner(ctx, c)
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())

			Expect(learner.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, learner)).To(Succeed())
			expectRole(ctx, learner, "learner")
			Expect(c.Promote(ctx, learner)).To(Succeed())
			expectClusterHealthy(ctx, c, traffic)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("catches up from a snapshot as a voter that the quorum waits for", ID("learner.catch-up.voter-by-snapshot"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithFrequentSnapshots(framework.Config{}))
			traffic := startLightTraffic(ctx, c)
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())

			joiner := Must(c.Prepare())
			Expect(JoinAsVoter(ctx, c, joiner)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, joiner)).To(Succeed())
			expectClusterHealthy(ctx, c, traffic)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("catches up from a snapshot after it crashed as a learner", ID("learner.catch-up.after-crash"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithFrequentSnapshots(framework.Config{}))
			// It must first join by log: after sending a snapshot, the leader cuts no log for 30 s.
			learner := Must(c.AddLearner(ctx))
			traffic := startLightTraffic(ctx, c)
			Expect(learner.Kill()).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())

			Expect(learner.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, learner)).To(Succeed())
			expectRole(ctx, learner, "learner")
			Expect(traffic.Verify(ctx)).To(Succeed())
		})
	})
}
