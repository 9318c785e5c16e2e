package watch

import (
	"context"
	"fmt"
	"math"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerStreamsSpecs() {
	Describe("A watch stream", func() {
		It("gives a watch the id that its client chose, and others ids that are free", ID("watch.ids.chosen"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			// Ids belong to a stream, so the second may choose the same ones.
			streams := []*watchStream{f.openStream(), f.openStream()}
			for _, stream := range streams {
				for i, id := range []int64{2, 1, math.MaxInt64} {
					Expect(stream.createWatch(watchRequest{key: fmt.Sprint("key/", i), id: id}).id()).To(Equal(id), "the id of a watch that chose one")
				}
				for i := range 4 {
					stream.createWatch(watchRequest{key: fmt.Sprint("key/", i)})
				}
			}
			f.putNumberedKeys("key/", 4, 0)
			for _, stream := range streams {
				stream.validateAfterMarker()
			}
		})

		It("refuses an id that is in use, and leaves its holder as it was", ID("watch.ids.duplicate"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{key: "a", id: 7})
			duplicate := stream.requestCancellableWatch(watchRequest{key: "b", id: 7, previous: true})
			stream.awaitCreations()
			duplicate.expectRejected()
			f.putKeys("a", "b", "a")
			stream.validateAfterMarker()
		})

		It("frees a cancelled watch's id, and forgets its options", ID("watch.ids.reused"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			first := stream.createWatch(watchRequest{key: "a", id: 7, previous: true, noDeletes: true})
			f.putKeys("a", "a", "b")
			stream.validateAfterMarker()
			first.cancelWatch()
			stream.createWatch(watchRequest{key: "b", id: 7})
			f.putKeys("a", "b")
			f.deleteKey("b")
			stream.validateAfterMarker()
		})

		It("does not assign the id of a cancelled watch again", ID("watch.ids.assigned"), func(ctx SpecContext) {
			stream := startFixture(ctx, framework.Config{}).openStream()
			var ids []int64
			for range 3 {
				w := stream.createWatch(watchRequest{})
				w.cancelWatch()
				Expect(ids).NotTo(ContainElement(w.id()), "the ids of the cancelled watches")
				ids = append(ids, w.id())
			}
		})

		It("announces a watch before its events, and sends none of a former watch with that id", ID("watch.ids.reused-on-full-stream"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			stream := f.openSmallWindowStream()
			stream.createWatch(watchRequest{prefix: "bulk/"})
			// etcd chooses at random between its queues of answers and of events, so there are several rounds.
			for range 4 {
				f.fillStreamBuffers()
				var created []*watcher
				for index := range int64(controlQueueLength) {
					created = append(created, stream.requestWatch(watchRequest{key: "key", id: 1000 + index, startRevision: f.getNextRevision()}))
				}
				stream.awaitReplay()
				f.putKeys("key")
				stream.validateAfterMarker()
				for _, w := range created {
					w.cancelWatch()
				}
			}
		})

		It("sends nothing to a watch once it is cancelled, and all to the others", ID("watch.cancel.under-writes"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from, stream := f.getNextRevision(), f.openStream()
			stream.createWatch(watchRequest{prefix: "busy/"})
			f.runDuringWrites(func() {
				for range 10 {
					w := stream.createWatch(watchRequest{prefix: "busy/", startRevision: f.getNextRevision()})
					w.awaitEvent(w.record.StartRevision + 3)
					w.cancelWatch()
					stream.createWatch(watchRequest{startRevision: from}).cancelWatch()
					stream.createWatch(watchRequest{startRevision: from + largeRevisionOffset}).cancelWatch()
				}
			})
			stream.validateAfterMarker()
		})

		It("cancels a watch that has fallen behind its reader", ID("watch.cancel.slow-reader"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openSmallWindowStream()
			cancelled := stream.createWatch(watchRequest{prefix: "bulk/"})
			stream.createWatch(watchRequest{prefix: "bulk/"})
			f.overflowWatchQueues()
			cancelled.cancelWatch()
			stream.validateAfterMarker()
		})

		It("outlives an empty request, and the cancellation of ids that are not in use", ID("watch.cancel.unknown"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			kept, cancelled := stream.createWatch(watchRequest{}), stream.createWatch(watchRequest{})
			cancelled.cancelWatch()
			for _, id := range []int64{cancelled.id(), kept.id() + largeRevisionOffset, math.MinInt64} {
				stream.requestCancel(id)
			}
			stream.sendRequest(&pb.WatchRequest{})
			stream.validateAfterMarker()
		})

		It("keeps delivering after the client has closed its sending half", ID("watch.streams.half-closed"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			stream := f.openStream()
			stream.createWatch(watchRequest{startRevision: f.putKeys("key")})
			Expect(stream.client.CloseSend()).To(Succeed())
			stream.awaitReplay()
			f.putKeys("key", "key")
			stream.awaitExpectedEvents()
		})

		It("that is not read loses nothing, and holds up no writer or other stream", ID("watch.streams.slow-reader"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			slow := f.openSmallWindowStream()
			readStream := f.openStreamOnConn(ctx, slow.conn, slow.member)
			slow.createWatch(watchRequest{previous: true})
			slow.createWatch(watchRequest{prefix: "key/"})
			readStream.createWatch(watchRequest{prefix: "key/"})
			for range 2 {
				f.overflowWatchQueues()
				f.cycleKeys("key/", 4, 4)
				readStream.validateAfterMarker()
				By("reading the stream again")
				slow.validateAfterMarker()
			}
		})

		It("that closes with cancellations unanswered leaves nothing behind on the server", ID("watch.streams.released"), func(ctx SpecContext) {
			const streams, watchers = 30, 25
			f := startFixture(ctx, framework.Config{})
			control := f.openSmallWindowStream()
			control.validateAfterMarker()
			idle := Must(f.Cluster.Member(0).Metrics(ctx))
			closingCtx, closeStreams := context.WithCancel(ctx)
			defer closeStreams()
			var all []*watchStream
			for range streams {
				stream := f.openStreamOnConn(closingCtx, control.conn, control.member)
				for range watchers {
					stream.requestWatch(watchRequest{key: "untouched"})
				}
				stream.createWatch(watchRequest{prefix: "bulk/"})
				all = append(all, stream)
			}
			f.fillStreamBuffers()
			control.awaitReplay()
			By("cancelling watches on streams that are not being read, and then closing the streams")
			for _, stream := range all {
				for _, w := range stream.watchers {
					stream.requestCancel(w.id())
				}
			}
			control.awaitReplay()
			Expect(f.awaitGauge("etcd_debugging_mvcc_watch_stream_total", fmt.Sprint("at least ", streams), func(n float64) bool { return n >= streams })).
				To(Succeed(), "the open streams must be counted, or their release cannot be seen")
			closeStreams()

			for gauge, tolerance := range map[string]float64{
				"etcd_debugging_mvcc_watcher_total": 0, "etcd_debugging_mvcc_watch_stream_total": 0, "go_goroutines": streams / 2,
			} {
				upperBound := idle.Sum(gauge) + tolerance
				Expect(f.awaitGauge(gauge, fmt.Sprint("back between 0 and ", upperBound), func(n float64) bool { return n >= 0 && n <= upperBound })).
					To(Succeed(), "%d closed watch streams were not released", streams)
			}
		})
	})

	Describe("Every watcher is sent its own events", func() {
		It("among 1,000 on 20 streams", ID("watch.scale.thousand"), ClientSide, func(ctx SpecContext) {
			connectFixture(ctx, framework.Config{}).checkManyWatchers(20, 50)
		})

		It("among 10,000 on 100 streams", ID("watch.scale.ten-thousand"), ClientSide, ReleaseOnly, func(ctx SpecContext) {
			connectFixture(ctx, framework.Config{}).checkManyWatchers(100, 100)
		})
	})
}

// checkManyWatchers validates watchers of keys, ranges and prefixes, two thirds of which start at a past revision.
func (f *watchFixture) checkManyWatchers(streams, watchersEach int) {
	GinkgoHelper()
	const keys = 20
	from := f.getNextRevision()
	f.putNumberedKeys("key/", keys, 0)
	var all []*watchStream
	for range streams {
		stream := f.openStream()
		for i := range watchersEach {
			key := fmt.Sprint("key/", i%keys)
			r := []watchRequest{{key: key}, {key: key, end: key + "~"}, {key: key}, {key: key}, {prefix: "key/"}}[i%5]
			if i%3 != 0 {
				r.startRevision = from + int64(i%7)
			}
			stream.requestWatch(r)
		}
		all = append(all, stream)
	}
	for _, stream := range all {
		stream.awaitCreations()
	}
	f.cycleKeys("key/", keys, 4)
	for _, stream := range all {
		stream.validateAfterMarker()
	}
}
