package resources

import (
	"context"
	"fmt"
	"math"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

const (
	eventCounter     = "etcd_debugging_mvcc_events_total"
	controlSendCount = "etcd_debugging_server_watch_send_loop_control_stream_duration_seconds_count"
	eventSendCount   = "etcd_debugging_server_watch_send_loop_watch_stream_duration_seconds_count"
	perEventDuration = "etcd_debugging_server_watch_send_loop_watch_stream_duration_per_event_seconds"
)

func registerWatchMetricSpecs() {
	It("A member's metrics show what it sends to watches, and the watches that lag", ID("resources.metrics.watches"), func(ctx SpecContext) {
		o := startObserver(ctx, newStableConfig(settings.Values{"watch-progress-notify-interval": "200ms"}))
		kv, client := pb.NewKVClient(o.Conn()), calls.NewClient(o.cluster, o.Member)
		streamCtx, closeStreams := context.WithCancel(ctx)
		defer closeStreams()
		stream := Must(client.OpenWatchStream(streamCtx))
		o.expectDeltas(ctx, "a new watch", expectations{
			controlSendCount: exactly(1), eventSendCount: exactly(0), slowWatcherGauge: exactly(0),
			"etcd_debugging_server_watch_send_loop_progress_duration_seconds_count": atLeast(1),
		}, func() { Expect(stream.CreateWatch(&pb.WatchCreateRequest{Key: metricsKey})).To(Succeed()) })
		const putCount = 3
		o.expectDeltas(ctx, "new events", expectations{
			eventCounter: exactly(putCount), eventSendCount: exactly(putCount), perEventDuration + "_count": exactly(putCount), pendingEventsGauge: exactly(0),
		}, func() {
			for range putCount {
				Must(kv.Put(ctx, &pb.PutRequest{Key: metricsKey}))
				Must(stream.Recv())
			}
		})
		o.expectDeltas(ctx, "replayed events", expectations{eventCounter: exactly(putCount), pendingEventsGauge: exactly(0), slowWatcherGauge: exactly(0)}, func() {
			Expect(stream.CreateWatch(&pb.WatchCreateRequest{Key: metricsKey, StartRevision: 1})).To(Succeed())
			Must(stream.Recv())
		})

		// One put then exceeds the buffers of the stream, and leaves no later event for the blocked watches.
		const watchCount, valueBytes = 256, 8 << 10
		full, largeKey := Must(client.OpenWatchStream(streamCtx)), []byte("large")
		for range watchCount {
			Expect(full.CreateWatch(&pb.WatchCreateRequest{Key: largeKey})).To(Succeed())
		}
		before := Must(o.readScrape(ctx))
		Must(kv.Put(ctx, &pb.PutRequest{Key: largeKey, Value: make([]byte, valueBytes)}))
		o.expectValues(ctx, "a stream that is not read", expectations{slowWatcherGauge: atLeast(1), pendingEventsGauge: atLeast(1)})
		for range watchCount {
			Must(full.Recv())
		}
		o.awaitSeries(ctx, "a stream that has caught up", before, expectations{eventCounter: exactly(watchCount), slowWatcherGauge: exactly(0), pendingEventsGauge: exactly(0)})

		keepAlive := Must(pb.NewLeaseClient(o.Conn()).LeaseKeepAlive(streamCtx))
		Expect(keepAlive.Send(&pb.LeaseKeepAliveRequest{ID: 1})).To(Succeed())
		Must(keepAlive.Recv())
		closeStreams()
		o.expectValues(ctx, "cancelled streams", expectations{watchStreamGauge: exactly(0), "grpc_server_handled_total grpc_method=LeaseKeepAlive": exactly(1)})

		By("receiving two progress notifications")
		stream = Must(client.OpenWatchStream(ctx))
		Expect(stream.CreateWatch(&pb.WatchCreateRequest{Key: metricsKey, ProgressNotify: true})).To(Succeed())
		Must(stream.Recv())
		Must(stream.Recv()) // etcd has then measured the first.
		if sum := Must(o.readScrape(ctx)).sumSeries(perEventDuration + "_sum"); math.IsInf(sum, 0) || math.IsNaN(sum) {
			env.RecordFinding(NewViolation(codeInfiniteDuration, fmt.Errorf("%s_sum of %s is %v after a progress notification", perEventDuration, o.Member, sum)))
		}
		const streamFailures = "etcd_network_server_stream_failures_total"
		o.expectValues(ctx, "no failure for streams that their client cancelled", expectations{streamFailures + " API=watch": exactly(0), streamFailures + " API=lease-keepalive": exactly(0)})
	})
}
