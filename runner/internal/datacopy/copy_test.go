package datacopy

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 8 << 10
	os.Exit(m.Run())
}

func mustMarshal(t *testing.T, message proto.Message) []byte {
	data, err := proto.Marshal(message)
	require.NoError(t, err)
	return data
}

func formatRecord(id uint64, host string, isPromote bool) []byte {
	return fmt.Appendf(nil, `{"id":%d,"peerURLs":["https://%s.stored"],"isPromote":%t}`, id, host, isPromote)
}

func newConfChange(t *testing.T, changeType raftpb.ConfChangeType, id uint64, record []byte) *raftpb.Entry {
	return &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Data: mustMarshal(t, &raftpb.ConfChange{Type: &changeType, NodeId: &id, Context: record})}
}

const v2Store = `{"Root":{"Path":"/","Children":{
"0":{"Path":"/0","Children":{"members":{"Children":{"1":{"Children":{
	"attributes":{"Value":"{\"name\":\"first\"}"},"raftAttributes":{"Value":"{\"peerURLs\":[\"https://a.stored\"]}"}}}}}}},
"1":{"Path":"/1","Children":{"Path":{"Path":"/1/Path","Value":"v2-value","CreatedIndex":18446744073709551615}}},
"2":{"Path":"/2","Children":{"users":{"Path":"/2/users","Children":{}}}}}}}`

// writeDirectory writes the directory of member 1. Its raft snapshot has index 1, and entries follow it.
func writeDirectory(t *testing.T, entries []*raftpb.Entry) Directory {
	d := Directory{Data: t.TempDir()}
	require.NoError(t, os.MkdirAll(d.snapPath(), 0o700))
	require.NoError(t, runTransaction(d.DatabasePath(), true, func(tx *bbolt.Tx) error {
		for bucket, value := range map[string][]byte{"key": nil, "members": formatRecord(1, "a", false), "lease": mustMarshal(t, &leasepb.Lease{ID: 1, TTL: 2})} {
			b, err := tx.CreateBucket([]byte(bucket))
			require.NoError(t, err)
			require.NoError(t, b.Put([]byte("1"), value))
		}
		return nil
	}))
	one, confState := new(uint64(1)), &raftpb.ConfState{Voters: []uint64{1}}
	require.NoError(t, snap.New(nil, d.snapPath()).SaveSnap(&raftpb.Snapshot{Data: []byte(v2Store), Metadata: &raftpb.SnapshotMetadata{Index: one, Term: one, ConfState: confState}}))
	log, err := wal.Create(zap.NewNop(), d.walPath(), mustMarshal(t, &pb.Metadata{NodeID: one, ClusterID: new(uint64(7))}))
	require.NoError(t, err)
	log.SetUnsafeNoFsync()
	require.NoError(t, log.SaveSnapshot(&walpb.Snapshot{Index: one, Term: one, ConfState: confState}))
	for i, entry := range entries {
		entry.Term, entry.Index = one, new(uint64(i+2))
		require.NoError(t, log.Save(&raftpb.HardState{Term: one, Commit: entry.Index}, []*raftpb.Entry{entry}))
	}
	require.NoError(t, log.Close())
	return d
}

// readLog reads a WAL with etcd's own reader.
func readLog(t *testing.T, d Directory) (memberID uint64, entries []*raftpb.Entry) {
	log, err := wal.OpenForRead(zap.NewNop(), d.walPath(), &walpb.Snapshot{Index: new(uint64(1)), Term: new(uint64(1))})
	require.NoError(t, err)
	defer log.Close()
	data, _, entries, err := log.ReadAll()
	require.NoError(t, err)
	var metadata pb.Metadata
	require.NoError(t, proto.Unmarshal(data, &metadata))
	return metadata.GetNodeID(), entries
}

