package recovery

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// sectorBytes is the unit that a disk writes atomically.
const sectorBytes = 512

func registerDamagedLogSpecs() {
	It("An invalid last WAL record is discarded, with a backup, only if a torn write explains it", ID("recovery.torn-log.boundaries"), func(ctx SpecContext) {
		c := env.StartCluster(ctx, framework.Config{Settings: getDeferredCommitSettings()})
		m := c.Member(0)
		populateStore(ctx, c, m, "")
		expected := readContents(ctx, c, m)
		Expect(m.Kill()).To(Succeed())
		checkTornRecords(ctx, c, m, expected)
	})

	// The checksums of a later segment continue from those of the segment before it.
	It("An invalid last WAL record is treated in a later segment as in the first", ID("recovery.torn-log.later-segment"), func(ctx SpecContext) {
		c, m, expected, _ := startAndSplitLog(ctx)
		checkTornRecords(ctx, c, m, expected)
	})

	It("A member refuses a WAL whose segments are incomplete or inconsistent, and ignores other files beside them", ID("recovery.disk.damaged-segments"), func(ctx SpecContext) {
		c, m, expected, segments := startAndSplitLog(ctx)
		directory := getWALDirectory(m)
		getPath := func(position int) string { return filepath.Join(directory, segments[position].formatName()) }
		// replaceRecord keeps all checksums valid.
		replaceRecord := func(recordType int64, replacements ...*walpb.Record) {
			changed := slices.Clone(segments)
			position := slices.IndexFunc(changed[2].records, func(record *walpb.Record) bool { return record.GetType() == recordType })
			changed[2].records = slices.Replace(slices.Clone(changed[2].records), position, position+1, replacements...)
			writeSegments(directory, changed)
		}
		for _, test := range []struct {
			description string
			damage      func()
		}{
			{"no first segment", func() { Expect(os.Remove(getPath(0))).To(Succeed()) }},
			{"no second segment", func() { Expect(os.Remove(getPath(1))).To(Succeed()) }},
			{"a truncated record in a segment that is not the last", func() {
				Expect(os.Truncate(getPath(1), Must(os.Stat(getPath(1))).Size()-frameBytes)).To(Succeed())
			}},
			{"a missing entry", func() { replaceRecord(wal.EntryType) }},
			{"a record of an unknown type", func() { replaceRecord(wal.StateType, &walpb.Record{Type: new(int64(100)), Data: []byte("unknown")}) }},
			{"a segment of another member", func() {
				metadata := Must(proto.Marshal(&pb.Metadata{NodeID: new(m.ID() + 1), ClusterID: new(uint64(1))}))
				replaceRecord(wal.MetadataType, &walpb.Record{Type: new(wal.MetadataType), Data: metadata})
			}},
		} {
			By("starting with " + test.description)
			test.damage()
			expectStartRefused(ctx, m, "(?i)wal")
			writeSegments(directory, segments)
		}

		By("starting with valid segments and other files")
		for _, name := range []string{"notes.txt", "copy.wal", segments[1].formatName() + ".broken"} {
			Expect(os.WriteFile(filepath.Join(directory, name), []byte("not a segment"), 0o600)).To(Succeed())
		}
		Expect(m.Lose(framework.Database)).To(Succeed())
		Expect(m.Start(ctx)).To(Succeed())
		expectInService(ctx, c, expected, m)
	})
}

