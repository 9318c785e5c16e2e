package spec

import (
	"fmt"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// NewViolation gives err a code, which a known defect can list. It returns nil if err is nil. Pass the result to a
// Gomega assertion or to env.RecordFinding. A failure without a code has the code "assertion".
func NewViolation(code string, err error) error { return NewRaceViolation(code, 0, 0, err) }

// NewRaceViolation is NewViolation for the symptom of a race, which was seen in `occurrences` of `trials` attempts.
// A known defect accounts for it only up to its MaxRate.
func NewRaceViolation(code string, occurrences, trials int, err error) error {
	if err == nil {
		return nil
	}
	return &outcome.Violation{Code: code, Occurrences: occurrences, Trials: trials, Err: err}
}

// FailWithCode ends the spec with a violation that has this code. The message is formatted as by fmt.Errorf.
func FailWithCode(code, format string, args ...any) {
	session.Current().Fail(outcome.ListFindings(NewViolation(code, fmt.Errorf(format, args...))), 1)
}
