package settings

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// defaultFileLimit is the default of --max-snapshots and of --max-wals.
const defaultFileLimit = 5

func registerFileSpecs() {
	Describe("A member", func() {
		It("keeps its WAL in --wal-dir, and its data in NAME.etcd by default", ID("settings.files.directories"), func(ctx SpecContext) {
			env.SkipInContainers("the working directory of a container is not shared")
			for _, src := range flagsAndFile {
				// Without --initial-cluster, the member forms a cluster of its own under its name.
				s := newServer(ctx, src, "data-dir", "initial-cluster")
				values := settings.Values{"wal-dir": s.getPath("log")}
				s.start(ctx, values)
				s.writeRevisions(ctx, 3)
				contents := s.readContents(ctx)
				Expect(filepath.Glob(filepath.Join(s.getPath("log"), "*.wal"))).To(HaveLen(1), "the segments in the WAL directory of %s", s)
				Expect(filepath.Join(s.getPath("etcd"), "member", "snap", "db")).To(BeARegularFile())
				Expect(filepath.Join(s.getPath("etcd"), "member", "wal")).NotTo(BeAnExistingFile())
				s.start(ctx, values)
				s.expectContents(ctx, contents)
			}
		})

		It("ignores other files in --data-dir, and refuses a --data-dir that is no directory", ID("settings.files.foreign-files"), func(ctx SpecContext) {
			env.SkipInContainers("the spec writes to the data directory before the first start")
			s := newServer(ctx, fromFlags, "log-level")
			s.expectRefusals(ctx, invalidSettings{settings.Values{"data-dir": s.writeFile("file", nil)}, "(?i)directory"})
			foreignPath := filepath.Join(s.DataDir, "lost+found")
			Expect(os.MkdirAll(foreignPath, 0o700)).To(Succeed())
			s.start(ctx, nil)
			s.writeRevisions(ctx, 1)
			contents := s.readContents(ctx)
			s.start(ctx, nil)
			s.expectContents(ctx, contents)
			Expect(foreignPath).To(BeADirectory())
		})

		It("takes a raft snapshot as soon as it has applied more entries than --snapshot-count", ID("settings.files.snapshot-count"), func(ctx SpecContext) {
			const snapshotCount, expectedCount = 5, 4
			for _, src := range flagsAndFile {
				s := newServer(ctx, src, retentionSetting)
				s.start(ctx, settings.Values{"snapshot-count": strconv.Itoa(snapshotCount)})
				// After the cluster version, etcd applies only the puts below, one at a time.
				Expect(s.cluster.AwaitClusterVersion(ctx, s.Version().MajorMinor())).To(Succeed())
				s.writeRevisions(ctx, snapshotCount+1)
				firstIndex := Must(s.Status(ctx)).RaftIndex
				s.writeRevisions(ctx, expectedCount*(snapshotCount+1))
				StopGracefully(ctx, s)
				var indexes []uint64
				for _, snapshot := range Must(wal.ValidSnapshotEntries(zap.NewNop(), s.getWALDirectory())) {
					if snapshot.GetIndex() > firstIndex {
						indexes = append(indexes, snapshot.GetIndex())
					}
				}
				slices.Sort(indexes)
				// The stop may come before the last one.
				Expect(len(indexes)).To(BeElementOf(expectedCount-1, expectedCount), "the number of raft snapshots of %s, at the indexes %d", s, indexes)
				for position, index := range indexes[1:] {
					Expect(index-indexes[position]).To(BeEquivalentTo(snapshotCount+1), "the distance between the raft snapshots of %s, at the indexes %d", s, indexes)
				}
			}
		})

		It("keeps exactly the newest --max-snapshots raft snapshots, 5 by default and all with 0", ID("settings.files.max-snapshots"), func(ctx SpecContext) {
			if env.BinaryUnderTest().Version.Has(fixtures.RaftSnapshotsInWALOnly) {
				env.Skip(env.SkipVersion, "this minor has "+fixtures.RaftSnapshotsInWALOnly.Name)
			}
			for _, src := range flagsAndFile {
				s := newServer(ctx, src, "max-snapshots")
				s.start(ctx, settings.Values{"snapshot-count": "1", "max-snapshots": "0"})
				for range defaultFileLimit + 2 {
					TakeRaftSnapshot(ctx, s.cluster, s.Member, NewWriteStep(s.Member))
				}
				contents := s.readContents(ctx)
				StopGracefully(ctx, s)
				files := Must(s.Files(framework.RaftSnapshot))
				s.expectFilesAfterPurge(ctx, settings.Values{"max-snapshots": "0"}, framework.RaftSnapshot, files)
				s.expectFilesAfterPurge(ctx, nil, framework.RaftSnapshot, files[len(files)-defaultFileLimit:])
				s.expectFilesAfterPurge(ctx, settings.Values{"max-snapshots": "1"}, framework.RaftSnapshot, files[len(files)-1:])
				s.start(ctx, nil)
				s.expectContents(ctx, contents)
			}
		})

		It("keeps exactly the newest --max-wals segments, all with 0, and always those that it needs", ID("settings.files.max-wals"), ReleaseOnly, WithTimeout(5*time.Minute), func(ctx SpecContext) {
			const segmentCount, requestSize = 3, 2 << 20
			s := newServers(ctx, fromFlags, framework.Config{Shape: settings.Shape{Client: settings.Plain}, Settings: settings.Values{"max-request-bytes": strconv.Itoa(requestSize + 1024)}})[0]
			// A warning about a slow request would repeat its key.
			s.baseValues = settings.Values{"wal-dir": s.getPath("log"), "log-level": "error"}
			s.start(ctx, settings.Values{"max-wals": "0", "snapshot-count": rareSnapshotCount})
			// A change of the cluster version can force a raft snapshot, which must be in the first segment.
			Expect(s.cluster.AwaitClusterVersion(ctx, s.Version().MajorMinor())).To(Succeed())
			By("filling segments with deletions of a long key, which do not grow the database")
			request := &pb.DeleteRangeRequest{Key: bytes.Repeat([]byte("k"), requestSize)}
			for requestCount := 0; len(Must(s.Files(framework.Log))) < segmentCount; requestCount++ {
				Expect(requestCount*requestSize).To(BeNumerically("<", segmentCount*wal.SegmentSizeBytes), "the bytes that %s has written to fewer than %d segments", s, segmentCount)
				Must(pb.NewKVClient(s.Conn()).DeleteRange(ctx, request))
				s.put(ctx, fmt.Sprint("key/", requestCount), "")
			}
			contents, files := s.readContents(ctx), Must(s.Files(framework.Log))
			s.expectFilesAfterPurge(ctx, settings.Values{"max-wals": "1"}, framework.Log, files)

			By("taking a raft snapshot in the last segment")
			s.start(ctx, settings.Values{"max-wals": "0", "snapshot-count": "1"})
			TakeRaftSnapshot(ctx, s.cluster, s.Member, func(ctx context.Context) error { return GetError(s.Client().Delete(ctx, "absent")) })
			s.expectFilesAfterPurge(ctx, settings.Values{"max-wals": "0"}, framework.Log, files)
			s.source = fromFile
			s.expectFilesAfterPurge(ctx, settings.Values{"max-wals": "2"}, framework.Log, files[len(files)-2:])
			s.start(ctx, nil)
			s.expectContents(ctx, contents)
		})
	})
}

