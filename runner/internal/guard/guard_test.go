package guard

import (
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/etcdconform/etcdconform/framework"
)

func newPutOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}}
}

func newRangeOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key)}}}
}

func newDeleteRequest(key, end string) *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}
}

func newWatchRequest(create *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}
}

func listOps(list ...*pb.RequestOp) []*pb.RequestOp { return list }

func TestScope(t *testing.T) {
	newNestedTxn := func(op *pb.RequestOp) *pb.TxnRequest {
		return &pb.TxnRequest{Success: listOps(&pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Failure: listOps(op)}}})}
	}
	for name, c := range map[string]struct {
		request any
		allowed bool
	}{
		"own put":              {&pb.PutRequest{Key: []byte("/p/a")}, true},
		"put beside":           {&pb.PutRequest{Key: []byte("/p")}, false},
		"put of no key":        {&pb.PutRequest{}, false},
		"delete the prefix":    {newDeleteRequest("/p/", "/p0"), true},
		"delete one past it":   {newDeleteRequest("/p/", "/p0\x00"), false},
		"delete to the end":    {newDeleteRequest("/p/", "\x00"), false},
		"delete from before":   {newDeleteRequest("/o", "/p0"), false},
		"nested own put":       {newNestedTxn(newPutOp("/p/a")), true},
		"nested foreign put":   {newNestedTxn(newPutOp("/q")), false},
		"read of a named key":  {&pb.RangeRequest{Key: []byte(compactRevKey)}, true},
		"read of everything":   {&pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}, false},
		"watch of everything":  {newWatchRequest(&pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}}), false},
		"watch of the prefix":  {newWatchRequest(&pb.WatchCreateRequest{Key: []byte("/p/"), RangeEnd: []byte("/p0")}), true},
		"own revoke":           {&pb.LeaseRevokeRequest{ID: 7}, true},
		"foreign revoke":       {&pb.LeaseRevokeRequest{ID: 8}, false},
		"foreign keep-alive":   {&pb.LeaseKeepAliveRequest{ID: 8}, false},
		"compaction":           {&pb.CompactionRequest{}, false},
		"defragmentation":      {&pb.DefragmentRequest{}, false},
		"alarm list":           {&pb.AlarmRequest{}, true},
		"alarm disarm":         {&pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE}, false},
		"member removal":       {&pb.MemberRemoveRequest{}, false},
		"leader move":          {&pb.MoveLeaderRequest{}, false},
		"auth":                 {&pb.AuthEnableRequest{}, false},
		"stream of other kind": {nil, false},
	} {
		err := scope{prefix: "/p/", ownsLease: func(id int64) bool { return id == 7 }}.checkRequest(c.request)
		if (err == nil) != c.allowed {
			t.Errorf("%s: error is %v, expected allowed = %t", name, err, c.allowed)
		}
	}
}

func TestAllowedDeletionsCoverNoForeignKey(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	key := func() string {
		text := []string{"", "/p", "/p/"}[random.IntN(3)]
		for range random.IntN(3) {
			text += []string{"\x00", ".", "/", "0", "\xff"}[random.IntN(5)]
		}
		return text
	}
	covered := 0
	for range 50000 {
		from, end, deletedKey := key(), key(), key()
		covers := deletedKey == from && end == "" || deletedKey >= from && (end == "\x00" || deletedKey < end)
		if covers && (scope{prefix: "/p/"}).checkRequest(newDeleteRequest(from, end)) == nil {
			covered++
			if !strings.HasPrefix(deletedKey, "/p/") {
				t.Fatalf("deleting from %q to %q is allowed, and removes %q", from, end, deletedKey)
			}
		}
	}
	if covered == 0 {
		t.Fatal("no allowed deletion covered any key")
	}
}

