package framework

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/disk"
)

// DiskRecording holds a member's file operations from Member.RecordDisk until Stop, up to 256 MiB.
type DiskRecording struct{ recording *disk.Recording }

// CrashPoint is a prefix of a DiskRecording, and what a crash there does to unsynced writes. Its field Position is
// the length of the prefix. Next, a DiskSelector, and Ordinal name the first operation that was not complete, such as
// the second sync of the WAL. Loss is TornWrites, LostWrites or KeptWrites. If RequireDirectorySync is set, a rename
// or removal is lost unless its directory was synced.
type CrashPoint = disk.CrashPoint

// The values of CrashPoint.Loss.
const (
	// LostWrites is a power loss that discards all unsynced writes.
	LostWrites = disk.LoseWrites
	// TornWrites is a power loss with the option TearWrites.
	TornWrites = disk.TearWrites
	// KeptWrites is a crash of only the process.
	KeptWrites = disk.KeepWrites
)

// RecordDisk starts to record the member's file operations. The member need not be running, and the recording
// continues across restarts, but not across a power loss or an edit of the files. It needs Config.DiskFaults.
func (m *Member) RecordDisk() (*DiskRecording, error) {
	if err := m.checkDiskFaultsEnabled(); err != nil {
		return nil, err
	}
	recording, err := m.disk.StartRecording(m.listDataDirectories())
	if err != nil {
		return nil, markInconclusive(fmt.Errorf("recording the disk of %s: %w", m, err))
	}
	return &DiskRecording{recording}, nil
}

// Position is the number of operations so far. What was acknowledged at a position must survive every crash point
// from there on.
func (r *DiskRecording) Position() int { return r.recording.Position() }

// CountOperations returns the number of operations so far that selector selects.
func (r *DiskRecording) CountOperations(selector DiskSelector) int {
	return r.recording.CountOperations(selector)
}

// String lists the operations, one on each line.
func (r *DiskRecording) String() string { return r.recording.String() }

// Stop ends the recording and returns its crash points: one for each distinct state in which unsynced writes are all
// kept or all lost, and tearCount for each in which they can be torn, which depend on seed.
func (r *DiskRecording) Stop(seed uint64, tearCount int) ([]CrashPoint, error) {
	if err := r.recording.Stop(); err != nil {
		return nil, markInconclusive(err)
	}
	return r.recording.ListCrashPoints(seed, tearCount), nil
}

// SpawnFromCrashPoint kills the member, replaces its files with those at point, and starts it as Spawn does. Until
// AwaitReady succeeds, even a crash does not fail the cluster: AwaitReady returns it.
//
// The member loses entries that it has acknowledged. If it has peers, change the leader before it rejoins them.
func (m *Member) SpawnFromCrashPoint(ctx context.Context, point CrashPoint) error {
	if err := m.checkDiskFaultsEnabled(); err != nil {
		return err
	}
	if err := m.Kill(); err != nil {
		return err
	}
	if err := m.disk.LoadCrashPoint(point); err != nil {
		return markInconclusive(fmt.Errorf("loading a crash point into %s: %w", m, err))
	}
	m.setID(0) // A crash point before the first boot leads to a new ID.
	return m.startProcess(ctx, allowCrash)
}

// RunToolOnDisk is Cluster.RunTool on the disk of this member, which must not be running, so that the tool's file
// operations are recorded and subject to disk faults. It needs Config.DiskFaults.
func (m *Member) RunToolOnDisk(ctx context.Context, tool binaries.Binary, invocation Invocation) (string, error) {
	if err := m.checkDiskFaultsEnabled(); err != nil {
		return "", err
	}
	return m.cluster.runTool(ctx, tool, invocation, m)
}
