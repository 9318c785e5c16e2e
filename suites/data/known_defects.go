package data

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	failedTxnWroteCode      = "failed-txn-wrote"
	unknownSortCrashCode    = "unknown-sort-crash"
	compareOnlyTxnCode      = "compare-only-txn"
	openEndDuplicateCode    = "txn-duplicate-key-open-end"
	nestedDuplicateCode     = "txn-duplicate-key-nested"
	recreatedKeyLostCode    = "recreated-key-lost"
	txnNegativeRevisionCode = "txn-negative-revision"
	keysOnlyLeaseCode       = "keys-only-without-lease"

	streamSortTargetCode       = "range-stream-sort-target"
	streamNegativeRevisionCode = "range-stream-negative-revision"
)

var keysOnlyLeaseDefect = defects.Known{
	ID:      "22209",
	Summary: "a keys-only range omits the lease of each key",
	Link:    "https://github.com/etcd-io/etcd/issues/22209",
	Code:    keysOnlyLeaseCode,
	Spec:    "data.range.keys-only",
	Since:   "3.7.0",
}

var failedTxnDefect = defects.Known{
	ID:      "18667",
	Summary: "a failed transaction leaves its writes on some members",
	Link:    "https://github.com/etcd-io/etcd/issues/18667",
	Code:    failedTxnWroteCode,
	Spec:    "data.txn.failure-changes-nothing",
	Since:   "3.5.0",
	FixedIn: []string{"3.7.0"},
}

var knownDefects = []defects.Known{
	failedTxnDefect,
	{
		ID:      "13555",
		Summary: "a range with an unknown sort target ends the member",
		Link:    "https://github.com/etcd-io/etcd/pull/13555",
		Code:    unknownSortCrashCode,
		Spec:    "data.range.unknown-sort",
		Since:   "3.5.0",
		FixedIn: []string{"3.6.0"},
	},
	keysOnlyLeaseDefect,
	{
		ID:      "compare-only-txn",
		Summary: "a transaction of comparisons alone is not linearizable",
		Link:    "docs/known-defects.md#a-transaction-of-comparisons-alone-is-not-linearizable",
		Code:    compareOnlyTxnCode,
		Spec:    "data.quorum.comparisons",
		Since:   "3.5.0",
	},
	{
		ID:      "22395",
		Summary: "a transaction can put a key and delete it with an open range end",
		Link:    "https://github.com/etcd-io/etcd/pull/22395",
		Code:    openEndDuplicateCode,
		Spec:    "data.txn.hidden-duplicates",
		Since:   "3.5.0",
	},
	{
		ID:      "16380",
		Summary: "a nested transaction can delete the key that an earlier one puts",
		Link:    "https://github.com/etcd-io/etcd/issues/16380",
		Code:    nestedDuplicateCode,
		Spec:    "data.txn.hidden-duplicates",
		Since:   "3.5.0",
	},
	{
		ID:      "22376",
		Summary: "a compaction loses a key that was deleted and put again in the compacted revision, and a read then ends the member",
		Link:    "https://github.com/etcd-io/etcd/issues/22376",
		Code:    recreatedKeyLostCode,
		Spec:    "data.compaction.accepted-writes",
		Since:   "3.5.16",
	},
	{
		ID:      "txn-negative-revision",
		Summary: "a transaction refuses to read at a negative revision",
		Link:    "docs/known-defects.md#a-transaction-refuses-to-read-at-a-negative-revision",
		Code:    txnNegativeRevisionCode,
		Spec:    "data.txn.negative-revision",
		Since:   "3.5.0",
	},
	{
		ID:      "range-stream-sort-target",
		Summary: "a streamed range with a sort target and no sort order repeats and omits keys",
		Link:    "docs/known-defects.md#a-streamed-range-with-a-sort-target-returns-the-wrong-keys",
		Code:    streamSortTargetCode,
		Spec:    "data.range.stream-options",
		Since:   "3.7.0",
	},
	{
		ID:      "range-stream-negative-revision",
		Summary: "a streamed range at a negative revision mixes several revisions",
		Link:    "docs/known-defects.md#a-streamed-range-at-a-negative-revision-mixes-revisions",
		Code:    streamNegativeRevisionCode,
		Spec:    "data.range.stream-large-values",
		Since:   "3.7.0",
	},
}
