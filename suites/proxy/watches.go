package proxy

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var watchedKey = []byte("key")

func registerWatchSpecs() {
	Describe("The gRPC proxy", func() {
		It("serves the watches of one range from one watch on the member, each with its own options", ID("proxy.watch.merging"), func(ctx SpecContext) {
			// Periodic progress would count as merged events.
			c := startCluster(ctx, framework.Config{Settings: settings.Values{"watch-progress-notify-interval": framework.Omit}})
			p, m := startGRPCProxy(ctx, c, nil), c.Member(0)
			first := putKey(ctx, m.Client(), "key", "1")
			plain := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey})
			awaitWatcherCount(ctx, m, 1)

			By("joining that watch at its revision, and at a later one")
			previous := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first + 1, PrevKv: true})
			deletions := p.createWatch(ctx, &pb.WatchCreateRequest{
				Key: watchedKey, StartRevision: first + 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT},
			})
			future := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first + 2})
			awaitWatcherCount(ctx, m, 1)
			p.expectMetrics(ctx, map[string]float64{"watchers_coalescing_total": 3, "events_coalescing_total": 0})
			second := putKey(ctx, m.Client(), "key", "2")
			Expect(plain.receiveEvents(second)).To(HaveExactElements("PUT key=2"))
			p.expectMetrics(ctx, map[string]float64{"events_coalescing_total": 3})
			deleted := Must(m.Client().Delete(ctx, "key")).Header.Revision
			Expect(plain.receiveEvents(deleted)).To(HaveExactElements("DELETE key="))
			Expect(previous.receiveEvents(deleted)).To(HaveExactElements("PUT key=2 was 1", "DELETE key= was 2"))
			Expect(deletions.receiveEvents(deleted)).To(HaveExactElements("DELETE key="), "the events of a watch without puts")
			Expect(future.receiveEvents(deleted)).To(HaveExactElements("DELETE key="), "the events of a watch from revision %d", deleted)

			By("closing the streams of those that joined")
			for _, stream := range []*watchStream{previous, deletions, future} {
				stream.cancel()
			}
			p.expectMetrics(ctx, map[string]float64{"watchers_coalescing_total": 0})

			By("adding a watch from the past, which is merged once it has caught up, and one of a wider range")
			late := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first})
			Expect(late.receiveEvents(deleted)).To(HaveExactElements("PUT key=1", "PUT key=2", "DELETE key="))
			wider := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, RangeEnd: []byte("kez")})
			// The proxy merges only when a response arrives, and skips that while it is busy.
			Eventually(ctx, func() (int, error) {
				revision := putKey(ctx, m.Client(), "key", "3")
				for _, stream := range []*watchStream{plain, late, wider} {
					Expect(stream.receiveEvents(revision)).To(HaveExactElements("PUT key=3"))
				}
				return countWatchers(ctx, m)
			}).Should(Equal(idleWatcherCount+2), "the watchers on the member for two ranges")

			By("cancelling the watch that the others joined, and then closing every stream")
			Expect(plain.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{}}})).To(Succeed())
			cancellation := Must(plain.receiveResponse())
			Expect(cancellation).To(HaveField("Canceled", true))
			Expect(cancellation.Header.GetRevision()).To(BeNumerically(">", deleted), "the revision in the header of a cancellation")
			Expect(late.receiveEvents(putKey(ctx, m.Client(), "key", "4"))).To(HaveExactElements("PUT key=4"))
			late.cancel()
			wider.cancel()
			awaitWatcherCount(ctx, m, 0)
		})

		It("counts no merged watch once all watches have ended", ID("proxy.watch.merge-gauge"), func(ctx SpecContext) {
			const gauge = "watchers_coalescing_total"
			env.SkipUnlessSupported(fixtures.ProxyOwnMetrics)
			c := startCluster(ctx, framework.Config{})
			p, m := startGRPCProxy(ctx, c, nil), c.Member(0)
			first := putKey(ctx, m.Client(), "key", "1")
			// The proxy updates the gauge before it cancels its watch on the member.
			closeStreams := func(streams ...*watchStream) {
				awaitWatcherCount(ctx, m, 1)
				for _, stream := range streams {
					stream.cancel()
				}
				awaitWatcherCount(ctx, m, 0)
			}
			for _, watchCount := range []int{1, 3} {
				By(fmt.Sprintf("creating and closing %d current watches", watchCount))
				streams := []*watchStream{p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey})}
				for range watchCount - 1 {
					streams = append(streams, p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first + 1}))
				}
				p.expectMetrics(ctx, map[string]float64{gauge: float64(watchCount - 1)})
				closeStreams(streams...)
				p.expectMetrics(ctx, map[string]float64{gauge: 0})
			}

			By("closing a watch that was merged after it had caught up")
			current := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey})
			late := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first})
			Eventually(ctx, func() (int, error) {
				revision := putKey(ctx, m.Client(), "key", "2")
				current.receiveEvents(revision)
				late.receiveEvents(revision)
				return countWatchers(ctx, m)
			}).Should(Equal(idleWatcherCount+1), "the watchers on the member for one range")
			closeStreams(current, late)
			if value := Must(p.readMetrics(ctx)).Sum("etcd_grpc_proxy_" + gauge); value == -1 {
				FailWithCode(negativeMergeGaugeCode, "etcd_grpc_proxy_%s is %v after all watches have ended, expected 0", gauge, value)
			}
			p.expectMetrics(ctx, map[string]float64{gauge: 0})
		})

		It("loses no event of a long history when it merges that watch with a current one", ID("proxy.watch.long-history"), func(ctx SpecContext) {
			// A member replays this many revisions in one response.
			const batchSize, revisionCount = 1000, 1010
			p, m := startProxiedMember(ctx, nil)
			first := putKey(ctx, m.Client(), "other", "v") + 1
			Expect(WriteKeys(ctx, m.Client(), "key/", revisionCount, 1)).To(Succeed())
			p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, RangeEnd: []byte("kez")})
			late := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, RangeEnd: []byte("kez"), StartRevision: first})
			events := late.receiveEvents(first + batchSize - 1)
			// The next write must follow the merge, if there is one, or else it would precede the rest of the history.
			Eventually(ctx, func() (int, error) {
				events = append(events, late.receiveEvents(putKey(ctx, m.Client(), "key", "marker"))...)
				return countWatchers(ctx, m)
			}).Should(Equal(idleWatcherCount+1), "the watchers on the member for one range")
			if index := slices.Index(events, "PUT key=marker"); index == batchSize {
				FailWithCode(historyTruncatedCode, "a watch got only the first %d of %d past events, and then new events with no error", batchSize, revisionCount)
			} else {
				Expect(index).To(Equal(revisionCount), "the number of past events that the watch got")
			}
		})

		It("keeps serving a key's watches beside one that was cancelled as compacted", ID("proxy.watch.after-compaction"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, nil)
			first := putKey(ctx, m.Client(), "key", "1")
			compacted := putKey(ctx, m.Client(), "key", "2")
			Must(m.Client().Compact(ctx, compacted))
			stale := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: first})
			Expect(stale.receiveResponse()).To(And(HaveField("Canceled", true), HaveField("CompactRevision", compacted)), "the end of a watch from revision %d", first)

			By("watching that key from the next revision on another stream, while the first stays open")
			stream := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, StartRevision: compacted + 1})
			Expect(stream.requestWatch(&pb.WatchCreateRequest{Key: []byte("marker")})).To(HaveField("Created", true))
			putKey(ctx, m.Client(), "key", "3")
			// Neither watch has history to replay, but the proxy does not order their responses.
			const markerCount = 10
			for range markerCount {
				if slices.Contains(stream.receiveEvents(putKey(ctx, m.Client(), "marker", "v")), "PUT key=3") {
					return
				}
			}
			awaitWatcherCount(ctx, m, 1)
			FailWithCode(silentAfterCompactionCode, "a watch got neither its event nor an error, and has no watcher on the member, "+
				"while another on its stream got %d later events", markerCount)
		})

		It("answers a stream's creations in the order of their requests", ID("proxy.watch.creation-order"), func(ctx SpecContext) {
			const pairCount = 20
			p, _ := startProxiedMember(ctx, nil)
			stream := p.openStream(ctx)
			var responses strings.Builder
			for i := range pairCount {
				// The second of each pair is refused, which tells the responses apart.
				key := fmt.Append(nil, "key/", i)
				Expect(stream.Send(newCreateRequest(&pb.WatchCreateRequest{Key: key}))).To(Succeed())
				Expect(stream.Send(newCreateRequest(&pb.WatchCreateRequest{Key: key, RangeEnd: key}))).To(Succeed())
			}
			for range 2 * pairCount {
				response := Must(stream.receiveResponse())
				Expect(response.Created).To(BeTrue(), "a response to a creation: {%v}", response)
				responses.WriteString(map[bool]string{false: "A", true: "R"}[response.Canceled])
			}
			Expect(strings.Count(responses.String(), "A")).To(Equal(pairCount), "the number of accepted watches")
			if responses.String() != strings.Repeat("AR", pairCount) {
				FailWithCode(creationOrderCode, "requests to accept (A) and to refuse (R) alternated, but the responses were %s", responses.String())
			}
		})

		It("sends periodic progress only to those merged watches that asked for it", ID("proxy.watch.periodic-progress"), func(ctx SpecContext) {
			interval := settings.Values{"watch-progress-notify-interval": "100ms"}
			env.RequireSettings(interval)
			c := startCluster(ctx, framework.Config{Settings: interval})
			p := startGRPCProxy(ctx, c, nil)
			quiet := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey})
			notified := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey, ProgressNotify: true})
			for range 2 {
				revision := putKey(ctx, c.Client(), "other", "v")
				Eventually(ctx, notified.receiveResponse).Should(And(HaveField("Header.Revision", revision), HaveField("Events", BeEmpty())), "progress")
			}
			Expect(quiet.receiveEvents(putKey(ctx, c.Client(), "key", "v"))).To(HaveExactElements("PUT key=v"))
		})

		It("gives a client that does not read every event or an error, and holds up no other", ID("proxy.watch.slow-reader"), ReleaseOnly, func(ctx SpecContext) {
			// The proxy queues 1,024 responses for a stream, and each write gives each watch one.
			const watchCount, writeCount = 50, 40
			p, m := startProxiedMember(ctx, nil)
			request := &pb.WatchCreateRequest{Key: watchedKey, StartRevision: putKey(ctx, m.Client(), "other", "v") + 1}
			reader, slow := p.createWatch(ctx, request), p.openStream(ctx, grpc.WithStaticStreamWindowSize(64<<10))
			nextRevisions := map[int64]int64{}
			for range watchCount {
				nextRevisions[Must(slow.requestWatch(request)).WatchId] = request.StartRevision
			}
			for range writeCount {
				Expect(reader.receiveEvents(putKey(ctx, m.Client(), "key", strings.Repeat("v", 1<<10)))).To(HaveLen(1), "the events of a client that reads")
			}
			for remaining := watchCount * writeCount; remaining > 0; {
				response, err := slow.receiveResponse()
				if err != nil {
					Expect(err).To(MatchError(ContainSubstring("rpc error")), "the stream must end if it lacks events")
					return
				}
				for _, event := range response.Events {
					Expect(event.Kv.ModRevision).To(Equal(nextRevisions[response.WatchId]), "the next revision of watch %d", response.WatchId)
					nextRevisions[response.WatchId]++
					remaining--
				}
			}
		})

		It("refuses a watch that requires a leader while there is none", ID("proxy.watch.leader-required"), ReleaseOnly, func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 2})
			p, m := startGRPCProxy(ctx, c, nil), c.Member(0)
			awaitWatcherCount(ctx, m, 0)
			Expect(c.Member(1).Kill()).To(Succeed())
			pollWatcherCount(ctx, m).Should(BeZero(), "the member must end the watches by which the proxy detects the loss")
			const attemptCount = 10
			for range attemptCount {
				if _, err := p.openStream(clientv3.WithRequireLeader(ctx)).requestWatch(&pb.WatchCreateRequest{Key: watchedKey}); err != nil {
					Expect(err).To(FailWith(rpctypes.ErrNoLeader))
					return
				}
			}
			FailWithCode(leaderIgnoredCode, "the proxy accepted %d watches that require a leader, after the member had reported that there is none", attemptCount)
		})
	})
}
