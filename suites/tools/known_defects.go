package tools

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	leaseComparisonCode  = "lease-comparison-panics"
	hashKVChangesCode    = "hashkv-changes-file"
	hashKVLeaseCode      = "hashkv-lease-panics"
	mirrorPrefixLostCode = "mirror-loses-prefix"
)

var knownDefects = []defects.Known{
	{
		ID:      "20773",
		Summary: "etcdctl txn panics on a comparison of a lease",
		Link:    "https://github.com/etcd-io/etcd/issues/20773",
		Code:    leaseComparisonCode,
		Spec:    "tools.txn.lease-comparison",
		Since:   "3.7.0",
	},
	{
		// The fix of 3.6 is missing from 3.7, which one range cannot express.
		ID:      "20773-before-3.7",
		Summary: "etcdctl txn panics on a comparison of a lease",
		Link:    "https://github.com/etcd-io/etcd/issues/20773",
		Code:    leaseComparisonCode,
		Spec:    "tools.txn.lease-comparison",
		FixedIn: []string{"3.6.16"},
	},
	{
		ID:      "21105",
		Summary: "etcdutl hashkv panics if a key has a lease",
		Link:    "https://github.com/etcd-io/etcd/issues/21105",
		Code:    hashKVLeaseCode,
		Spec:    "tools.etcdutl.hashkv-leases",
		Since:   "3.6.0",
		FixedIn: []string{"3.7.0"},
	},
	{
		ID:      "22830",
		Summary: "etcdutl hashkv writes to the snapshot that it reads, which then fails its checksum",
		Link:    "https://github.com/etcd-io/etcd/issues/22830",
		Code:    hashKVChangesCode,
		Spec:    "tools.etcdutl.hashkv-read-only",
		Since:   "3.6.0",
	},
	{
		ID:      "22421",
		Summary: "etcdctl make-mirror with --rev removes --prefix from the keys that it writes",
		Link:    "https://github.com/etcd-io/etcd/issues/22421",
		Code:    mirrorPrefixLostCode,
		Spec:    "tools.mirror.from-revision",
		Since:   "3.6.0",
	},
}
