package datacopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// State describes a member's directory as it will be once the member has applied its whole log.
type State struct {
	// MemberID and ClusterID come from the WAL.
	MemberID, ClusterID uint64
	// LastTerm and LastIndex identify the last entry of the raft log.
	LastTerm, LastIndex uint64
	// Members is the membership according to the raft log, in order of ID.
	Members []Member
	// ClusterVersion is a version such as "3.5.0". It is empty if the cluster has not decided one.
	ClusterVersion string
	// Alarms lists the raised alarms.
	Alarms []Alarm
	// DatabaseBytes is the size that counts against the quota.
	DatabaseBytes int64
	// V2Nodes counts the keys, directories, users and roles of the v2 API in the newest raft snapshot.
	V2Nodes int
	// HasV2Requests is set if the log after that snapshot contains requests of the v2 API.
	HasV2Requests bool
	// PeerURLs lists every peer URL in the directory, including those of former members.
	PeerURLs []string
}

// Copy copies the directory of a stopped member to target, which it creates with mode 0700. The copy has the same raft
// log, v2 store and database, apart from rewrite. Its WAL is always in member/wal. The State describes the original.
func Copy(ctx context.Context, source Directory, target string, rewrite Rewrite) (State, error) {
	files, err := source.listFiles()
	if err != nil {
		return State{}, err
	}
	c := &copier{rewriter: rewriter{Rewrite: rewrite}, target: Directory{Data: target}}
	state, err := c.copyFiles(ctx, files)
	// A concurrent writer is the cause of any other error.
	if changeErr := source.checkUnchanged(files); changeErr != nil {
		return State{}, changeErr
	}
	return state, err
}

// copier copies one directory, and records what it reads.
type copier struct {
	rewriter
	target Directory
	log    logSummary
}

func (c *copier) copyFiles(ctx context.Context, files fileList) (State, error) {
	if err := errors.Join(os.MkdirAll(c.target.snapPath(), 0o700), os.MkdirAll(c.target.walPath(), 0o700)); err != nil {
		return State{}, err
	}
	// Beside "db" there can be a database that the leader sent. etcd starts from that one if it is newer.
	var newest Database
	for _, file := range files.databases {
		path := filepath.Join(c.target.snapPath(), file.Name())
		if err := copyFile(ctx, file.path, path); err != nil {
			return State{}, err
		}
		database, err := c.rewriteDatabase(path)
		if err != nil {
			return State{}, fmt.Errorf("%s: %w", file.path, err)
		}
		if database.ConsistentIndex >= newest.ConsistentIndex {
			newest = database
		}
	}
	if err := c.copyWAL(ctx, files.segments); err != nil {
		return State{}, err
	}
	base := c.log.findNewestSnapshot()
	for _, file := range files.raftSnapshots {
		snapshot, err := c.copyRaftSnapshot(file)
		if err != nil {
			return State{}, fmt.Errorf("%s: %w", file.path, err)
		}
		if snapshot.index == base.index && snapshot.confState != nil {
			base = snapshot
		}
	}
	state := c.log.replay(base, newest)
	if c.log.hasTornTail && state.LastIndex < newest.ConsistentIndex {
		return State{}, fmt.Errorf("the WAL is truncated: it ends at entry %d, but the database has applied entry %d", state.LastIndex, newest.ConsistentIndex)
	}
	slices.Sort(c.peerURLs)
	state.PeerURLs = slices.Compact(c.peerURLs)
	return state, nil
}

func createPrivateFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// copyFile copies in chunks, so that it can be cancelled. On Linux, io.CopyN lets the kernel copy or clone each chunk.
func copyFile(ctx context.Context, from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := createPrivateFile(to)
	if err != nil {
		return err
	}
	const chunkBytes = 64 << 20
	for err == nil {
		if err = context.Cause(ctx); err == nil {
			_, err = io.CopyN(target, source, chunkBytes)
		}
	}
	if errors.Is(err, io.EOF) {
		// Otherwise the first commit of a member would wait for the whole file to be written back.
		err = target.Sync()
	}
	return errors.Join(err, target.Close())
}
