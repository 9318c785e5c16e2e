package history

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// sendRequest makes exactly one call. It uses the gRPC stubs, because clientv3 retries and waits for dead members.
func sendRequest(ctx context.Context, member Member, request Request) (Result, error) {
	switch leases := pb.NewLeaseClient(member.Conn); request.Kind {
	case kvmodel.Grant:
		response, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: request.TTL})
		return Result{Revision: response.GetHeader().GetRevision(), Lease: response.GetID()}, err
	case kvmodel.Revoke:
		response, err := leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: request.Lease})
		return Result{Revision: response.GetHeader().GetRevision()}, err
	case kvmodel.Compact:
		response, err := pb.NewKVClient(member.getAdminConn()).Compact(ctx, &pb.CompactionRequest{Revision: request.Revision})
		return Result{Revision: response.GetHeader().GetRevision()}, err
	}
	response, err := kvmodel.SendRequest(ctx, pb.NewKVClient(member.Conn), request)
	return kvmodel.DecodeResponse(response), err
}

// classifyOutcome treats an error as definite only if applying the request produced it. Treating the others as
// unknown is always sound, and the timeline shows whether they took effect.
func classifyOutcome(err error) Outcome {
	switch err := rpctypes.Error(err); {
	case err == nil:
		return Acknowledged
	case errors.Is(err, rpctypes.ErrCompacted):
		return Compacted
	case errors.Is(err, rpctypes.ErrFutureRev):
		return FutureRevision
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return LeaseNotFound
	}
	return Unknown
}

// DecodeWatchResponse converts a response that neither creates nor cancels a watch.
func DecodeWatchResponse(message *pb.WatchResponse) WatchResponse {
	if len(message.GetEvents()) == 0 {
		return WatchResponse{Progress: message.GetHeader().GetRevision()}
	}
	return WatchResponse{Events: kvmodel.DecodeEvents(message.Events)}
}
