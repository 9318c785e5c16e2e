package outcome

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

var (
	errPlain        = errors.New("lost a write")
	errInconclusive = fmt.Errorf("%w: %w", framework.ErrCannotJudge, errors.New("no port"))
	errUnsupported  = fmt.Errorf("%w: no links", framework.ErrUnsupported)
	errListed       = &Violation{Code: "listed", Err: errors.New("stale")}
	exampleDefects  = []defects.Known{{ID: "1", Code: "listed", Spec: "a.b"}, {ID: "2", Code: "race", MaxRate: 0.1}}
)

func formatKinds(findings []Finding) string {
	var kinds []string
	for _, finding := range findings {
		kinds = append(kinds, string(finding.Kind))
	}
	return strings.Join(kinds, " ")
}

func classifyErrors(errs ...error) Result {
	result := Result{State: Passed}
	for _, err := range errs {
		result.Findings = append(result.Findings, ListFindings(err)...)
	}
	result.ApplyKnownDefects(exampleDefects)
	return result
}

func newRace(occurrences, trials int) error {
	return &Violation{Code: "race", Occurrences: occurrences, Trials: trials, Err: errPlain}
}

func TestStateFollowsFromTypes(t *testing.T) {
	for name, test := range map[string]struct {
		err      error
		expected State
	}{
		"plain":                           {errPlain, Failed},
		"inconclusive":                    {errInconclusive, Error},
		"unsupported":                     {errUnsupported, Skipped},
		"listed":                          {fmt.Errorf("step 2: %w", errListed), Known},
		"unlisted code":                   {&Violation{Code: "other", Err: errPlain}, Failed},
		"text of an inconclusive error":   {errors.New(errInconclusive.Error()), Failed},
		"text of an unsupported error":    {errors.New(errUnsupported.Error()), Failed},
		"out of file descriptors":         {&fs.PathError{Op: "open", Err: syscall.EMFILE}, Error},
		"inconclusive beside plain":       {errors.Join(errInconclusive, errPlain), Failed},
		"listed beside plain":             {fmt.Errorf("%w; not saved: %w", errors.Join(errListed, errPlain), fs.ErrClosed), Failed},
		"listed beside inconclusive":      {errors.Join(errListed, errInconclusive), Error},
		"listed beside unsupported":       {errors.Join(errUnsupported, errListed), Known},
		"two listed":                      {errors.Join(errListed, newRace(1, 10)), Known},
		"a join that is all inconclusive": {fmt.Errorf("%w: %w", framework.ErrCannotJudge, errors.Join(errPlain, errPlain)), Error},
		"a wait that saw an inconclusive": {fmt.Errorf("%w; last seen: %w", errors.New("gave up"), errInconclusive), Error},
		"a code on an inconclusive error": {&Violation{Code: "listed", Err: errInconclusive}, Error},
		"race above its bound":            {newRace(2, 10), Failed},
		"race above its bound in sum":     {errors.Join(newRace(1, 10), newRace(2, 10)), Failed},
		"race without trials":             {newRace(1, 0), Failed},
	} {
		require.Equal(t, test.expected, classifyErrors(test.err).State, name)
	}
}

func TestNoFindingHidesAnother(t *testing.T) {
	bySeverity := []error{errUnsupported, errListed, errInconclusive, errPlain}
	rapid.Check(t, func(t *rapid.T) {
		severities := rapid.SliceOfN(rapid.IntRange(0, 3), 1, 6).Draw(t, "severities")
		var tree error
		for _, severity := range severities {
			branches := rapid.Permutation([]error{tree, bySeverity[severity]}).Draw(t, "order")
			if tree = errors.Join(branches...); rapid.Bool().Draw(t, "wrapped") {
				tree = fmt.Errorf("context: %w", tree)
			}
		}
		require.Equal(t, []State{Skipped, Known, Error, Failed}[slices.Max(severities)], classifyErrors(tree).State)
	})
}

func TestBranchesKeepTheirContext(t *testing.T) {
	findings := ListFindings(fmt.Errorf("m1: %w (see the history)", errors.Join(errListed, errPlain)))
	require.Equal(t, "m1: stale (see the history)", findings[0].Message)
	require.Equal(t, "m1: lost a write (see the history)", findings[1].Message)
	require.Len(t, ListFindings(errors.Join(errPlain, fs.ErrClosed)), 1, "a waiver matches an untyped error as a whole")
}

func TestAPassNotesTheDefectsThatNoLongerShow(t *testing.T) {
	require.Equal(t, []string{NoLongerShows + "1"}, classifyErrors().Notes)
}

func TestAttributeFindings(t *testing.T) {
	start := time.Now()
	observe := func(seconds float64, kind Kind, code string, cancelsSpec bool) Observation {
		at := start.Add(time.Duration(seconds * float64(time.Second)))
		return Observation{Kind: kind, Code: code, Message: at.String(), Time: at, CancelsSpec: cancelsSpec}
	}
	assertion := func(seconds float64) Observation { return observe(seconds, KindViolation, CodeAssertion, false) }
	crash := observe(10, KindViolation, CodeMemberExit, true)
	fullDisk := observe(10, KindInconclusive, CodeMemberExit, true)
	interruption := observe(10.1, KindInconclusive, CodeInterrupted, true)
	expiredWait := Observation{Finding: ListFindings(&poll.Error{Cause: errPlain})[0], Time: start.Add(2 * time.Second)}
	suspension := []Disturbance{{Since: start.Add(5 * time.Second)}}
	for name, test := range map[string]struct {
		observations []Observation
		disturbances []Disturbance
		expected     string
	}{
		"after a crash":             {[]Observation{assertion(11), crash, crash}, nil, "violation consequence"},
		"before a crash":            {[]Observation{assertion(9.9), crash}, nil, "violation violation"},
		"just before a full disk":   {[]Observation{assertion(9.9), fullDisk}, nil, "consequence inconclusive"},
		"long before a full disk":   {[]Observation{assertion(5), fullDisk}, nil, "violation inconclusive"},
		"a code after a full disk":  {[]Observation{fullDisk, observe(11, KindViolation, "lost-write", false)}, nil, "inconclusive violation"},
		"around an interruption":    {[]Observation{assertion(5), crash, interruption, assertion(11)}, nil, "violation consequence inconclusive consequence"},
		"after an unsupported call": {[]Observation{observe(1, KindUnsupported, "", true), assertion(2), assertion(3)}, nil, "unsupported consequence violation"},
		"on an overloaded machine":  {[]Observation{assertion(1), expiredWait, observe(3, KindViolation, CodeTimeout, true)}, []Disturbance{{OnlyTimeouts: true}}, "violation inconclusive inconclusive"},
		"around a suspension":       {[]Observation{assertion(4), assertion(6), crash}, suspension, "violation inconclusive violation"},
	} {
		require.Equal(t, test.expected, formatKinds(AttributeFindings(test.observations, test.disturbances)), name)
	}
}
