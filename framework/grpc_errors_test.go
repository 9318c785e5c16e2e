package framework_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/framework"
)

func TestUnansweredExcludesRejections(t *testing.T) {
	for err, unanswered := range map[error]bool{
		nil:                          false,
		rpctypes.ErrGRPCUnhealthy:    false,
		rpctypes.ErrUnhealthy:        false,
		rpctypes.ErrPermissionDenied: false,
		context.Canceled:             false,
		rpctypes.ErrGRPCNoLeader:     true,
		rpctypes.ErrTimeout:          true,
		fmt.Errorf("put: %w", context.DeadlineExceeded):          true,
		status.Error(codes.Unknown, "context deadline exceeded"): true,
		status.Error(codes.Unknown, "raft proposal dropped"):     true,
	} {
		assert.Equal(t, unanswered, framework.Unanswered(err), "%v", err)
	}
}
