package recovery

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// raftMessageBytes is the size at which raft splits entries into messages, and that of the peer stream's buffer.
	raftMessageBytes = 1 << 20
	// maxInflightMessageCount is the number of messages that a leader sends to a follower without an acknowledgement.
	maxInflightMessageCount = 512
	// snapshotEnvelopeBytes is the limit on the raft message of a snapshot. It must not apply to the database after it.
	snapshotEnvelopeBytes = 64 << 20
	// purgeInterval is the period with which a member deletes old WAL segments. It also does so when it starts.
	purgeInterval = 30 * time.Second
)

func withLargeRequests(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"max-request-bytes": "1572864", "quota-backend-bytes": "0"}.MergeOverrides(config.Settings)
	return WithMinimumLimits(config)
}

func registerLargeLogSpecs() {
	Describe("A WAL of several segments", func() {
		It("is replayed whole, and purged only behind a raft snapshot", ID("recovery.sizes.wal-replay"), func(ctx SpecContext) {
			values := getDeferredCommitSettings()
			values["max-wals"] = "1"
			c := env.StartCluster(ctx, withLargeRequests(framework.Config{Settings: values}))
			m := c.Member(0)
			// The next segment's header then comes from what the member has read from its WAL.
			killAndRestart(ctx, m)
			fillSegments(ctx, c, m, 2)
			before := readContents(ctx, c, m)
			restartAndCheckSegments(ctx, c, m)
			expectInService(ctx, c, before, m)

			By("rebuilding the database from all segments")
			before = readContents(ctx, c, m)
			Expect(m.Lose(framework.Database)).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			expectContents(ctx, c, before, m)
			Expect(m.Files(framework.Log)).To(HaveLen(2), "the segments of a member that has no raft snapshot")

			m.Settings["snapshot-count"] = "5"
			killAndRestart(ctx, m)
			TakeRaftSnapshot(ctx, c, m, newEmptyEntryStep(m))
			killAndRestart(ctx, m)
			Eventually(ctx, func() ([]string, error) { return m.Files(framework.Log) }).Should(HaveLen(1), "the segments under --max-wals=1")
			killAndRestart(ctx, m)
			expectInService(ctx, c, before, m)
		})

		It("is purged while its member runs, down to the newest segments", ID("recovery.sizes.wal-purge"), ReleaseOnly, WithTimeout(4*time.Minute), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withLargeRequests(framework.Config{Settings: settings.Values{"max-wals": "2", "snapshot-count": "20"}}))
			m := c.Member(0)
			oldest := Must(m.Files(framework.Log))[0]
			fillSegments(ctx, c, m, 3)
			TakeRaftSnapshot(ctx, c, m, newEmptyEntryStep(m))
			populateStore(ctx, c, m, "last/")
			Eventually(ctx, func() ([]string, error) { return m.Files(framework.Log) }).WithTimeout(purgeInterval+c.Config().Patience()).WithPolling(time.Second).
				Should(And(HaveLen(2), Not(ContainElement(oldest))), "the segments under --max-wals=2")
			before := readContents(ctx, c, m)
			restartAndCheckSegments(ctx, c, m)
			expectInService(ctx, c, before, m)
		})
	})

	Describe("A follower catches up", func() {
		It("on more and larger entries than raft sends at once", ID("recovery.sizes.raft-messages"), Injects(framework.FaultPause), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withLargeRequests(WithoutSnapshots(framework.Config{Members: 3})))
			_, followers := WaitForLeaderAndFollowers(ctx, c)
			writer, lagging := followers[0], followers[1]
			Expect(lagging.Pause(ctx)).To(Succeed())
			Expect(WriteKeys(ctx, writer.Client(), "small/", maxInflightMessageCount+100, 1)).To(Succeed())
			// These sizes make entries that share a message, fill one, and exceed one. Each is forwarded to the leader.
			for i, size := range []int{raftMessageBytes / 3, raftMessageBytes / 3, raftMessageBytes - 128, 1, raftMessageBytes + 1, 1} {
				putKey(ctx, c, writer, fmt.Sprint("large/", i), strings.Repeat(fmt.Sprint(i), size))
			}
			Expect(lagging.Resume()).To(Succeed())
			expectContents(ctx, c, readContents(ctx, c, writer), lagging)
			expectSameHashes(ctx, c)
		})

		It("by a snapshot of more than 64 MiB", ID("recovery.sizes.large-snapshot"), ReleaseOnly, WithTimeout(4*time.Minute), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withLargeRequests(WithFrequentSnapshots(framework.Config{})))
			m := c.Member(0)
			for i := range snapshotEnvelopeBytes/raftMessageBytes + 2 {
				putKey(ctx, c, m, "large", strings.Repeat(string(rune('0'+i)), raftMessageBytes))
			}
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			joiner := Must(c.AddLearner(ctx))
			Expect(AwaitSnapshot(ctx, c, joiner)).To(Succeed())
			Expect(c.Promote(ctx, joiner)).To(Succeed())
			expectContents(ctx, c, readContents(ctx, c, m), joiner)
			expectSameHashes(ctx, c)
		})

		It("by snapshot on a change of voters, and then forms a quorum with the new one", ID("recovery.snapshot.new-voters"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newCatchUpConfig(false))
			lagging := Must(c.Followers(ctx))[0]
			Expect(lagging.Kill()).To(Succeed())
			leader, removed := Must(c.Leader(ctx)), Must(c.Followers(ctx))[0]
			added := Must(c.AddLearner(ctx))
			Expect(c.Promote(ctx, added)).To(Succeed())
			Expect(c.Remove(ctx, removed)).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			Expect(lagging.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, lagging)).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			By("making " + lagging.String() + " send a snapshot, which must list its receiver as a voter")
			Expect(c.MoveLeader(ctx, lagging)).To(Succeed())
			Expect(added.Kill()).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			Expect(added.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, added)).To(Succeed())

			By("killing the only voter that " + lagging.String() + " knew before")
			Expect(leader.Kill()).To(Succeed())
			Expect(c.MoveLeader(ctx, lagging)).To(Succeed())
			// Its own raft snapshot records the voters from which it restarts.
			TakeRaftSnapshot(ctx, c, lagging, NewWriteStep(lagging))
			before := readContents(ctx, c, lagging)
			killAndRestart(ctx, lagging)
			Expect(c.MoveLeader(ctx, lagging)).To(Succeed())
			expectInService(ctx, c, before, lagging)
			Expect(CheckStoredMembers(ctx, c)).To(Succeed())
		})
	})
}

