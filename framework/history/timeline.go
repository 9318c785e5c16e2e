package history

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// revisionChange holds all changes under the prefix at one revision.
type revisionChange struct {
	revision        int64
	kvs             []KV          // sorted by key
	reporter        string        // the member whose watch delivered it
	observationTime time.Duration // when a client first observed this revision or a later one
	cause           *Operation    // nil until attributed, and for the end of a lease
}

// timeline is the sequence of changes that the watches delivered. It gives the order of writes, and shows which calls
// of unknown outcome took effect, without a search. It is not trusted: the checks compare it with every other response.
type timeline struct {
	kvmodel.Store
	changes []revisionChange
	// coveredRevision is the revision up to which the watches cover the history without a gap.
	coveredRevision int64
}

func newTimeline(h *History) *timeline {
	t := &timeline{coveredRevision: computeCoveredRevision(h)}
	byRevision := map[int64]revisionChange{}
	for _, watch := range h.Watches {
		for _, response := range watch.Responses {
			for revision, events := range groupByRevision(response.Events) {
				change, found := byRevision[revision]
				if !found {
					change = revisionChange{revision: revision, observationTime: math.MaxInt64}
				}
				// Keep the longest list, so that the violation names the watch that lost an event.
				if len(events) > len(change.kvs) {
					change.kvs, change.reporter = listSortedKVs(events), watch.Member
				}
				change.observationTime = min(change.observationTime, response.ReceiveTime)
				byRevision[revision] = change
			}
		}
	}
	for _, revision := range slices.Sorted(maps.Keys(byRevision)) {
		if revision <= t.coveredRevision {
			t.changes = append(t.changes, byRevision[revision])
			t.Record(byRevision[revision].kvs...)
		}
	}
	t.updateObservationTimes(h.Operations)
	return t
}

func (t *timeline) updateObservationTimes(operations []Operation) {
	for i := range operations {
		if after := t.findIndex(operations[i].Result.Revision + 1); after > 0 {
			t.changes[after-1].observationTime = min(t.changes[after-1].observationTime, operations[i].Return)
		}
	}
	for i := len(t.changes) - 2; i >= 0; i-- {
		t.changes[i].observationTime = min(t.changes[i].observationTime, t.changes[i+1].observationTime)
	}
}

func computeCoveredRevision(h *History) int64 {
	end := h.BaseRevision
	for _, watch := range slices.SortedFunc(slices.Values(h.Watches), func(a, b Watch) int { return cmp.Compare(a.StartRevision, b.StartRevision) }) {
		if watch.StartRevision > end+1 {
			break
		}
		for _, response := range watch.Responses {
			end = max(end, response.getLastRevision())
		}
	}
	return end
}

// getLastRevision returns the revision up to which the response claims that all events are delivered.
func (r WatchResponse) getLastRevision() int64 {
	if len(r.Events) > 0 {
		return r.Events[len(r.Events)-1].KV.Modified
	}
	return r.Progress
}

// readAll returns every key at revision.
func (t *timeline) readAll(revision int64) []KV { return t.ReadRange("", kvmodel.Unbounded, revision) }

// findIndex returns the index of the first change at or after a revision.
func (t *timeline) findIndex(revision int64) int {
	return sort.Search(len(t.changes), func(i int) bool { return t.changes[i].revision >= revision })
}

// findChange returns nil if nothing changed under the prefix at revision.
func (t *timeline) findChange(revision int64) *revisionChange {
	if i := t.findIndex(revision); i < len(t.changes) && t.changes[i].revision == revision {
		return &t.changes[i]
	}
	return nil
}

// groupByRevision splits events into runs that share a revision.
func groupByRevision(events []Event) iter.Seq2[int64, []Event] {
	return func(yield func(int64, []Event) bool) {
		for rest := events; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].KV.Modified == rest[0].KV.Modified {
				n++
			}
			if !yield(rest[0].KV.Modified, rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// listSortedKVs sorts by key and removes duplicates, which checkEventOrder reports.
func listSortedKVs(events []Event) []KV {
	kvs := make([]KV, len(events))
	for i, event := range events {
		kvs[i] = event.KV
	}
	slices.SortFunc(kvs, kvmodel.CompareKeys)
	return slices.Compact(kvs)
}
