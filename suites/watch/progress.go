package watch

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// raceAttempts is how often a spec sends two requests that must both arrive before etcd's next pass over the unsynced
// watchers. A pass can fall between those of the first attempt; each later attempt starts just after a pass.
const raceAttempts = 4

// largeRevisionOffset is more revisions than any store writes during a spec.
const largeRevisionOffset = 1_000_000_000

func registerProgressSpecs() {
	Describe("Requested progress", func() {
		It("comes after every event up to its revision", ID("watch.progress.follows-events"), ClientSide, Smoke, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.getNextRevision()
			f.cycleKeys("key/", 5, 5)
			for range raceAttempts {
				By("watching from an old revision, and requesting progress at once")
				stream := f.openStream()
				stream.requestWatch(watchRequest{startRevision: from})
				stream.awaitProgress(f.getLastRevision())
				stream.awaitExpectedEvents()
			}
		})

		It("is answered once a watcher with no events has caught up", ID("watch.progress.answered-after-catch-up"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.getNextRevision()
			f.putNumberedKeys("other/", 5, 0)
			for range raceAttempts {
				By("watching an untouched key from an old revision, and requesting progress at once and then repeatedly")
				stream := f.openStream()
				stream.requestWatch(watchRequest{key: "untouched", startRevision: from})
				stream.awaitProgress(f.getLastRevision())
				stream.awaitExpectedEvents()
			}
		})

		It("keeps an idle watcher abreast of writes to other keys", ID("watch.progress.idle"), ClientSide, Smoke, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.putKeys("other")
			stream := f.openStream()
			stream.createWatch(watchRequest{prefix: "quiet/"})
			stream.awaitProgress(f.getLastRevision())
			for range 5 {
				stream.awaitProgress(f.putKeys("other"))
			}
			f.putKeys("quiet/key")
			stream.validateAfterMarker()
		})

		It("is answered, and never ahead of events, while writes keep coming", ID("watch.progress.busy"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			w := stream.createWatch(watchRequest{prefix: "busy/", previous: true})
			f.runDuringWrites(func() {
				for range 50 {
					w.awaitEvent(w.lastEventRevision + 1)
					stream.awaitProgress(w.lastEventRevision)
				}
			})
			stream.validateAfterMarker()
		})

		It("waits for the slowest of the watchers on a stream", ID("watch.progress.shared-stream"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.getNextRevision()
			f.cycleKeys("key/", 4, 5)
			for range raceAttempts {
				stream := f.openStream()
				stream.createWatch(watchRequest{prefix: "key/"})
				stream.createWatch(watchRequest{key: "untouched"})
				stream.requestWatch(watchRequest{prefix: "key/", startRevision: from})
				stream.requestWatch(watchRequest{key: "key/2", startRevision: from})
				stream.requestWatch(watchRequest{key: "key/3"})
				stream.awaitProgress(f.getLastRevision())
				stream.validateAfterMarker()
			}
		})

		It("waits for the whole of a history that takes several responses", ID("watch.progress.long-catch-up"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.getNextRevision()
			f.cycleKeys("key/", 50, revisionsInBatch/50+1)
			stream := f.openStream()
			stream.requestWatch(watchRequest{startRevision: from})
			stream.awaitProgress(f.getLastRevision())
			stream.validateAfterMarker()
		})

		It("waits for the events that a slow reader has not been sent", ID("watch.progress.slow-reader"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openSmallWindowStream()
			stream.createWatch(watchRequest{prefix: "bulk/"})
			stream.createWatch(watchRequest{key: "untouched"})
			f.overflowWatchQueues()
			stream.awaitProgress(f.getLastRevision())
			stream.validateAfterMarker()
		})

		// Not ClientSide: every release has this defect, and known defects apply only to a subject whose version is known.
		It("is not reported to a later watch ahead of that watch's events", ID("watch.progress.before-creation"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			from := f.putKeys("key")
			stream := f.openSmallWindowStream()
			stream.createWatch(watchRequest{prefix: "bulk/"})
			By("leaving responses queued on a stream, though too few for its watcher to fall behind")
			f.fillStreamBuffers()
			f.putNumberedKeys("bulk/small/", 40, 0)
			By("requesting progress, and then adding a watch from an old revision")
			stream.requestProgress()
			stream.requestWatch(watchRequest{key: "key", startRevision: from}).mayGetStaleProgress = true
			stream.awaitReplay()
			stream.validateAfterMarker()
		})

		It("never names a revision before a watch's start", ID("watch.progress.future-start"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			first := f.readRevision() + 20
			stream.createWatch(watchRequest{prefix: "key/", startRevision: first})
			By(fmt.Sprintf("requesting progress while the store is short of revision %d", first))
			stream.requestProgress()
			stream.validateAfterMarker()

			By("writing past the start")
			f.putNumberedKeys("key/", 25, 0)
			stream.awaitProgress(f.getLastRevision())
			stream.validateAfterMarker()
		})

		It("is answered as soon as the store reaches a watch's start", ID("watch.progress.at-start"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{key: "untouched", startRevision: f.getNextRevision()})
			stream.awaitProgress(f.putKeys("other"))
			stream.validateAfterMarker()
		})

		It("is not held back by a watcher that has been cancelled", ID("watch.progress.after-cancellation"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{prefix: "key/"})
			stream.createWatch(watchRequest{startRevision: f.readRevision() + largeRevisionOffset}).cancelWatch()
			stream.awaitProgress(f.putKeys("key/a", "other"))
			stream.validateAfterMarker()
		})

		It("goes only to the stream that asked", ID("watch.progress.own-stream"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			requesting, other := f.openStream(), f.openStream()
			requesting.createWatch(watchRequest{})
			otherWatcher := other.createWatch(watchRequest{})
			requesting.awaitProgress(f.putKeys("key"))
			other.validateAfterMarker()
			Expect(otherWatcher.progressCount).To(BeZero(), "progress notifications on a stream that requested none")
		})
	})

	Describe("A watch that resumes after a progress revision", func() {
		It("misses and repeats nothing", ID("watch.progress.resume"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.getNextRevision()
			var closedStreams []*watchStream
			f.runDuringWrites(func() {
				for range 5 {
					stream := f.openStream()
					w := stream.createWatch(watchRequest{prefix: "busy/", startRevision: from, previous: true})
					w.awaitEvent(from)
					stream.awaitProgress(w.lastEventRevision)
					stream.cancel()
					from, closedStreams = w.progress+1, append(closedStreams, stream)
				}
			})
			for _, stream := range closedStreams {
				stream.validateWatchers()
			}
			stream := f.openStream()
			stream.createWatch(watchRequest{startRevision: from, previous: true})
			stream.validateAfterMarker()
		})

		It("outlives a compaction at that revision", ID("watch.progress.resume-after-compaction"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			w := stream.createWatch(watchRequest{prefix: "quiet/"})
			stream.awaitProgress(f.putKeys("quiet/key", "other", "other"))
			stream.cancel()
			f.putKeys("quiet/key")
			f.compactAt(w.progress)

			stream = f.openStream()
			stream.createWatch(watchRequest{prefix: "quiet/", startRevision: w.progress + 1, previous: true})
			stream.validateAfterMarker()
		})
	})
}
