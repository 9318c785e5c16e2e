package watch

import (
	"fmt"
	"math"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// writeBoundaryKeys writes and deletes keys on both sides of each bound of the ranges that start at "b".
func (f *watchFixture) writeBoundaryKeys() {
	GinkgoHelper()
	keys := []string{"a", "a\xff", "b", "b\x00", "b.", "b/", "b/1", "b/\xff", "b0", "c", "c\xff", "d", "d\x00", "\xff"}
	f.putKeys(keys...)
	for _, key := range keys {
		f.deleteKey(key)
	}
}

func registerSelectionSpecs() {
	Describe("A watch", func() {
		It("of a key or a prefix is sent nothing of its neighbours", ID("watch.ranges.key-and-prefix"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() {
				f.putKeys("a", "b", "bb", "b.", "b/1", "b/c/2", "b0", "c")
				f.deleteKey("b")
				f.deleteKey("b/1")
			}, watchRequest{key: "b"}, watchRequest{prefix: "b/"}, watchRequest{prefix: "b/c/"})
		})

		It("of a range includes its start and not its end, however ranges overlap", ID("watch.ranges.bounds"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(f.writeBoundaryKeys,
				watchRequest{key: "b", end: "d"}, watchRequest{key: "b", end: "d"}, watchRequest{key: "b", end: "c"}, watchRequest{key: "b", end: "b\x00"},
				watchRequest{key: "a", end: "b/1"}, watchRequest{key: "c", end: "\xff"}, watchRequest{prefix: "b/"}, watchRequest{key: "b"})
		})

		It("with an open end covers every later key, or every key", ID("watch.ranges.open-ended"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(f.writeBoundaryKeys, watchRequest{key: "b", end: unbounded}, watchRequest{key: unbounded, end: unbounded})
		})

		It("of an empty or inverted range is refused, and its stream lives on", ID("watch.ranges.invalid"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{})
			empty, inverted := stream.requestCancellableWatch(watchRequest{key: "b", end: "b"}), stream.requestCancellableWatch(watchRequest{key: "c", end: "a"})
			f.putKeys("a", "b", "c")
			stream.validateAfterMarker()
			empty.expectRejected()
			inverted.expectRejected()
		})

		It("leaves out the puts or the deletes that it filters", ID("watch.filters.by-type"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() {
				f.cycleKeys("key/", 2, 6)
				Expect(f.commitTxn([]string{"key/0", "key/2"}, "key/1")).To(Succeed())
			}, watchRequest{noPuts: true, previous: true}, watchRequest{noDeletes: true}, watchRequest{noPuts: true, noDeletes: true}, watchRequest{})
		})

		It("with no start revision begins after the revision that its creation reports", ID("watch.start.now"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			before := f.putKeys("key", "key")
			stream := f.openStream()
			created := stream.createWatch(watchRequest{}).creation.Header.GetRevision()
			after := f.putKeys("key")
			stream.validateAfterMarker()
			Expect(created).To(And(BeNumerically(">=", before), BeNumerically("<", after)),
				"the revision in the response that created a watch between the writes of revisions %d and %d", before, after)
		})

		It("from a past or the present revision begins with that very revision", ID("watch.start.past"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			for _, from := range []int64{f.putKeys("a"), f.putKeys("b"), f.deleteKey("a"), f.putKeys("a"), f.getNextRevision()} {
				stream.requestWatch(watchRequest{startRevision: from})
			}
			stream.awaitExpectedEvents()
			stream.validateAfterMarker()
		})

		It("from a future revision is silent until that very revision", ID("watch.start.future"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream, revision := f.openStream(), f.readRevision()
			for _, from := range []int64{revision + 1, revision + 2, revision + 7, revision + largeRevisionOffset, math.MaxInt64} {
				stream.createWatch(watchRequest{startRevision: from})
			}
			f.cycleKeys("key/", 2, 5)
			stream.validateAfterMarker()
		})

		// Not ClientSide: where this fails, the watchers of other clients lose events too.
		It("from a negative revision is cancelled, and costs other watches no event", ID("watch.start.negative"), Disposable, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from := f.getNextRevision()
			f.putNumberedKeys("key/", 5, 0)
			var cancellable []*watcher
			for _, negative := range []int64{-2, math.MinInt64, -1, -1, -1} {
				By(fmt.Sprintf("watching from revision %d beside a watch that is catching up", negative))
				stream := f.openStream()
				cancellable = append(cancellable, stream.requestCancellableWatch(watchRequest{key: "untouched", startRevision: negative}))
				catchingUp := stream.requestWatch(watchRequest{startRevision: from})
				// If the replay was dropped, only a later write shows the gap.
				Eventually(ctx, func() bool {
					f.putKeys("later")
					return stream.readWithTimeout(progressRequestInterval, func() bool { return catchingUp.lastEventRevision > 0 })
				}).Should(BeTrue(), "%s was sent no event", catchingUp)
				stream.validateAfterMarker()
			}
			for _, w := range cancellable {
				w.awaitCancellation()
			}
		})

		It("that asks for fragments gets a large revision in parts, and others get it whole", ID("watch.fragments.large-revision"), ClientSide, func(ctx SpecContext) {
			// etcd splits at its request limit plus an allowance for gRPC.
			const limit, allowance = 3 << 19, 1 << 19
			f := connectFixture(ctx, framework.Config{Settings: settings.Values{"max-request-bytes": fmt.Sprint(limit)}})
			f.putNumberedKeys("large/", 11, 400<<10)
			stream := f.openStream()
			split := stream.createWatch(watchRequest{previous: true, fragments: true})
			stream.createWatch(watchRequest{previous: true})
			f.deletePrefix("large/")
			stream.validateAfterMarker()
			if f.Cluster != nil {
				Expect(split.fragmentSizes).To(And(HaveLen(2), HaveEach(BeNumerically("<=", limit+allowance))),
					"the bytes in each fragment before the last, for 11 events of 400 KiB and a limit of 2 MiB")
			} else if len(split.fragmentSizes) == 0 {
				env.Skip(env.SkipTarget, "the store sent 4 MiB whole: it makes no fragments, or its request limit is higher")
			}
		})
	})
}
