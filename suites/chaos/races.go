package chaos

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// registerRaceSpecs registers specs that force an order of events which a random schedule almost never produces.
func registerRaceSpecs() {
	Describe("A member", func() {
		// A defragmentation ends by renaming its copy over the database, which must not replace a newer snapshot.
		It("that receives a snapshot during a defragmentation keeps the snapshot's data", ID("chaos.race.snapshot-during-defragmentation"), Injects(framework.FaultSlowDisk), func(ctx SpecContext) {
			c, follower := startClusterWithLaggingFollower(ctx)
			finishDefragmentation := stallDefragmentation(ctx, follower)
			deliverSnapshot(ctx, c, follower, 1)
			Expect(finishDefragmentation()).To(Succeed(), "the result of the defragmentation of %s", follower)
			Expect(AwaitSnapshot(ctx, c, follower)).To(Succeed())

			By("restarting the follower from the database that the defragmentation left")
			Expect(follower.Kill()).To(Succeed())
			Expect(follower.Start(ctx)).To(Succeed())
			expectMembersAgree(ctx, c)
		})

		// The raft loop deletes older received snapshots, while the first one still waits for the defragmentation.
		It("that receives a second snapshot before it has applied the first catches up", ID("chaos.race.consecutive-snapshots"), Injects(framework.FaultSlowDisk), func(ctx SpecContext) {
			c, follower := startClusterWithLaggingFollower(ctx)
			// The defragmentation must begin after the apply loop has taken the snapshot, or it blocks the raft loop too.
			stall := Must(follower.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileRaftSnapshot}, time.Hour))
			deliverSnapshot(ctx, c, follower, 1)
			Expect(stall.AwaitEffect(ctx)).To(Succeed())
			finishDefragmentation := stallDefragmentation(ctx, follower)
			Expect(stall.Remove()).To(Succeed())

			By("changing the leader, because one that has sent a snapshot keeps its log for 30 s")
			Expect(c.Isolate(ctx, follower)).To(Succeed())
			_, others := WaitForLeaderAndFollowers(ctx, c)
			Expect(c.MoveLeader(ctx, slices.DeleteFunc(others, func(m *framework.Member) bool { return m == follower })[0])).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			deliverSnapshot(ctx, c, follower, 2)

			follower.AllowCrash()
			// The response may be lost if the member crashes, which AwaitReady reports.
			_ = finishDefragmentation()
			err := follower.AwaitReady(ctx)
			if exit, ok := errors.AsType[*framework.Exit](err); ok && strings.Contains(exit.Reason, "failed to open snapshot backend") {
				env.RecordFinding(NewViolation(codePendingSnapshotDeleted, exit))
				err = follower.Start(ctx)
			}
			Expect(err).To(Succeed())
			expectMembersAgree(ctx, c)
		})

		// A follower resends an unanswered ReadIndex request every 500 ms. If it reuses the request's ID, the leader
		// counts a delayed heartbeat response for the first request as a quorum for the second, and for all before it.
		It("that was deposed confirms no read with delayed heartbeat responses", ID("chaos.race.delayed-read-confirmation"), Injects(framework.FaultOneWayDelay, framework.FaultOneWayCut), func(ctx SpecContext) {
			// inboundLatency must exceed the duration of an election, and stay below the peers' read timeout of 5 s.
			const inboundLatency, heartbeatDuration = 4 * time.Second, 1500 * time.Millisecond
			c := env.NewCluster(ctx, newLinkFaultConfig(3))
			deposed, followers := c.Member(2), c.Members()[:2]
			// The leader must not step down for lack of responses.
			deposed.Settings["election-timeout"] = "30000"
			Expect(c.StartAll(ctx)).To(Succeed())
			Expect(c.MoveLeader(ctx, deposed)).To(Succeed())
			RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.PutResponse, error) { return putProbeKey(ctx, deposed) })

			By("delaying the messages to the leader while a follower reads")
			for _, follower := range followers {
				Expect(framework.FaultOneWayDelay.Inject(ctx, c, framework.FaultTarget{Members: []*framework.Member{follower, deposed}, Latency: inboundLatency})).To(Succeed())
			}
			// The read stays pending in the follower after this call has timed out.
			Expect(callWithShortTimeout(ctx, followers[0], getProbeKey)).NotTo(Succeed(), "%s answered a linearizable read before its leader could confirm it", followers[0])
			sleepFor(ctx, inboundLatency+heartbeatDuration)

			By("electing another leader while the heartbeat responses are in transit")
			for _, follower := range followers {
				Expect(c.CutOneWay(ctx, deposed, follower)).To(Succeed())
			}
			Eventually(ctx, getLeaderID).WithArguments(followers[1]).Should(BeElementOf(followers[0].ID(), followers[1].ID()))
			written := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.PutResponse, error) { return putProbeKey(ctx, followers[1]) })

			By("reading from the deposed leader")
			if RetryIdempotentCall(ctx, c, deposed.Status).Leader != deposed.ID() {
				env.AddNote("the deposed leader had stepped down before the read, so the delayed responses could not confirm it")
			}
			readCtx, cancel := context.WithTimeout(ctx, inboundLatency)
			defer cancel()
			if read, err := getProbeKey(readCtx, deposed); !framework.Unanswered(err) {
				Expect(err).To(Succeed())
				Expect(read.Kvs).To(ConsistOf(HaveField("ModRevision", BeNumerically(">=", written.Header.Revision))),
					"%s answered a linearizable read with stale data, after its successor acknowledged revision %d", deposed, written.Header.Revision)
			}
		})
	})
}

