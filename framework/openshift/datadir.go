package openshift

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/internal/atomicfile"
)

// RevisionRecord is the content of revision.json. Despite the name it holds raft indexes, not revisions.
type RevisionRecord struct {
	// ClusterID is the ID that the endpoints reported.
	ClusterID uint64 `json:"clusterId"`
	// RaftIndex is the raft index of each endpoint that responded.
	RaftIndex map[string]uint64 `json:"raftIndex"`
	// MaxRaftIndex is the highest value in RaftIndex.
	MaxRaftIndex uint64 `json:"maxRaftIndex"`
	// Created is the time of the record.
	Created time.Time `json:"created"`
}

// RevisionFile is the path of the node's revision.json.
func (n *Node) RevisionFile() string { return filepath.Join(n.DataDir, "revision.json") }

func (n *Node) memberDir() string { return filepath.Join(n.DataDir, "member") }

// HasData reports whether the data directory has a member/snap directory, which is discovery's test for existing data.
func (n *Node) HasData() bool { return fileutil.Exist(filepath.Join(n.memberDir(), "snap")) }

// RecordRevision runs the node's revision sidecar once. If no endpoint responds, revision.json is unchanged.
func (p *ControlPlane) RecordRevision(ctx context.Context, n *Node) error {
	ctx, cancel := p.withCallTimeout(ctx)
	defer cancel()
	record := RevisionRecord{RaftIndex: map[string]uint64{}, Created: time.Now()}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, endpoint := range p.Cluster.Endpoints() {
		conn, err := n.dialEndpoint(endpoint)
		if err != nil {
			return err
		}
		calls.Go(func() {
			defer conn.Close()
			if status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}); err == nil {
				mu.Lock()
				defer mu.Unlock()
				record.ClusterID, record.RaftIndex[endpoint] = status.Header.ClusterId, status.RaftIndex
				record.MaxRaftIndex = max(record.MaxRaftIndex, status.RaftIndex)
			}
		})
	}
	calls.Wait()
	if len(record.RaftIndex) == 0 {
		return nil
	}
	content, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return atomicfile.Write(n.RevisionFile(), content)
}

// ReadRevisionRecord reads the node's revision.json. It returns nil if the file does not exist.
func (n *Node) ReadRevisionRecord() (*RevisionRecord, error) {
	content, err := os.ReadFile(n.RevisionFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	record := &RevisionRecord{}
	if err == nil {
		err = json.Unmarshal(content, record)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", n.RevisionFile(), err)
	}
	return record, nil
}

// readLocalClusterID returns the cluster ID from revision.json or, if that does not exist, from the WAL.
func (n *Node) readLocalClusterID() (uint64, error) {
	record, err := n.ReadRevisionRecord()
	if err != nil {
		return 0, err
	}
	if record != nil {
		return record.ClusterID, nil
	}
	id, err := readWALClusterID(filepath.Join(n.memberDir(), "wal"))
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrNoClusterID, err)
	}
	return id, nil
}

// readWALClusterID reads the metadata with which every WAL file begins.
func readWALClusterID(dir string) (uint64, error) {
	names, err := fileutil.ReadDir(dir, fileutil.WithExt(".wal"))
	if err != nil || len(names) == 0 {
		return 0, fmt.Errorf("%s holds no WAL file", dir)
	}
	file, err := os.Open(filepath.Join(dir, names[0]))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	for {
		var record walpb.Record
		if err := decoder.Decode(&record); err != nil {
			return 0, fmt.Errorf("reading %s: %w", file.Name(), err)
		}
		switch record.GetType() {
		case wal.CrcType:
			decoder.UpdateCRC(record.GetCrc())
		case wal.MetadataType:
			var metadata pb.Metadata
			err := proto.Unmarshal(record.Data, &metadata)
			return metadata.GetClusterID(), err
		}
	}
}
