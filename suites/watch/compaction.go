package watch

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCompactionSpecs() {
	Describe("After a compaction, a watch", func() {
		It("from an earlier revision is cancelled with the compaction's revision", ID("watch.compaction.start-before"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{})
			for range 2 {
				first := f.putKeys("key")
				f.compactAt(f.putKeys("key", "other", "key"))
				for _, r := range []watchRequest{{startRevision: first}, {startRevision: f.compactRevision - 1}, {startRevision: 1}, {key: "untouched", startRevision: first}} {
					stream.requestCancellableWatch(r).expectCompacted()
				}
			}
		})

		It("from an earlier revision is cancelled only once", ID("watch.compaction.cancelled-once"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			f.compactAt(f.putKeys("key", "key"))
			stream := f.openStream()
			for _, r := range []watchRequest{{startRevision: 1}, {key: "key", startRevision: f.compactRevision - 1}} {
				stream.requestCancellableWatch(r)
			}
			if w := stream.findRepeatedCancellation(); w != nil {
				Fail(w.String() + " was cancelled more than once")
			}
			Expect(f.awaitGauge("etcd_debugging_mvcc_slow_watcher_total", "0", func(slow float64) bool { return slow == 0 })).To(Succeed())
		})

		It("from that revision or a later one misses nothing", ID("watch.compaction.start-at-or-after"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			at := f.putKeys("a", "b", "a")
			after := f.putKeys("b")
			f.deleteKey("a")
			f.compactAt(at, clientv3.WithCompactPhysical())
			stream := f.openStream()
			for _, from := range []int64{at, after, f.getNextRevision()} {
				stream.requestWatch(watchRequest{startRevision: from, previous: true})
			}
			stream.awaitExpectedEvents()
			stream.validateAfterMarker()
		})

		It("from that revision is sent the deletion made there", ID("watch.compaction.keeps-delete"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			for _, writtenAfter := range []string{"key", "other"} {
				f.putKeys("key")
				deleted := f.deleteKey("key")
				f.putKeys(writtenAfter)
				f.compactAt(deleted, clientv3.WithCompactPhysical())
				stream := f.openStream()
				stream.createWatch(watchRequest{startRevision: deleted})
				stream.validateAfterMarker()
			}
		})

		It("from that revision is sent the whole transaction made there", ID("watch.compaction.keeps-transaction"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.putKeys("a", "b", "c")
			Expect(f.commitTxn([]string{"a", "d"}, "b", "c")).To(Succeed())
			at := f.getLastRevision()
			f.putKeys("a", "b")
			f.compactAt(at, clientv3.WithCompactPhysical())
			stream := f.openStream()
			stream.createWatch(watchRequest{startRevision: at})
			stream.validateAfterMarker()
		})

		It("that was up to date carries on, however old its start", ID("watch.compaction.spares-current"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{startRevision: f.putKeys("key"), previous: true})
			stream.createWatch(watchRequest{key: "quiet"})
			stream.createWatch(watchRequest{key: "quiet", startRevision: f.readRevision() + 3})
			f.cycleKeys("other/", 2, 4)
			stream.awaitExpectedEvents()
			f.compactAt(f.getLastRevision(), clientv3.WithCompactPhysical())
			f.putKeys("key", "quiet")
			stream.validateAfterMarker()
		})

		It("whose reader fell behind it gets every event or an error, never a gap", ID("watch.compaction.slow-reader"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openSmallWindowStream()
			stream.createWatch(watchRequest{}).mayEnd = true
			f.overflowWatchQueues()
			f.compactAt(f.getLastRevision(), clientv3.WithCompactPhysical())
			stream.awaitReplay()
			stream.validateAfterMarker()
		})

		It("from an earlier revision is cancelled even if its stream is full", ID("watch.compaction.full-stream"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.putKeys("key")
			stream := f.openSmallWindowStream()
			stream.createWatch(watchRequest{prefix: "bulk/"}).mayEnd = true
			f.overflowWatchQueues()
			f.compactAt(f.getLastRevision(), clientv3.WithCompactPhysical())
			By("adding a watch from a compacted revision to the stream that is not being read")
			late := stream.requestCancellableWatch(watchRequest{startRevision: from})
			for range raceAttempts {
				stream.awaitReplay()
			}
			late.expectCompacted()
		})
	})
}

// findRepeatedCancellation reads until all watchers of the stream are cancelled as compacted, and etcd has made further
// passes over its unsynced watchers. It returns a watcher that was cancelled more than once, or nil.
func (stream *watchStream) findRepeatedCancellation() (repeated *watcher) {
	GinkgoHelper()
	stream.observeResponse = func(response *pb.WatchResponse) {
		if w := stream.byID[response.WatchId]; response.CompactRevision != 0 && w != nil && !w.isActive() {
			repeated = w
		}
	}
	for _, w := range stream.watchers {
		stream.readUntil(w.String()+" to be cancelled", func() bool { return repeated != nil || !w.isActive() })
		if repeated != nil {
			return repeated
		}
		Expect(w.cancellation.CompactRevision).To(Equal(stream.fixture.compactRevision), "the compaction revision that ended %s", w)
	}
	// Each replay needs a pass, and its events follow the responses of the earlier passes.
	for range 2 {
		revision := stream.fixture.getLastRevision()
		stream.createWatch(watchRequest{startRevision: revision}).awaitEvent(revision)
	}
	return repeated
}
