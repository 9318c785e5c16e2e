package guard

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/job"
)

// newTestBudget returns a budget that has no reservation yet.
func newTestBudget(quota job.Quota, id int, sizeBytes *atomic.Int64) *Budget {
	return &Budget{quota: quota, id: fmt.Sprint(id), readSize: func(context.Context) (int64, error) { return sizeBytes.Load(), nil }}
}

func newTestQuota(t *testing.T, bytes int64) job.Quota {
	return job.Quota{Bytes: bytes, ReservationFile: filepath.Join(t.TempDir(), "reservations.json")}
}

func TestSizeLimitLeavesHalfOfTheFreeSpace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		quota := job.Quota{Bytes: rapid.Int64Range(1, 1<<40).Draw(t, "quota"), InitialSizeBytes: rapid.Int64Range(0, 1<<40).Draw(t, "size")}
		limit := computeSizeLimit(quota)
		require.LessOrEqual(t, limit-quota.InitialSizeBytes, max(0, quota.Bytes-quota.InitialSizeBytes)/2)
		require.Less(t, limit, quota.Bytes-quota.Bytes/10)
	})
}

func TestConcurrentBudgetsShareOneLimit(t *testing.T) {
	quota, request := newTestQuota(t, 3_000_000), &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 4000)}
	var sizeBytes, grantedBytes atomic.Int64 // The size never includes the writes, as before a backend commit.
	var group sync.WaitGroup
	errs := make([]error, 4*maxShareDivisor)
	for i := range errs {
		group.Go(func() {
			budget := newTestBudget(quota, i, &sizeBytes)
			for errs[i] == nil {
				errs[i] = budget.chargeRequest(t.Context(), request)
			}
			grantedBytes.Add(budget.spentBytes)
		})
	}
	group.Wait()
	for _, err := range errs {
		require.ErrorIs(t, err, framework.ErrUnsupported)
	}
	require.LessOrEqual(t, grantedBytes.Load(), computeSizeLimit(quota))
	require.Greater(t, grantedBytes.Load(), computeSizeLimit(quota)/2)
}

func TestBudgetFollowsTheDatabaseSize(t *testing.T) {
	quota, request := newTestQuota(t, 100<<20), &pb.PutRequest{Value: make([]byte, 100<<10)}
	var sizeBytes atomic.Int64
	budget := newTestBudget(quota, 0, &sizeBytes)
	require.NoError(t, budget.chargeRequest(t.Context(), request))
	sizeBytes.Store(computeSizeLimit(quota))
	require.ErrorIs(t, budget.chargeRequest(t.Context(), request), framework.ErrUnsupported, "another client used the space")

	budget.readSize = func(context.Context) (int64, error) { return 0, errors.New("unreachable") }
	require.ErrorIs(t, budget.chargeRequest(t.Context(), request), framework.ErrCannotJudge)
}

func TestNewBudgetWaitsForAReleasedReservationToExpire(t *testing.T) {
	quota := newTestQuota(t, 100<<20)
	var sizeBytes atomic.Int64
	sizeBytes.Store(computeSizeLimit(quota) - minReservationBytes)
	first := newTestBudget(quota, 0, &sizeBytes)
	require.NoError(t, first.chargeRequest(t.Context(), &pb.LeaseGrantRequest{}))
	require.NoError(t, first.release(t.Context()))

	contended, err := newTestBudget(quota, 1, &sizeBytes).reserveBytes(t.Context(), minReservationBytes)
	require.ErrorIs(t, err, framework.ErrUnsupported, "the size may not include the first spec's write yet")
	require.True(t, contended)
	_, err = NewBudget(t.Context(), quota, "next", first.readSize)
	require.NoError(t, err)
}

func TestEstimateCoversNestedAndImplicitValues(t *testing.T) {
	budget, value := &Budget{}, make([]byte, 10_000)
	put := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Value: value}}}
	nested := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Failure: listOps(put, put)}}}
	putBytes := estimatePutBytes(0, len(value))
	require.Equal(t, 3*putBytes, budget.estimateRequestBytes(&pb.TxnRequest{Success: listOps(put, nested), Failure: listOps(put)}))
	require.Equal(t, putBytes, budget.estimateRequestBytes(&pb.PutRequest{IgnoreValue: true}))
	require.Zero(t, budget.estimateRequestBytes(&pb.TxnRequest{Success: listOps(newRangeOp("k"))}))
}

func TestClassifyError(t *testing.T) {
	large, small := &pb.PutRequest{Value: make([]byte, 2*minRequestLimit)}, &pb.PutRequest{}
	create := &pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte("k"), Target: pb.Compare_MOD}}, Success: listOps(newPutOp("k"))}
	for name, c := range map[string]struct {
		request       any
		err, expected error
	}{
		"large request":             {large, rpctypes.ErrGRPCRequestTooLarge, framework.ErrUnsupported},
		"over gRPC's limit":         {large, status.Error(codes.ResourceExhausted, "grpc: received message larger than max"), framework.ErrUnsupported},
		"small request":             {small, rpctypes.ErrGRPCRequestTooLarge, rpctypes.ErrGRPCRequestTooLarge},
		"many operations":           {&pb.TxnRequest{Success: listOps(newPutOp("a"), newPutOp("b"))}, rpctypes.ErrGRPCTooManyOps, framework.ErrUnsupported},
		"transaction of Kubernetes": {create, rpctypes.ErrGRPCTooManyOps, rpctypes.ErrGRPCTooManyOps},
		"no space":                  {small, rpctypes.ErrGRPCNoSpace, framework.ErrCannotJudge},
		"unimplemented":             {small, status.Error(codes.Unimplemented, ""), framework.ErrUnsupported},
	} {
		guard := &Guard{External: true, Abort: func(error) {}}
		// clientv3 passes every error through rpctypes.Error.
		actual := rpctypes.Error(guard.classifyError(pb.KV_Txn_FullMethodName, c.request, c.err))
		require.ErrorIs(t, actual, rpctypes.Error(c.expected), name)
	}
}
