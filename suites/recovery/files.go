package recovery

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerFileSpecs() {
	Describe("A member", func() {
		It("leaves private files that agree on its identity, term, index and membership", ID("recovery.files.consistent"), Injects(framework.FaultGracefulStop), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
			m, learner := c.Member(0), Must(c.Prepare())
			Expect(c.AwaitClusterVersion(ctx, m.Version().MajorMinor())).To(Succeed())
			Expect(c.RegisterLearner(ctx, learner)).To(Succeed())
			hasMembers := And(HaveField("Voters", ConsistOf(m.ID())), HaveField("Learners", ConsistOf(learner.ID())))
			for _, start := range []string{"its first start", "a restart"} {
				By("reading the files after " + start)
				Expect(c.StartAll(ctx)).To(Succeed())
				TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
				expectPrivateFiles(m)
				Must(m.Client().Defragment(ctx, m.ClientURL()))
				putKey(ctx, c, m, "k", "v")
				status := RetryIdempotentCall(ctx, c, m.Status)
				StopGracefully(ctx, m)
				expectPrivateFiles(m)
				Expect(os.ReadDir(getWALDirectory(m))).To(HaveEach(HaveField("Name()", HaveSuffix(".wal"))), "the files in the WAL directory of %s after a graceful stop", m)

				expectValidSegments(m, status.Header.ClusterId)
				snapshot := readNewestRaftSnapshot(m)
				Expect(snapshot.GetTerm()).To(Equal(status.RaftTerm), "the term of the newest raft snapshot in the WAL of %s", m)
				Expect(snapshot.GetConfState()).To(hasMembers, "the membership of the newest raft snapshot in the WAL of %s", m)
				state := Must(wal.Verify(zap.NewNop(), getWALDirectory(m), snapshot))
				Expect([]uint64{state.GetTerm(), state.GetVote(), state.GetCommit()}).
					To(Equal([]uint64{status.RaftTerm, m.ID(), status.RaftIndex}), "the term, the vote and the commit index in the WAL of %s", m)
				// The previous minor reads the raft snapshot files and the raft configuration after a downgrade.
				hasRaftSnapshotFiles := !m.Version().Has(fixtures.RaftSnapshotsInWALOnly)
				viewDatabase(getDatabasePath(m), func(tx *bbolt.Tx) {
					meta := tx.Bucket(metaBucket)
					Expect(meta.Get(consistentIndexKey)).To(Equal(encodeUint64(status.RaftIndex)), "the consistent index in the database of %s", m)
					if !m.Version().Has(fixtures.ConfStateInDatabase) {
						return
					}
					Expect(meta.Get(termKey)).To(Equal(encodeUint64(status.RaftTerm)), "the term in the database of %s", m)
					if hasRaftSnapshotFiles {
						confState := &raftpb.ConfState{}
						Expect(json.Unmarshal(meta.Get([]byte("confState")), confState)).To(Succeed(), "decoding the raft configuration in the database of %s", m)
						Expect(confState).To(hasMembers, "the raft configuration in the database of %s", m)
					}
				})
				if hasRaftSnapshotFiles {
					path := filepath.Join(filepath.Dir(getDatabasePath(m)), fmt.Sprintf("%016x-%016x.snap", snapshot.GetTerm(), snapshot.GetIndex()))
					Expect(Must(snap.Read(zap.NewNop(), path)).GetMetadata()).To(And(
						HaveField("GetTerm()", snapshot.GetTerm()), HaveField("GetIndex()", snapshot.GetIndex()), HaveField("ConfState", hasMembers),
					), "the newest raft snapshot file of %s", m)
				}
			}
		})

		It("deletes partial and outdated snapshots from a leader, and no other file", ID("recovery.files.received-snapshots"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
			m := c.Member(0)
			m.Settings["max-snapshots"] = framework.Omit
			Expect(m.Kill()).To(Succeed())
			createFile := func(name string) string {
				path := filepath.Join(filepath.Dir(getDatabasePath(m)), name)
				Expect(os.WriteFile(path, []byte("content"), 0o600)).To(Succeed())
				return path
			}
			partial, outdated := createFile("tmp12345"), createFile("0000000000000002.snap.db")
			kept := []string{createFile("00000000000f0000.snap.db"), createFile("backup.snap.db"), createFile("0000000000000001")}
			Expect(m.Start(ctx)).To(Succeed())
			Expect(partial).NotTo(BeAnExistingFile(), "a partially received snapshot after a start of %s", m)
			// The second raft snapshot shows that the deletions after the first one are complete.
			for range 2 {
				TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
			}
			Expect(outdated).NotTo(BeAnExistingFile(), "a received snapshot that is older than the raft snapshot of %s", m)
			Expect(kept).To(HaveEach(BeARegularFile()), "a newer received snapshot, and files that %s did not create", m)
		})

		It("locks its database and exactly the WAL segments that it needs", ID("recovery.files.locks"), func(ctx SpecContext) {
			env.SkipInContainers("file locks do not cross every container engine's mounts")
			c, m, expected, segments := startAndSplitLog(ctx)
			Expect(m.Start(ctx)).To(Succeed())
			Expect(checkSegmentLocks(m)).To(Succeed())
			expectLockedDatabase(m)
			Must(m.Client().Defragment(ctx, m.ClientURL()))
			expectLockedDatabase(m)

			By("starting another process on the same WAL directory")
			other := Must(c.Prepare())
			other.Settings["wal-dir"] = getWALDirectory(m)
			expectStartRefused(ctx, other, "locked")
			expectContents(ctx, c, expected, m)

			By("taking a raft snapshot at the end of a segment that is not the last")
			Expect(m.Kill()).To(Succeed())
			// This discards the entries of the last start, so the database must be rebuilt.
			writeSegments(getWALDirectory(m), segments)
			Expect(m.Lose(framework.Database)).To(Succeed())
			m.Settings["snapshot-count"] = "5"
			Expect(m.Start(ctx)).To(Succeed())
			Eventually(ctx, func() uint64 { return readNewestRaftSnapshot(m).GetIndex() }).ShouldNot(BeZero(), "the index of the raft snapshot of %s", m)
			Eventually(ctx, checkSegmentLocks).WithArguments(m).Should(Succeed())

			By("taking a raft snapshot in the last segment")
			for range 2 {
				TakeRaftSnapshot(ctx, c, m, newEmptyEntryStep(m))
			}
			Eventually(ctx, checkSegmentLocks).WithArguments(m).Should(Succeed())
			expectInService(ctx, c, expected, m)
		})

		It("refuses a database whose storage version is newer than its own", ID("recovery.files.newer-storage-version"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.StorageVersion)
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			expected, version := readContents(ctx, c, m), m.Version()
			Expect(m.Kill()).To(Succeed())
			setStorageVersion := func(major, minor int) {
				putDatabaseValue(getDatabasePath(m), metaBucket, []byte("storageVersion"), fmt.Appendf(nil, "%d.%d.0", major, minor))
			}
			setStorageVersion(version.Major, version.Minor+1)
			expectStartRefused(ctx, m, "not supported")
			setStorageVersion(version.Major+1, version.Minor)
			expectStartRefused(ctx, m, "not supported")
			setStorageVersion(version.Major, version.Minor)
			Expect(m.Start(ctx)).To(Succeed())
			expectInService(ctx, c, expected, m)
		})
	})
}

