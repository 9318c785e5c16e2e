package outcome

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// Kind says how a finding counts towards the state of its spec.
type Kind string

// The kinds of finding, as the report spells them.
const (
	// KindViolation is a broken guarantee.
	KindViolation Kind = "violation"
	// KindInconclusive is a failure of the machine or the harness, or a precondition that was not reached.
	KindInconclusive Kind = "inconclusive"
	// KindKnown is a violation that a known defect or a waiver accounts for.
	KindKnown Kind = "known"
	// KindUnsupported is an operation that the target or the machine cannot perform.
	KindUnsupported Kind = "unsupported"
	// KindConsequence is a failure that only resulted from another finding, which cancelled the spec.
	KindConsequence Kind = "consequence"
)

// The codes that the engine assigns. All other codes come from specs.
const (
	CodeAssertion   = "assertion"
	CodeMemberExit  = "member-exit"
	CodeTimeout     = "timeout"
	CodeInterrupted = "interrupted"
)

// Finding is one thing that went wrong in a spec.
type Finding struct {
	// Kind says how the finding counts.
	Kind Kind `json:"kind"`
	// Code identifies the symptom. Known defects match on it.
	Code string `json:"code,omitempty"`
	// Message describes the finding. Waivers match on it.
	Message string `json:"message"`
	// Location is the file and line of the failed assertion or the panic, if there is one.
	Location string `json:"location,omitempty"`
	// Defect is the id of the known defect that accounts for the finding.
	Defect string `json:"defect,omitempty"`
	// SymptomOf is the id of a listed defect that has this symptom, but does not account for the finding.
	SymptomOf string `json:"symptomOf,omitempty"`
	// Occurrences and Trials give the observed rate of a race.
	Occurrences int `json:"occurrences,omitzero"`
	Trials      int `json:"trials,omitzero"`
	// SkipReason is set if Kind is KindUnsupported.
	SkipReason SkipReason `json:"skipReason,omitempty"`

	// waitExpired is set if the finding is the timeout of a wait for a condition.
	waitExpired bool
}

// MarkWaitExpired records that the finding is the timeout of a wait, which CPU starvation makes inconclusive.
func (f *Finding) MarkWaitExpired() { f.waitExpired = true }

// Violation is an error that carries a code, so that a known defect can account for it.
type Violation struct {
	// Code identifies the symptom.
	Code string
	// Occurrences and Trials give the observed rate of a race. Both are 0 for a deterministic symptom.
	Occurrences, Trials int
	// Err describes the violation.
	Err error
}

func (v *Violation) Error() string { return v.Err.Error() }

// Unwrap returns Err.
func (v *Violation) Unwrap() error { return v.Err }

// hostErrors are the system call errors that mean that this machine ran out of a resource.
var hostErrors = []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOSPC, syscall.EDQUOT, syscall.ENOMEM}

var joinErrorType = reflect.TypeOf(errors.Join(errors.ErrUnsupported))

// ListFindings converts an error into findings. Each branch of an errors.Join is classified on its own, so that no
// branch hides another. An error that contains no typed error is one finding with CodeAssertion.
func ListFindings(err error) []Finding {
	branches := splitError(err)
	if slices.ContainsFunc(branches, Finding.isTyped) {
		return branches
	}
	return []Finding{newAssertionFinding(err)}
}

func newAssertionFinding(err error) Finding {
	_, waitExpired := errors.AsType[*poll.Error](err)
	return Finding{Kind: KindViolation, Code: CodeAssertion, Message: err.Error(), waitExpired: waitExpired}
}

func (f Finding) isTyped() bool { return f.Code != CodeAssertion }

func splitError(err error) (findings []Finding) {
	var causes []error
	switch wrapper := err.(type) { //nolint:errorlint // This walks the tree one level at a time.
	case *Violation:
	case interface{ Unwrap() error }:
		causes = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = wrapper.Unwrap()
	}
	isJoin := reflect.TypeOf(err) == joinErrorType
	if !isJoin && slices.ContainsFunc(causes, isSentinel) {
		return []Finding{classifyError(err)}
	}
	for _, cause := range causes {
		if cause == nil {
			continue
		}
		branches := splitError(cause)
		if isJoin {
			findings = append(findings, branches...)
			continue
		}
		// An untyped cause beside a typed one, such as the timeout of a wait, is context in the wrapper's message.
		if !slices.ContainsFunc(branches, Finding.isTyped) {
			continue
		}
		for _, branch := range branches {
			branch.Message = strings.Replace(err.Error(), cause.Error(), branch.Message, 1)
			findings = append(findings, branch)
		}
	}
	if len(findings) == 0 {
		return []Finding{classifyError(err)}
	}
	return findings
}

// isSentinel reports whether err is one of the errors that classify everything that is wrapped beside them.
func isSentinel(err error) bool {
	return slices.Contains([]error{framework.ErrCannotJudge, framework.ErrUnsupported, framework.ErrUnsupportedPlatform}, err)
}

func classifyError(err error) Finding {
	finding := newAssertionFinding(err)
	is := func(target error) bool { return errors.Is(err, target) }
	switch violation, hasCode := errors.AsType[*Violation](err); {
	case is(framework.ErrCannotJudge) || slices.ContainsFunc(hostErrors, is):
		finding.Kind, finding.Code = KindInconclusive, ""
	case is(framework.ErrUnsupportedPlatform):
		finding.Kind, finding.Code, finding.SkipReason = KindUnsupported, "", SkipPlatform
	case is(framework.ErrUnsupported):
		finding.Kind, finding.Code, finding.SkipReason = KindUnsupported, "", SkipTarget
	case hasCode:
		finding.Code, finding.Occurrences, finding.Trials = violation.Code, violation.Occurrences, violation.Trials
	}
	return finding
}
