package auth

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	. "github.com/etcdconform/etcdconform/runner/spec"
)

// keyRequest is a kind of call on a key range, with the access that it requires. A put uses only the range's first key.
type keyRequest struct {
	name           string
	requiredAccess accessType
	call           func(context.Context, grpc.ClientConnInterface, keyRange) error
}

func (r keyRequest) bindRange(s keyRange) action {
	return action{name: r.name + " " + s.String(), call: func(ctx context.Context, conn grpc.ClientConnInterface) error { return r.call(ctx, conn, s) }}
}

// kvOperation is a keyRequest that can also be part of a transaction.
type kvOperation struct {
	name           string
	requiredAccess accessType
	buildOp        func(keyRange) clientv3.Op
}

var (
	get             = kvOperation{"read", read, func(s keyRange) clientv3.Op { return clientv3.OpGet(s.key, clientv3.WithRange(s.end)) }}
	serializableGet = kvOperation{"read serializably", read, func(s keyRange) clientv3.Op {
		return clientv3.OpGet(s.key, clientv3.WithRange(s.end), clientv3.WithSerializable())
	}}
	count = kvOperation{"count", read, func(s keyRange) clientv3.Op {
		return clientv3.OpGet(s.key, clientv3.WithRange(s.end), clientv3.WithCountOnly())
	}}
	put         = kvOperation{"put", write, func(s keyRange) clientv3.Op { return clientv3.OpPut(s.key, "value") }}
	deleteRange = kvOperation{"delete", write, func(s keyRange) clientv3.Op { return clientv3.OpDelete(s.key, clientv3.WithRange(s.end)) }}
	compare     = kvOperation{"compare", read, func(s keyRange) clientv3.Op {
		return clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(s.key), "=", "value").WithRange(s.end)}, nil, nil)
	}}
	putWithPrevKV = kvOperation{"put and see the previous value of", read | write, func(s keyRange) clientv3.Op {
		return clientv3.OpPut(s.key, "value", clientv3.WithPrevKV())
	}}
	deleteWithPrevKV = kvOperation{"delete and see the previous value of", read | write, func(s keyRange) clientv3.Op {
		return clientv3.OpDelete(s.key, clientv3.WithRange(s.end), clientv3.WithPrevKV())
	}}
)

// newLeasedPut returns a put that attaches the key to lease.
func newLeasedPut(lease clientv3.LeaseID) kvOperation {
	return kvOperation{"put with another's lease", write, func(s keyRange) clientv3.Op { return clientv3.OpPut(s.key, "value", clientv3.WithLease(lease)) }}
}

// wrapInTxn nests o in the branch that a transaction executes.
func (o kvOperation) wrapInTxn() kvOperation {
	return kvOperation{"(in a transaction) " + o.name, o.requiredAccess, func(s keyRange) clientv3.Op { return clientv3.OpTxn(nil, []clientv3.Op{o.buildOp(s)}, nil) }}
}

// wrapInElseBranch nests o in the branch that is not executed, which requires permission too.
func (o kvOperation) wrapInElseBranch() kvOperation {
	return kvOperation{"(in the untaken branch of a transaction) " + o.name, o.requiredAccess, func(s keyRange) clientv3.Op {
		return clientv3.OpTxn(nil, nil, []clientv3.Op{o.buildOp(s)})
	}}
}

func (o kvOperation) toRequest() keyRequest {
	return keyRequest{o.name, o.requiredAccess, func(ctx context.Context, conn grpc.ClientConnInterface, s keyRange) error {
		return GetError(clientv3.NewKVFromKVClient(pb.NewKVClient(conn), nil).Do(ctx, o.buildOp(s)))
	}}
}

func (o kvOperation) bindRange(s keyRange) action { return o.toRequest().bindRange(s) }

func toRequests(operations ...kvOperation) []keyRequest {
	var requests []keyRequest
	for _, o := range operations {
		requests = append(requests, o.toRequest())
	}
	return requests
}

var watch = keyRequest{"watch", read, func(ctx context.Context, conn grpc.ClientConnInterface, s keyRange) error {
	stream, err := pb.NewWatchClient(conn).Watch(ctx)
	if err != nil {
		return err
	}
	// If Send fails, Recv returns the cause.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: []byte(s.key), RangeEnd: []byte(s.end)},
	}})
	response, err := stream.Recv()
	if response.GetCanceled() {
		return errors.New(response.CancelReason)
	}
	return err
}}

var getStream = keyRequest{"stream", read, func(ctx context.Context, conn grpc.ClientConnInterface, s keyRange) error {
	return receiveFirstResponse(pb.NewKVClient(conn).RangeStream(ctx, &pb.RangeRequest{Key: []byte(s.key), RangeEnd: []byte(s.end)}))
}}

// receiveFirstResponse returns err, or else the error of the stream's first Recv.
func receiveFirstResponse[Response any](stream interface{ Recv() (Response, error) }, err error) error {
	if err != nil {
		return err
	}
	return GetError(stream.Recv())
}