// startClusterWithLaggingFollower returns a cluster with an isolated follower that can catch up only from a snapshot.
func startClusterWithLaggingFollower(ctx context.Context) (*framework.Cluster, *framework.Member) {
	GinkgoHelper()
	config := WithFrequentSnapshots(newLinkFaultConfig(3))
	config.DiskFaults = true
	c := env.StartCluster(ctx, config)
	follower := Must(c.Followers(ctx))[0]
	Expect(c.Isolate(ctx, follower)).To(Succeed())
	Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
	return c, follower
}

// stallDefragmentation starts a defragmentation of m that blocks in a sync of its copy until finish is called.
func stallDefragmentation(ctx context.Context, m *framework.Member) (finish func() error) {
	GinkgoHelper()
	By("stalling a defragmentation of " + m.String())
	stall := Must(m.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileDefragmentationCopy}, time.Hour))
	result := make(chan error, 1)
	go func() { result <- GetError(pb.NewMaintenanceClient(m.Conn()).Defragment(ctx, &pb.DefragmentRequest{})) }()
	Expect(stall.AwaitEffect(ctx)).To(Succeed())
	return func() (err error) {
		GinkgoHelper()
		By("resuming the defragmentation")
		Expect(stall.Remove()).To(Succeed())
		Eventually(ctx, result).Should(Receive(&err), "the end of the defragmentation of %s", m)
		return err
	}
}

// deliverSnapshot heals the links, waits until m has saved expectedCount snapshots, and gives it time to apply the
// last. There is no condition for the latter, because a correct member waits for a defragmentation in progress.
func deliverSnapshot(ctx context.Context, c *framework.Cluster, m *framework.Member, expectedCount float64) {
	GinkgoHelper()
	By("letting the leader send a snapshot")
	Expect(c.Heal(ctx)).To(Succeed())
	Eventually(ctx, func(ctx context.Context) (float64, error) {
		metrics, err := m.Metrics(ctx)
		return metrics.Sum("etcd_snap_db_save_total_duration_seconds"), err
	}).WithPolling(heartbeatInterval).Should(BeNumerically(">=", expectedCount), "the number of snapshots that %s has received", m)
	sleepFor(ctx, electionTimeout)
}

// expectMembersAgree checks that the cluster serves recorded traffic, and that its members then have equal hashes.
func expectMembersAgree(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	By("comparing the members")
	traffic := StartTraffic(c)
	Expect(traffic.Flows(ctx)).To(Succeed())
	Expect(traffic.Verify(ctx)).To(Succeed())
}
