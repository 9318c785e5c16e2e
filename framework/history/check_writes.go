package history

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// checkWriteRevisions finds lost writes without the timeline: a revision that was acknowledged twice, or a member
// whose final revision is below an acknowledged one.
func (v *validator) checkWriteRevisions() {
	writes := map[int64]*Operation{}
	var last *Operation
	for i := range v.Operations {
		op := &v.Operations[i]
		if !op.isAcknowledgedWrite() {
			continue
		}
		revision := op.Result.Revision
		if first := writes[revision]; first != nil {
			v.addViolation(Durable, revision, fmt.Sprintf("the revision stays with %v", first), fmt.Sprintf("it was acknowledged again, for %v", op))
		}
		writes[revision] = op
		if last == nil || revision > last.Result.Revision {
			last = op
		}
	}
	for _, state := range v.FinalStates {
		if last != nil && state.Revision < last.Result.Revision {
			v.addViolation(Durable, last.Result.Revision, fmt.Sprintf("every member holds %v", last), fmt.Sprintf("%s ends at revision %d", state.Member, state.Revision))
		}
	}
}

// checkAcknowledgedWrites finds each acknowledged write in the timeline, and records it as the cause of that change.
func (v *validator) checkAcknowledgedWrites() {
	getReadRevisions := sync.OnceValue(v.indexReadRevisions)
	for i := range v.Operations {
		op := &v.Operations[i]
		revision := op.Result.Revision
		if !op.isAcknowledgedWrite() || revision > v.timeline.coveredRevision {
			continue
		}
		result, expected := v.timeline.Execute(&op.Request, revision-1, &op.Result)
		switch change := v.timeline.findChange(revision); {
		case change != nil:
			// If the result is wrong too, checkLinearizability reports it.
			if change.cause = op; !slices.Equal(change.kvs, expected) && result.Equal(op.Result) {
				v.addViolation(Durable, revision, fmt.Sprintf("%v, from %v", expected, op), fmt.Sprintf("%s reports %v", change.reporter, change.kvs))
			}
		case getReadRevisions()[revision]:
			v.addViolation(WatchReliable, revision, fmt.Sprintf("events for %v, whose write was read later", op), "every watch passed over it")
		default:
			v.addViolation(Durable, revision, fmt.Sprintf("a change by %v", op), "no watch and no read shows it")
		}
	}
}

// indexReadRevisions returns the modification revisions of the keys in all results and final states.
func (v *validator) indexReadRevisions() map[int64]bool {
	revisions := map[int64]bool{}
	addRevisions := func(kvs []KV) {
		for _, kv := range kvs {
			revisions[kv.Modified] = true
		}
	}
	for i := range v.Operations {
		addRevisions(v.Operations[i].Result.KVs)
	}
	for _, state := range v.FinalStates {
		addRevisions(state.KVs)
	}
	return revisions
}

// checkUnacknowledgedChanges attributes each remaining change to the end of a lease or to a call of unknown outcome.
func (v *validator) checkUnacknowledgedChanges(ctx context.Context) {
	candidates := indexIndeterminateOperations(v.History)
	for i := range v.timeline.changes {
		change := &v.timeline.changes[i]
		if change.cause != nil || ctx.Err() != nil || v.isLeaseEnd(change) {
			continue
		}
		if change.cause = candidates.claimCause(v.timeline, change); change.cause != nil {
			continue
		}
		actual := fmt.Sprintf("%s reports %v", change.reporter, change.kvs)
		if id := v.findDeletedLease(change); id != 0 {
			v.addViolation(LeaseLifetime, change.revision, fmt.Sprintf("the keys of lease %x stay until it ends, and then go together", id), actual)
		} else {
			v.addViolation(ChangesRequested, change.revision, "a call, made by then and not applied before, that has this effect", actual)
		}
	}
}

// checkFinalStates compares each member's final keys with the timeline.
func (v *validator) checkFinalStates() {
	for _, state := range v.FinalStates {
		if state.Revision > v.timeline.coveredRevision {
			continue
		}
		if expected, actual, differ := findFirstDifference(v.timeline.readAll(state.Revision), state.KVs); differ {
			v.addViolation(Durable, state.Revision, expected.String(), fmt.Sprintf("%s ends with %v", state.Member, actual))
		}
	}
}

// findFirstDifference compares two lists that are sorted by key.
func findFirstDifference(a, b []KV) (inA, inB KV, differ bool) {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case len(a) == 0 && len(b) == 0:
		return KV{}, KV{}, false
	case len(b) == 0 || len(a) > 0 && a[0].Key < b[0].Key:
		return a[0], KV{Key: a[0].Key}, true
	case len(a) == 0 || b[0].Key < a[0].Key:
		return KV{Key: b[0].Key}, b[0], true
	}
	return a[0], b[0], true
}

// checkHashes compares members at the same revision and compaction revision, as etcd's corruption check does.
// It ignores their versions, because that check requires the hash to be the same in all of them.
func (v *validator) checkHashes() {
	firstByInterval := map[[2]int64]FinalMemberState{}
	for _, state := range v.FinalStates {
		if state.Hash == nil {
			continue
		}
		interval := [2]int64{state.Hash.Compacted, state.Revision}
		if first, found := firstByInterval[interval]; !found {
			firstByInterval[interval] = state
		} else if first.Hash.Sum != state.Hash.Sum {
			v.addViolation(MembersConsistent, state.Revision, fmt.Sprintf("hash %d, as on %s", first.Hash.Sum, first.Member), fmt.Sprintf("hash %d on %s", state.Hash.Sum, state.Member))
		}
	}
}

func areHashesComparable(states []FinalMemberState) bool {
	compactRevisions := map[int64]bool{}
	for _, state := range states {
		if state.Hash != nil {
			compactRevisions[state.Hash.Compacted] = true
		}
	}
	return len(compactRevisions) <= 1
}
