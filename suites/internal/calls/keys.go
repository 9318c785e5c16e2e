package calls

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var (
	scratchKey                     = []byte(scratchPrefix + "key")
	firstKey, rangeStart, rangeEnd = []byte(datasetKey), []byte(DatasetPrefix), []byte(datasetEnd)
	getOp                          = &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: firstKey}}}
	putOp                          = &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: scratchKey, Value: value}}}
	firstKeyExists                 = []*pb.Compare{{Key: firstKey, Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{}}}
)

// LinearizableRead reads one key.
var LinearizableRead = Call{Name: "a linearizable read", Invoke: newRange(&pb.RangeRequest{Key: firstKey})}

// Put overwrites one key.
var Put = Call{Name: "a put", Invoke: func(ctx context.Context, c *Client) error { return c.putKey(ctx, scratchKey) }}

// Reads are the calls of the KV service that change nothing.
var Reads = Group{ID: "reads", Name: "reads", Calls: []Call{
	LinearizableRead,
	{Name: "a serializable read", Invoke: newRange(&pb.RangeRequest{Key: firstKey, Serializable: true})},
	{Name: "a range with a limit", Invoke: newRange(&pb.RangeRequest{Key: rangeStart, RangeEnd: rangeEnd, Limit: 2})},
	{Name: "a count of a range", Invoke: newRange(&pb.RangeRequest{Key: rangeStart, RangeEnd: rangeEnd, CountOnly: true})},
	{Name: "a range without values", IsExpensive: true, Invoke: newRange(&pb.RangeRequest{Key: rangeStart, RangeEnd: rangeEnd, KeysOnly: true})},
	{Name: "a sorted range", IsExpensive: true, Invoke: newRange(&pb.RangeRequest{
		Key: rangeStart, RangeEnd: rangeEnd, Limit: 2, SortTarget: pb.RangeRequest_MOD, SortOrder: pb.RangeRequest_DESCEND,
	})},
	{Name: "a streamed range", Feature: fixtures.RangeStream, IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		stream, err := c.kv.RangeStream(ctx, &pb.RangeRequest{Key: rangeStart, RangeEnd: rangeEnd, Limit: 64})
		if err != nil {
			return err
		}
		return receiveAll(stream.Recv)
	}},
	{Name: "a read-only transaction", Invoke: newTransaction(&pb.TxnRequest{Compare: firstKeyExists, Success: []*pb.RequestOp{getOp}})},
	{Name: "a read of a compacted revision", Invoke: func(ctx context.Context, c *Client) error {
		return checkRefusal(GetError(c.kv.Range(ctx, &pb.RangeRequest{Key: firstKey, Revision: 1})), rpctypes.ErrCompacted)
	}},
}}

// Writes are the calls of the KV service that go through raft.
var Writes = Group{ID: "writes", Name: "writes", Calls: []Call{
	Put,
	{Name: "a put and a delete of a new key", Invoke: func(ctx context.Context, c *Client) error {
		key := newScratchKey()
		return runSteps(
			bindRequest(ctx, c.kv.Put, &pb.PutRequest{Key: key, Value: value, Lease: datasetLease, PrevKv: true}),
			bindRequest(ctx, c.kv.DeleteRange, &pb.DeleteRangeRequest{Key: key, PrevKv: true}),
		)
	}},
	{Name: "a nested transaction", Invoke: newTransaction(&pb.TxnRequest{Compare: firstKeyExists, Success: []*pb.RequestOp{
		getOp, {Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: []*pb.RequestOp{putOp}}}},
	}})},
	{Name: "a transaction whose comparison fails", Invoke: newTransaction(&pb.TxnRequest{Compare: firstKeyExists, Failure: []*pb.RequestOp{putOp}})},
	{Name: "a transaction that is refused", Invoke: func(ctx context.Context, c *Client) error {
		put := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: scratchKey, Value: value, Lease: newID()}}}
		return checkRefusal(GetError(c.kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{put}})), rpctypes.ErrLeaseNotFound)
	}},
	{Name: "a put and a compaction", IsExpensive: true, Invoke: func(ctx context.Context, c *Client) error {
		written, err := c.kv.Put(ctx, &pb.PutRequest{Key: scratchKey, Value: value})
		if err != nil {
			return err
		}
		_, err = c.kv.Compact(ctx, &pb.CompactionRequest{Revision: written.Header.Revision, Physical: true})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			return nil // A concurrent call has compacted a later revision.
		}
		return err
	}},
}}

func newRange(request *pb.RangeRequest) func(context.Context, *Client) error {
	return func(ctx context.Context, c *Client) error { return GetError(c.kv.Range(ctx, request)) }
}

func newTransaction(request *pb.TxnRequest) func(context.Context, *Client) error {
	return func(ctx context.Context, c *Client) error { return GetError(c.kv.Txn(ctx, request)) }
}

func newScratchKey() []byte { return fmt.Append([]byte(scratchPrefix), newID()) }

func (c *Client) putKey(ctx context.Context, key []byte) error {
	return GetError(c.kv.Put(ctx, &pb.PutRequest{Key: key, Value: value}))
}
