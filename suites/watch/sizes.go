package watch

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// watchersInSync is the number of unsynced watchers that etcd serves in one pass. It exceeds the 128 responses that
	// etcd queues for a stream.
	watchersInSync = 512
	// controlQueueLength is the number of responses to creations and cancellations that etcd queues for a stream.
	controlQueueLength = 16
)

func registerSizeSpecs() {
	Describe("No event is lost or repeated", func() {
		It("in a history of just about one or two batches, also on a stream that is full", ID("watch.sizes.batches"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			// Each revision has an event for the watches, so that each counts towards a batch.
			f.putNumberedKeys("key/", 2*revisionsInBatch+1, 0)
			lastRevision := f.getLastRevision()
			requestReplays := func(stream *watchStream) {
				for _, revisionCount := range []int64{revisionsInBatch - 1, revisionsInBatch, revisionsInBatch + 1, 2 * revisionsInBatch, 2*revisionsInBatch + 1} {
					stream.requestWatch(watchRequest{prefix: "key/", startRevision: lastRevision - revisionCount + 1})
				}
			}
			idle := f.openStream()
			requestReplays(idle)
			idle.awaitExpectedEvents()

			full := f.openSmallWindowStream()
			full.createWatch(watchRequest{prefix: "bulk/"})
			f.overflowWatchQueues()
			requestReplays(full)
			watcherCount := float64(len(idle.watchers) + len(full.watchers))
			Expect(f.awaitGauge("etcd_debugging_mvcc_watcher_total", fmt.Sprint(watcherCount), func(n float64) bool { return n >= watcherCount })).To(Succeed())
			full.awaitReplay() // etcd has now tried to send the first batches.
			f.deletePrefix("key/")
			full.validateAfterMarker()
			idle.validateAfterMarker()
		})

		It("when more watches are created and cancelled than a full stream can answer", ID("watch.sizes.control-queue"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			stream := f.openSmallWindowStream()
			stream.createWatch(watchRequest{prefix: "bulk/"})
			var previous []*watcher
			// etcd chooses at random between its queues of answers and of events, so there are several rounds.
			for round := range 4 {
				f.fillStreamBuffers()
				stream.awaitReplay()
				key := fmt.Sprint("key/", round)
				var created []*watcher
				for range 2 * controlQueueLength {
					created = append(created, stream.requestWatch(watchRequest{key: key, startRevision: f.getNextRevision()}))
				}
				for _, w := range previous {
					stream.requestCancel(w.id())
				}
				stream.awaitReplay()
				// These events are queued for watches whose creation has not been answered yet.
				f.putKeys(key, key)
				for _, w := range previous {
					w.awaitCancellation()
				}
				stream.validateAfterMarker()
				previous = created
			}
		})

		It("when more watches replay than etcd serves in one pass, among some that are compacted", ID("watch.sizes.unsynced-watchers"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			compactRevision := f.putKeys("key", "key", "key")
			f.putKeys("key", "other", "key")
			f.compactAt(compactRevision, clientv3.WithCompactPhysical())
			stream := f.openStream()
			var compacted []*watcher
			for i := range int64(watchersInSync + 50) {
				if i%3 == 0 {
					compacted = append(compacted, stream.requestCancellableWatch(watchRequest{key: "key", startRevision: compactRevision - 1 - i%2}))
				}
				stream.requestWatch(watchRequest{key: "key", startRevision: compactRevision + i%4})
			}
			stream.awaitExpectedEvents()
			for _, w := range compacted {
				Expect(w.awaitCancellation().CompactRevision).To(Equal(compactRevision), "the compaction revision that ended %s", w)
			}
			// One write now makes more responses than the stream's queue holds.
			f.putKeys("key", "key")
			stream.validateAfterMarker()
		})

		It("when a raft snapshot puts more watches behind than etcd serves in one pass", ID("watch.sizes.snapshot"), Injects(framework.FaultPartition), func(ctx SpecContext) {
			f, follower := startWithFollower(ctx, WithFrequentSnapshots(framework.Config{}))
			stream := f.openStreamTo(follower)
			for i := range int64(watchersInSync + 50) {
				stream.requestWatch(watchRequest{key: "key", startRevision: f.getNextRevision() + i%3})
			}
			stream.awaitCreations()
			f.isolateMember(follower)
			f.putKeys("key", "key", "key")
			f.rejoinBySnapshot(follower)
			stream.awaitExpectedEvents()
			f.putKeys("key")
			stream.validateAfterMarker()
		})

		It("in fragments of two events, which a later watch with the same id gets whole", ID("watch.sizes.two-fragments"), func(ctx SpecContext) {
			// etcd splits at its request limit plus an allowance of 512 KiB for gRPC. That holds one event, but not two.
			const limit, valueBytes = 640 << 10, 600 << 10
			f := startFixture(ctx, framework.Config{Settings: settings.Values{"max-request-bytes": fmt.Sprint(limit)}})
			stream := f.openStream()
			for _, c := range []struct {
				fragments     bool
				fragmentCount int
			}{{true, 1}, {false, 0}} {
				f.putNumberedKeys("large/", 2, valueBytes)
				w := stream.createWatch(watchRequest{prefix: "large/", id: 7, previous: true, fragments: c.fragments})
				f.deletePrefix("large/")
				stream.validateAfterMarker()
				Expect(w.fragmentSizes).To(HaveLen(c.fragmentCount), "the fragments before the last, for two events of %d bytes", valueBytes)
				w.cancelWatch()
			}
		})

		It("in fragments of many small events, and of events that exceed the limit by themselves", ID("watch.sizes.fragments"), func(ctx SpecContext) {
			// etcd splits at its request limit plus an allowance for gRPC. An event holds two values.
			const limit, allowance, largeBytes = 640 << 10, 512 << 10, 600 << 10
			f := startFixture(ctx, framework.Config{Settings: settings.Values{"max-request-bytes": fmt.Sprint(limit)}})
			f.putNumberedKeys("small/", 320, 8<<10)
			f.putNumberedKeys("large/", 3, largeBytes)
			f.putKeys("large/1-small")
			watchers := f.checkLiveAndReplayed(func() {
				f.deletePrefix("small/")
				f.putNumberedKeys("large/", 3, largeBytes)
				f.deletePrefix("large/")
			}, watchRequest{prefix: "small/", previous: true, fragments: true}, watchRequest{prefix: "large/", previous: true, fragments: true})
			for _, w := range watchers {
				Expect(w.fragmentSizes).NotTo(BeEmpty(), "the fragments of %s", w)
				if w.request.prefix == "small/" {
					Expect(w.fragmentSizes).To(HaveEach(BeNumerically("<=", limit+allowance)), "the bytes in each fragment of %s", w)
				}
			}
		})
	})
}
