package durability

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCrashPointSpecs() {
	Describe("A member recovers every acknowledged write from each crash point of", Injects(framework.FaultPowerLoss), WithTimeout(10*time.Minute), func() {
		for _, test := range []struct {
			id, text      string
			run           func(ctx context.Context, isExhaustive bool)
			labels        Labels
			isReleaseOnly bool
		}{
			{"first-boot", "its first boot", sweepFirstBoot, nil, false},
			{"put", "puts, deletes, transactions and leases", sweepWrites, nil, false},
			{"compaction", "a compaction", sweepCompaction, nil, false},
			{"defragmentation", "a defragmentation", sweepDefragmentation, nil, false},
			{"own-snapshot", "its own raft snapshot", sweepOwnSnapshot, nil, false},
			{"received-snapshot", "a snapshot from the leader", sweepReceivedSnapshot, nil, false},
			{"recovery", "its recovery from a torn WAL record", sweepRecovery, nil, true},
			{"restore", "a restore", sweepRestore, Uses(env.RoleEtcdutl), false},
			{"storage-upgrade", "the upgrade of its storage", sweepStorageUpgrade, Uses(env.RoleFrom), false},
			{"storage-downgrade", "the downgrade of its storage", sweepStorageDowngrade, Uses(env.RoleFrom), true},
		} {
			if !test.isReleaseOnly {
				It(test.text+", with unsynced writes lost", ID("durability.crash-points."+test.id), test.labels, func(ctx SpecContext) { test.run(ctx, false) })
			}
			It(test.text+", with unsynced writes lost, torn or kept", ID("durability.all-crash-points."+test.id), test.labels, ReleaseOnly, func(ctx SpecContext) { test.run(ctx, true) })
		}
		It("a new WAL segment, with unsynced writes lost, torn or kept", ID("durability.all-crash-points.wal-segment"), ReleaseOnly, func(ctx SpecContext) { sweepWALSegment(ctx) })
		It("the first write of its database, with that write torn", ID("durability.all-crash-points.first-database-write"), ReleaseOnly, func(ctx SpecContext) { sweepFirstDatabaseWrite(ctx) })
	})
}

// newSweep prepares a single member. Its database commits only when forced or at backend-batch-limit, so that writes
// are pending during each operation, and a recording is repeatable.
func newSweep(ctx context.Context, isExhaustive bool, overrides settings.Values) *crashPointSweep {
	GinkgoHelper()
	values, _ := settings.Values{"backend-batch-interval": "10m", "backend-batch-limit": "10000", "snapshot-count": "10000"}.MergeOverrides(overrides)
	c := env.NewCluster(ctx, newDiskConfig(1, values))
	return &crashPointSweep{cluster: c, member: c.Member(0), isExhaustive: isExhaustive}
}

// startMember starts the member, waits for the entries that it appends by itself, and puts writeCount keys.
func (s *crashPointSweep) startMember(ctx context.Context, writeCount int) {
	GinkgoHelper()
	Expect(s.cluster.StartAll(ctx)).To(Succeed())
	Expect(s.cluster.AwaitClusterVersion(ctx, s.member.Version().MajorMinor())).To(Succeed())
	s.putKeys(ctx, writeCount)
}

// emptyStore is the contents of a new cluster.
var emptyStore = Contents{Revision: 1}

// recordFirstBoot records a new member until it serves.
func recordFirstBoot(ctx context.Context, isExhaustive bool) *crashPointSweep {
	GinkgoHelper()
	s := newSweep(ctx, isExhaustive, nil)
	s.startRecording(emptyStore)
	Expect(s.member.Start(ctx)).To(Succeed())
	readyPosition := s.recording.Position()
	s.findKnownDefect = func(point framework.CrashPoint, err error) (code string) {
		_, hasExited := errors.AsType[*framework.Exit](err)
		switch {
		case errors.Is(err, errNoVoters) && point.Position < readyPosition:
			return codeFirstBootHang
		case hasExited && isFirstDatabaseWriteTorn(point):
			return codeTornFirstWrite
		}
		return ""
	}
	return s
}

