package proxy

import (
	"context"

	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/suites/data"
	"github.com/etcdconform/etcdconform/suites/kubernetes"
	"github.com/etcdconform/etcdconform/suites/watch"
)

// Each proxy forwards to the first member only, so that a stream's member has applied every acknowledged write.
var (
	throughGRPCProxy = runner.Proxy{
		Name: "grpc",
		Text: "Through the gRPC proxy:",
		Start: func(ctx context.Context, c *framework.Cluster) (string, []grpc.DialOption) {
			p := startGRPCProxy(ctx, c, nil)
			return p.url, []grpc.DialOption{grpc.WithChainStreamInterceptor(newDefectDetector(p).interceptStream)}
		},
		DefaultSpecs: []string{
			"data.model.*", "data.txn.comparisons", "data.lease.revoke", "data.lease.attachment", "data.*.service",
			"watch.events.ordered", "watch.events.joins-under-writes", "watch.events.previous-values", "watch.events.transactions",
			"watch.ranges.*", "watch.filters.by-type", "watch.start.*", "watch.cancel.under-writes", "watch.cancel.unknown",
			"watch.ids.chosen", "watch.progress.idle", "watch.streams.half-closed", "watch.compaction.keeps-delete",
		},
		ExcludedSpecs: []string{
			// The proxy declines RangeStream by design.
			"data.range.stream",
			// These leave more responses unread than the proxy queues, so it ends their streams: see proxy.watch.slow-reader.
			"watch.events.long-history", "watch.scale.*",
			// This waits until its timeout for events that the proxy has lost in merging watches: see proxy.watch.long-history.
			"watch.events.long-transactions",
		},
	}
	throughGateway = runner.Proxy{
		Name: "gateway",
		Text: "Through the gateway:",
		Start: func(ctx context.Context, c *framework.Cluster) (string, []grpc.DialOption) {
			return startGateway(ctx, c, nil).url, nil
		},
		DefaultSpecs: []string{"data.key.any-bytes", "watch.streams.half-closed", "watch.streams.slow-reader"},
		// The gateway relays bytes, so these many small calls would only cost time.
		ExcludedSpecs: []string{"kubernetes.storage.*", "watch.scale.ten-thousand"},
	}
)

func listReruns() (reruns []runner.Rerun) {
	for _, suite := range []runner.Suite{data.Suite, watch.Suite, kubernetes.Suite} {
		reruns = append(reruns, suite.RerunThrough(throughGRPCProxy), suite.RerunThrough(throughGateway))
	}
	return reruns
}
