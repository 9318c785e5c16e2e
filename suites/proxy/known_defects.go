package proxy

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	silentAfterCompactionCode = "proxy-silent-after-compaction"
	progressIgnoredCode       = "proxy-ignores-progress"
	watchIDIgnoredCode        = "proxy-ignores-watch-id"
	halfCloseCode             = "proxy-ends-half-closed"
	cacheIgnoresAuthCode      = "proxy-cache-ignores-auth"
	openEndCacheCode          = "proxy-cache-open-end"
	nestedTxnCacheCode        = "proxy-cache-nested-txn"
	historyTruncatedCode      = "proxy-truncates-history"
	creationOrderCode         = "proxy-reorders-creations"
	fragmentsIgnoredCode      = "proxy-ignores-fragments"
	missingReasonCode         = "proxy-omits-reason"
	leaderIgnoredCode         = "proxy-ignores-require-leader"
	orderingIgnoredCode       = "proxy-ignores-ordering"
	promotionMissingCode      = "proxy-lacks-promotion"
	statusCodeLostCode        = "proxy-loses-status-code"
	falseCompactionCode       = "proxy-false-compaction"
	sharedWatchTokenCode      = "proxy-shares-watch-token"
	observeTokenCode          = "proxy-omits-observe-token"
	streamLimitIgnoredCode    = "proxy-ignores-stream-limit"
	namespaceIgnoredCode      = "proxy-locks-ignore-namespace"
	cacheDisabledCode         = "proxy-cache-after-compaction"
	falseHealthCode           = "proxy-false-health"
	repeatedWriteCode         = "proxy-leasing-repeats-writes"
	negativeMergeGaugeCode    = "proxy-negative-merge-gauge"
	staleCountCode            = "proxy-leasing-stale-count"
)

const manualLink = "docs/proxy-and-tools.md#known-defects-of-the-grpc-proxy"

