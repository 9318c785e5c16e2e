package history

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// ErrUndecided marks a history that could not be checked in full: it is too short or incomplete, or the check timed
// out. It is never a pass, and it can come together with violations.
var ErrUndecided = errors.New("the history is undecided")

// MinWrites is the minimum number of acknowledged writes in a history that passes.
const MinWrites = 5

// maxViolationsPerGuarantee bounds the result, since one fault can violate a guarantee at every later revision.
const maxViolationsPerGuarantee = 3

// Check returns nil if the history proves every guarantee. Otherwise it returns the results of [ListViolations] as
// one error, in which errors.As finds the first [*Violation] and errors.Is finds [ErrUndecided].
// Time and memory grow about linearly with the history, however many outcomes are unknown.
func Check(ctx context.Context, h *History) error {
	violations, undecidedErr := ListViolations(ctx, h)
	if len(violations) == 1 && undecidedErr == nil {
		return violations[0]
	}
	var errs []error
	for _, violation := range violations {
		errs = append(errs, violation)
	}
	return errors.Join(append(errs, undecidedErr)...)
}

// ListViolations returns the violations in a history: up to three for each guarantee, at different revisions. The
// first is the most likely cause, and later ones may be its consequences. The error is nil or wraps [ErrUndecided].
func ListViolations(ctx context.Context, h *History) ([]*Violation, error) {
	v := newValidator(h)
	// The checks that depend least on the timeline come first, because they describe the cause best.
	for _, check := range []func(){
		v.checkWriteRevisions, v.checkRevisionOrder, v.checkWatches, v.checkAcknowledgedWrites,
		func() { v.checkUnacknowledgedChanges(ctx) }, v.checkLeases, func() { v.checkLinearizability(ctx) },
		v.checkPreviousValues, v.checkHistoricalReads, v.checkRejections, v.checkFinalStates, v.checkHashes,
	} {
		if check(); ctx.Err() != nil {
			return v.listViolations(), fmt.Errorf("%w: the check did not finish: %w", ErrUndecided, context.Cause(ctx))
		}
	}
	if reason := v.findUndecidedReason(); reason != "" {
		return v.listViolations(), fmt.Errorf("%w: %s", ErrUndecided, reason)
	}
	return v.listViolations(), nil
}

// validator holds the state that the checks share.
type validator struct {
	*History
	timeline *timeline
	leases   map[int64]*leaseRecord
	// compactRevision is the highest revision at which any client may have compacted.
	compactRevision int64
	transitions     []singleVoterTransition
	// misordered holds the operations that checkRevisionOrder reported. checkLinearizability checks only their results.
	misordered map[*Operation]bool

	violations []*Violation
	// missingPreviousRace and staleReadRace accumulate WatchFirstPrevious and LoneVoterReads.
	missingPreviousRace, staleReadRace Violation
}

func newValidator(h *History) *validator {
	v := &validator{History: h, timeline: newTimeline(h), leases: indexLeases(h), transitions: findTransitions(h.Operations), misordered: map[*Operation]bool{}}
	for i := range h.Operations {
		if op := &h.Operations[i]; op.Request.Kind == kvmodel.Compact && op.Outcome != FutureRevision {
			v.compactRevision = max(v.compactRevision, op.Request.Revision)
		}
	}
	for _, state := range h.FinalStates {
		if state.Hash != nil {
			v.compactRevision = max(v.compactRevision, state.Hash.Compacted)
		}
	}
	if h.Unfinished != "" {
		// Another client may have compacted, and no member reported the revision.
		v.compactRevision = math.MaxInt64
	}
	return v
}

// addViolation ignores a violation if its guarantee has one at the same revision, or has reached the limit.
func (v *validator) addViolation(guarantee Guarantee, revision int64, expected, actual string) {
	count := 0
	for _, other := range v.violations {
		if other.Guarantee == guarantee {
			if count++; other.Revision == revision || count == maxViolationsPerGuarantee {
				return
			}
		}
	}
	v.violations = append(v.violations, &Violation{Guarantee: guarantee, Revision: revision, Expected: expected, Actual: actual})
}

// addOccurrence counts one occurrence of a race, and keeps the description of the first.
func (v *Violation) addOccurrence(guarantee Guarantee, revision int64, expected, actual string) {
	if v.Occurrences++; v.Occurrences == 1 {
		v.Guarantee, v.Revision, v.Expected, v.Actual = guarantee, revision, expected, actual
	}
}

// listViolations puts the races last, so that errors.As finds any other violation first.
func (v *validator) listViolations() []*Violation {
	races := []*Violation{new(v.staleReadRace), new(v.missingPreviousRace)}
	return append(v.violations, slices.DeleteFunc(races, func(race *Violation) bool { return race.Occurrences == 0 })...)
}

// findUndecidedReason returns why the history cannot pass even without a violation, or "".
func (v *validator) findUndecidedReason() string {
	writeCount, lastRevision := 0, v.BaseRevision
	for i := range v.Operations {
		lastRevision = max(lastRevision, v.Operations[i].Result.Revision)
		if v.Operations[i].isAcknowledgedWrite() {
			writeCount++
		}
	}
	for _, state := range v.FinalStates {
		lastRevision = max(lastRevision, state.Revision)
	}
	switch {
	case v.Unfinished != "":
		return v.Unfinished
	case writeCount < MinWrites:
		return fmt.Sprintf("only %d writes were acknowledged in %d calls, and at least %d are needed", writeCount, len(v.Operations), MinWrites)
	case len(v.FinalStates) == 0:
		return "no member's end state was read"
	case v.timeline.coveredRevision < lastRevision:
		return fmt.Sprintf("watches cover revisions up to %d of %d; a compaction from outside the workload may have removed the rest", v.timeline.coveredRevision, lastRevision)
	case !areHashesComparable(v.FinalStates):
		return "members' hashes cannot be compared, since they report different compaction revisions"
	}
	return ""
}