func TestIsRequiredByKubernetes(t *testing.T) {
	compareModRevision := func(revision int64) []*pb.Compare {
		return []*pb.Compare{{Key: []byte("k"), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}}
	}
	compareVersion := func(key string) []*pb.Compare { return []*pb.Compare{{Key: []byte(key), Target: pb.Compare_VERSION}} }
	deleteOp := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: newDeleteRequest("k", "")}}
	for name, c := range map[string]struct {
		request  any
		required bool
	}{
		"get":               {&pb.RangeRequest{Key: []byte("k"), Limit: 1}, true},
		"page":              {&pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), Limit: 9, Revision: 3}, true},
		"serializable read": {&pb.RangeRequest{Key: []byte("k"), Serializable: true}, false},
		"create":            {&pb.TxnRequest{Compare: compareModRevision(0), Success: listOps(newPutOp("k"))}, true},
		"update":            {&pb.TxnRequest{Compare: compareModRevision(3), Success: listOps(newPutOp("k")), Failure: listOps(newRangeOp("k"))}, true},
		"delete":            {&pb.TxnRequest{Compare: compareModRevision(3), Success: listOps(deleteOp), Failure: listOps(newRangeOp("k"))}, true},
		"update, no read":   {&pb.TxnRequest{Compare: compareModRevision(3), Success: listOps(newPutOp("k"))}, true},
		"delete, no read":   {&pb.TxnRequest{Compare: compareModRevision(3), Success: listOps(deleteOp)}, true},
		"watch, no prev_kv": {newWatchRequest(&pb.WatchCreateRequest{ProgressNotify: true}), true},
		"compaction claim":  {&pb.TxnRequest{Compare: compareVersion(compactRevKey), Success: listOps(newPutOp(compactRevKey)), Failure: listOps(newRangeOp(compactRevKey))}, true},
		"other version":     {&pb.TxnRequest{Compare: compareVersion("k"), Success: listOps(newPutOp("k")), Failure: listOps(newRangeOp("k"))}, false},
		"put of other key":  {&pb.TxnRequest{Compare: compareModRevision(0), Success: listOps(newPutOp("l"))}, false},
		"two puts":          {&pb.TxnRequest{Compare: compareModRevision(0), Success: listOps(newPutOp("k"), newPutOp("l"))}, false},
		"plain put":         {&pb.PutRequest{}, false},
		"watch":             {newWatchRequest(&pb.WatchCreateRequest{PrevKv: true, ProgressNotify: true}), true},
		"watch with an id":  {newWatchRequest(&pb.WatchCreateRequest{WatchId: 4}), false},
		"grant":             {&pb.LeaseGrantRequest{TTL: 5}, true},
		"revoke":            {&pb.LeaseRevokeRequest{}, false},
	} {
		if required := isRequiredByKubernetes("", c.request); required != c.required {
			t.Errorf("%s: required is %t", name, required)
		}
	}
	if isRequiredByKubernetes(pb.KV_RangeStream_FullMethodName, &pb.RangeRequest{}) {
		t.Error("RangeStream is needed, though Kubernetes falls back to Range")
	}
}

func TestIsUnimplemented(t *testing.T) {
	for err, expected := range map[error]bool{
		nil:                                   false,
		status.Error(codes.Unimplemented, ""): true,
		status.Error(codes.Unknown, "lease revoke is not supported"):                 true,
		status.Error(codes.InvalidArgument, "unsupported operations in txn"):         true,
		status.Error(codes.InvalidArgument, "etcdserver: key is not provided"):       false,
		status.Error(codes.Unavailable, "etcdserver: rpc not supported for learner"): false,
	} {
		if isUnimplemented(err) != expected {
			t.Errorf("%v: expected %t", err, expected)
		}
	}
}

func TestRejectedCallIsNotSentAndAbortsTheSpec(t *testing.T) {
	var causes []error
	g := &Guard{Prefix: "/p/", Confine: true, Abort: func(cause error) { causes = append(causes, cause) }}
	sent := 0
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if stream.RecvMsg(&emptypb.Empty{}) == nil {
			sent++
		}
		return stream.SendMsg(&emptypb.Empty{})
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }() // It ends with GracefulStop.
	conn, err := framework.Dial(listener.Addr().String(), nil, g.DialOptions()...)
	require.NoError(t, err)

	_, err = pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: []byte("/p/a")})
	require.NoError(t, err)
	_, err = pb.NewKVClient(conn).Compact(t.Context(), &pb.CompactionRequest{})
	require.ErrorContains(t, err, "its Compact call concerns the whole store")
	_, err = pb.NewMaintenanceClient(conn).Snapshot(t.Context(), &pb.SnapshotRequest{})
	require.ErrorContains(t, err, "its Snapshot call")
	renewals, err := pb.NewLeaseClient(conn).LeaseKeepAlive(t.Context())
	require.NoError(t, err)
	require.ErrorContains(t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: 9}), "lease 9")

	conn.Close()
	server.GracefulStop()
	require.Equal(t, 1, sent)
	require.Len(t, causes, 3)
	require.ErrorIs(t, causes[0], framework.ErrCannotJudge)
}
