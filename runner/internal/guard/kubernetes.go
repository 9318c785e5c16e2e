package guard

import (
	"regexp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// compactRevKey is the key by which API servers elect the one that compacts.
const compactRevKey = "compact_rev_key"

// isRequiredByKubernetes reports whether the API server sends requests of this form and has no fallback for them.
// It has a fallback for RangeStream.
func isRequiredByKubernetes(method string, request any) bool {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return method != pb.KV_RangeStream_FullMethodName && isPlainRange(r)
	case *pb.TxnRequest:
		return isOptimisticWrite(r)
	case *pb.WatchRequest:
		create := r.GetCreateRequest()
		return len(create.GetFilters()) == 0 && create.GetWatchId() == 0 && !create.GetFragment() && create.GetStartRevision() >= 0
	case *pb.LeaseGrantRequest:
		return r.GetID() == 0
	case *pb.CompactionRequest:
		return !r.GetPhysical()
	case *pb.StatusRequest:
		return true
	}
	return false
}

func isPlainRange(r *pb.RangeRequest) bool {
	plain := &pb.RangeRequest{Key: r.Key, Revision: r.Revision, Limit: min(r.Limit, 1)}
	if len(r.RangeEnd) > 0 {
		plain.RangeEnd, plain.Limit, plain.KeysOnly, plain.CountOnly = r.RangeEnd, r.Limit, r.KeysOnly, r.CountOnly
	}
	return proto.Equal(r, plain)
}

// isOptimisticWrite matches a put or a deletion of one key on the condition that the key is unchanged. The failure
// branch is a read of that key, or empty for a creation and for a write through the watch cache.
func isOptimisticWrite(txn *pb.TxnRequest) bool {
	if len(txn.GetCompare()) != 1 || len(txn.GetSuccess()) != 1 || len(txn.GetFailure()) > 1 {
		return false
	}
	compare, write := txn.Compare[0], txn.Success[0]
	key := compare.GetKey()
	comparesRevision := compare.GetTarget() == pb.Compare_MOD || compare.GetTarget() == pb.Compare_VERSION && string(key) == compactRevKey
	if !comparesRevision || compare.GetResult() != pb.Compare_EQUAL || len(compare.GetRangeEnd()) > 0 {
		return false
	}
	put := write.GetRequestPut()
	isPut := proto.Equal(put, &pb.PutRequest{Key: key, Value: put.GetValue(), Lease: put.GetLease()})
	return (isPut || proto.Equal(write.GetRequestDeleteRange(), &pb.DeleteRangeRequest{Key: key})) &&
		(len(txn.Failure) == 0 || proto.Equal(txn.Failure[0].GetRequestRange(), &pb.RangeRequest{Key: key}))
}

// unimplementedPattern matches the messages of stores that use another code than Unimplemented, as kine does.
var unimplementedPattern = regexp.MustCompile(`(?i)\b(not supported|unsupported|not implemented|unimplemented)\b`)

func isUnimplemented(err error) bool {
	switch response := status.Convert(err); response.Code() {
	case codes.Unimplemented:
		return true
	case codes.Unknown, codes.InvalidArgument:
		return unimplementedPattern.MatchString(response.Message())
	default:
		return false
	}
}