// rareSnapshotCount is a value of --snapshot-count that no spec reaches.
const rareSnapshotCount = "100000"

// expectFilesAfterPurge starts and stops the member, and checks which files of a kind remain. etcd purges files when
// it starts, and a graceful stop waits for that.
func (s *server) expectFilesAfterPurge(ctx context.Context, values settings.Values, kind framework.DataFile, expected []string) {
	GinkgoHelper()
	s.start(ctx, mergeValues(values, settings.Values{"snapshot-count": rareSnapshotCount}))
	Eventually(ctx, s.Files).WithArguments(kind).Should(Equal(expected), "the files of the %s of %s", kind, s)
	StopGracefully(ctx, s)
	Expect(s.Files(kind)).To(Equal(expected), "the files of the %s of %s", kind, s)
}

func (s *server) getWALDirectory() string {
	GinkgoHelper()
	return filepath.Dir(Must(s.Files(framework.Log))[0])
}

// readWALEntries returns all entries in the WAL, which must not have been purged.
func (s *server) readWALEntries() []*raftpb.Entry {
	GinkgoHelper()
	log := Must(wal.OpenForRead(zap.NewNop(), s.getWALDirectory(), &walpb.Snapshot{}))
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	Expect(err).To(Succeed(), "reading the WAL of %s", s)
	return entries
}
