package watch

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// newFrequentProgressConfig sets the shortest interval that etcd allows.
func newFrequentProgressConfig(members int) framework.Config {
	return framework.Config{Members: members, Settings: settings.Values{"watch-progress-notify-interval": "100ms"}}
}

// awaitPeriodicProgress reads, without requesting progress, until a new notification has revision or a later one.
func (w *watcher) awaitPeriodicProgress(revision int64) {
	GinkgoHelper()
	progressCount := w.progressCount
	w.stream.readUntil(fmt.Sprintf("periodic progress up to revision %d on %s, with an interval of 100 ms", revision, w),
		func() bool { return w.progressCount > progressCount && w.progress >= revision })
}

func registerPeriodicSpecs() {
	Describe("Periodic progress", func() {
		It("keeps coming to each idle watcher that asked for it, and to no other", ID("watch.progress.periodic"), func(ctx SpecContext) {
			f := startFixture(ctx, newFrequentProgressConfig(1))
			stream := f.openStream()
			withoutPeriodic := stream.createWatch(watchRequest{prefix: "quiet/"})
			first := stream.createWatch(watchRequest{prefix: "quiet/", periodic: true})
			second := stream.createWatch(watchRequest{key: "other", periodic: true, noPuts: true})
			for _, key := range []string{"other", "quiet/key", "other"} {
				revision := f.putKeys(key)
				first.awaitPeriodicProgress(revision)
				second.awaitPeriodicProgress(revision)
			}

			By("cancelling one of them")
			second.cancelWatch()
			for range 3 {
				first.awaitPeriodicProgress(f.getLastRevision())
			}
			stream.validateAfterMarker()
			Expect(withoutPeriodic.progressCount).To(BeZero(), "progress notifications to a watcher that asked for none")
		})

		It("is left out after events, and ends when a watch's id is reused without it", ID("watch.progress.periodic-only-when-idle"), func(ctx SpecContext) {
			const eventCount = 6
			f := startFixture(ctx, newFrequentProgressConfig(1))
			stream := f.openStream()
			idle := stream.createWatch(watchRequest{key: "untouched", periodic: true})
			active := stream.createWatch(watchRequest{key: "key", id: 7, periodic: true})
			// A notification that was queued before a request may still follow it, so two intervals are awaited.
			awaitTwoIntervals := func() {
				idle.awaitPeriodicProgress(f.getLastRevision())
				idle.awaitPeriodicProgress(f.getLastRevision())
			}
			for range eventCount {
				active.awaitEvent(f.putKeys("key"))
				awaitTwoIntervals()
			}
			Expect(active.progressCount).To(BeNumerically("<=", idle.progressCount-eventCount/2),
				"the notifications to a watcher with events in %d intervals, when an idle one had %d", eventCount, idle.progressCount)

			active.cancelWatch()
			awaitTwoIntervals()
			successor := stream.createWatch(watchRequest{key: "untouched", id: 7})
			awaitTwoIntervals()
			progressCount := successor.progressCount
			awaitTwoIntervals()
			awaitTwoIntervals()
			Expect(successor.progressCount).To(Equal(progressCount), "progress notifications to a watcher that asked for none")
		})

		It("comes no more often than its interval, which is at least 100 ms", ID("watch.progress.periodic-interval"), func(ctx SpecContext) {
			const notificationCount = 4
			for _, interval := range []time.Duration{time.Millisecond, 250 * time.Millisecond} {
				f := startFixture(ctx, framework.Config{Settings: settings.Values{"watch-progress-notify-interval": interval.String()}})
				startTime := time.Now()
				w := f.openStream().createWatch(watchRequest{periodic: true})
				w.stream.readUntil("periodic progress", func() bool { return w.progressCount >= notificationCount })
				Expect(time.Since(startTime)).To(BeNumerically(">=", notificationCount*max(interval, 100*time.Millisecond)),
					"the time for %d notifications under --watch-progress-notify-interval=%s", notificationCount, interval)
			}
		})

		It("comes after the events of a watcher that is behind", ID("watch.progress.periodic-follows-events"), func(ctx SpecContext) {
			f := startFixture(ctx, newFrequentProgressConfig(1))
			from := f.getNextRevision()
			stream := f.openSmallWindowStream()
			slow := stream.createWatch(watchRequest{prefix: "bulk/", periodic: true})
			f.overflowWatchQueues()
			late := stream.requestWatch(watchRequest{startRevision: from, periodic: true})
			stream.awaitReplay()
			slow.awaitPeriodicProgress(f.getLastRevision())
			late.awaitPeriodicProgress(f.getLastRevision())
			stream.validateAfterMarker()
		})

		It("never names a revision before a watch's start", ID("watch.progress.periodic-future-start"), func(ctx SpecContext) {
			f := startFixture(ctx, newFrequentProgressConfig(1))
			stream := f.openStream()
			future := stream.createWatch(watchRequest{startRevision: f.getNextRevision() + 5, periodic: true})
			reference := stream.createWatch(watchRequest{key: "untouched", periodic: true})
			for range 3 {
				reference.awaitPeriodicProgress(f.getLastRevision())
			}
			f.putNumberedKeys("key/", 10, 0)
			future.awaitPeriodicProgress(f.getLastRevision())
			stream.validateAfterMarker()
		})
	})
}
