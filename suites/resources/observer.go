package resources

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// featuresByPrefix holds the feature that a member needs for the metrics whose names have a prefix.
var featuresByPrefix = map[string]fixtures.Feature{
	"etcd_debugging_server_alarms":          fixtures.AlarmGauge,
	"etcd_debugging_server_watch_send_loop": fixtures.WatchSendMetrics,
	"etcd_disk_wal_write_duration_seconds":  fixtures.WALWriteDuration,
	"etcd_network_known_peers":              fixtures.KnownPeersGauge,
	"etcd_server_feature_enabled":           fixtures.FeatureGates,
	"etcd_server_range_duration_seconds":    fixtures.RangeDuration,
	"etcd_server_request_duration_seconds":  fixtures.RequestDuration,
}

// observer checks the metrics of one member.
type observer struct {
	*framework.Member
	cluster *framework.Cluster
}

// startObserver starts a cluster that has no automatic compaction, waits until it is idle, and observes its leader.
func startObserver(ctx context.Context, config framework.Config) observer {
	GinkgoHelper()
	c := env.StartCluster(ctx, calls.WithRequiredSettings(config))
	Expect(c.AwaitClusterVersion(ctx, env.BinaryUnderTest().Version.MajorMinor())).To(Succeed())
	return observer{Must(c.Leader(ctx)), c}
}

// newStableConfig returns the configuration of one member whose requests do not time out on a busy machine.
func newStableConfig(values settings.Values) framework.Config {
	return calls.WithStableLeader(framework.Config{Settings: values})
}

func (o observer) readScrape(ctx context.Context) (scrape, error) {
	page, err := fetchPage(ctx, o.Member, "/metrics")
	if err != nil {
		return nil, err
	}
	return parseScrape(page)
}

// expectDeltas calls operation, and waits until the metrics have changed by expected, which operation may add to.
func (o observer) expectDeltas(ctx context.Context, event string, expected expectations, operation func()) {
	GinkgoHelper()
	before := Must(o.readScrape(ctx))
	operation()
	o.awaitSeries(ctx, event, before, expected)
}

// expectValues waits until the metrics have the expected values.
func (o observer) expectValues(ctx context.Context, event string, expected expectations) {
	GinkgoHelper()
	o.awaitSeries(ctx, event, nil, expected)
}

// awaitSeries polls, because etcd can update a metric after it has responded to the call that changed it.
func (o observer) awaitSeries(ctx context.Context, event string, before scrape, expected expectations) {
	GinkgoHelper()
	By(fmt.Sprintf("checking the metrics of %s for %s", o.Member, event))
	Expect(o.cluster.Await(ctx, fmt.Sprintf("the metrics of %s to show %s", o.Member, event), func(ctx context.Context) error {
		after, err := o.readScrape(ctx)
		if err != nil {
			return err
		}
		applicable := maps.Clone(expected)
		maps.DeleteFunc(applicable, func(selector string, _ interval) bool { return !o.isRequired(strings.Fields(selector)[0], after) })
		return checkSeries(before, after, applicable)
	})).To(Succeed())
}

// isRequired reports whether the member must have the sample name. etcd may remove a debugging metric in any minor, so
// only the pinned minors must have those.
func (o observer) isRequired(name string, actual scrape) bool {
	for prefix, feature := range featuresByPrefix {
		if strings.HasPrefix(name, prefix) && !o.Version().Has(feature) {
			return false
		}
	}
	isPinned := slices.ContainsFunc(fixtures.ListPins(), func(pin fixtures.Pin) bool { return strings.HasPrefix(pin.Newest, o.Version().MajorMinor()+".") })
	return isPinned || actual[name] != nil || !strings.HasPrefix(name, "etcd_debugging_")
}

// startCall calls call in a goroutine. The returned channel receives its result.
func startCall(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}
