package history

import (
	"fmt"
	"slices"
)

// CheckWatch checks one watch, of any range and filter, for a caller that knows every write. expected holds the
// events that the watch must deliver, sorted by revision; it need not have delivered them all yet. compactRevision is
// the revision of the last compaction. The result is bounded and ordered as that of [ListViolations].
func CheckWatch(w Watch, expected []Event, compactRevision int64) []*Violation {
	v := &validator{timeline: &timeline{}, compactRevision: compactRevision}
	previousValues := map[KV]KV{}
	for revision, events := range groupByRevision(expected) {
		v.timeline.changes = append(v.timeline.changes, revisionChange{revision: revision, kvs: listSortedKVs(events), reporter: "the writer"})
		for _, event := range events {
			previousValues[event.KV] = event.Previous
		}
	}
	v.checkEventOrder(&w)
	v.checkWatchPreviousValues(&w, func(kv KV) (KV, bool) {
		previous, isExpected := previousValues[kv]
		if !isExpected && kv.Modified >= w.StartRevision { // checkEventOrder reports earlier events.
			description := "no event"
			if change := v.timeline.findChange(kv.Modified); change != nil {
				description = fmt.Sprint(change.kvs)
			}
			v.addViolation(WatchSelection, kv.Modified, description, w.formatBehavior("delivered %v", kv))
		}
		return previous, isExpected
	})
	v.checkWatchContent(&w, WatchSelection)
	v.checkProgressOrder(&w)
	v.checkCancellation(&w)
	return v.listViolations()
}

// checkWatches checks each watch by itself, and then against the events that all watches delivered.
func (v *validator) checkWatches() {
	checkContent := func(w *Watch) { v.checkWatchContent(w, MembersConsistent) }
	for _, check := range []func(*Watch){v.checkEventOrder, checkContent, v.checkCancellation, v.checkProgressOrder} {
		for i := range v.Watches {
			check(&v.Watches[i])
		}
	}
}

func (w *Watch) formatBehavior(format string, args ...any) string {
	return fmt.Sprintf("the watch on %s from revision %d ", w.Member, w.StartRevision) + fmt.Sprintf(format, args...)
}

func (v *validator) checkEventOrder(w *Watch) {
	type eventID struct {
		key      string
		revision int64
	}
	delivered := map[eventID]bool{}
	var lastRevision, progress int64
	for _, response := range w.Responses {
		progress = max(progress, response.Progress)
		for i, event := range response.Events {
			kv, revision := event.KV, event.KV.Modified
			switch {
			case revision < w.StartRevision:
				v.addViolation(WatchResumable, revision, "no event from before the start", w.formatBehavior("delivered %v", kv))
			case delivered[eventID{kv.Key, revision}]:
				v.addViolation(WatchUnique, revision, "each event once", w.formatBehavior("delivered %v again", kv))
			case revision < lastRevision:
				v.addViolation(WatchOrdered, revision, fmt.Sprintf("events after revision %d", lastRevision), w.formatBehavior("delivered %v", kv))
			case revision == lastRevision && i == 0:
				v.addViolation(WatchAtomic, revision, "no more events of this revision", w.formatBehavior("delivered %v in a later response", kv))
			case revision <= progress:
				v.addViolation(WatchProgress, revision, fmt.Sprintf("only later events after progress to revision %d", progress), w.formatBehavior("delivered %v", kv))
			}
			delivered[eventID{kv.Key, revision}], lastRevision = true, max(lastRevision, revision)
		}
	}
}

