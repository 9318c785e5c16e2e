package resources

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/poll"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// streamCount is the number of streams that are open at once.
const streamCount = 12

func registerStreamSpecs() {
	Describe("A member releases goroutines, descriptors, memory, gauges and files after", func() {
		DescribeTable("clients cancel or abandon",
			func(ctx SpecContext, shape settings.Shape, streams ...[]calls.Stream) {
				if shape.HTTPListener {
					env.RequireSettings(settings.Values{"listen-client-http-urls": "http://127.0.0.1:0"})
				}
				f := startLeakFixture(ctx, framework.Config{Shape: shape})
				for _, list := range streams {
					for _, stream := range list {
						f.expectStreamsReleased(ctx, stream)
					}
				}
				f.expectNoOpenTransaction(ctx)
			},
			Entry("watches in each state", ID("resources.streams.watches"), settings.Shape{}, calls.WatchStreams),
			Entry("keep-alives, snapshots, locks and elections", ID("resources.streams.services"), settings.Shape{}, calls.ServiceStreams),
			Entry("gateway streams and silent connections", ID("resources.streams.gateway"), settings.Shape{}, calls.GatewayStreams, calls.SilentConnections),
			// With a listener of its own, gRPC uses its own HTTP/2 server instead of Go's.
			Entry("streams on a listener that serves only gRPC", ID("resources.streams.grpc-listener"), ReleaseOnly,
				settings.Shape{HTTPListener: true}, calls.WatchStreams, calls.ServiceStreams),
			Entry("gateway streams and silent connections without TLS", ID("resources.streams.plain"), ReleaseOnly,
				settings.Shape{Client: settings.Plain}, calls.GatewayStreams, calls.SilentConnections),
		)

		It("watches that are cancelled on a stream that stays open", ID("resources.streams.cancelled-watches"), func(ctx SpecContext) {
			f := startLeakFixture(ctx, framework.Config{})
			stream := Must(calls.NewClient(f.Cluster, f.Member(0)).OpenWatchStream(ctx))
			Expect(stream.CreateWatch(&pb.WatchCreateRequest{Key: []byte("key")})).To(Succeed())
			f.expectReleased(ctx, workload{"a watch that is created and cancelled", 500, func(_ context.Context, count int) (err error) {
				for index := 0; index < count && err == nil; index++ {
					err = stream.CreateAndCancelWatch()
				}
				return err
			}})
		})

		It("streams that close while their watches are being cancelled", ID("resources.streams.cancel-and-close"), func(ctx SpecContext) {
			f := startLeakFixture(ctx, framework.Config{})
			before := f.readIdleUsage(ctx, f.Member(0))
			f.closeStreamsDuringCancellation(ctx)
			f.awaitReleased(ctx, f.Member(0), before, streamCount, "streams that closed during a cancellation")
		})

		It("hundreds of observers of an election are cancelled at once", ID("resources.streams.mass-cancellation"), ReleaseOnly, func(ctx SpecContext) {
			const observerCount = 500
			f := startLeakFixture(ctx, framework.Config{Settings: settings.Values{"max-concurrent-streams": framework.Omit}})
			m := f.Member(0)
			client := calls.NewClient(f.Cluster, m)
			Expect(calls.Status.Invoke(ctx, client)).To(Succeed())
			before := f.readIdleUsage(ctx, m)
			streamCtx, cancel := context.WithCancel(ctx)
			defer cancel()
			Expect(repeatConcurrently(observerCount, func(int) error { return GetError(calls.ElectionObserver.Open(streamCtx, client)) })).To(Succeed())
			cancel()
			f.awaitReleased(ctx, m, before, streamCount, "observers that were cancelled at once")
		})

		It("events that a watch filters out", ID("resources.streams.filtered-events"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			stream := Must(calls.NewClient(c, m).OpenWatchStream(ctx))
			Expect(stream.CreateWatch(&pb.WatchCreateRequest{Key: []byte("key"), Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}})).To(Succeed())
			Expect(PutWithRetry(ctx, c, m, "key", "value")).To(Succeed())
			RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.DeleteResponse, error) { return m.Client().Delete(ctx, "key") })
			Expect(Must(stream.Recv()).Events).To(HaveLen(1), "the events that pass the filter")
			// etcd updates the gauge before it sends an event, and before it acknowledges the write.
			metrics := Must(m.Metrics(ctx))
			if pending := metrics.Sum(pendingEventsGauge); pending != 0 {
				err := fmt.Errorf("%s of %s is %v after all events were received, expected 0", pendingEventsGauge, m, pending)
				if pending == metrics.Sum("etcd_mvcc_put_total") {
					err = NewViolation(codeFilteredEventsPending, err)
				}
				env.RecordFinding(err)
			}
		})
	})
}

