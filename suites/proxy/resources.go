package proxy

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerResourceSpecs() {
	It("The gRPC proxy releases the goroutines of each stream that has ended", ID("proxy.resources.goroutines"), func(ctx SpecContext) {
		const streamCount = 30
		env.SkipUnlessSupported(fixtures.ProxyOwnMetrics)
		p, m := startProxiedMember(ctx, nil)
		conn := p.dialConn()
		openStreams := func(count int) context.CancelFunc {
			streamCtx, cancel := context.WithCancel(ctx)
			for i := range count {
				key, lease := fmt.Append(nil, "key/", count, "/", i), Must(m.Client().Grant(ctx, longTTL)).ID
				revision := Must(v3electionpb.NewElectionClient(conn).Campaign(ctx, &v3electionpb.CampaignRequest{Name: key, Lease: int64(lease)})).Leader.Rev
				Must(Must(v3electionpb.NewElectionClient(conn).Observe(streamCtx, &v3electionpb.LeaderRequest{Name: key})).Recv())
				keepAlives := Must(pb.NewLeaseClient(conn).LeaseKeepAlive(streamCtx))
				sendKeepAlive(keepAlives, lease)
				Must(keepAlives.Recv())
				// The second watch starts earlier, so it has its own watcher on the member until the proxy merges them.
				watches := &watchStream{Must(pb.NewWatchClient(conn).Watch(streamCtx)), cancel, p.cluster.Config().Patience()}
				for _, start := range []int64{revision + 2, revision + 1} {
					Expect(watches.requestWatch(&pb.WatchCreateRequest{Key: key, StartRevision: start})).To(HaveField("Created", true))
				}
				Expect(watches.receiveEvents(putKey(ctx, m.Client(), string(key), "v"))).To(HaveLen(1))
			}
			return cancel
		}
		countGoroutines := func() (float64, error) {
			metrics, err := p.readMetrics(ctx)
			return metrics.Sum("go_goroutines"), err
		}
		defer openStreams(1)()
		baseline := Must(countGoroutines())
		closeStreams := openStreams(streamCount)
		Expect(countGoroutines()).To(BeNumerically(">", baseline+streamCount), "the proxy's goroutines while the streams are open")
		closeStreams()
		Eventually(ctx, countGoroutines).WithPolling(100*time.Millisecond).Should(BeNumerically("<", baseline+streamCount/2),
			"the proxy's goroutines after %d streams of each kind have ended; it had %.0f before", streamCount, baseline)
	})

	It("The gRPC proxy releases the memory of ended watches while another on their key remains", ID("proxy.resources.watch-memory"), ReleaseOnly, func(ctx SpecContext) {
		// The response queue of one stream takes 8 KiB.
		const streamCount, maxBytesPerStream = 1000, 4 << 10
		env.SkipUnlessSupported(fixtures.ProxyOwnMetrics)
		p, _ := startProxiedStore(ctx, settings.Values{"enable-pprof": "true"})
		request, client := &pb.WatchCreateRequest{Key: watchedKey, StartRevision: 2}, pb.NewWatchClient(p.dialConn())
		p.createWatch(ctx, request)
		readLiveHeap := func() float64 {
			Expect(fetchURL(ctx, p.url+"/debug/pprof/heap?gc=1", p.tls)).To(HaveField("Status", http.StatusOK))
			return Must(p.readMetrics(ctx)).Sum("go_memstats_heap_alloc_bytes")
		}
		baseline := readLiveHeap()
		for range streamCount {
			streamCtx, cancel := context.WithCancel(ctx)
			stream := &watchStream{Must(client.Watch(streamCtx)), cancel, p.cluster.Config().Patience()}
			Expect(stream.requestWatch(request)).To(HaveField("Created", true))
			cancel()
		}
		Eventually(ctx, readLiveHeap).WithPolling(time.Second).Should(BeNumerically("<", baseline+streamCount*maxBytesPerStream),
			"the bytes in the proxy's heap after %d watches have ended; it had %.0f before", streamCount, baseline)
	})

	It("The gRPC proxy survives streams that end while their keep-alives are unanswered", ID("proxy.resources.pending-keep-alives"), ReleaseOnly, func(ctx SpecContext) {
		// The proxy sends keep-alives to the member every 500 ms, so each round takes that long.
		const roundCount, streamCount, leaseCount = 5, 40, 50
		ttls := map[int64]int64{}
		for id := range int64(roundCount * streamCount * leaseCount) {
			ttls[id+1] = longTTL
		}
		member := &mockMember{handlers: methodHandlers{pb.Lease_LeaseKeepAlive_FullMethodName: newKeepAliveHandler(ttls)}}
		p := member.startProxy(ctx, nil)
		client := pb.NewLeaseClient(p.dialConn())
		var lastID atomic.Int64
		abandonStream := func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stream, err := client.LeaseKeepAlive(ctx, grpc.WaitForReady(true))
			if err != nil {
				return err
			}
			for range leaseCount {
				_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: lastID.Add(1)}) // Recv returns the cause.
			}
			return GetError(stream.Recv())
		}
		for range roundCount {
			group, roundCtx := errgroup.WithContext(p.withTimeout(ctx))
			for range streamCount {
				group.Go(func() error { return abandonStream(roundCtx) })
			}
			Expect(group.Wait()).To(Succeed(), "waiting for the first response on each stream")
		}
	})
}
