package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// singleVoterTransition is the interval from the last call to a cluster of several voters until the only remaining voter
// acknowledges a write. In it, raft lets that voter serve reads before it has learned which entries are committed.
type singleVoterTransition struct {
	member     string
	start, end time.Duration
}

func findTransitions(operations []Operation) (transitions []singleVoterTransition) {
	if !slices.ContainsFunc(operations, func(op Operation) bool { return op.Alone }) {
		return nil
	}
	byCallTime := slices.SortedFunc(slices.Values(operations), func(a, b Operation) int { return cmp.Compare(a.Call, b.Call) })
	var lastWithSeveralVoters *Operation
	for i := range byCallTime {
		switch op := &byCallTime[i]; {
		case !op.Alone:
			lastWithSeveralVoters = op
		case lastWithSeveralVoters != nil && op.isAcknowledgedWrite():
			transitions, lastWithSeveralVoters = append(transitions, singleVoterTransition{op.Member, lastWithSeveralVoters.Call, op.Return}), nil
		}
	}
	return transitions
}

// addStaleResponse reports that op missed an earlier operation. For a read during a singleVoterTransition, that is LoneVoterReads.
func (v *validator) addStaleResponse(op *Operation, guarantee Guarantee, revision int64, expected, actual string) {
	isRace := slices.ContainsFunc(v.transitions, func(t singleVoterTransition) bool {
		return op.Member == t.member && op.Return > t.start && op.Call < t.end
	})
	visitSteps(&op.Request, func(step *Request) { isRace = isRace && step.Kind == kvmodel.Range })
	if !isRace {
		v.addViolation(guarantee, revision, expected, actual)
	} else if !v.misordered[op] {
		v.staleReadRace.addOccurrence(LoneVoterReads, revision, expected, actual)
	}
	v.misordered[op] = true
}
