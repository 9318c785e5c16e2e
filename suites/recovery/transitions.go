package recovery

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// transition is an event after which a member has to load or receive its state again.
type transition struct {
	id, description string
	labels          Labels
	newConfig       func() framework.Config
	// begin, if not nil, runs before the changes of a round, and complete runs after them.
	begin, complete func(context.Context, *stateFixture)
	// changedProperties lists prefixes of the names of those Contents.Properties that the transition replaces.
	changedProperties []string
	// isFinal says that a cluster can go through the transition only once.
	isFinal bool
	// excludesLearner says that the transition cannot happen while there is a learner that does not run.
	excludesLearner bool
	sendsSnapshot   bool
}

func listTransitions() []transition {
	return slices.Concat(listRestartTransitions(), listReplicationTransitions(), listMaintenanceTransitions())
}

// newReplayConfig keeps a member's changes out of its database and its raft snapshots, so that a crash replays them.
func newReplayConfig() framework.Config {
	return framework.Config{Settings: getDeferredCommitSettings()}
}

func listRestartTransitions() []transition {
	newSnapshotConfig := func() framework.Config {
		return framework.Config{Settings: settings.Values{"snapshot-count": "20", "backend-batch-interval": "10m"}}
	}
	restart := func(ctx context.Context, f *stateFixture) { Expect(f.target.Restart(ctx)).To(Succeed()) }
	crash := func(ctx context.Context, f *stateFixture) { killAndRestart(ctx, f.target) }
	afterRaftSnapshot := func(complete func(context.Context, *stateFixture)) func(context.Context, *stateFixture) {
		return func(ctx context.Context, f *stateFixture) {
			TakeRaftSnapshot(ctx, f.Cluster, f.target, newEmptyEntryStep(f.target))
			complete(ctx, f)
		}
	}
	return []transition{
		{id: "restart-from-log", description: "after a graceful restart with no raft snapshot", newConfig: newReplayConfig, complete: restart},
		{id: "restart-from-snapshot", description: "after a graceful restart from a raft snapshot", labels: ReleaseOnly, newConfig: newSnapshotConfig, complete: afterRaftSnapshot(restart)},
		{id: "crash-from-log", description: "after a crash that replays the WAL", newConfig: newReplayConfig, complete: crash},
		{id: "crash-from-snapshot", description: "after a crash that follows a raft snapshot", newConfig: newSnapshotConfig, complete: afterRaftSnapshot(crash)},
		{
			id: "lost-database", description: "in a database that is rebuilt from the WAL", labels: ReleaseOnly, excludesLearner: true,
			newConfig: func() framework.Config { return WithoutSnapshots(framework.Config{}) },
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.target.Lose(framework.Database)).To(Succeed())
				Expect(f.target.Start(ctx)).To(Succeed())
				f.waitForVersions(ctx)
			},
		},
		{
			id: "power-loss", description: "after a power loss", labels: slices.Concat(ReleaseOnly, Injects(framework.FaultPowerLoss)),
			newConfig: func() framework.Config { return framework.Config{DiskFaults: true} },
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.target.PowerOff(framework.TearWrites(env.NewRand().Uint64()))).To(Succeed())
				Expect(f.target.Start(ctx)).To(Succeed())
			},
		},
	}
}

// newEmptyEntryStep returns a step for TakeRaftSnapshot that changes no state, and that no alarm blocks.
func newEmptyEntryStep(m *framework.Member) func(context.Context) error {
	return func(ctx context.Context) error {
		return GetError(pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 0xff}))
	}
}

// newCatchUpConfig describes three members, whose membership can change while one is unreachable. etcd refuses that
// by default, although a member that is connected but slow misses such a change in the same way.
func newCatchUpConfig(hasLinkFaults bool) framework.Config {
	return WithFrequentSnapshots(framework.Config{Members: 3, Faults: hasLinkFaults, Settings: settings.Values{"strict-reconfig-check": "false"}})
}

