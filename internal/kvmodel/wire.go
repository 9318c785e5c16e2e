package kvmodel

import (
	"cmp"
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// SendRequest makes exactly one call for a request of kind Range, Put, Delete or Txn.
func SendRequest(ctx context.Context, kv pb.KVClient, request Request) (*pb.ResponseOp, error) {
	switch op := EncodeRequest(request); request.Kind {
	case Range:
		response, err := kv.Range(ctx, op.GetRequestRange())
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: response}}, err
	case Put:
		response, err := kv.Put(ctx, op.GetRequestPut())
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: response}}, err
	case Delete:
		response, err := kv.DeleteRange(ctx, op.GetRequestDeleteRange())
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: response}}, err
	default:
		response, err := kv.Txn(ctx, op.GetRequestTxn())
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: response}}, err
	}
}

var sortTargets = map[Field]pb.RangeRequest_SortTarget{
	FieldKey: pb.RangeRequest_KEY, FieldVersion: pb.RangeRequest_VERSION, FieldCreated: pb.RangeRequest_CREATE,
	FieldModified: pb.RangeRequest_MOD, FieldValue: pb.RangeRequest_VALUE,
}

// EncodeRequest converts a request of kind Range, Put, Delete or Txn to its protobuf message.
func EncodeRequest(r Request) *pb.RequestOp {
	key, end := []byte(r.Key), []byte(r.End)
	switch r.Kind {
	case Range:
		o := cmp.Or(r.Options, &RangeOptions{})
		message := &pb.RangeRequest{
			Key: key, RangeEnd: end, Revision: r.Revision, Limit: r.Limit, Serializable: r.Serializable, KeysOnly: o.KeysOnly, CountOnly: o.CountOnly,
			MinModRevision: o.MinModified, MaxModRevision: o.MaxModified, MinCreateRevision: o.MinCreated, MaxCreateRevision: o.MaxCreated,
		}
		if o.SortOrder != 0 {
			message.SortTarget = sortTargets[o.SortTarget]
			message.SortOrder = map[int]pb.RangeRequest_SortOrder{1: pb.RangeRequest_ASCEND, -1: pb.RangeRequest_DESCEND}[o.SortOrder]
		}
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: message}}
	case Put:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{
			Key: key, Value: []byte(r.Value), Lease: r.Lease, PrevKv: r.Previous, IgnoreValue: r.IgnoreValue, IgnoreLease: r.IgnoreLease}}}
	case Delete:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{
			RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: r.Previous}}}
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{
		Compare: mapSlice(r.If, encodeCompare), Success: mapSlice(r.Then, EncodeRequest), Failure: mapSlice(r.Else, EncodeRequest)}}}
}

func encodeCompare(c Compare) *pb.Compare {
	message := map[Field]*pb.Compare{
		FieldModified: {Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: c.Modified}},
		FieldCreated:  {Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: c.Created}},
		FieldVersion:  {Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: c.Version}},
		FieldValue:    {Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(c.Value)}},
		FieldLease:    {Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: c.Lease}},
	}[c.Target]
	message.Key, message.RangeEnd, message.Result = []byte(c.Key), []byte(c.End), pb.Compare_CompareResult(c.Operator)
	return message
}

// EncodeResult converts the result of request to its protobuf message, without headers.
func EncodeResult(request *Request, result Result) *pb.ResponseOp {
	kvs := mapSlice(result.KVs, func(kv KV) *mvccpb.KeyValue {
		return &mvccpb.KeyValue{Key: []byte(kv.Key), Value: []byte(kv.Value), CreateRevision: kv.Created, ModRevision: kv.Modified, Version: kv.Version, Lease: kv.Lease}
	})
	switch request.Kind {
	case Range:
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: &pb.RangeResponse{Kvs: kvs, Count: result.Count, More: result.More}}}
	case Put:
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: &pb.PutResponse{PrevKv: cmp.Or(kvs...)}}}
	case Delete:
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: &pb.DeleteRangeResponse{PrevKvs: kvs, Deleted: result.Count}}}
	}
	txn := &pb.TxnResponse{Succeeded: result.Succeeded}
	for i, step := range request.SelectBranch(result.Succeeded) {
		txn.Responses = append(txn.Responses, EncodeResult(&step, result.Results[i]))
	}
	return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: txn}}
}

// DecodeResponse converts a response of any of the four kinds.
func DecodeResponse(op *pb.ResponseOp) Result {
	result := decodeResponseBody(op)
	result.Revision = cmp.Or(op.GetResponseRange().GetHeader(), op.GetResponsePut().GetHeader(),
		op.GetResponseDeleteRange().GetHeader(), op.GetResponseTxn().GetHeader()).GetRevision()
	return result
}

func decodeResponseBody(op *pb.ResponseOp) Result {
	switch read, deletion, txn := op.GetResponseRange(), op.GetResponseDeleteRange(), op.GetResponseTxn(); {
	case read != nil:
		return Result{KVs: mapSlice(read.Kvs, decodeKV), Count: read.Count, More: read.More}
	case deletion != nil:
		return Result{KVs: mapSlice(deletion.PrevKvs, decodeKV), Count: deletion.Deleted}
	case txn != nil:
		return Result{Succeeded: txn.Succeeded, Results: mapSlice(txn.Responses, decodeResponseBody)}
	case op.GetResponsePut().GetPrevKv() != nil:
		return Result{KVs: []KV{decodeKV(op.GetResponsePut().PrevKv)}}
	}
	return Result{}
}

// DecodeEvents converts watch events. Of a deletion it keeps the key and the revision, which is all that etcd defines.
func DecodeEvents(events []*mvccpb.Event) []Event {
	return mapSlice(events, func(event *mvccpb.Event) Event {
		kv := decodeKV(event.GetKv())
		if event.GetType() == mvccpb.DELETE {
			kv = KV{Key: kv.Key, Modified: kv.Modified}
		}
		return Event{KV: kv, Previous: decodeKV(event.GetPrevKv())}
	})
}

func decodeKV(kv *mvccpb.KeyValue) KV {
	return KV{Key: string(kv.GetKey()), Value: string(kv.GetValue()), Created: kv.GetCreateRevision(),
		Modified: kv.GetModRevision(), Version: kv.GetVersion(), Lease: kv.GetLease()}
}

func mapSlice[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}
