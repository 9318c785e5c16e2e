package kvmodel

import (
	"cmp"
	"slices"
)

// Execute returns the result of request on the state at revision, and the changes, sorted by key, that it makes at
// the next revision. It does not modify the store: pass the changes to Record.
//
// etcd does not define the order of keys that a sort finds equal. They get the order that they have in actual, the
// response to be checked, which may be nil and has no other effect.
func (s *Store) Execute(request *Request, revision int64, actual *Result) (Result, []KV) {
	e := execution{store: s, revision: revision}
	result := e.executeStep(request, actual)
	result.Revision = revision
	if len(e.changes) > 0 {
		result.Revision++
	}
	slices.SortFunc(e.changes, CompareKeys)
	return result, e.changes
}

// execution is the state of one call of Execute.
type execution struct {
	store    *Store
	revision int64
	changes  []KV
}

func (e *execution) executeStep(request *Request, actual *Result) (result Result) {
	if request.Kind == Txn {
		// Nested comparisons also use the state before the outermost transaction.
		result.Succeeded = !slices.ContainsFunc(request.If, func(c Compare) bool { return !e.evaluateCompare(c) })
		branch := request.SelectBranch(result.Succeeded)
		result.Results = slices.Grow(result.Results, len(branch))
		for i := range branch {
			var actualStep *Result
			if actual != nil && i < len(actual.Results) {
				actualStep = &actual.Results[i]
			}
			result.Results = append(result.Results, e.executeStep(&branch[i], actualStep))
		}
		return result
	}
	kvs := e.readRange(request)
	switch request.Kind {
	case Range:
		return buildRangeResult(request, kvs, actual)
	case Put:
		e.changes = append(e.changes, buildVersion(request, cmp.Or(kvs...), e.revision+1))
	case Delete:
		for _, kv := range kvs {
			e.changes = append(e.changes, KV{Key: kv.Key, Modified: e.revision + 1})
		}
		result.Count = int64(len(kvs))
	}
	if request.Previous {
		result.KVs = kvs
	}
	return result
}

// readRange includes the changes of earlier steps, unless the request names a revision.
func (e *execution) readRange(request *Request) []KV {
	if request.Revision > 0 {
		return e.store.ReadRange(request.Key, request.End, request.Revision)
	}
	kvs := e.store.ReadRange(request.Key, request.End, e.revision)
	for _, change := range e.changes {
		kvs = slices.DeleteFunc(kvs, func(kv KV) bool { return kv.Key == change.Key })
		if change.Exists() && isInRange(change.Key, request.Key, request.End) {
			kvs = append(kvs, change)
			slices.SortFunc(kvs, CompareKeys)
		}
	}
	return kvs
}

func buildVersion(put *Request, previous KV, revision int64) KV {
	kv := KV{
		Key: put.Key, Value: put.Value, Lease: put.Lease,
		Created: cmp.Or(previous.Created, revision), Modified: revision, Version: previous.Version + 1,
	}
	if put.IgnoreValue {
		kv.Value = previous.Value
	}
	if put.IgnoreLease {
		kv.Lease = previous.Lease
	}
	return kv
}

func buildRangeResult(request *Request, kvs []KV, actual *Result) Result {
	result := Result{Count: int64(len(kvs))}
	if request.Options != nil {
		kvs = request.Options.applyTo(kvs, actual)
	}
	if result.More = request.Limit > 0 && int64(len(kvs)) > request.Limit; result.More {
		kvs = kvs[:request.Limit]
	}
	result.KVs = kvs
	return result
}

func (o *RangeOptions) applyTo(kvs []KV, actual *Result) []KV {
	isOutside := func(revision, lower, upper int64) bool { return revision < lower || upper != 0 && revision > upper }
	kvs = slices.DeleteFunc(kvs, func(kv KV) bool {
		return o.CountOnly || isOutside(kv.Modified, o.MinModified, o.MaxModified) || isOutside(kv.Created, o.MinCreated, o.MaxCreated)
	})
	if o.SortOrder != 0 {
		// A key that actual lacks has the index -1, which converts to the largest uint.
		findActualIndex := func(kv KV) uint {
			return uint(slices.IndexFunc(cmp.Or(actual, &Result{}).KVs, func(other KV) bool { return other.Key == kv.Key }))
		}
		slices.SortStableFunc(kvs, func(a, b KV) int {
			return cmp.Or(o.SortOrder*compareField(o.SortTarget, a, b), cmp.Compare(findActualIndex(a), findActualIndex(b)))
		})
	}
	for i := 0; o.KeysOnly && i < len(kvs); i++ {
		kvs[i].Value = ""
	}
	return kvs
}

func (e *execution) evaluateCompare(c Compare) bool {
	isSatisfiedBy := func(kv KV) bool {
		order := compareField(c.Target, kv, c.KV)
		return [...]bool{Equal: order == 0, Greater: order > 0, Less: order < 0, NotEqual: order != 0}[c.Operator]
	}
	kvs := e.store.ReadRange(c.Key, c.End, e.revision)
	if len(kvs) == 0 {
		// The numeric fields of an absent key are 0, and every comparison of its value is false.
		return c.Target != FieldValue && isSatisfiedBy(KV{})
	}
	return !slices.ContainsFunc(kvs, func(kv KV) bool { return !isSatisfiedBy(kv) })
}

func compareField(field Field, a, b KV) int {
	return [...]int{
		FieldModified: cmp.Compare(a.Modified, b.Modified), FieldCreated: cmp.Compare(a.Created, b.Created),
		FieldVersion: cmp.Compare(a.Version, b.Version), FieldValue: cmp.Compare(a.Value, b.Value),
		FieldLease: cmp.Compare(a.Lease, b.Lease), FieldKey: CompareKeys(a, b),
	}[field]
}