// checkTornRecords starts m, which must be stopped, with each kind of invalid record at the end of its last WAL segment.
func checkTornRecords(ctx context.Context, c *framework.Cluster, m *framework.Member, expected Contents) {
	GinkgoHelper()
	paths := Must(m.Files(framework.Log))
	path := paths[len(paths)-1]
	_, endOffset := readSegment(path)
	invalidRecord := encodeRecord(&walpb.Record{Type: new(wal.EntryType), Crc: new(uint32(1)), Data: bytes.Repeat([]byte{0xff}, 4*sectorBytes)})
	Expect(os.Truncate(path, endOffset)).To(Succeed())

	for _, test := range listTornRecordTests() {
		By("starting with a last record that has " + test.description)
		validContent := Must(os.ReadFile(path))
		content := test.damage(slices.Concat(validContent, invalidRecord), len(validContent))
		Expect(os.WriteFile(path, content, 0o600)).To(Succeed())
		if test.outcome == startRefused {
			expectStartRefused(ctx, m, "crc mismatch")
			Expect(bytes.Equal(Must(os.ReadFile(path)), content)).To(BeTrue(), "a refused start must not change the WAL of %s", m)
			Expect(os.Truncate(path, int64(len(validContent)))).To(Succeed())
			continue
		}
		Expect(m.Start(ctx)).To(Succeed())
		expectInService(ctx, c, expected, m)
		expected = readContents(ctx, c, m)
		Expect(m.Kill()).To(Succeed())
		if test.outcome == recordRepaired {
			Expect(bytes.Equal(Must(os.ReadFile(path+".broken")), content)).To(BeTrue(), "the backup must equal the WAL segment of %s before its repair", m)
		}
		_, endOffset = readSegment(path)
		Expect(bytes.Trim(Must(os.ReadFile(path))[endOffset:], "\x00")).To(BeEmpty(), "the nonzero bytes after the last WAL record of %s", m)
		Expect(os.Truncate(path, endOffset)).To(Succeed())
	}
}

type tornRecordOutcome int

const (
	startRefused tornRecordOutcome = iota
	recordRepaired
	recordIgnored
)

type tornRecordTest struct {
	description string
	outcome     tornRecordOutcome
	// damage changes the content of a segment whose last record begins at recordOffset and spans at least four sectors.
	damage func(content []byte, recordOffset int) []byte
}

func listTornRecordTests() []tornRecordTest {
	getNextSectorOffset := func(offset int) int { return (offset/sectorBytes + 1) * sectorBytes }
	// The offsets are relative to a sector in the middle of the record.
	newClearStep := func(startOffset, endOffset int) func([]byte, int) []byte {
		return func(content []byte, recordOffset int) []byte {
			clear(content[getNextSectorOffset(recordOffset)+sectorBytes:][startOffset:endOffset])
			return content
		}
	}
	return []tornRecordTest{
		{"a wrong checksum", startRefused, newClearStep(0, 0)},
		{"zeros in all but the last byte of a sector", startRefused, newClearStep(0, sectorBytes-1)},
		{"512 zeros that fill no sector", startRefused, newClearStep(1, sectorBytes+1)},
		{"zeros in one whole sector", recordRepaired, newClearStep(0, sectorBytes)},
		{"zeros in its part of its first sector", recordRepaired, func(content []byte, recordOffset int) []byte {
			clear(content[recordOffset+frameBytes : getNextSectorOffset(recordOffset+frameBytes)])
			return content
		}},
		{"zeros in its part of its last sector", recordRepaired, func(content []byte, _ int) []byte {
			clear(content[(len(content)-1)/sectorBytes*sectorBytes:])
			return content
		}},
		{"only a part of its length field", recordRepaired, func(content []byte, recordOffset int) []byte { return content[:recordOffset+frameBytes/2] }},
		{"only its length field", recordRepaired, func(content []byte, recordOffset int) []byte { return content[:recordOffset+frameBytes] }},
		{"zeros in its length field", recordIgnored, func(content []byte, recordOffset int) []byte {
			clear(content[recordOffset:][:frameBytes])
			return content
		}},
	}
}

// startAndSplitLog returns a stopped member that has no raft snapshot, its contents, and its WAL of at least four segments.
func startAndSplitLog(ctx context.Context) (*framework.Cluster, *framework.Member, Contents, []segment) {
	GinkgoHelper()
	c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
	m := c.Member(0)
	m.Settings["max-wals"] = "0"
	populateStore(ctx, c, m, "")
	contents := readContents(ctx, c, m)
	Expect(m.Kill()).To(Succeed())
	return c, m, contents, splitLog(m)
}