func isFirstDatabaseWriteTorn(point framework.CrashPoint) bool {
	return point.Loss == framework.TornWrites && point.Next == databaseSyncs && point.Ordinal == 1
}

func sweepFirstBoot(ctx context.Context, isExhaustive bool) {
	recordFirstBoot(ctx, isExhaustive).finishAndBootAll(ctx)
}

// sweepFirstDatabaseWrite tears one write in many ways, because only some of them leave a valid meta page and
// invalid other pages.
func sweepFirstDatabaseWrite(ctx context.Context) {
	s := recordFirstBoot(ctx, true)
	points := slices.DeleteFunc(Must(s.recording.Stop(env.NewRand().Uint64(), 60)), func(point framework.CrashPoint) bool {
		return !isFirstDatabaseWriteTorn(point)
	})
	if len(points) == 0 {
		env.AbortAsInconclusive("the recording has no sync of the database")
	}
	s.checkCrashPoints(points, func(point framework.CrashPoint) error {
		if s.reportedCodes[codeTornFirstWrite] {
			return nil
		}
		return s.checkCrashPoint(ctx, point)
	})
}

func sweepWrites(ctx context.Context, isExhaustive bool) {
	s := newSweep(ctx, isExhaustive, settings.Values{"backend-batch-limit": "4"})
	s.startMember(ctx, 2)
	// A response that is sent before its sync then also arrives before that sync is in the recording.
	Must(s.member.InjectDiskLatency(walSyncs, 20*time.Millisecond))
	s.startRecording(s.readContents(ctx))
	var lease *clientv3.LeaseGrantResponse
	s.putKeys(ctx, 1)
	s.sendRequest(ctx, func(client *clientv3.Client) (err error) {
		lease, err = client.Grant(ctx, longTTL)
		return err
	})
	s.sendRequest(ctx, func(client *clientv3.Client) error {
		return GetError(client.Txn(ctx).Then(clientv3.OpDelete("key/1"), clientv3.OpPut("leased", "v", clientv3.WithLease(lease.ID))).Commit())
	})
	s.sendRequest(ctx, func(client *clientv3.Client) error { return GetError(client.Revoke(ctx, lease.ID)) })
	s.requireOperation(framework.DiskWrite, framework.FileDatabase)
	Expect(framework.FaultSlowDisk.Recover(ctx, s.cluster, framework.FaultTarget{Members: s.cluster.Members()})).To(Succeed())
	s.finishAndBootAll(ctx)
}

// sweepCompaction compacts in several batches, up to the revision of a delete.
func sweepCompaction(ctx context.Context, isExhaustive bool) {
	s := newSweep(ctx, isExhaustive, settings.Values{"compaction-batch-limit": "4"})
	s.startMember(ctx, 6)
	s.sendRequest(ctx, func(client *clientv3.Client) error { return GetError(client.Delete(ctx, "key/0")) })
	s.startRecording(s.readContents(ctx))
	s.compactRevision = s.checkpoints[0].contents.Revision
	s.sendRequest(ctx, func(client *clientv3.Client) error {
		return GetError(client.Compact(ctx, s.compactRevision, clientv3.WithCompactPhysical()))
	})
	s.requireOperation(framework.DiskWrite, framework.FileDatabase)
	s.finishAndBootAll(ctx)
}

// snapshotInterval is the snapshot-count of the sweeps that include a raft snapshot.
const snapshotInterval = 8

// startBeforeSnapshot starts the member and the recording, with writes pending and the second raft snapshot two entries
// away. After the first one, a replay of the WAL can no longer hide a lost database.
func startBeforeSnapshot(ctx context.Context, isExhaustive bool) *crashPointSweep {
	GinkgoHelper()
	s := newSweep(ctx, isExhaustive, settings.Values{"snapshot-count": fmt.Sprint(snapshotInterval)})
	s.startMember(ctx, 0)
	for RetryIdempotentCall(ctx, s.cluster, s.member.Status).RaftIndex < 2*snapshotInterval {
		s.putKeys(ctx, 1)
	}
	s.startRecording(s.readContents(ctx))
	return s
}

