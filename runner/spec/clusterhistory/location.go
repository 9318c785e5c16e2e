// Package clusterhistory gives a cluster the kinds of history on which upgrades have failed. The upgrade suite and
// check-upgrade share it. Its functions work only inside a spec.
package clusterhistory

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Location is where a restarting member reads earlier changes from: the WAL or a raft snapshot. Each hides some defects
// and exposes others.
type Location struct {
	// Name is for a spec's id, and Text for its guarantee.
	Name, Text string
	// Configure adds the settings that Persist needs.
	Configure func(framework.Config) framework.Config
	// Persist moves all changes so far to the location.
	Persist func(context.Context, *framework.Cluster)
}

// ListLocations lists both locations.
func ListLocations() []Location {
	return []Location{
		{"in-log", "in its log", WithoutSnapshots, AppendLogEntries},
		{"in-snapshot", "behind a raft snapshot", WithLowSnapshotCount, TakeRaftSnapshots},
	}
}

// WithLowSnapshotCount makes a cluster take a raft snapshot every 10 entries, without compacting its log that often.
func WithLowSnapshotCount(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"snapshot-count": "10"}.MergeOverrides(config.Settings)
	return config
}

// TakeRaftSnapshots makes each running member take a raft snapshot of all entries so far. It needs
// WithLowSnapshotCount.
func TakeRaftSnapshots(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	for _, m := range c.Running() {
		// A follower may not have applied it all yet.
		Expect(m.AwaitReady(ctx)).To(Succeed())
		TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
	}
}

// AppendLogEntries appends more entries than WithLowSnapshotCount allows between two raft snapshots.
func AppendLogEntries(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	for range 2 {
		Expect(c.Await(ctx, "later writes", func(ctx context.Context) error { return WriteKeys(ctx, c.Client(), "later/", 15, 1) })).To(Succeed())
	}
}
