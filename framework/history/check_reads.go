package history

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// isHistoricalRead reports whether request may return a state older than the current one.
func isHistoricalRead(request *Request) bool {
	return request.Serializable || request.Kind == kvmodel.Range && request.Revision > 0
}

// checkHistoricalReads checks that each such read returns exactly the state at the revision that it names.
func (v *validator) checkHistoricalReads() {
	for i := range v.Operations {
		op := &v.Operations[i]
		switch {
		case op.Outcome != Acknowledged || !isHistoricalRead(&op.Request):
		case op.Request.Revision > op.Result.Revision:
			v.addViolation(HistoricalReads, op.Result.Revision, fmt.Sprintf("%v is rejected as a future revision", op), op.Result.String())
		case op.Result.Revision <= v.timeline.coveredRevision:
			v.checkResult(HistoricalReads, op, op.Result.Revision)
		}
	}
}

// checkResult compares the result of op with that of the model on the state at revision.
func (v *validator) checkResult(guarantee Guarantee, op *Operation, revision int64) {
	if expected, _ := v.timeline.Execute(&op.Request, revision, &op.Result); !expected.Equal(op.Result) {
		v.addViolation(guarantee, op.Result.Revision, fmt.Sprintf("%v returns %v", op, expected), op.Result.String())
	}
}

// checkRejections checks that a read is rejected if and only if its revision is compacted, and that no request is
// rejected for a revision or a lease that it does not name.
func (v *validator) checkRejections() {
	compactions := v.findRunningMaximum(func(op *Operation) int64 {
		if op.Request.Kind == kvmodel.Compact {
			return op.Request.Revision
		}
		return 0
	})
	for i := range v.Operations {
		op := &v.Operations[i]
		switch revision := op.Request.Revision; {
		case op.Request.Kind != kvmodel.Txn && op.Outcome == LeaseNotFound && op.Request.Lease == 0, op.Outcome == Compacted && revision == 0:
			v.addViolation(Linearizable, v.BaseRevision, fmt.Sprintf("%v succeeds", op), "rejected with: "+string(op.Outcome))
		case op.Request.Kind != kvmodel.Range || revision == 0:
		case op.Outcome == Compacted && revision >= v.compactRevision:
			v.addViolation(HistoricalReads, revision, fmt.Sprintf("%v is answered, since compaction went no further than %d", op, v.compactRevision), "refused as compacted")
		case op.Outcome == Acknowledged && !op.Request.Serializable:
			if compaction := compactions.findLastBefore(op.Call); compaction != nil && revision < compaction.Request.Revision {
				v.addStaleResponse(op, HistoricalReads, revision, fmt.Sprintf("%v is refused after %v", op, compaction), op.Result.String())
			}
		}
	}
}

// checkRevisionOrder checks that no call reports a revision below one that was returned before the call started, and
// that a write reports a higher one. A serializable read may be stale, but its revision binds later calls.
func (v *validator) checkRevisionOrder() {
	revisions := v.findRunningMaximum(func(op *Operation) int64 { return op.Result.Revision })
	for i := range v.Operations {
		op := &v.Operations[i]
		if op.Request.Serializable || op.Outcome == Unknown {
			continue
		}
		v.staleReadRace.Trials++
		minRevision, earlier := v.BaseRevision, revisions.findLastBefore(op.Call)
		if earlier != nil {
			minRevision = earlier.Result.Revision
		}
		var actual string
		switch revision := op.Result.Revision; {
		case op.Outcome == Acknowledged && (revision < minRevision || revision == minRevision && op.isAcknowledgedWrite()):
			actual = fmt.Sprintf("%v returned revision %d", op, revision)
		case op.Outcome == FutureRevision && op.Request.Revision <= minRevision:
			actual = fmt.Sprintf("%v was refused as being in the future", op)
		default:
			continue
		}
		expected := fmt.Sprintf("the store has reached revision %d", minRevision) + kvmodel.FormatIfSet(", as told earlier to %v", earlier)
		v.addStaleResponse(op, Monotonic, cmp.Or(op.Result.Revision, op.Request.Revision), expected, actual)
	}
}

// runningMaximum lists, by return time, the acknowledged operations that raised the maximum of some value.
type runningMaximum []*Operation

func (v *validator) findRunningMaximum(getValue func(*Operation) int64) (maxima runningMaximum) {
	var candidates []*Operation
	for i := range v.Operations {
		if op := &v.Operations[i]; op.Outcome == Acknowledged && getValue(op) > 0 {
			candidates = append(candidates, op)
		}
	}
	slices.SortFunc(candidates, func(a, b *Operation) int { return cmp.Compare(a.Return, b.Return) })
	for _, op := range candidates {
		if len(maxima) == 0 || getValue(op) > getValue(maxima[len(maxima)-1]) {
			maxima = append(maxima, op)
		}
	}
	return maxima
}

// findLastBefore returns the last operation that returned strictly before callTime, or nil.
func (m runningMaximum) findLastBefore(callTime time.Duration) *Operation {
	count := sort.Search(len(m), func(i int) bool { return m[i].Return >= callTime })
	if count == 0 {
		return nil
	}
	return m[count-1]
}
