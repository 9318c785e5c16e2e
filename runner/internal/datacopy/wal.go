package datacopy

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

var crcTable = crc32.MakeTable(crc32.Castagnoli)

// checksumChain holds the running CRCs of a WAL, which continue from one segment into the next.
type checksumChain struct{ source, target uint32 }

// copyWAL copies each record into a segment of the same name. It holds one record in memory at a time.
func (c *copier) copyWAL(ctx context.Context, segments []sourceFile) error {
	var chain checksumChain
	for i, segment := range segments {
		err := c.copySegment(ctx, segment, &chain)
		// A crash can leave a partial record at the end of the last segment. etcd discards it too.
		if c.log.hasTornTail = errors.Is(err, io.ErrUnexpectedEOF) && i == len(segments)-1; err != nil && !c.log.hasTornTail {
			return fmt.Errorf("reading the WAL segment %s: %w", segment.path, err)
		}
	}
	if c.log.memberID == 0 {
		return errors.New("the WAL is truncated: it names no member")
	}
	return nil
}

func (c *copier) copySegment(ctx context.Context, segment sourceFile, chain *checksumChain) error {
	source, err := os.Open(segment.path)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := createPrivateFile(filepath.Join(c.target.walPath(), segment.Name()))
	if err != nil {
		return err
	}
	writer := bufio.NewWriterSize(target, 1<<20)
	err = c.copyRecords(ctx, wal.NewDecoder(fileutil.NewFileReader(source)), writer, chain)
	if writeErr := errors.Join(writer.Flush(), target.Sync(), target.Close()); writeErr != nil {
		return writeErr
	}
	return err
}

func (c *copier) copyRecords(ctx context.Context, decoder wal.Decoder, writer io.Writer, chain *checksumChain) error {
	for ctx.Err() == nil {
		var record walpb.Record
		err := decoder.Decode(&record)
		switch {
		case errors.Is(err, io.EOF):
			chain.source = decoder.LastCRC()
			return nil
		case err != nil:
			return err
		case record.GetType() != wal.CrcType:
			if record.Data, err = c.rewriteRecord(&record); err != nil {
				return err
			}
		case chain.source != 0 && chain.source != record.GetCrc():
			return errors.New("it does not continue the previous segment, so the WAL is truncated or corrupt")
		default:
			decoder.UpdateCRC(record.GetCrc())
		}
		chain.target = crc32.Update(chain.target, crcTable, record.Data)
		record.Crc = new(chain.target)
		if err := writeFrame(writer, &record); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// writeFrame writes a length and a record that is padded to 8 bytes. The top byte of the length gives the padding.
func writeFrame(writer io.Writer, record *walpb.Record) error {
	const alignment = 8
	frame, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, alignment), record)
	if err != nil {
		return err
	}
	length, padding := uint64(len(frame)-alignment), -len(frame)&(alignment-1)
	if padding > 0 {
		length |= uint64(0x80|padding) << 56
	}
	binary.LittleEndian.PutUint64(frame, length)
	_, err = writer.Write(append(frame, make([]byte, padding)...))
	return err
}

// rewriteRecord returns the data of the record's copy.
func (c *copier) rewriteRecord(record *walpb.Record) ([]byte, error) {
	switch record.GetType() {
	case wal.MetadataType:
		var metadata pb.Metadata
		err := proto.Unmarshal(record.Data, &metadata)
		c.log.memberID, c.log.clusterID = metadata.GetNodeID(), metadata.GetClusterID()
		if err != nil || c.MemberID == 0 {
			return record.Data, err
		}
		metadata.NodeID = &c.MemberID
		return proto.Marshal(&metadata)
	case wal.StateType:
		var state raftpb.HardState
		err := proto.Unmarshal(record.Data, &state)
		c.log.commitIndex = state.GetCommit()
		return record.Data, err
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		err := proto.Unmarshal(record.Data, &snapshot)
		c.log.snapshots = append(c.log.snapshots, raftSnapshot{term: snapshot.GetTerm(), index: snapshot.GetIndex(), confState: snapshot.ConfState})
		return record.Data, err
	case wal.EntryType:
		var entry raftpb.Entry
		if err := proto.Unmarshal(record.Data, &entry); err != nil {
			return nil, err
		}
		data, err := c.rewriteEntry(&entry)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		} else if data == nil {
			return record.Data, nil
		}
		entry.Data = data
		return proto.Marshal(&entry)
	}
	return nil, fmt.Errorf("a record has the unknown type %d", record.GetType())
}
