// Package corrupt modifies etcd's data files to simulate disk corruption and torn writes. No process may have the
// files open.
package corrupt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// InvertMetaPages inverts both meta pages of a bbolt database.
func InvertMetaPages(file *os.File) error { return invertBytes(file, 0, 2*int64(os.Getpagesize())) }

// InvertMiddleByte inverts the byte in the middle of file.
func InvertMiddleByte(file *os.File) error {
	size, err := file.Seek(0, io.SeekEnd)
	return errors.Join(err, invertBytes(file, size/2, 1))
}

// InvertMiddleRecord inverts the last byte of the middle record of a write-ahead log file.
func InvertMiddleRecord(file *os.File) error {
	records, _, err := readWALRecords(file)
	if err != nil {
		return err
	}
	middle := records[len(records)/2]
	return invertBytes(file, middle.offset+middle.size-1, 1)
}

// AppendTornRecord appends a partially written record to a write-ahead log file. If truncate is set, the file ends
// inside the record. Otherwise the rest of the record is zeros.
func AppendTornRecord(file *os.File, truncate bool) error {
	const declaredSize, writtenSize = 4096, 600
	_, end, err := readWALRecords(file)
	if err != nil {
		return err
	}
	record := append(binary.LittleEndian.AppendUint64(nil, declaredSize), bytes.Repeat([]byte{0xff}, writtenSize)...)
	if truncate {
		err = file.Truncate(end)
	} else {
		record = append(record, make([]byte, declaredSize-writtenSize)...)
	}
	_, writeErr := file.WriteAt(record, end)
	return errors.Join(err, writeErr)
}

// ReplaceValue replaces the value of the newest revision of key in the database at path.
func ReplaceValue(path, key, value string) error {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 10 * time.Second, NoFreelistSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error { return replaceInBucket(tx.Bucket([]byte("key")), key, value) })
	return errors.Join(err, db.Close())
}

func replaceInBucket(revisions *bbolt.Bucket, key, value string) error {
	if revisions == nil {
		return errors.New("the database has no key bucket")
	}
	cursor := revisions.Cursor()
	for revision, record := cursor.Last(); revision != nil; revision, record = cursor.Prev() {
		kv := &mvccpb.KeyValue{}
		switch err := proto.Unmarshal(record, kv); {
		case err != nil:
			return err
		case string(kv.Key) != key:
			continue
		case kv.Version == 0:
			return errors.New("the key is deleted")
		case string(kv.Value) == value:
			return errors.New("the key already has that value")
		}
		kv.Value = []byte(value)
		encoded, err := proto.Marshal(kv)
		return errors.Join(err, revisions.Put(revision, encoded))
	}
	return errors.New("the key does not exist, or is not committed yet")
}

func invertBytes(file *os.File, offset, size int64) error {
	content := make([]byte, size)
	if _, err := file.ReadAt(content, offset); err != nil {
		return err
	}
	for i := range content {
		content[i] ^= 0xff
	}
	_, err := file.WriteAt(content, offset)
	return err
}

type walRecord struct{ offset, size int64 }

// readWALRecords lists the records of a write-ahead log file, and returns the offset at which they end.
// Each record follows its length, in the low 56 bits of 8 bytes, and is padded to
// a multiple of 8. A length of zero marks the end.
func readWALRecords(file io.ReaderAt) (records []walRecord, end int64, err error) {
	for {
		var frame [8]byte
		if _, err := file.ReadAt(frame[:], end); err != nil && !errors.Is(err, io.EOF) {
			return nil, 0, err
		}
		size := int64(binary.LittleEndian.Uint64(frame[:]) & (1<<56 - 1))
		if size == 0 {
			break
		}
		if _, err := file.ReadAt(frame[:1], end+8+size-1); err != nil {
			return nil, 0, fmt.Errorf("the record at byte %d is already torn: %w", end, err)
		}
		records = append(records, walRecord{offset: end + 8, size: size})
		end += 8 + (size+7)&^7
	}
	if len(records) == 0 {
		return nil, 0, errors.New("the file has no record")
	}
	return records, end, nil
}
