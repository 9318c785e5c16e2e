package resources

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerPeerSpecs() {
	Describe("A member releases goroutines, descriptors, gauges and files after", func() {
		It("members are added and removed", ID("resources.peers.membership"), func(ctx SpecContext) {
			// The learners join from the log, because a leader keeps a goroutine for 30 s after it has sent a snapshot.
			f := &leakFixture{Cluster: env.StartCluster(ctx, WithoutSnapshots(withProfiles(framework.Config{})))}
			m := f.Member(0)
			f.expectPeersReleased(ctx, m, 10, "learners that never started", func() {
				Expect(AddAndRemoveLearner(ctx, f.Cluster)).To(Succeed())
			})
			f.receivesFromRemovedPeers = true
			f.expectPeersReleased(ctx, m, 3, "learners that served", func() {
				Expect(f.Remove(ctx, Must(f.AddLearner(ctx)))).To(Succeed())
			})
		})

		It("it rejects a late message from a removed member", ID("resources.peers.late-message"), ReleaseOnly, NeedsMutualTLS, func(ctx SpecContext) {
			env.SkipInContainers("the harness must connect to the member's peer port")
			f := &leakFixture{Cluster: env.StartCluster(ctx, withProfiles(framework.Config{})), receivesFromRemovedPeers: true}
			m := f.Member(0)
			f.expectPeersReleased(ctx, m, 3, "messages from removed learners", func() {
				learner := Must(f.Prepare())
				Expect(f.RegisterLearner(ctx, learner)).To(Succeed())
				Expect(f.Remove(ctx, learner)).To(Succeed())
				postLateMessage(ctx, m, learner)
			})
		})

		It("a peer restarts and leadership moves", ID("resources.peers.reconnection"), ReleaseOnly, func(ctx SpecContext) {
			f := &leakFixture{Cluster: env.StartCluster(ctx, withProfiles(framework.Config{Members: 2}))}
			m, peer := f.Member(0), f.Member(1)
			f.expectPeersReleased(ctx, m, 6, "terms as the leader", func() {
				Expect(f.MoveLeader(ctx, peer)).To(Succeed())
				Expect(f.MoveLeader(ctx, m)).To(Succeed())
			})
			f.expectPeersReleased(ctx, m, 4, "connections to a peer that was killed", func() {
				Expect(peer.Kill()).To(Succeed())
				Expect(peer.Start(ctx)).To(Succeed())
			})
		})

		It("it replaces its database with snapshots from the leader", ID("resources.peers.received-snapshots"), Injects(framework.FaultCut), func(ctx SpecContext) {
			env.RequireSettings(settings.Values{"snapshot-catchup-entries": "10"})
			c := env.StartCluster(ctx, WithFrequentSnapshots(withProfiles(framework.Config{Faults: true})))
			f, leader := &leakFixture{Cluster: c}, c.Member(0)
			learner := Must(c.AddLearner(ctx))
			// The later writes then add no key.
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			const snapshotCount = 3
			f.expectPeersReleased(ctx, learner, snapshotCount, "received snapshots", func() {
				// A leader keeps its log for 30 s after it has sent a snapshot, unless it restarts.
				Expect(c.Isolate(ctx, learner)).To(Succeed())
				Expect(leader.Kill()).To(Succeed())
				Expect(leader.Start(ctx)).To(Succeed())
				Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
				Expect(c.Heal(ctx)).To(Succeed())
				Expect(AwaitSnapshot(ctx, c, learner)).To(Succeed())
			})
			if Must(learner.Metrics(ctx)).Sum("etcd_snap_db_save_total_duration_seconds") < snapshotCount {
				env.AbortAsInconclusive("the learner caught up from the log in some rounds")
			}
		})
	})
}

// expectPeersReleased repeats change, and checks the usage of m. It leaves out the heap, because etcd keeps the id and
// the metrics of each former member.
func (f *leakFixture) expectPeersReleased(ctx context.Context, m *framework.Member, repetitions int, description string, change func()) {
	GinkgoHelper()
	By("causing " + description)
	before := f.readIdleUsage(ctx, m)
	for range repetitions {
		change()
	}
	f.awaitReleased(ctx, m, before, repetitions, description)
}