// expectStreamsReleased opens streams of one kind and cancels them. It then opens more, and resets their connections.
func (f *leakFixture) expectStreamsReleased(ctx context.Context, stream calls.Stream) {
	GinkgoHelper()
	m := f.Member(0)
	openStreams := func(ctx context.Context, client *calls.Client, count int) error {
		return repeatConcurrently(count, func(int) error { return GetError(stream.Open(ctx, client)) })
	}
	client := calls.NewClient(f.Cluster, m)
	defer client.Disconnect()
	Expect(calls.Status.Invoke(ctx, client)).To(Succeed())
	f.expectReleased(ctx, workload{stream.Name + ", cancelled by its client", streamCount, func(ctx context.Context, count int) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return openStreams(ctx, client, count)
	}})
	f.expectReleased(ctx, workload{stream.Name + ", ended by a reset of its connection", streamCount, func(ctx context.Context, count int) error {
		abandoned := calls.NewClient(f.Cluster, m)
		defer abandoned.Disconnect()
		return openStreams(ctx, abandoned, count)
	}})
}

// closeStreamsDuringCancellation makes the cancellation of a watch and the close of its stream overlap, for watches
// that are current and watches that are compacted. Both need the lock of the watchers. To keep that lock held, an unread
// snapshot blocks a defragmentation, which blocks the goroutine that serves a watch from the history.
func (f *leakFixture) closeStreamsDuringCancellation(ctx context.Context) {
	GinkgoHelper()
	m := f.Member(0)
	client := calls.NewClient(f.Cluster, m)
	streamCtx, closeStreams := context.WithCancel(ctx)
	defer closeStreams()
	const watchID = 1
	var streams []calls.WatchStream
	for index := range streamCount {
		stream := Must(client.OpenWatchStream(streamCtx))
		if index%2 == 0 {
			Expect(stream.CreateCompactedWatch(watchID)).To(Succeed())
		} else {
			Expect(stream.CreateWatch(&pb.WatchCreateRequest{Key: []byte("key"), WatchId: watchID})).To(Succeed())
		}
		streams = append(streams, stream)
	}
	// The member cannot tell a full stream that its watch is compacted, so it keeps trying to serve that watch.
	full := Must(client.OpenFullWatchStream(streamCtx))
	countWatchers := func() float64 { return Must(readSamples(ctx, m, []string{watcherGauge}))[watcherGauge] }
	watcherCount := countWatchers()
	full.RequestWatch(&pb.WatchCreateRequest{Key: []byte("key"), StartRevision: 1})
	Eventually(ctx, countWatchers).Should(BeNumerically(">", watcherCount), "%s must count a new watch", watcherGauge)

	snapshotCtx, closeSnapshot := context.WithCancel(ctx)
	defer closeSnapshot()
	Must(calls.UnreadSnapshot.Open(snapshotCtx, client))
	defragmented := make(chan error, 1)
	go func() {
		defragmented <- GetError(pb.NewMaintenanceClient(m.Conn()).Defragment(ctx, &pb.DefragmentRequest{}))
	}()
	// A server that does not block in these functions has no such overlap, which is no fault.
	err := waitForFrame(ctx, m, "bbolt.(*DB).Close+")
	err = errors.Join(err, waitForFrame(ctx, m, ").syncWatchers+"))
	for _, stream := range streams {
		stream.RequestCancellation(watchID)
	}
	err = errors.Join(err, waitForFrame(ctx, m, "(*watchStream).Cancel+"))
	closeStreams()
	if err = errors.Join(err, waitForFrame(ctx, m, "(*watchStream).Close+")); err != nil {
		env.AddNote("the cancellations may not have overlapped with the close: " + err.Error())
	}
	closeSnapshot()
	Eventually(ctx, defragmented).Should(Receive(Succeed()), "the defragmentation must end once the snapshot is cancelled")
}

// waitForFrame waits briefly until a goroutine of m has a stack frame that contains text.
func waitForFrame(ctx context.Context, m *framework.Member, text string) error {
	return poll.Until(ctx, poll.Options{Timeout: 5 * time.Second, Interval: 50 * time.Millisecond}, func(ctx context.Context) error {
		profile, err := fetchPage(ctx, m, goroutineProfilePath)
		if err == nil && !strings.Contains(profile, text) {
			return fmt.Errorf("no goroutine runs %s", strings.TrimSuffix(text, "+"))
		}
		return err
	})
}
