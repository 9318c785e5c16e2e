package framework

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/etcdconform/etcdconform/framework/internal/disk"
)

// DiskOperation is a set of kinds of file operation. Combine them with |.
type DiskOperation = disk.Kind

// The kinds of file operation.
const (
	// DiskCreate creates a file or a directory.
	DiskCreate = disk.Create
	// DiskWrite is write or pwrite.
	DiskWrite = disk.Write
	// DiskResize is ftruncate, fallocate, or an open with O_TRUNC.
	DiskResize = disk.Resize
	// DiskSync is fsync or fdatasync.
	DiskSync = disk.Sync
	// DiskRename renames a file or a directory.
	DiskRename = disk.Rename
	// DiskRemove removes a file or a directory.
	DiskRemove = disk.Remove
)

// FileClass is a set of classes of a member's files. Combine them with |.
type FileClass = disk.Class

// The classes of file.
const (
	// FileWAL is a segment of the write-ahead log, or the preallocated next one.
	FileWAL = disk.WAL
	// FileDatabase is the bbolt database, snap/db.
	FileDatabase = disk.Database
	// FileDefragmentationCopy is the database that a defragmentation builds, until it is renamed.
	FileDefragmentationCopy = disk.DefragmentationCopy
	// FileRaftSnapshot is a .snap file.
	FileRaftSnapshot = disk.RaftSnapshot
	// FileReceivedSnapshot is a database from the leader, until it is renamed to snap/db.
	FileReceivedSnapshot = disk.ReceivedSnapshot
	// FileDirectory is a directory.
	FileDirectory = disk.Directory
)

// DiskSelector selects file operations by its fields Operations, a DiskOperation, and Files, a FileClass. A field
// that is zero selects all.
type DiskSelector = disk.Selector

// DiskFault is an injected disk error or latency. It lasts across restarts until Remove. If it never affects an
// operation, Remove or else Cluster.Close returns an error that matches ErrCannotJudge.
type DiskFault struct {
	member      *Member
	fault       *disk.Fault
	description string
}

// InjectDiskError makes the selected operations fail with errno, such as syscall.EIO or syscall.ENOSPC. It needs
// Config.DiskFaults. The running process may then exit with an error, but must not crash.
func (m *Member) InjectDiskError(selector DiskSelector, errno syscall.Errno) (*DiskFault, error) {
	const maximumErrno = 4095
	if errno == 0 || errno > maximumErrno {
		return nil, markInconclusive(fmt.Errorf("errno must be from 1 to %d, not %d", maximumErrno, int(errno)))
	}
	if err := m.checkDiskFaultsEnabled(); err != nil {
		return nil, err
	}
	m.IgnoreHostError(errno)
	m.relaxPolicy(allowRefusal)
	return m.addDiskFault(&disk.Fault{Selector: selector, Errno: errno}, fmt.Sprintf("fail %s with %q", selector, errno)), nil
}

// InjectDiskLatency delays each selected operation by latency, or until Remove. It needs Config.DiskFaults.
func (m *Member) InjectDiskLatency(selector DiskSelector, latency time.Duration) (*DiskFault, error) {
	if latency <= 0 {
		return nil, markInconclusive(fmt.Errorf("latency must be positive, not %s", latency))
	}
	if err := m.checkDiskFaultsEnabled(); err != nil {
		return nil, err
	}
	return m.addDiskFault(&disk.Fault{Selector: selector, Latency: latency}, fmt.Sprintf("delay %s by %s", selector, latency)), nil
}

func (m *Member) addDiskFault(fault *disk.Fault, description string) *DiskFault {
	f := &DiskFault{m, fault, description}
	m.disk.AddFault(fault)
	m.diskFaults = append(m.diskFaults, f)
	m.emitEvent("fault", description)
	m.cluster.addCleanup(func() {
		if m.disk.RemoveFault(fault) && f.checkEffect() != nil {
			m.cluster.recordFailure(f.checkEffect())
		}
	})
	return f
}

// HitCount is the number of operations that the fault has failed or begun to delay.
func (f *DiskFault) HitCount() int { return f.fault.HitCount() }

// AwaitEffect waits until the fault has affected an operation. A timeout matches ErrCannotJudge.
func (f *DiskFault) AwaitEffect(ctx context.Context) error {
	return f.member.cluster.waitForFaultEffect(ctx, "a disk fault to take effect", func(context.Context) error { return f.checkEffect() })
}

// Remove ends the fault, and resumes the operations that it delays.
func (f *DiskFault) Remove() error {
	if f.member.disk.RemoveFault(f.fault) {
		f.member.emitEvent("heal", f.description)
	}
	return f.checkEffect()
}

func (f *DiskFault) checkEffect() error {
	if f.HitCount() == 0 {
		return markInconclusive(fmt.Errorf("the disk fault of %s (%s) has not affected any operation", f.member.Name, f.description))
	}
	return nil
}

func injectSlowDisk(ctx context.Context, _ *Cluster, target FaultTarget) error {
	fault, err := target.Members[0].InjectDiskLatency(DiskSelector{Operations: DiskSync}, target.Latency)
	if err != nil {
		return err
	}
	return fault.AwaitEffect(ctx)
}

func removeDiskFaults(_ context.Context, _ *Cluster, target FaultTarget) (err error) {
	for _, m := range target.Members {
		for _, fault := range m.diskFaults {
			err = errors.Join(err, fault.Remove())
		}
		m.diskFaults = nil
	}
	return err
}