// The defects without a Spec are those that defectDetector reports in a rerun.
var knownDefects = []defects.Known{
	{
		ID:      "21813",
		Summary: "while a stream keeps a watch that was cancelled as compacted, other watches on that range get no events",
		Link:    "https://github.com/etcd-io/etcd/issues/21813",
		Code:    silentAfterCompactionCode,
	},
	{
		ID:      "19710",
		Summary: "the gRPC proxy ignores progress requests",
		Link:    "https://github.com/etcd-io/etcd/issues/19710",
		Code:    progressIgnoredCode,
	},
	{
		ID:      "12819",
		Summary: "the gRPC proxy ignores the id that a client chooses for a watch",
		Link:    "https://github.com/etcd-io/etcd/issues/12819",
		Code:    watchIDIgnoredCode,
	},
	{
		ID:      "18011",
		Summary: "the gRPC proxy ends a watch stream whose sending half is closed",
		Link:    "https://github.com/etcd-io/etcd/issues/18011",
		Code:    halfCloseCode,
	},
	{
		ID:      "22065",
		Summary: "the gRPC proxy serves cached keys to callers without permission",
		Link:    "https://github.com/etcd-io/etcd/issues/22065",
		Code:    cacheIgnoresAuthCode,
		Spec:    "proxy.auth.cache",
	},
	{
		ID:      "22397",
		Summary: "the gRPC proxy's cache stays stale where a range has an open end",
		Link:    "https://github.com/etcd-io/etcd/issues/22397",
		Code:    openEndCacheCode,
		Spec:    "proxy.cache.invalidation",
	},
	{
		ID:      nestedTxnCacheCode,
		Summary: "the gRPC proxy's cache stays stale after a nested transaction's write",
		Link:    manualLink,
		Code:    nestedTxnCacheCode,
		Spec:    "proxy.cache.invalidation",
	},
	{
		ID:      historyTruncatedCode,
		Summary: "the gRPC proxy drops the rest of a long history when it merges a watch",
		Link:    manualLink,
		Code:    historyTruncatedCode,
		Spec:    "proxy.watch.long-history",
	},
	{
		ID:      creationOrderCode,
		Summary: "the gRPC proxy answers the creations of watches out of order",
		Link:    manualLink,
		Code:    creationOrderCode,
		Spec:    "proxy.watch.creation-order",
	},
	{
		ID:      fragmentsIgnoredCode,
		Summary: "the gRPC proxy sends a large revision whole to a watch that asks for fragments",
		Link:    manualLink,
		Code:    fragmentsIgnoredCode,
	},
	{
		ID:      missingReasonCode,
		Summary: "the gRPC proxy gives no reason when it refuses a watch of an empty range",
		Link:    manualLink,
		Code:    missingReasonCode,
	},
	{
		ID:      leaderIgnoredCode,
		Summary: "the gRPC proxy accepts a watch that requires a leader while there is none",
		Link:    manualLink,
		Code:    leaderIgnoredCode,
		Spec:    "proxy.watch.leader-required",
	},
	{
		ID:      orderingIgnoredCode,
		Summary: "the gRPC proxy's serializable ordering has no effect",
		Link:    manualLink,
		Code:    orderingIgnoredCode,
		Spec:    "proxy.options.ordering",
	},
	{
		ID:      promotionMissingCode,
		Summary: "the gRPC proxy does not forward MemberPromote",
		Link:    manualLink,
		Code:    promotionMissingCode,
		Spec:    "proxy.forwarding.unary-calls",
	},
	{
		ID:      statusCodeLostCode,
		Summary: "the gRPC proxy returns many of etcd's errors with the status code Unknown",
		Link:    manualLink,
		Code:    statusCodeLostCode,
		Spec:    "proxy.forwarding.unary-calls",
	},
	{
		ID:      falseCompactionCode,
		Summary: "the gRPC proxy cancels a current watch as compacted when it has merged it with a compacted one",
		Link:    manualLink,
		Code:    falseCompactionCode,
		Spec:    "proxy.watch.beside-compacted",
	},
	{
		ID:      "19296",
		Summary: "the gRPC proxy creates every caller's watches with the token of the first caller",
		Link:    "https://github.com/etcd-io/etcd/issues/19296",
		Code:    sharedWatchTokenCode,
		Spec:    "proxy.forwarding.watch-tokens",
	},
	{
		ID:      observeTokenCode,
		Summary: "the gRPC proxy forwards Observe without the caller's token",
		Link:    manualLink,
		Code:    observeTokenCode,
		Spec:    "proxy.forwarding.server-streams",
	},
	{
		ID:      streamLimitIgnoredCode,
		Summary: "the gRPC proxy's --max-concurrent-streams has no effect",
		Link:    manualLink,
		Code:    streamLimitIgnoredCode,
		Spec:    "proxy.connections.stream-limit",
	},
	{
		ID:      negativeMergeGaugeCode,
		Summary: "the gRPC proxy's gauge of merged watches becomes negative, because it omits those that were merged after catching up",
		Link:    manualLink,
		Code:    negativeMergeGaugeCode,
		Spec:    "proxy.watch.merge-gauge",
	},
	{
		ID:      namespaceIgnoredCode,
		Summary: "the gRPC proxy does not apply --namespace to locks and elections",
		Link:    manualLink,
		Code:    namespaceIgnoredCode,
		Spec:    "proxy.options.namespace-locks",
	},
	{
		ID:      cacheDisabledCode,
		Summary: "the gRPC proxy caches no current read after a compaction",
		Link:    manualLink,
		Code:    cacheDisabledCode,
		Spec:    "proxy.cache.after-compaction",
	},
	{
		ID:      falseHealthCode,
		Summary: "the gRPC proxy's /proxy/health can report success after its watch has timed out",
		Link:    manualLink,
		Code:    falseHealthCode,
		Spec:    "proxy.http.watch-health",
	},
	{
		ID:      repeatedWriteCode,
		Summary: "with leasing, the gRPC proxy applies a write twice if it does not hold the key",
		Link:    manualLink,
		Code:    repeatedWriteCode,
		Spec:    "proxy.options.leasing-writes",
	},
	{
		ID:      staleCountCode,
		Summary: "with leasing, the gRPC proxy counts a key that it has deleted",
		Link:    manualLink,
		Code:    staleCountCode,
		Spec:    "proxy.options.leasing-writes",
	},
}
