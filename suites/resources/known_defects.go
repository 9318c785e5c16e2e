package resources

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	codeFilteredEventsPending  = "filtered-events-stay-pending"
	codeAlarmGaugeStaysSet     = "alarm-gauge-stays-set"
	codeInfiniteDuration       = "infinite-event-duration"
	codeRefusalCountsAsSuccess = "refusal-counts-as-success"
	codeServiceWatchDeadlock   = "service-watch-deadlock"
	codeOrphanedServiceWatch   = "orphaned-service-watch"
	codeRemovedPeerPipeline    = "removed-peer-pipeline"
	codeNegativeSlowWatchers   = "negative-slow-watchers"
	codeInvalidLabelCrash      = "invalid-label-crash"
	codeWALBytesCountedTwice   = "wal-bytes-counted-twice"
)

var knownDefects = []defects.Known{
	{
		ID:      "orphaned-service-watch",
		Summary: "a lock or election call that ends while its watch is being created can leave that watch behind",
		Link:    "docs/resources.md#a-cancelled-observer-can-leave-its-watch",
		Code:    codeOrphanedServiceWatch,
	},
	{
		ID:      "removed-peer-pipeline",
		Summary: "a late raft message from a removed member leaves four goroutines behind",
		Link:    "docs/resources.md#a-removed-member-can-leave-goroutines",
		Code:    codeRemovedPeerPipeline,
	},
	{
		ID:      "negative-slow-watchers",
		Summary: "the gauge of slow watchers can stay below 0 after blocked watchers are cancelled",
		Link:    "docs/resources.md#the-gauge-of-slow-watchers-can-become-negative",
		Code:    codeNegativeSlowWatchers,
		Spec:    "resources.streams.cancel-and-close",
		MaxRate: 1, // The spec has one trial.
	},
	{
		ID:      "20716",
		Summary: "concurrent cancellations can deadlock the lock and election services of a member",
		Link:    "https://github.com/etcd-io/etcd/issues/20716",
		Code:    codeServiceWatchDeadlock,
	},
	{
		ID:      "filtered-events-stay-pending",
		Summary: "the gauge of pending watch events rises for ever by each event that a watch filters out",
		Link:    "docs/resources.md#filtered-events-stay-pending",
		Code:    codeFilteredEventsPending,
		Spec:    "resources.streams.filtered-events",
	},
	{
		ID:      "alarm-gauge-stays-set",
		Summary: "the gauge of alarms stays above 0 after an alarm that was raised twice is disarmed",
		Link:    "docs/resources.md#the-gauge-of-alarms-stays-set",
		Code:    codeAlarmGaugeStaysSet,
		Spec:    "resources.metrics.health",
		Since:   "3.6.0",
	},
	{
		ID:      "13553",
		Summary: "a call whose API version is not UTF-8 crashes the member",
		Link:    "https://github.com/etcd-io/etcd/issues/13553",
		Code:    codeInvalidLabelCrash,
		Spec:    "resources.metrics.invalid-label",
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "wal-bytes-counted-twice",
		Summary: "the metric of bytes written to the WAL counts buffered bytes twice",
		Link:    "docs/resources.md#wal-bytes-are-counted-twice",
		Code:    codeWALBytesCountedTwice,
		Spec:    "resources.metrics.storage",
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "infinite-event-duration",
		Summary: "a progress notification makes the sum of the send durations per watch event infinite",
		Link:    "docs/resources.md#the-send-duration-per-event-becomes-infinite",
		Code:    codeInfiniteDuration,
		Spec:    "resources.metrics.watches",
		Since:   "3.7.0",
	},
	{
		ID:      "refusal-counts-as-success",
		Summary: "the histogram of request durations counts a refused write as a success",
		Link:    "docs/resources.md#a-refused-write-counts-as-a-success",
		Code:    codeRefusalCountsAsSuccess,
		Spec:    "resources.metrics.requests",
		Since:   "3.7.0",
	},
}
