package recovery

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	segmentNameFormat = "%016x-%016x.wal"
	// frameBytes is the size of the length field before each WAL record, and the alignment of records.
	frameBytes = 8
)

var castagnoliTable = crc32.MakeTable(crc32.Castagnoli)

// segment is one file of a WAL. Its name consists of sequence and firstIndex.
type segment struct {
	sequence, firstIndex uint64
	records              []*walpb.Record
}

func (s segment) formatName() string { return fmt.Sprintf(segmentNameFormat, s.sequence, s.firstIndex) }

func getWALDirectory(m *framework.Member) string {
	GinkgoHelper()
	return filepath.Dir(Must(m.Files(framework.Log))[0])
}

func parseSegmentName(path string) (s segment) {
	GinkgoHelper()
	Must(fmt.Sscanf(filepath.Base(path), segmentNameFormat, &s.sequence, &s.firstIndex))
	return s
}

// readSegment decodes a file that has only valid records, and returns the offset at which they end.
func readSegment(path string) (s segment, endOffset int64) {
	GinkgoHelper()
	s = parseSegmentName(path)
	file := Must(os.Open(path))
	defer file.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	for {
		record := &walpb.Record{}
		err := decoder.Decode(record)
		if errors.Is(err, io.EOF) {
			return s, decoder.LastOffset()
		}
		Expect(err).To(Succeed(), "decoding record %d of the WAL segment %s", len(s.records), s.formatName())
		if record.GetType() == wal.CrcType {
			decoder.UpdateCRC(record.GetCrc())
		}
		s.records = append(s.records, record)
	}
}

// readNewestRaftSnapshot returns the last raft snapshot that the WAL of m records as committed.
func readNewestRaftSnapshot(m *framework.Member) *walpb.Snapshot {
	GinkgoHelper()
	snapshots := Must(wal.ValidSnapshotEntries(zap.NewNop(), getWALDirectory(m)))
	Expect(snapshots).NotTo(BeEmpty(), "the raft snapshots in the WAL of %s", m)
	return snapshots[len(snapshots)-1]
}

// expectValidSegments checks the properties that let etcd read a WAL from any segment on, after it has purged the older
// ones. m must be stopped, and must be the only voter, so that no entry was overwritten.
func expectValidSegments(m *framework.Member, clusterID uint64) {
	GinkgoHelper()
	var previous segment
	var nextIndex uint64
	for position, path := range Must(m.Files(framework.Log)) {
		s, _ := readSegment(path)
		description := fmt.Sprintf("the WAL segment %s of %s", s.formatName(), m)
		if position > 0 {
			Expect([]uint64{s.sequence, s.firstIndex}).To(Equal([]uint64{previous.sequence + 1, nextIndex}), "the sequence number and the index in the name of %s", description)
		}
		previous, nextIndex = s, max(s.firstIndex, 1)
		var types []int64
		for _, record := range s.records {
			if types = append(types, record.GetType()); record.GetType() == wal.EntryType {
				Expect(wal.MustUnmarshalEntry(record.Data).GetIndex()).To(Equal(nextIndex), "the index of the next entry in %s", description)
				nextIndex++
			}
		}
		headerTypes := []int64{wal.CrcType, wal.MetadataType, wal.StateType}
		if s.sequence == 0 {
			headerTypes[2] = wal.SnapshotType
		}
		Expect(types[:min(len(types), len(headerTypes))]).To(Equal(headerTypes), "the types of the first records of %s", description)
		var metadata pb.Metadata
		Expect(proto.Unmarshal(s.records[1].Data, &metadata)).To(Succeed(), "decoding the metadata of %s", description)
		Expect([]uint64{metadata.GetClusterID(), metadata.GetNodeID()}).To(Equal([]uint64{clusterID, m.ID()}), "the cluster id and the member id in %s", description)
	}
}

// splitLog divides the only WAL segment of a stopped member into segments of a few entries, so that a spec need not
// write 64 MB for each. The last segment has no entry, like one that etcd has just created.
func splitLog(m *framework.Member) []segment {
	GinkgoHelper()
	const entryCount = 4
	whole, _ := readSegment(Must(m.Files(framework.Log))[0])
	segments := []segment{{}}
	var lastIndex uint64
	var state []*walpb.Record
	appendSegment := func() {
		records := slices.Concat([]*walpb.Record{{Type: new(wal.CrcType)}, whole.records[1]}, state)
		segments = append(segments, segment{uint64(len(segments)), lastIndex + 1, records})
	}
	for _, record := range whole.records {
		switch record.GetType() {
		case wal.StateType:
			state = []*walpb.Record{record}
		case wal.EntryType:
			if lastIndex > 0 && lastIndex%entryCount == 0 {
				appendSegment()
			}
			lastIndex = wal.MustUnmarshalEntry(record.Data).GetIndex()
		}
		last := &segments[len(segments)-1]
		last.records = append(last.records, record)
	}
	appendSegment()
	writeSegments(getWALDirectory(m), segments)
	return segments
}

// encodeRecord returns record with its length field and its padding.
func encodeRecord(record *walpb.Record) []byte {
	GinkgoHelper()
	data := Must(proto.Marshal(record))
	lengthField, paddingBytes := uint64(len(data)), -len(data)&(frameBytes-1)
	if paddingBytes > 0 {
		lengthField |= uint64(0x80|paddingBytes) << 56
	}
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, lengthField), data, make([]byte, paddingBytes))
}

// writeSegments replaces all segments in directory, and computes the chain of checksums through the new ones.
func writeSegments(directory string, segments []segment) {
	GinkgoHelper()
	for _, entry := range Must(os.ReadDir(directory)) {
		Expect(os.Remove(filepath.Join(directory, entry.Name()))).To(Succeed())
	}
	var checksum uint32
	for _, s := range segments {
		var content []byte
		for _, record := range s.records {
			checksum = crc32.Update(checksum, castagnoliTable, record.Data)
			content = append(content, encodeRecord(&walpb.Record{Type: record.Type, Crc: new(checksum), Data: record.Data})...)
		}
		Expect(os.WriteFile(filepath.Join(directory, s.formatName()), content, 0o600)).To(Succeed())
	}
}