func listReplicationTransitions() []transition {
	newThreeMemberConfig := func() framework.Config { return framework.Config{Members: 3} }
	compactLog := func(ctx context.Context, f *stateFixture) {
		f.disarmPreparedAlarms(ctx)
		Expect(WriteUntilLogCompacted(ctx, f.Cluster)).To(Succeed())
	}
	return []transition{
		{id: "leader-transfer", description: "under a leader that was handed the leadership", newConfig: newThreeMemberConfig, complete: func(context.Context, *stateFixture) {}},
		{
			id: "leader-crash", description: "under the successor of a leader that crashed", labels: ReleaseOnly, newConfig: newThreeMemberConfig,
			complete: func(ctx context.Context, f *stateFixture) {
				leader := Must(f.Leader(ctx))
				Expect(leader.Kill()).To(Succeed())
				f.target = Must(f.Leader(ctx))
				Expect(leader.Start(ctx)).To(Succeed())
			},
		},
		{
			id: "snapshot-after-partition", description: "on a running member that catches up by raft snapshot",
			labels: Injects(framework.FaultPartition), sendsSnapshot: true, newConfig: func() framework.Config { return newCatchUpConfig(true) },
			begin: func(ctx context.Context, f *stateFixture) {
				Expect(f.Isolate(ctx, f.target)).To(Succeed())
				compactLog(ctx, f)
			},
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.Heal(ctx)).To(Succeed())
				Expect(AwaitSnapshot(ctx, f.Cluster, f.target)).To(Succeed())
			},
		},
		{
			id: "snapshot-after-crash", description: "on a member that restarts, catches up by raft snapshot and crashes again",
			labels: ReleaseOnly, sendsSnapshot: true, newConfig: func() framework.Config { return newCatchUpConfig(false) },
			begin: func(ctx context.Context, f *stateFixture) {
				Expect(f.target.Kill()).To(Succeed())
				compactLog(ctx, f)
			},
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.target.Start(ctx)).To(Succeed())
				Expect(AwaitSnapshot(ctx, f.Cluster, f.target)).To(Succeed())
				killAndRestart(ctx, f.target)
			},
		},
		{
			id: "join-by-snapshot", description: "on a new member that joins by raft snapshot", isFinal: true, excludesLearner: true,
			newConfig: func() framework.Config { return WithFrequentSnapshots(framework.Config{}) }, changedProperties: []string{"member "}, begin: compactLog,
			complete: func(ctx context.Context, f *stateFixture) {
				f.addVoter(ctx)
				Expect(AwaitSnapshot(ctx, f.Cluster, f.target)).To(Succeed())
			},
		},
		{
			id: "join-by-log", description: "on a new member that replays the leader's log", labels: ReleaseOnly, isFinal: true, excludesLearner: true,
			newConfig: func() framework.Config { return WithoutSnapshots(framework.Config{}) }, changedProperties: []string{"member "},
			complete: func(ctx context.Context, f *stateFixture) { f.addVoter(ctx) },
		},
	}
}

// addVoter adds and promotes a learner, which becomes the target.
func (f *stateFixture) addVoter(ctx context.Context) {
	GinkgoHelper()
	f.target = Must(f.AddLearner(ctx))
	Expect(f.Promote(ctx, f.target)).To(Succeed())
	f.waitForVersions(ctx)
}

func listMaintenanceTransitions() []transition {
	newUpgrade := func(id, description string, role env.Role, from, to func() binaries.Binary) transition {
		return transition{
			id: id, description: description, labels: Uses(role), isFinal: true, excludesLearner: true, changedProperties: []string{"versions"},
			newConfig: func() framework.Config {
				if !from().Version.Has(fixtures.AuthStatus) {
					env.Skip(env.SkipVersion, "etcd "+from().Version.MajorMinor()+" lacks "+fixtures.AuthStatus.Name)
				}
				return framework.Config{Binary: from()}
			},
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.target.RestartOn(ctx, to())).To(Succeed())
				f.waitForVersions(ctx)
			},
		}
	}
	return []transition{
		{
			id: "defragmentation", description: "after a defragmentation", newConfig: newReplayConfig,
			complete: func(ctx context.Context, f *stateFixture) {
				Must(f.target.Client().Defragment(ctx, f.target.ClientURL()))
			},
		},
		{
			id: "offline-defragmentation", description: "after a crash and a defragmentation by etcdutl",
			labels: slices.Concat(ReleaseOnly, Uses(env.RoleEtcdutl)), newConfig: newReplayConfig,
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.target.Kill()).To(Succeed())
				Must(runEtcdutl(ctx, f.Cluster, "defrag", "--data-dir", f.target.DataDir))
				Expect(f.target.Start(ctx)).To(Succeed())
			},
		},
		{
			id: "restore", description: "in a cluster that is restored from a snapshot", labels: Uses(env.RoleEtcdutl), newConfig: newReplayConfig,
			excludesLearner: true, changedProperties: []string{"cluster id", "member "},
			complete: func(ctx context.Context, f *stateFixture) {
				Expect(f.Restore(ctx, newRestore(Must(f.target.SaveSnapshot(ctx))))).To(Succeed())
				f.removedMemberIDs = nil
				f.waitForVersions(ctx)
			},
		},
		{
			id: "force-new-cluster", description: "after a start with --force-new-cluster", labels: ReleaseOnly, newConfig: newReplayConfig, excludesLearner: true,
			complete: func(ctx context.Context, f *stateFixture) {
				// That flag discards the entries that the WAL does not record as committed, and a graceful stop records all.
				StopGracefully(ctx, f.target)
				Expect(f.target.ForceNewCluster(ctx)).To(Succeed())
			},
		},
		newUpgrade("upgrade-from", "after an upgrade from the minor before", env.RoleFrom, env.FromBinary, env.BinaryUnderTest),
		newUpgrade("upgrade-to", "after an upgrade to the next minor", env.RoleTo, env.BinaryUnderTest, env.ToBinary),
	}
}
