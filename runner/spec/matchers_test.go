package spec

import (
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func TestFailWith(t *testing.T) {
	for name, test := range map[string]struct {
		actual        error
		expectedMatch bool
	}{
		"the client's error":       {rpctypes.ErrTimeout, true},
		"the gRPC status":          {rpctypes.ErrGRPCTimeout, true},
		"a wrapped error":          {fmt.Errorf("put: %w (3 attempts)", rpctypes.ErrTimeout), true},
		"an error with more text":  {rpctypes.ErrTimeoutDueToLeaderFail, false},
		"a status with more text":  {rpctypes.ErrGRPCTimeoutWaitAppliedIndex, false},
		"an error of another kind": {errors.New("connection refused"), false},
		"no error":                 {nil, false},
	} {
		if isMatch, err := FailWith(rpctypes.ErrTimeout).Match(test.actual); err != nil || isMatch != test.expectedMatch {
			t.Errorf("%s: Match(%v) = %t, %v; expected %t", name, test.actual, isMatch, err, test.expectedMatch)
		}
	}
}
