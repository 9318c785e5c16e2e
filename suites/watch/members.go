package watch

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// startWithFollower starts three members with link faults enabled, selects the leader for writes, and returns a follower.
func startWithFollower(ctx context.Context, config framework.Config) (*watchFixture, *framework.Member) {
	GinkgoHelper()
	config.Members, config.Faults = 3, true
	f := startFixture(ctx, config)
	leader, followers := WaitForLeaderAndFollowers(ctx, f.Cluster)
	f.selectMember(leader)
	return f, followers[0]
}

// isolateMember partitions m from the others, and selects their leader for writes, since m may have been the leader.
func (f *watchFixture) isolateMember(m *framework.Member) {
	GinkgoHelper()
	By("isolating " + m.String())
	Expect(f.Cluster.Isolate(f.ctx, m)).To(Succeed())
	f.selectMember(Must(f.Cluster.Leader(f.ctx)))
}

// rejoinBySnapshot heals a WithFrequentSnapshots cluster after the raft log that the isolated member m needs is compacted.
func (f *watchFixture) rejoinBySnapshot(m *framework.Member) {
	GinkgoHelper()
	By("making " + m.String() + " catch up by snapshot")
	Expect(WriteUntilLogCompacted(f.ctx, f.Cluster)).To(Succeed())
	Expect(f.Cluster.Heal(f.ctx)).To(Succeed())
	Expect(AwaitSnapshot(f.ctx, f.Cluster, m)).To(Succeed())
}

// watchOnMembers opens a stream to each member, with a watcher of the keys under "key/" and an idle one.
func (f *watchFixture) watchOnMembers(members []*framework.Member, from int64) (streams []*watchStream) {
	GinkgoHelper()
	for _, m := range members {
		stream := f.openStreamTo(m)
		stream.createWatch(watchRequest{prefix: "key/", startRevision: from, previous: true, periodic: true})
		stream.createWatch(watchRequest{key: "untouched", startRevision: from})
		streams = append(streams, stream)
	}
	return streams
}

// writeAndAwaitDelivery writes, and waits until each stream has delivered the events and a later progress notification.
func (f *watchFixture) writeAndAwaitDelivery(streams []*watchStream) {
	GinkgoHelper()
	f.putNumberedKeys("key/", 5, 0)
	revision := f.putKeys("other")
	for _, stream := range streams {
		stream.awaitProgress(revision)
		stream.awaitExpectedEvents()
	}
}