// expectPrivateFiles checks that only the owner can access the files that hold keys and values.
func expectPrivateFiles(m *framework.Member) {
	GinkgoHelper()
	if runtime.GOOS == "windows" {
		return
	}
	database := getDatabasePath(m)
	for _, path := range append(Must(m.Files(framework.Log)), getWALDirectory(m), database, filepath.Dir(database), filepath.Join(m.DataDir, "member")) {
		Expect(Must(os.Stat(path)).Mode().String()).To(HaveSuffix("------"), "the mode of %s", path)
	}
}

func expectLockedDatabase(m *framework.Member) {
	GinkgoHelper()
	db, err := bbolt.Open(getDatabasePath(m), 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	if err == nil {
		db.Close()
	}
	Expect(err).To(MatchError(bbolterrors.ErrTimeout), "opening the database of %s while it runs", m)
}

// checkSegmentLocks checks that m locks the segments from that of its newest raft snapshot on, and no older ones. etcd
// purges only segments that are not locked. The segment that ends just before the snapshot may be in either state.
func checkSegmentLocks(m *framework.Member) error {
	GinkgoHelper()
	snapshotIndex, paths := readNewestRaftSnapshot(m).GetIndex(), Must(m.Files(framework.Log))
	for position, path := range paths {
		file, err := fileutil.TryLockFile(path, os.O_WRONLY, 0o600)
		isLocked := errors.Is(err, fileutil.ErrLocked)
		if !isLocked {
			Must(file, err).Close()
		}
		isNeeded := true
		if position+1 < len(paths) {
			nextIndex := parseSegmentName(paths[position+1]).firstIndex
			if nextIndex == snapshotIndex {
				continue
			}
			isNeeded = nextIndex > snapshotIndex
		}
		if isLocked != isNeeded {
			return fmt.Errorf("%s has a raft snapshot at index %d, so the lock state of %s must be %t, but is %t", m, snapshotIndex, filepath.Base(path), isNeeded, isLocked)
		}
	}
	return nil
}
