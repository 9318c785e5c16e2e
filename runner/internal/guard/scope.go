package guard

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// scope is the keys and leases of one spec.
type scope struct {
	prefix    string
	ownsLease func(id int64) bool
}

// checkRequest returns an error if request accesses anything outside the scope, or has an unknown type.
func (s scope) checkRequest(request any) error {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return s.checkRead(r.GetKey(), r.GetRangeEnd())
	case *pb.WatchRequest:
		return s.checkRead(r.GetCreateRequest().GetKey(), r.GetCreateRequest().GetRangeEnd())
	case *pb.PutRequest:
		return s.checkKeyRange("writes", r.GetKey(), nil)
	case *pb.DeleteRangeRequest:
		return s.checkKeyRange("deletes", r.GetKey(), r.GetRangeEnd())
	case *pb.TxnRequest:
		return s.checkTxn(r)
	case *pb.LeaseRevokeRequest:
		return s.checkLease(r.GetID())
	case *pb.LeaseKeepAliveRequest:
		return s.checkLease(r.GetID())
	case *pb.AlarmRequest:
		if r.GetAction() == pb.AlarmRequest_GET {
			return nil
		}
	case *pb.LeaseGrantRequest, *pb.LeaseTimeToLiveRequest, *pb.LeaseLeasesRequest, *pb.StatusRequest, *pb.MemberListRequest,
		*grpc_health_v1.HealthCheckRequest:
		return nil
	}
	return errors.New("concerns the whole store")
}

func (s scope) checkTxn(txn *pb.TxnRequest) error {
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		var err error
		switch op := op.GetRequest().(type) {
		case nil:
		case *pb.RequestOp_RequestRange:
			err = s.checkRequest(op.RequestRange)
		case *pb.RequestOp_RequestPut:
			err = s.checkRequest(op.RequestPut)
		case *pb.RequestOp_RequestDeleteRange:
			err = s.checkRequest(op.RequestDeleteRange)
		case *pb.RequestOp_RequestTxn:
			err = s.checkRequest(op.RequestTxn)
		default:
			err = s.checkRequest(op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRead keeps other clients' values, which may be secrets, out of failure messages. It allows a read of any
// single key, such as compact_rev_key, since a spec can name only well-known keys.
func (s scope) checkRead(key, end []byte) error {
	if len(end) == 0 {
		return nil
	}
	return s.checkKeyRange("reads", key, end)
}

func (s scope) checkKeyRange(verb string, key, end []byte) error {
	switch {
	case !bytes.HasPrefix(key, []byte(s.prefix)):
		return fmt.Errorf("%s %q, outside the prefix", verb, key)
	case string(end) == "\x00" || string(end) > clientv3.GetPrefixRangeEnd(s.prefix):
		return fmt.Errorf("%s from %q to %q, past the end of the prefix", verb, key, end)
	}
	return nil
}

func (s scope) checkLease(id int64) error {
	if !s.ownsLease(id) {
		return fmt.Errorf("changes the lease %x, which the spec was not granted", id)
	}
	return nil
}
