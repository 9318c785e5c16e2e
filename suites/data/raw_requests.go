package data

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

func newRawRange(request *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: request}}
}

func newRawPut(request *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: request}}
}

func newRawDelete(request *pb.DeleteRangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: request}}
}

func newRawNestedTxn(request *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: request}}
}

// newRawTxn returns a transaction with no condition.
func newRawTxn(ops ...*pb.RequestOp) *pb.TxnRequest { return &pb.TxnRequest{Success: ops} }

// sendKeepAlive renews a lease once. Unlike clientv3, it does not retry, and returns the response for an absent lease.
func sendKeepAlive(ctx context.Context, leases pb.LeaseClient, id int64) (*pb.LeaseKeepAliveResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := leases.LeaseKeepAlive(ctx)
	if err != nil {
		return nil, err
	}
	// If Send fails, Recv returns the cause.
	_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: id})
	return stream.Recv()
}

// readRangeStream returns all chunks of a streamed range.
func readRangeStream(ctx context.Context, kv pb.KVClient, request *pb.RangeRequest) ([]*pb.RangeResponse, error) {
	stream, err := kv.RangeStream(ctx, request)
	if err != nil {
		return nil, err
	}
	return receiveChunks(stream)
}

// receiveChunks returns the remaining chunks of stream.
func receiveChunks(stream pb.KV_RangeStreamClient) (chunks []*pb.RangeResponse, err error) {
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return chunks, nil
		} else if err != nil {
			return chunks, err
		}
		chunks = append(chunks, response.RangeResponse)
	}
}

func mergeChunks(chunks []*pb.RangeResponse) *pb.RangeResponse {
	merged := &pb.RangeResponse{}
	for _, chunk := range chunks {
		proto.Merge(merged, chunk)
	}
	return merged
}