func TestCopyReplacesEveryPeerURL(t *testing.T) {
	source := writeDirectory(t, []*raftpb.Entry{
		newConfChange(t, raftpb.ConfChangeAddLearnerNode, 2, formatRecord(2, "b", false)),
		newConfChange(t, raftpb.ConfChangeAddNode, 2, []byte(`{"id":2,"peerURLs":null,"isPromote":true}`)),
		newConfChange(t, raftpb.ConfChangeAddNode, 3, formatRecord(3, "b", false)), // A duplicate URL, which etcd rejects.
		newConfChange(t, raftpb.ConfChangeAddNode, 4, formatRecord(4, "c", false)),
		newConfChange(t, raftpb.ConfChangeRemoveNode, 4, nil),
		newConfChange(t, raftpb.ConfChangeAddLearnerNode, 5, formatRecord(5, "c", false)),
		newConfChange(t, raftpb.ConfChangeUpdateNode, 5, formatRecord(5, "d", false)),
		{Data: mustMarshal(t, &pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 2, Alarm: pb.AlarmType_NOSPACE}})},
		{Data: []byte("\x12\x03PUT\x1a\x04/1/k")},
		{Data: mustMarshal(t, &pb.InternalRaftRequest{LeaseGrant: &pb.LeaseGrantRequest{ID: 9, TTL: 5}})},
	})
	rewrite := Rewrite{PeerURLs: map[string]string{}, MemberID: 2, ExtendLeases: true}
	for _, host := range []string{"a", "b", "c", "d"} {
		_, err := Copy(t.Context(), source, filepath.Join(t.TempDir(), "copy"), rewrite)
		require.ErrorContains(t, err, "has no replacement", "without a replacement for %s", host)
		rewrite.PeerURLs["https://"+host+".stored"] = "https://" + host + ".private"
	}
	target := Directory{Data: filepath.Join(t.TempDir(), "copy")}
	state, err := Copy(t.Context(), source, target.Data, rewrite)
	require.NoError(t, err)
	require.Equal(t, []Member{
		{ID: 1, Name: "first", PeerURLs: []string{"https://a.stored"}}, {ID: 2, PeerURLs: []string{"https://b.stored"}},
		{ID: 5, PeerURLs: []string{"https://d.stored"}, IsLearner: true},
	}, state.Members)
	require.Equal(t, []Alarm{{2, pb.AlarmType_NOSPACE}}, state.Alarms)
	require.Equal(t, 1, state.V2Nodes)
	require.True(t, state.HasV2Requests)

	files, err := target.listFiles()
	require.NoError(t, err)
	for _, file := range append(files.segments, files.raftSnapshots...) {
		content, err := os.ReadFile(file.path)
		require.NoError(t, err)
		require.NotContains(t, string(content), ".stored", file.path)
		require.Equal(t, filepath.Ext(file.path) == ".snap", bytes.Contains(content, []byte(`"v2-value","CreatedIndex":18446744073709551615`)))
	}
	database, err := ReadDatabase(target.DatabasePath())
	require.NoError(t, err)
	require.Equal(t, []string{"https://a.private"}, database.Members[0].PeerURLs)
	memberID, entries := readLog(t, target)
	require.EqualValues(t, 2, memberID)
	var grant pb.InternalRaftRequest
	require.NoError(t, proto.Unmarshal(entries[len(entries)-1].Data, &grant))
	require.EqualValues(t, LeaseExtension+5, grant.LeaseGrant.TTL)
}

func generateEntries(t *testing.T, seed uint64) (entries []*raftpb.Entry) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range 60 {
		put := &pb.PutRequest{Key: []byte("k"), Value: bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(700))}
		entries = append(entries, &raftpb.Entry{Data: mustMarshal(t, &pb.InternalRaftRequest{Put: put})})
	}
	return entries
}

// A changed member ID changes the checksum of every later record, in every segment.
func TestCopyPreservesRandomLogs(t *testing.T) {
	for seed := range uint64(5) {
		expected, target := generateEntries(t, seed), Directory{Data: filepath.Join(t.TempDir(), "copy")}
		_, err := Copy(t.Context(), writeDirectory(t, expected), target.Data, Rewrite{MemberID: 1 << 60})
		require.NoError(t, err)
		_, actual := readLog(t, target)
		require.Len(t, actual, len(expected))
		for i := range expected {
			require.True(t, proto.Equal(expected[i], actual[i]), "seed %d, entry %d", seed, i)
		}
	}
}

func TestCopyOfDamagedFiles(t *testing.T) {
	for name, test := range map[string]struct {
		damage   func(files fileList) error
		expected string
	}{
		"torn last record":  {func(l fileList) error { return os.Truncate(l.segments[len(l.segments)-1].path, 101) }, ""},
		"truncated segment": {func(l fileList) error { return os.Truncate(l.segments[0].path, 1001) }, "unexpected EOF"},
		"missing segment":   {func(l fileList) error { return os.Remove(l.segments[1].path) }, "does not continue the previous segment"},
		"truncated db":      {func(l fileList) error { return os.Truncate(l.databases[0].path, int64(4*os.Getpagesize())) }, "database"},
	} {
		source := writeDirectory(t, generateEntries(t, 1))
		files, err := source.listFiles()
		require.NoError(t, err)
		require.NoError(t, test.damage(files))
		if _, err = Copy(t.Context(), source, filepath.Join(t.TempDir(), "copy"), Rewrite{}); test.expected == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, test.expected, name)
		}
	}
}

func TestChangeDuringCopyIsDetected(t *testing.T) {
	source := writeDirectory(t, nil)
	files, err := source.listFiles()
	require.NoError(t, err)
	require.NoError(t, source.checkUnchanged(files))
	require.NoError(t, os.Truncate(source.DatabasePath(), 1<<20))
	require.ErrorContains(t, source.checkUnchanged(files), "in use")
}