// restartAndCheckSegments is killAndRestart with a check of the WAL in between.
func restartAndCheckSegments(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	clusterID := RetryIdempotentCall(ctx, c, m.Status).Header.ClusterId
	Expect(m.Kill()).To(Succeed())
	expectValidSegments(m, clusterID)
	Expect(m.Start(ctx)).To(Succeed())
}

// fillSegments writes until the WAL has had segmentCount segments, with writes of each kind in each of them. The bulk
// is in the untaken branch of transactions, so the database stays small.
func fillSegments(ctx context.Context, c *framework.Cluster, m *framework.Member, segmentCount int) {
	GinkgoHelper()
	const maxRequestCount = 70 // A segment has 64 MB.
	padding := clientv3.OpPut("padding", strings.Repeat("x", raftMessageBytes))
	getNewestSegment := func() string {
		paths := Must(m.Files(framework.Log))
		return paths[len(paths)-1]
	}
	populateStore(ctx, c, m, "0/")
	for index := 1; index < segmentCount; index++ {
		for segment, requestCount := getNewestSegment(), 0; getNewestSegment() == segment; requestCount++ {
			Expect(requestCount).To(BeNumerically("<", maxRequestCount), "the requests of 1 MiB in one WAL segment")
			commitOps(ctx, c, m, clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("counter", "v")}, []clientv3.Op{padding}))
		}
		populateStore(ctx, c, m, fmt.Sprint(index, "/"))
	}
}