// writeUntilSnapshot puts keys until the member has begun to save a raft snapshot, and one more.
func (s *crashPointSweep) writeUntilSnapshot(ctx context.Context) {
	GinkgoHelper()
	for i := 0; i < 5*snapshotInterval && s.recording.CountOperations(framework.DiskSelector{Files: framework.FileRaftSnapshot}) == 0; i++ {
		s.putKeys(ctx, 1)
	}
	s.requireOperation(framework.DiskCreate, framework.FileRaftSnapshot)
	s.putKeys(ctx, 1)
}

// sweepDefragmentation continues to a raft snapshot, after which the database from before the defragmentation is too
// old to recover from.
func sweepDefragmentation(ctx context.Context, isExhaustive bool) {
	s := startBeforeSnapshot(ctx, isExhaustive)
	s.sendRequest(ctx, func(client *clientv3.Client) error { return GetError(client.Defragment(ctx, s.member.ClientURL())) })
	s.requireOperation(framework.DiskRename, framework.FileDefragmentationCopy)
	s.writeUntilSnapshot(ctx)
	s.finishAndBootAll(ctx)
}

func sweepOwnSnapshot(ctx context.Context, isExhaustive bool) {
	s := startBeforeSnapshot(ctx, isExhaustive)
	s.writeUntilSnapshot(ctx)
	s.finishAndBootAll(ctx)
}

// sweepReceivedSnapshot checks that a follower rejoins from each crash point, and then agrees with the leader.
func sweepReceivedSnapshot(ctx context.Context, isExhaustive bool) {
	c := env.StartCluster(ctx, WithFrequentSnapshots(newDiskConfig(3, nil)))
	leader, followers := WaitForLeaderAndFollowers(ctx, c)
	s, log := &crashPointSweep{cluster: c, member: followers[0], isExhaustive: isExhaustive}, &writeLog{cluster: c}
	peers := [2]*framework.Member{leader, followers[1]}
	log.putKeys(ctx, s.member, 3)
	Expect(s.member.Kill()).To(Succeed())
	Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
	s.member.Settings["backend-batch-interval"], s.member.Settings["snapshot-count"] = "10m", "10000"
	s.startRecording(Contents{})
	Expect(s.member.Start(ctx)).To(Succeed())
	Expect(AwaitSnapshot(ctx, c, s.member)).To(Succeed())
	log.putKeys(ctx, s.member, 2)
	Expect(s.member.Kill()).To(Succeed())
	s.requireOperation(framework.DiskRename, framework.FileReceivedSnapshot)

	expected := readContents(ctx, c, leader, ContentsQuery{})
	points := s.listCrashPoints()
	// The points before the snapshot arrives are those of an ordinary restart.
	points = points[max(0, slices.IndexFunc(points, func(point framework.CrashPoint) bool { return point.Next.Files == framework.FileReceivedSnapshot })):]
	s.checkCrashPoints(points, func(point framework.CrashPoint) error {
		// The image lacks entries that the member has acknowledged. A new leader has no record of that.
		Expect(s.member.Kill()).To(Succeed())
		if Must(c.Leader(ctx)) == peers[0] {
			peers[0], peers[1] = peers[1], peers[0]
		}
		Expect(c.MoveLeader(ctx, peers[0])).To(Succeed())
		if err := s.bootCrashPoint(ctx, point); err != nil {
			return err
		}
		if err := CompareContents(expected, s.readContents(ctx)); err != nil {
			return fmt.Errorf("compared with the leader, %s %w", s.member, err)
		}
		return nil
	})
}

// sweepRecovery records a start that repairs the WAL.
func sweepRecovery(ctx context.Context, isExhaustive bool) {
	s := newSweep(ctx, isExhaustive, nil)
	s.startMember(ctx, 3)
	contents := s.readContents(ctx)
	Expect(s.member.TearLog(framework.TruncatedFile)).To(Succeed())
	s.startRecording(contents)
	Expect(s.member.Start(ctx)).To(Succeed())
	s.finishAndBootAll(ctx)
}

