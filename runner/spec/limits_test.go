package spec

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
)

func TestWithMinimumLimits(t *testing.T) {
	type values = settings.Values
	replaceAll := func(_ binaries.Binary, v values) values { return values{"snapshot-count": v["max-txn-ops"]} }
	for name, test := range map[string]struct {
		config          framework.Config
		input, expected values
	}{
		"sufficient": {input: values{"max-txn-ops": "64", "auto-compaction-retention": "1"}, expected: values{"max-txn-ops": "64", "auto-compaction-retention": "1"}},
		"too low":    {input: values{"max-txn-ops": "2", "auto-compaction-retention": "1s"}, expected: values{"max-txn-ops": "16", "auto-compaction-retention": "0"}},
		"no quota":   {input: values{"quota-backend-bytes": "-1"}, expected: values{"quota-backend-bytes": "-1"}},
		"the spec's": {framework.Config{Settings: values{"max-txn-ops": "8"}}, values{"max-txn-ops": "8"}, values{"max-txn-ops": "8"}},
		"its Tailor": {framework.Config{Tailor: replaceAll}, values{"max-txn-ops": "2"}, values{"snapshot-count": "16"}},
	} {
		require.Equal(t, test.expected, WithMinimumLimits(test.config).Tailor(binaries.Binary{}, test.input), name)
	}
}

func TestWithSkipOnRequestLimit(t *testing.T) {
	for serverErr, isLimit := range map[error]bool{
		rpctypes.ErrGRPCTooManyOps: true, rpctypes.ErrGRPCRequestTooLarge: true, rpctypes.ErrGRPCDuplicateKey: false,
		status.Error(codes.ResourceExhausted, "grpc: received message larger than max (9 vs. 8)"): true,
	} {
		for _, cluster := range []*framework.Cluster{nil, {}} {
			reject := func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
				return serverErr
			}
			// reject answers every call, so the connection is never opened.
			conn, err := grpc.NewClient("127.0.0.1:0", grpc.WithTransportCredentials(insecure.NewCredentials()),
				WithSkipOnRequestLimit(&env.Store{Cluster: cluster}), grpc.WithChainUnaryInterceptor(reject))
			require.NoError(t, err)
			_, err = clientv3.NewKVFromKVClient(pb.NewKVClient(conn), nil).Put(t.Context(), "k", "v")
			require.Equal(t, isLimit && cluster == nil, errors.Is(err, framework.ErrUnsupported), "%v", err)
			require.NoError(t, conn.Close())
		}
	}
}
