package chaos

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	codeLiveLeaseRevoked       = "live-lease-revoked"
	codePendingSnapshotDeleted = "pending-snapshot-deleted"
)

var knownDefects = []defects.Known{
	// This race has no MaxRate: correct releases show it in about half of all rounds, so no bound on 12 rounds would
	// separate them from a server that always revokes. chaos.leases.stuck-leader fails such a server.
	{
		ID:      "15247-paused",
		Summary: "a leader that wakes from a pause revokes leases that its successor has renewed",
		Link:    "https://github.com/etcd-io/etcd/issues/15247",
		Code:    codeLiveLeaseRevoked,
		Spec:    "chaos.leases.paused-leader",
		Since:   "3.5.0",
	},
	{
		ID:      "18055",
		Summary: "a member panics if it receives a second snapshot before it has applied the first",
		Link:    "https://github.com/etcd-io/etcd/issues/18055",
		Code:    codePendingSnapshotDeleted,
		Spec:    "chaos.race.consecutive-snapshots",
	},
}
