package spec

import (
	"fmt"
	"strings"

	"github.com/onsi/gomega/gcustom"
	"github.com/onsi/gomega/types"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// HaveVoters matches a framework.Membership of exactly this many voters and no learner.
func HaveVoters(voters int) types.GomegaMatcher { return HaveMembers(voters, 0) }

// HaveMembers matches a framework.Membership of exactly this many voters and learners.
func HaveMembers(voters, learners int) types.GomegaMatcher {
	var seen []string
	return gcustom.MakeMatcher(func(list framework.Membership) (bool, error) {
		seen = nil
		seenLearners := 0
		for _, m := range list {
			role := "voter"
			if m.IsLearner {
				role = "learner"
				seenLearners++
			}
			seen = append(seen, fmt.Sprintf("%s %q (%x)", role, m.Name, m.ID))
		}
		return seenLearners == learners && len(list) == voters+learners, nil
	}).WithTemplate("Expected the membership {{.To}} be {{call .Data}}", func() string {
		return fmt.Sprintf("%d voters and %d learners; it lists %s", voters, learners, strings.Join(seen, ", "))
	})
}

// FailWith matches one of etcd's errors, such as rpctypes.ErrCompacted, from clientv3 or from a raw stub.
func FailWith(expected error) types.GomegaMatcher {
	return &etcdErrorMatcher{expected: rpctypes.Error(expected)}
}

// etcdErrorMatcher does not use gcustom, whose typed functions cannot receive a nil error.
type etcdErrorMatcher struct{ expected error }

func (m *etcdErrorMatcher) Match(actual any) (bool, error) {
	err, _ := actual.(error)
	if err == nil {
		return false, nil
	}
	// etcd forms other errors by appending a clause, as in "request timed out, possibly due to connection lost".
	_, suffix, isFound := strings.Cut(err.Error(), m.expected.Error())
	return isFound && !strings.HasPrefix(suffix, ", "), nil
}

func (m *etcdErrorMatcher) FailureMessage(actual any) string {
	if actual == nil {
		return fmt.Sprintf("Expected the refusal %q, but the call succeeded", m.expected)
	}
	if err, isError := actual.(error); isError {
		session.Current().RememberError(err)
	}
	return fmt.Sprintf("Expected the refusal %q, but got: %v", m.expected, actual)
}

func (m *etcdErrorMatcher) NegatedFailureMessage(any) string {
	return fmt.Sprintf("Expected anything but the refusal %q", m.expected)
}

// GetError returns only the error of a call, for a matcher on that error.
func GetError[T any](_ T, err error) error { return err }
