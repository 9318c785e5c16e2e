package watch

import (
	"errors"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// revisionsInBatch is the maximum number of revisions that etcd replays in one response.
const revisionsInBatch = 1000

// checkLiveAndReplayed validates each request twice: with a watch that is open while write runs, and with one that
// replays the history afterwards. etcd builds these two kinds of event in different code.
func (f *watchFixture) checkLiveAndReplayed(write func(), requests ...watchRequest) (watchers []*watcher) {
	GinkgoHelper()
	from, live, replay := f.getNextRevision(), f.openStream(), f.openStream()
	for _, r := range requests {
		watchers = append(watchers, live.createWatch(r))
	}
	write()
	By("validating the events that were sent as they happened")
	live.validateAfterMarker()
	By("validating the events that are replayed from the history")
	for _, r := range requests {
		r.startRevision = from
		watchers = append(watchers, replay.requestWatch(r))
	}
	replay.awaitExpectedEvents()
	replay.validateAfterMarker()
	return watchers
}

func registerEventsSpecs() {
	Describe("A watch", func() {
		It("delivers creations, updates and deletions once each and in order", ID("watch.events.ordered"), ClientSide, Smoke, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() { f.cycleKeys("key/", 8, 10) }, watchRequest{})
		})

		It("leaves no gap in a history of thousands of revisions", ID("watch.events.long-history"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() { f.cycleKeys("key/", 50, 2*revisionsInBatch/50+1) }, watchRequest{previous: true}, watchRequest{key: "key/7"})
		})

		It("passes from history to new events with no gap or repeat", ID("watch.events.joins-under-writes"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			from, stream := f.getNextRevision(), f.openStream()
			reference := stream.createWatch(watchRequest{})
			f.runDuringWrites(func() {
				for range 6 {
					reference.awaitEvent(reference.lastEventRevision + 15)
					for _, first := range []int64{from, reference.lastEventRevision, reference.lastEventRevision + 1, reference.lastEventRevision + 3} {
						stream.createWatch(watchRequest{startRevision: first})
					}
				}
			})
			stream.validateAfterMarker()
		})

		It("carries the previous value if asked, and only then", ID("watch.events.previous-values"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.ignoreUnrequestedPrevious = false
			f.putKeys("older")
			f.checkLiveAndReplayed(func() {
				f.putKeys("older")
				f.deleteKey("older")
				f.cycleKeys("key/", 2, 6)
			}, watchRequest{previous: true}, watchRequest{}, watchRequest{key: "older", previous: true})
		})

		// Not ClientSide: it can meet a known race, and known defects apply only to a subject whose version is known.
		It("carries the previous value from its first event on, when it is created under writes", ID("watch.events.first-previous-values"), func(ctx SpecContext) {
			const streamCount, watchersPerStream = 20, 30
			f := startFixture(ctx, framework.Config{})
			f.putKeys("busy/0")
			var streams []*watchStream
			f.runDuringWrites(func() {
				for range streamCount {
					stream := f.openStream()
					for i := range watchersPerStream {
						// etcd sends events to a synced watcher and to an unsynced one from different goroutines.
						startRevision := f.getNextRevision() + []int64{-1, 4}[i%2]
						stream.createWatch(watchRequest{prefix: "busy/", startRevision: startRevision, previous: true})
					}
					for _, w := range stream.watchers {
						w.awaitEvent(w.record.StartRevision)
					}
					stream.cancel()
					streams = append(streams, stream)
				}
			})
			for _, stream := range streams {
				stream.validateWatchers()
			}
		})

		It("carries each key's version and lease, and any bytes", ID("watch.events.fields"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.ignoreVersions = false
			lease := Must(f.Client.Grant(ctx, 600)).ID
			f.checkLiveAndReplayed(func() {
				const key = "\x00\xff binary"
				for _, value := range []string{"\x00\xfe", "\x00\xfe", ""} {
					f.recordPut(Must(f.kv.Put(ctx, f.Prefix+key, value)).Header.Revision, key, value, 0)
				}
				Expect(f.tryPut(key, 0, lease)).To(Succeed())
				f.putKeys(key)
				f.deleteKey(key)
				f.putKeys(key)
			}, watchRequest{previous: true})
		})

		It("delivers a transaction whole, in the order of its steps", ID("watch.events.transactions"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.putKeys("key/b")
			watchers := f.checkLiveAndReplayed(func() {
				Expect(f.commitTxn([]string{"key/c", "other", "key/a"}, "key/b")).To(Succeed())
				Expect(f.commitTxn([]string{"key/b", "key/a"}, "other", "key/c")).To(Succeed())
			}, watchRequest{prefix: "key/"}, watchRequest{prefix: "key/", previous: true})
			for _, w := range watchers {
				var keys []string
				for _, event := range w.listEvents() {
					keys = append(keys, event.KV.Key)
				}
				Expect(keys).To(Equal([]string{"key/c", "key/a", "key/b", "key/b", "key/a", "key/c"}), "the keys of the events on %s", w)
			}
		})

		It("splits no transaction in a history that takes several responses", ID("watch.events.long-transactions"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() {
				Expect(writeConcurrently(revisionsInBatch+10, func(i int) error {
					return f.commitTxn([]string{fmt.Sprint("a/", i), fmt.Sprint("b/", i), fmt.Sprint("c/", i)})
				})).To(Succeed())
			}, watchRequest{})
		})

		It("is sent nothing for a request that changes nothing", ID("watch.events.no-change"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() {
				f.putKeys("key")
				key := f.Prefix + "key"
				stale := clientv3.Compare(clientv3.ModRevision(key), "=", f.getLastRevision()-1)
				Must(f.kv.Txn(ctx).If(stale).Then(clientv3.OpPut(key, "refused")).Else(clientv3.OpGet(key)).Commit())
				Must(f.kv.Txn(ctx).If(stale).Then(clientv3.OpDelete(key)).Else(clientv3.OpGet(key)).Commit())
				Must(f.kv.Delete(ctx, f.Prefix+"absent"))
			}, watchRequest{})
		})

		It("delivers a range's deletion as one revision with an event for each key", ID("watch.events.range-delete"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.putNumberedKeys("key/", 30, 0)
			f.putKeys("key0")
			f.deleteKey("key/3")
			f.checkLiveAndReplayed(func() { f.deletePrefix("key/") }, watchRequest{previous: true}, watchRequest{key: "key/1", end: "key/2"}, watchRequest{key: "key/3"})
		})

		It("delivers the deletion of a revoked lease's keys as one revision", ID("watch.events.lease-revoked"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			lease := Must(f.Client.Grant(ctx, 600)).ID
			f.checkLiveAndReplayed(func() {
				for _, key := range []string{"c", "a", "detached", "b"} {
					Expect(f.tryPut(key, 0, lease)).To(Succeed())
				}
				f.putKeys("detached")
				f.recordDelete(Must(f.Client.Revoke(ctx, lease)).Header.Revision, "a", "b", "c")
			}, watchRequest{previous: true})
		})

		It("delivers the deletion of a key whose lease expires", ID("watch.events.lease-expired"), ClientSide, func(ctx SpecContext) {
			f := connectFixture(ctx, framework.Config{})
			f.checkLiveAndReplayed(func() {
				w := f.openStream().createWatch(watchRequest{key: "leased"})
				// On a busy machine a short lease can expire before its key is written.
				err := rpctypes.ErrLeaseNotFound
				for ttl := int64(1); errors.Is(err, rpctypes.ErrLeaseNotFound) && ttl < 20; ttl *= 2 {
					err = f.tryPut("leased", 0, Must(f.Client.Grant(ctx, ttl)).ID)
				}
				Expect(err).To(Succeed())
				w.awaitEvent(f.getNextRevision())
				countKeys := func(revision int64) int {
					return len(Must(f.kv.Get(ctx, f.Prefix+"leased", clientv3.WithRev(revision))).Kvs)
				}
				Expect([]int{countKeys(w.lastEventRevision - 1), countKeys(w.lastEventRevision)}).To(Equal([]int{1, 0}),
					"the keys found just before and at revision %d, where the watch reported the expiry", w.lastEventRevision)
				f.recordDelete(w.lastEventRevision, "leased")
			}, watchRequest{previous: true})
		})
	})
}
