package settings

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	negativeRetentionCode       = "negative-retention-accepted"
	overflowingRetentionCode    = "overflowing-retention-accepted"
	negativeCompactionBatchCode = "negative-compaction-batch-limit-accepted"
	negativeBatchIntervalCode   = "negative-batch-interval-accepted"
	emptyWALCode                = "refused-start-leaves-empty-wal"
	removedFlagInHelpCode       = "removed-discovery-flag-in-help"
	misspelledFlagInHelpCode    = "misspelled-catchup-flag-in-help"
	replayedLearnerCode         = "refused-learner-added-on-replay"
)

var knownDefects = []defects.Known{
	{
		ID:      "22396",
		Summary: "a negative retention is accepted, and compacts all history at once",
		Link:    "https://github.com/etcd-io/etcd/issues/22396",
		Code:    negativeRetentionCode,
		Spec:    "settings.invalid.retention",
	},
	{
		ID:      "22396-overflow",
		Summary: "a retention of too many hours overflows, and compacts history early",
		Link:    "https://github.com/etcd-io/etcd/issues/22396",
		Code:    overflowingRetentionCode,
		Spec:    "settings.invalid.retention",
	},
	{
		ID:      "negative-compaction-batch-limit",
		Summary: "a negative compaction batch limit is accepted, and no compaction finishes",
		Link:    "docs/settings-suite.md#a-negative-compaction-batch-limit-keeps-compactions-from-finishing",
		Code:    negativeCompactionBatchCode,
		Spec:    "settings.invalid.negative-batching",
	},
	{
		ID:      "negative-batch-interval",
		Summary: "a negative backend batch interval is accepted, and occupies a CPU core",
		Link:    "docs/settings-suite.md#a-negative-batch-interval-occupies-a-cpu-core",
		Code:    negativeBatchIntervalCode,
		Spec:    "settings.invalid.negative-batching",
	},
	{
		ID:      "refused-first-start",
		Summary: "a member that refused its first start never serves after the setting is corrected",
		Link:    "docs/settings-suite.md#a-refused-first-start-can-leave-a-directory-that-never-serves",
		Code:    emptyWALCode,
		Spec:    "settings.invalid.corrected",
	},
	{
		ID:      "removed-flags-in-help",
		Summary: "--help documents --discovery and --discovery-proxy, which were removed",
		Link:    "docs/settings-suite.md#the-help-documents-flags-that-do-not-exist",
		Code:    removedFlagInHelpCode,
		Spec:    "settings.help.flags",
		Since:   "3.7.0",
	},
	{
		ID:      "misspelled-flag-in-help",
		Summary: "--help misspells --experimental-snapshot-catchup-entries",
		Link:    "docs/settings-suite.md#the-help-documents-flags-that-do-not-exist",
		Code:    misspelledFlagInHelpCode,
		Spec:    "settings.help.flags",
		Since:   "3.6.0",
		FixedIn: []string{"3.6.5"},
	},
	{
		ID:      "refused-learner-replayed",
		Summary: "a refused learner enters the raft configuration after a restart with a higher --max-learners",
		Link:    "docs/settings-suite.md#a-refused-learner-is-added-on-replay",
		Code:    replayedLearnerCode,
		Spec:    "settings.raft.refused-learner",
		Since:   "3.6.0",
		FixedIn: []string{"3.7.0"},
	},
}
