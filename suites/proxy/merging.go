package proxy

import (
	"fmt"
	"math/rand/v2"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// watchRecorder records the revisions of the events that each watch of one stream gets.
type watchRecorder struct {
	stream    *watchStream
	revisions map[int64][]int64
}

func (r *watchRecorder) recordResponse() *pb.WatchResponse {
	GinkgoHelper()
	response, err := r.stream.receiveResponse()
	Expect(err).To(Succeed(), "waiting for a watch's creation or its last event")
	Expect(response.Canceled).To(BeFalse(), "the proxy cancelled a watch: {%v}", response)
	for _, event := range response.Events {
		r.revisions[response.WatchId] = append(r.revisions[response.WatchId], event.Kv.ModRevision)
	}
	return response
}

// createWatch returns the id of the watch.
func (r *watchRecorder) createWatch(key string, startRevision int64) int64 {
	GinkgoHelper()
	Expect(r.stream.Send(newCreateRequest(&pb.WatchCreateRequest{Key: []byte(key), StartRevision: startRevision}))).To(Succeed())
	for {
		if response := r.recordResponse(); response.Created {
			return response.WatchId
		}
	}
}

func (r *watchRecorder) awaitEvent(id, revision int64) {
	GinkgoHelper()
	for !slices.Contains(r.revisions[id], revision) {
		r.recordResponse()
	}
}

// checkRandomSchedule interleaves writes of key, creations of watches and replays of history. Each watch must then have
// every revision from its start exactly once.
func (r *watchRecorder) checkRandomSchedule(store *mockStore, random *rand.Rand, key string) {
	GinkgoHelper()
	const stepCount, historyLength, maxFutureOffset = 12, 3, 2
	var revision int64
	for range historyLength {
		revision = store.putKey(key)
	}
	startRevisions := map[int64]int64{}
	var steps []string
	for i := range stepCount {
		switch choice := random.IntN(7); {
		case choice == 0:
			startRevisions[r.createWatch(key, 0)] = revision + 1
			steps = append(steps, "watch from now")
		case choice <= 2:
			start := revision + maxFutureOffset - random.Int64N(historyLength+maxFutureOffset)
			startRevisions[r.createWatch(key, start)] = start
			steps = append(steps, fmt.Sprint("watch from ", start))
		case choice == 3:
			store.syncWatchers(func() bool { return random.IntN(2) == 0 })
			steps = append(steps, "replay")
		default:
			revision = store.putKey(key)
			steps = append(steps, fmt.Sprint("put at ", revision))
		}
		// The proxy merges asynchronously. A round trip to the store makes it likely that it has done so.
		r.createWatch(fmt.Sprint(key, "/", i), 0)
	}
	store.syncWatchers(selectAll)
	for range maxFutureOffset {
		revision = store.putKey(key)
	}
	for id, start := range startRevisions {
		r.awaitEvent(id, revision)
		var expected []int64
		for next := start; next <= revision; next++ {
			expected = append(expected, next)
		}
		Expect(r.revisions[id]).To(Equal(expected), "the revisions of a watch from %d, after the steps %q", start, steps)
	}
}

func registerMergingSpecs() {
	Describe("While the member replays history for one watch of a key, the gRPC proxy", func() {
		It("gives every watch of that key each event from its start revision exactly once", ID("proxy.watch.merge-schedules"), func(ctx SpecContext) {
			const scheduleCount = 40
			p, store := startProxiedStore(ctx, nil)
			random := env.NewRand()
			recorder := &watchRecorder{stream: p.openStream(ctx), revisions: map[int64][]int64{}}
			for i := range scheduleCount {
				recorder.checkRandomSchedule(store, random, fmt.Sprint("key/", i))
			}
		})

		It("cancels as compacted no watch that starts after the compaction", ID("proxy.watch.beside-compacted"), func(ctx SpecContext) {
			p, store := startProxiedStore(ctx, nil)
			first, compacted := store.putKey("key"), store.putKey("key")
			store.compactHistory(compacted)
			stale := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first})
			current := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: compacted + 1})
			store.syncWatchers(selectAll)
			Expect(stale.receiveResponse()).To(And(HaveField("Canceled", true), HaveField("CompactRevision", compacted)), "the end of a watch from revision %d", first)
			revision := store.putKey("key")
			response := Must(current.receiveResponse())
			if response.Canceled && response.CompactRevision == compacted {
				FailWithCode(falseCompactionCode, "a watch from revision %d was cancelled as compacted at revision %d", compacted+1, compacted)
			}
			Expect(response.Events).To(HaveExactElements(HaveField("Kv.ModRevision", revision)), "the events of a watch from revision %d", compacted+1)
		})
	})
}
