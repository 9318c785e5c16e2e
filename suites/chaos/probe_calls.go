package chaos

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
)

var probeKey = []byte("probe")

func putProbeKey(ctx context.Context, m *framework.Member) (*pb.PutResponse, error) {
	return pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: probeKey})
}

func getProbeKey(ctx context.Context, m *framework.Member) (*pb.RangeResponse, error) {
	return pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: probeKey})
}

func getLeaderID(ctx context.Context, m *framework.Member) (uint64, error) {
	status, err := m.Status(ctx)
	return status.GetLeader(), err
}

// callWithShortTimeout makes a call that is expected to block or fail, with a timeout well below electionTimeout.
func callWithShortTimeout[Response any](ctx context.Context, m *framework.Member, call func(context.Context, *framework.Member) (Response, error)) error {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout/4)
	defer cancel()
	_, err := call(ctx, m)
	return err
}