func registerMembersSpecs() {
	Describe("Events, and progress after them,", func() {
		It("come through followers as through the leader", ID("watch.progress.followers"), func(ctx SpecContext) {
			f := startFixture(ctx, newFrequentProgressConfig(3))
			streams := f.watchOnMembers(f.Cluster.Members(), f.getNextRevision())
			for _, m := range f.Cluster.Members() {
				f.selectMember(m)
				f.writeAndAwaitDelivery(streams)
			}
			revision := f.putKeys("other")
			for _, stream := range streams {
				stream.watchers[0].awaitPeriodicProgress(revision)
				stream.validateAfterMarker()
			}
		})

		It("keep coming on the same streams when leadership moves and when the leader dies", ID("watch.progress.leader-change"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{Members: 3})
			c := f.Cluster
			streams := f.watchOnMembers(c.Members(), f.getNextRevision())
			f.writeAndAwaitDelivery(streams)
			for _, m := range []*framework.Member{c.Member(1), c.Member(2)} {
				By("moving leadership to " + m.String())
				Expect(c.MoveLeader(ctx, m)).To(Succeed())
				f.writeAndAwaitDelivery(streams)
			}
			By("killing the leader")
			Expect(c.Member(2).Kill()).To(Succeed())
			Must(c.Leader(ctx))
			f.writeAndAwaitDelivery(streams[:2])
		})

		It("resume from a progress revision on another member, and on one that has crashed and restarted", ID("watch.progress.restart"), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, framework.Config{})
			before := f.watchOnMembers([]*framework.Member{follower}, f.getNextRevision())
			f.writeAndAwaitDelivery(before)
			from := before[0].watchers[0].progress + 1
			Expect(follower.Kill()).To(Succeed())
			Expect(before[0].awaitEnd()).To(HaveOccurred())
			f.putNumberedKeys("key/", 10, 0)

			By("restarting " + follower.String())
			Expect(follower.Start(ctx)).To(Succeed())
			f.writeAndAwaitDelivery(f.watchOnMembers(f.Cluster.Members(), from))
		})

		It("wait, on a member that is cut off, until it has the writes", ID("watch.progress.isolated-member"), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, framework.Config{})
			streams := f.watchOnMembers([]*framework.Member{follower}, f.getNextRevision())
			f.writeAndAwaitDelivery(streams)
			f.isolateMember(follower)
			f.putNumberedKeys("key/", 10, 0)
			By("requesting progress, and resuming from a revision that the member lacks")
			streams[0].requestProgress()
			streams[0].createWatch(watchRequest{key: "untouched"}).cancelWatch()
			streams = append(streams, f.watchOnMembers([]*framework.Member{follower}, f.getLastRevision())...)

			Expect(f.Cluster.Heal(ctx)).To(Succeed())
			f.writeAndAwaitDelivery(streams)
		})
	})

	Describe("When its member catches up by snapshot, a watch", func() {
		It("repeats no event and misses none", ID("watch.snapshot.no-repeat"), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, WithFrequentSnapshots(framework.Config{}))
			stream := f.openStreamTo(follower)
			stream.createWatch(watchRequest{previous: true})
			f.putNumberedKeys("key/", 5, 0)
			stream.awaitExpectedEvents()
			// These watches start just after an event, and have received none when the snapshot arrives.
			stream.createWatch(watchRequest{})
			stream.createWatch(watchRequest{startRevision: f.getNextRevision()})
			f.isolateMember(follower)
			f.putKeys("key/1", "missed")
			f.rejoinBySnapshot(follower)
			stream.awaitExpectedEvents()
			stream.awaitProgress(f.putKeys("key/2"))
			stream.validateAfterMarker()
		})

		It("from a future revision is sent no earlier event", ID("watch.snapshot.future-start"), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, WithFrequentSnapshots(framework.Config{}))
			stream := f.openStreamTo(follower)
			stream.createWatch(watchRequest{startRevision: f.getNextRevision() + largeRevisionOffset})
			stream.createWatch(watchRequest{startRevision: f.getNextRevision() + 1})
			f.isolateMember(follower)
			f.putKeys("key", "key", "key")
			f.rejoinBySnapshot(follower)
			stream.awaitExpectedEvents()
			f.putKeys("key")
			stream.validateAfterMarker()
		})

		It("is cancelled if the snapshot's compaction took events that it had not been sent", ID("watch.snapshot.compacted"), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, WithFrequentSnapshots(framework.Config{}))
			stream := f.openStreamTo(follower)
			w := stream.createWatch(watchRequest{})
			f.putKeys("key")
			stream.awaitExpectedEvents()
			f.isolateMember(follower)
			f.compactAt(f.putKeys("key", "key", "key"), clientv3.WithCompactPhysical())
			f.rejoinBySnapshot(follower)
			w.expectCompacted()
		})

		It("is cancelled only once, also among more compacted watches than etcd serves in one pass", ID("watch.snapshot.cancelled-once"), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, WithFrequentSnapshots(framework.Config{}))
			stream := f.openStreamTo(follower)
			for range watchersInSync + 50 {
				stream.requestCancellableWatch(watchRequest{key: "key"})
			}
			stream.awaitCreations()
			f.isolateMember(follower)
			f.compactAt(f.putKeys("key", "key", "key"), clientv3.WithCompactPhysical())
			f.rejoinBySnapshot(follower)
			if w := stream.findRepeatedCancellation(); w != nil {
				FailWithCode(repeatedCancellationCode, "%s was cancelled more than once, among %d compacted watches", w, watchersInSync+50)
			}
		})
	})

	Describe("Without a quorum, a member", func() {
		It("ends and refuses the streams that require a leader, and keeps the others", ID("watch.leader.required"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{Members: 3})
			c := f.Cluster
			openRequiringLeader := func() *watchStream { return f.openStreamOnConn(clientv3.WithRequireLeader(ctx), f.conn, f.member) }
			strict, lenient := openRequiringLeader(), f.openStream()
			strict.createWatch(watchRequest{})
			lenient.createWatch(watchRequest{})
			strict.validateAfterMarker()

			By("killing the other two members")
			Expect(c.Member(1).Kill()).To(Succeed())
			Expect(c.Member(2).Kill()).To(Succeed())
			Expect(strict.awaitEnd()).To(FailWith(rpctypes.ErrNoLeader))
			refused := openRequiringLeader()
			w := refused.requestWatch(watchRequest{})
			Expect(refused.awaitEnd()).To(FailWith(rpctypes.ErrNoLeader))
			Expect(w.creation).To(BeNil(), "a watch that requires a leader was created without one")
			lenient.createWatch(watchRequest{startRevision: f.getLastRevision()})
			lenient.awaitExpectedEvents()

			By("restoring the quorum")
			Expect(c.Member(1).Start(ctx)).To(Succeed())
			lenient.validateAfterMarker()
			strict = openRequiringLeader()
			strict.createWatch(watchRequest{})
			strict.validateAfterMarker()
		})
	})
}