// checkWatchContent compares the events with the timeline. An event that is not in it violates onMismatch.
func (v *validator) checkWatchContent(w *Watch, onMismatch Guarantee) {
	pending := v.timeline.changes[v.timeline.findIndex(w.StartRevision):]
	for _, response := range w.Responses {
		if len(pending) > 0 && pending[0].revision <= response.Progress {
			v.addViolation(WatchProgress, pending[0].revision, fmt.Sprintf("%v first", pending[0].kvs), w.formatBehavior("reported progress to revision %d", response.Progress))
		}
		for revision, events := range groupByRevision(response.Events) {
			// An event below the pending revisions is for checkEventOrder or CheckWatch to report.
			for kvs := listSortedKVs(events); len(pending) > 0 && pending[0].revision <= revision; {
				expected, guarantee := &pending[0], onMismatch
				if pending = pending[1:]; slices.Equal(kvs, expected.kvs) {
					break
				}
				if expected.revision < revision {
					guarantee, pending = WatchReliable, v.timeline.changes[v.timeline.findIndex(revision):]
				} else if !slices.ContainsFunc(kvs, func(kv KV) bool { return !slices.Contains(expected.kvs, kv) }) {
					guarantee = WatchAtomic
				}
				v.addViolation(guarantee, expected.revision, fmt.Sprintf("%v, as %s reports", expected.kvs, expected.reporter), w.formatBehavior("delivered %v", kvs))
			}
		}
	}
}

func (v *validator) checkPreviousValues() {
	for i := range v.Watches {
		v.checkWatchPreviousValues(&v.Watches[i], func(kv KV) (KV, bool) {
			return v.timeline.GetKey(kv.Key, kv.Modified-1), kv.Modified <= v.timeline.coveredRevision
		})
	}
}

// checkWatchPreviousValues compares each previous value with findPrevious, unless that does not know it. etcd
// documents that it omits a previous value that is compacted when the event is sent.
//
// etcd registers a watcher before it stores the watcher's options, so the responses that it builds in between have no
// previous values. That is WatchFirstPrevious: no event so far has one, and the event is not newer than the watch.
func (v *validator) checkWatchPreviousValues(w *Watch, findPrevious func(KV) (previous KV, isKnown bool)) {
	var hasPrevious, isTrial, isOccurrence bool
	for _, response := range w.Responses {
		hasPrevious = hasPrevious || slices.ContainsFunc(response.Events, func(e Event) bool { return e.Previous != KV{} })
		for _, event := range response.Events {
			revision := event.KV.Modified
			expected, isKnown := findPrevious(event.KV)
			if !isKnown || event.Previous == (KV{}) && revision <= v.compactRevision {
				continue
			}
			if isTrial = isTrial || expected.Exists(); event.Previous == expected {
				continue
			}
			actual := w.formatBehavior("delivered %v with the previous value %v", event.KV, event.Previous)
			if hasPrevious || revision > w.CreationRevision {
				v.addViolation(WatchPrevious, revision, expected.String(), actual)
			} else if !isOccurrence {
				isOccurrence = true
				v.missingPreviousRace.addOccurrence(WatchFirstPrevious, revision, expected.String(), actual)
			}
		}
	}
	if isTrial {
		v.missingPreviousRace.Trials++
	}
}

// checkProgressOrder checks that a client that resumes after a progress revision gets no event twice, and none from
// before its start revision.
func (v *validator) checkProgressOrder(w *Watch) {
	minProgress := w.StartRevision - 1
	for _, response := range w.Responses {
		if len(response.Events) == 0 && response.Progress < minProgress {
			v.addViolation(WatchProgressMonotonic, response.Progress, fmt.Sprintf("no progress below revision %d", minProgress), w.formatBehavior("reported progress to revision %d", response.Progress))
		}
		minProgress = max(minProgress, response.getLastRevision())
	}
}

func (v *validator) checkCancellation(w *Watch) {
	if w.CompactRevision == 0 || w.StartRevision < w.CompactRevision && w.CompactRevision <= v.compactRevision {
		return
	}
	expected := fmt.Sprintf("events, since compaction went no further than %d", v.compactRevision)
	if w.StartRevision >= w.CompactRevision {
		expected = "events, since it starts at or after the compaction"
	}
	v.addViolation(WatchResumable, w.StartRevision, expected, w.formatBehavior("was cancelled as compacted at revision %d", w.CompactRevision))
}
