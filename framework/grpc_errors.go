package framework

import (
	"context"
	"errors"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// GetErrorCode returns the gRPC code of an error from clientv3 or from a generated stub.
func GetErrorCode(err error) codes.Code {
	if translated := (rpctypes.EtcdError{}); errors.As(err, &translated) {
		return translated.Code()
	}
	return status.Code(err)
}

// Unanswered reports whether err is indeterminate: the call failed because of a missing leader, a lost connection or a
// timeout, and may still take effect.
func Unanswered(err error) bool {
	if err == nil || errors.Is(rpctypes.Error(err), rpctypes.ErrUnhealthy) {
		return false
	}
	code := GetErrorCode(err)
	// etcd returns the last two errors with the code Unknown.
	return code == codes.Unavailable || code == codes.DeadlineExceeded ||
		strings.Contains(err.Error(), context.DeadlineExceeded.Error()) || strings.Contains(err.Error(), "raft proposal dropped")
}
