package history

import (
	"slices"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// indeterminateOperations indexes the calls of unknown outcome by the change that they would make. A put is
// identified by its value. A deletion has none, so several calls may match one change.
type indeterminateOperations struct {
	byValue map[string]*Operation
	// conditional deletions match one version of one key, unconditional ones any version of one key, and
	// otherDeletes any change.
	conditional   map[kvmodel.Compare][]*Operation
	unconditional map[string][]*Operation
	otherDeletes  []*Operation
}

func indexIndeterminateOperations(h *History) *indeterminateOperations {
	index := &indeterminateOperations{byValue: map[string]*Operation{}, conditional: map[kvmodel.Compare][]*Operation{}, unconditional: map[string][]*Operation{}}
	for i := range h.Operations {
		op := &h.Operations[i]
		if op.Outcome != Unknown {
			continue
		}
		r := &op.Request
		visitSteps(r, func(step *Request) {
			if step.Kind == kvmodel.Put {
				index.byValue[step.Value] = op
			}
		})
		switch {
		case r.Kind == kvmodel.Delete && r.End == "":
			index.unconditional[r.Key] = append(index.unconditional[r.Key], op)
		case isConditionalDelete(r):
			index.conditional[r.If[0]] = append(index.conditional[r.If[0]], op)
		case canDeleteWithoutPut([]Request{*r}):
			index.otherDeletes = append(index.otherDeletes, op)
		}
	}
	return index
}

// isConditionalDelete recognizes the transaction with which Kubernetes deletes a key.
func isConditionalDelete(r *Request) bool {
	return len(r.If) == 1 && len(r.Then) == 1 && !canDeleteWithoutPut(r.Else) &&
		r.Then[0].Kind == kvmodel.Delete && r.Then[0].End == "" && r.If[0] == newModRevisionCompare(r.Then[0].Key, r.If[0].Modified)
}

func newModRevisionCompare(key string, revision int64) kvmodel.Compare {
	return kvmodel.Compare{Key: key, Modified: revision}
}

func canDeleteWithoutPut(steps []Request) bool {
	return !slices.ContainsFunc(steps, func(r Request) bool { return r.Kind == kvmodel.Put }) &&
		slices.ContainsFunc(steps, func(r Request) bool {
			return r.Kind == kvmodel.Delete || canDeleteWithoutPut(r.Then) || canDeleteWithoutPut(r.Else)
		})
}

// claimCause returns a call that can have made change, or nil, and removes it from the index. Of several matches it
// takes the one that can match the fewest other changes, so that its choice cannot leave a later change without a cause.
func (index *indeterminateOperations) claimCause(t *timeline, change *revisionChange) *Operation {
	matches := func(op *Operation) bool {
		if op == nil || op.Call > change.observationTime {
			return false
		}
		_, effect := t.Execute(&op.Request, change.revision-1, nil)
		return slices.Equal(effect, change.kvs)
	}
	if i := slices.IndexFunc(change.kvs, KV.Exists); i >= 0 {
		op := index.byValue[change.kvs[i].Value]
		if !matches(op) {
			return nil
		}
		visitSteps(&op.Request, func(step *Request) { delete(index.byValue, step.Value) })
		return op
	}
	key := change.kvs[0].Key
	conditional, unconditional := index.conditional[newModRevisionCompare(key, t.GetKey(key, change.revision-1).Modified)], index.unconditional[key]
	if i := slices.IndexFunc(conditional, matches); i >= 0 {
		return conditional[i]
	}
	if i := slices.IndexFunc(unconditional, matches); i >= 0 {
		unconditional[0], unconditional[i] = unconditional[i], unconditional[0]
		index.unconditional[key] = unconditional[1:]
		return unconditional[0]
	}
	// No choice among these is safe, so they stay in the index. The workload makes no such call.
	if i := slices.IndexFunc(index.otherDeletes, matches); i >= 0 {
		return index.otherDeletes[i]
	}
	return nil
}
