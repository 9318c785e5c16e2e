package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// windowSize is the number of operations in one porcupine check, whose memory is quadratic in it. Splitting is sound
// because the timeline gives the state at each boundary, and checkRevisionOrder checks the order across boundaries.
const windowSize = 256

// linearizationPoint is an operation with the revision at which it took effect.
type linearizationPoint struct {
	op       *Operation
	revision int64
	isWrite  bool
}

// listPoints sorts the linearizable operations by revision, with the write first and then the reads by call time.
// If this order is invalid, every order is. A call of unknown outcome is included only if it caused a change.
func (v *validator) listPoints() []linearizationPoint {
	var points []linearizationPoint
	for i := range v.Operations {
		op := &v.Operations[i]
		if op.Outcome == Acknowledged && !op.Request.Serializable && op.Result.Revision <= v.timeline.coveredRevision {
			points = append(points, linearizationPoint{op, op.Result.Revision, op.isAcknowledgedWrite()})
		}
	}
	for _, change := range v.timeline.changes {
		if change.cause != nil && change.cause.Outcome == Unknown {
			points = append(points, linearizationPoint{change.cause, change.revision, true})
		}
	}
	slices.SortFunc(points, func(a, b linearizationPoint) int {
		return cmp.Or(cmp.Compare(a.getReadRevision(), b.getReadRevision()), cmp.Compare(a.revision, b.revision), cmp.Compare(a.op.Call, b.op.Call))
	})
	return points
}

// getReadRevision returns the revision of the state that the operation was applied to.
func (p linearizationPoint) getReadRevision() int64 {
	if p.isWrite {
		return p.revision - 1
	}
	return p.revision
}

// checkPoint compares the result of a key-value operation on the current state with the model.
func (v *validator) checkPoint(p linearizationPoint) {
	isKeyValueRequest := slices.Contains([]kvmodel.Kind{kvmodel.Put, kvmodel.Range, kvmodel.Delete, kvmodel.Txn}, p.op.Request.Kind)
	if p.op.Outcome == Acknowledged && isKeyValueRequest && !isHistoricalRead(&p.op.Request) {
		v.checkResult(Linearizable, p.op, p.getReadRevision())
	}
}

// checkLinearizability checks the results and the real-time order separately, so that neither hides the other.
// It returns early if ctx ends.
func (v *validator) checkLinearizability(ctx context.Context) {
	for points := range slices.Chunk(v.listPoints(), windowSize) {
		if ctx.Err() != nil {
			return
		}
		for _, p := range points {
			v.checkPoint(p)
		}
		points = slices.DeleteFunc(points, func(p linearizationPoint) bool { return v.misordered[p.op] })
		if !porcupine.CheckOperations(v.buildPorcupineInput(points, len(points))) {
			v.addViolation(Linearizable, points[0].revision, "operations take effect between their call and their return",
				fmt.Sprintf("no such order exists up to revision %d", points[len(points)-1].revision))
		}
	}
}

// buildPorcupineInput returns a model that accepts the first validCount points, in their order only. Its state is the
// number of points accepted, which stands for the store at that revision, so the search never branches.
func (v *validator) buildPorcupineInput(points []linearizationPoint, validCount int) (porcupine.Model, []porcupine.Operation) {
	var lastReturn int64
	for _, p := range points {
		lastReturn = max(lastReturn, int64(p.op.Return))
	}
	operations := make([]porcupine.Operation, len(points))
	for i, p := range points {
		operations[i] = porcupine.Operation{ClientId: p.op.Client, Input: i, Call: int64(p.op.Call), Return: int64(p.op.Return)}
		if p.op.Outcome == Unknown {
			operations[i].Return = lastReturn
		}
	}
	return porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, input, _ any) (bool, any) {
			if state != input || input.(int) >= validCount {
				return false, state
			}
			return true, input.(int) + 1
		},
		DescribeOperation: func(input, _ any) string {
			op := points[input.(int)].op
			if op.Outcome == Unknown {
				return formatLabel("%s: %v -> unknown", op.Member, op.Request)
			}
			return formatLabel("%s: %v -> %v", op.Member, op.Request, op.Result)
		},
		DescribeState: func(state any) string {
			revision := points[0].getReadRevision()
			if count := state.(int); count > 0 {
				revision = points[count-1].revision
			}
			return formatLabel("revision %d: %v", revision, v.timeline.readAll(revision))
		},
	}, operations
}

// formatLabel escapes "<" so that a server's data cannot become markup. Porcupine inserts each label both as text
// and as HTML, so HTML entities would be displayed wrongly.
func formatLabel(format string, args ...any) string {
	return strings.ReplaceAll(fmt.Sprintf(format, args...), "<", `\x3c`)
}
