package framework

import (
	"errors"
	"fmt"
)

// ErrCannotJudge marks an inconclusive result: an error that is caused by the machine or the harness and says nothing
// about etcd. Examples are no free port, a full disk, and a fault that had no effect.
var ErrCannotJudge = errors.New("cannot be judged")

// ErrUnsupported marks an operation that the cluster's Runtime or this machine cannot perform.
var ErrUnsupported = errors.New("not supported by this runtime")

// ErrUnsupportedPlatform marks an operation that this machine cannot perform. It also matches ErrUnsupported.
var ErrUnsupportedPlatform error = unsupportedPlatformError{}

type unsupportedPlatformError struct{}

func (unsupportedPlatformError) Error() string        { return "not supported on this machine" }
func (unsupportedPlatformError) Is(target error) bool { return target == ErrUnsupported }

// markInconclusive wraps err in ErrCannotJudge, unless it is nil or already classified.
func markInconclusive(err error) error {
	if err == nil || errors.Is(err, ErrCannotJudge) || errors.Is(err, ErrUnsupported) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrCannotJudge, err)
}