// sweepRestore records etcdutl and the first boot after it. Until etcdutl has exited, the member may fail to start
// or be empty, but it must not serve a part of the snapshot.
func sweepRestore(ctx context.Context, isExhaustive bool) {
	s := newSweep(ctx, isExhaustive, nil)
	s.startMember(ctx, 5)
	m, contents := s.member, s.readContents(ctx)
	snapshot := Must(m.SaveSnapshot(ctx))
	Expect(m.Wipe()).To(Succeed())
	s.startRecording(emptyStore)
	restored := checkpoint{contents: contents}
	Must(m.RunToolOnDisk(ctx, env.GetBinary(env.RoleEtcdutl), framework.Invocation{Args: []string{
		"snapshot", "restore", snapshot, "--name", m.Name, "--data-dir", m.DataDir,
		"--initial-cluster", m.Name + "=" + m.PeerURL(), "--initial-advertise-peer-urls", m.PeerURL(),
	}}))
	restored.acknowledgedPosition = s.recording.Position()
	s.checkpoints = append(s.checkpoints, restored)
	s.firstValidPosition = restored.acknowledgedPosition
	Expect(m.Start(ctx)).To(Succeed())
	s.finishAndBootAll(ctx)
}

// periodicCommitSettings is for sweeps that wait for the storage version, which etcd reads from committed data.
var periodicCommitSettings = settings.Values{"backend-batch-interval": "100ms"}

func sweepStorageUpgrade(ctx context.Context, isExhaustive bool) {
	s := newSweep(ctx, isExhaustive, periodicCommitSettings)
	s.member.Binary = env.FromBinary()
	s.startMember(ctx, 3)
	contents := s.readContents(ctx)
	Expect(s.member.Kill()).To(Succeed())
	s.startRecording(contents)
	Expect(s.member.RestartOn(ctx, env.BinaryUnderTest())).To(Succeed())
	Expect(s.cluster.AwaitStorageVersion(ctx, s.member.Version().MajorMinor())).To(Succeed())
	s.finishAndBootAll(ctx)
}

func sweepStorageDowngrade(ctx context.Context, isExhaustive bool) {
	target := getDowngradeTarget()
	s := newSweep(ctx, isExhaustive, periodicCommitSettings)
	s.startMember(ctx, 3)
	Expect(s.cluster.AwaitStorageVersion(ctx, s.member.Version().MajorMinor())).To(Succeed())
	s.startRecording(s.readContents(ctx))
	Expect(s.cluster.EnableDowngrade(ctx, target)).To(Succeed())
	Expect(s.cluster.AwaitStorageVersion(ctx, target)).To(Succeed())
	s.finishAndBootAll(ctx)
}

// sweepWALSegment fills a 64 MB segment with transactions whose condition fails, so that the database stays small.
func sweepWALSegment(ctx context.Context) {
	const requestSize, unrecordedCount, maximumCount = 1_000_000, 63, 70
	s := newSweep(ctx, true, settings.Values{"max-request-bytes": fmt.Sprint(2 * requestSize)})
	s.startMember(ctx, 3)
	padding := clientv3.OpPut("padding", strings.Repeat("x", requestSize))
	segmentRenames := framework.DiskSelector{Operations: framework.DiskRename, Files: framework.FileWAL}
	for i := 0; i < maximumCount && (s.recording == nil || s.recording.CountOperations(segmentRenames) == 0); i++ {
		if i == unrecordedCount {
			s.startRecording(s.readContents(ctx))
		}
		s.sendRequest(ctx, func(client *clientv3.Client) error {
			neverTrue := clientv3.Compare(clientv3.Version("key/1"), "=", 0)
			return GetError(client.Txn(ctx).If(neverTrue).Then(padding).Else(clientv3.OpPut("count", fmt.Sprint(i))).Commit())
		})
	}
	s.requireOperation(segmentRenames.Operations, segmentRenames.Files)
	s.putKeys(ctx, 1)
	s.finishAndBootAll(ctx)
}
