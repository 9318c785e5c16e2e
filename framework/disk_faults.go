package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework/internal/corrupt"
)

// DataFile is a kind of file in a member's data directory.
type DataFile string

// The kinds of DataFile.
const (
	Database     DataFile = "database"
	Log          DataFile = "write-ahead log"
	RaftSnapshot DataFile = "raft snapshot"
)

// Files lists the paths of the member's files of one kind, oldest first. If there are none, the error matches
// ErrCannotJudge.
func (m *Member) Files(kind DataFile) ([]string, error) {
	dir, suffix := filepath.Join(m.DataDir, "member", "snap"), ".snap"
	if kind == Log {
		dir, suffix = cmp.Or(m.EffectiveSettings()["wal-dir"], filepath.Join(m.DataDir, "member", "wal")), ".wal"
	}
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		if name := entry.Name(); kind == Database && name == "db" || kind != Database && strings.HasSuffix(name, suffix) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	if len(paths) == 0 {
		return nil, markInconclusive(errors.Join(fmt.Errorf("%s has no %s", m, kind), err))
	}
	return paths, nil
}

// Lose deletes all files of one kind.
//
// Like the other disk faults, it first kills the member and does not restart it. If there is no such file, or the fault
// cannot be injected, the error matches ErrCannotJudge.
func (m *Member) Lose(kind DataFile) error {
	return m.injectDiskFault(kind, "delete", func(paths []string) (err error) {
		for _, path := range paths {
			err = errors.Join(err, os.Remove(path))
		}
		return err
	})
}

// Damage corrupts the newest file of one kind by inverting checksummed bytes: both meta pages of the database, a record
// in the middle of the write-ahead log, or the middle of a raft snapshot.
func (m *Member) Damage(kind DataFile) error {
	edit := corrupt.InvertMiddleByte
	switch kind {
	case Database:
		edit = corrupt.InvertMetaPages
	case Log:
		edit = corrupt.InvertMiddleRecord
	case RaftSnapshot:
	}
	return m.editNewestFile(kind, "corrupt", edit)
}

// TornWrite is a kind of torn write: the state in which a power failure leaves a partially written log record.
type TornWrite int

// The kinds of Tear.
const (
	// ZeroedSectors leaves the remainder of the record as zeros, as in a preallocated file.
	ZeroedSectors TornWrite = iota
	// TruncatedFile ends the file inside the record, as when the write extended the file.
	TruncatedFile
)

// TearLog appends a partially written record to the write-ahead log. No acknowledged write is lost.
func (m *Member) TearLog(tear TornWrite) error {
	return m.editNewestFile(Log, "tear", func(file *os.File) error { return corrupt.AppendTornRecord(file, tear == TruncatedFile) })
}

// AlterValue replaces the newest value of key in the database. The database stays valid, so only a comparison with
// other members detects the change. etcd commits in batches: stop the member gracefully first, or set
// backend-batch-limit to 1.
func (m *Member) AlterValue(key, value string) error {
	return m.injectDiskFault(Database, fmt.Sprintf("alter %q in", key), func(paths []string) error {
		return corrupt.ReplaceValue(paths[0], key, value)
	})
}

// maxFillableQuota is the largest quota-backend-bytes that FillQuota accepts.
const maxFillableQuota = 64 << 20

// FillQuota writes keys under prefix through this member until it returns ErrNoSpace. If it never does, or if
// quota-backend-bytes is unset or above 64 MiB, the error matches ErrCannotJudge.
func (m *Member) FillQuota(ctx context.Context, prefix string) error {
	if err := m.checkRunning(); err != nil {
		return err
	}
	values := m.EffectiveSettings()
	quota := values.GetInt("quota-backend-bytes", 0)
	if quota <= 0 || quota > maxFillableQuota {
		return markInconclusive(fmt.Errorf("cannot fill the quota of %s: set quota-backend-bytes to %d or less", m, maxFillableQuota))
	}
	m.emitEvent("fault", "fill the quota")
	value := make([]byte, min(quota/8+1, values.GetInt("max-request-bytes", 1<<20)/2))
	written := 0
	return m.cluster.waitForFaultEffect(ctx, m.String()+" to run out of space", func(ctx context.Context) error {
		for {
			// etcd updates its size only when it commits, so once the quota is written, only empty values are sent.
			request := &pb.PutRequest{Key: fmt.Appendf(nil, "%s%09d", prefix, written)}
			if written < quota {
				request.Value = value
			}
			switch _, err := pb.NewKVClient(m.conn).Put(ctx, request); {
			case errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace):
				return nil
			case err != nil:
				return markPermanentUnlessTransient(err)
			case written >= quota:
				return fmt.Errorf("it has accepted %d bytes with quota-backend-bytes=%d", written, quota)
			}
			written += len(value)
		}
	})
}

func (m *Member) injectDiskFault(kind DataFile, verb string, inject func(paths []string) error) error {
	if err := m.Kill(); err != nil {
		return err
	}
	paths, err := m.Files(kind)
	if err != nil {
		return err
	}
	if err := inject(paths); err != nil {
		return markInconclusive(fmt.Errorf("cannot %s the %s of %s: %w", verb, kind, m, err))
	}
	m.emitEvent("fault", fmt.Sprintf("%s the %s", verb, kind))
	return nil
}

func (m *Member) editNewestFile(kind DataFile, verb string, edit func(*os.File) error) error {
	return m.injectDiskFault(kind, verb, func(paths []string) error {
		file, err := os.OpenFile(paths[len(paths)-1], os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return errors.Join(edit(file), file.Close())
	})
}
