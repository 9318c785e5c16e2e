package history

import (
	"cmp"
	"testing"
)

func TestCheckWatch(t *testing.T) {
	a5 := Event{KV: KV{Key: "a", Value: "1", Created: 5, Modified: 5, Version: 1}}
	a7 := Event{KV: KV{Key: "a", Value: "2", Created: 5, Modified: 7, Version: 2}, Previous: a5.KV}
	b7 := Event{KV: KV{Key: "b", Value: "3", Created: 7, Modified: 7, Version: 1}}
	a9 := Event{KV: KV{Key: "a", Modified: 9}, Previous: a7.KV}
	unselected := Event{KV: KV{Key: "z", Value: "4", Created: 10, Modified: 10, Version: 1}}
	events := func(events ...Event) WatchResponse { return WatchResponse{Events: events} }
	progress := func(revision int64) WatchResponse { return WatchResponse{Progress: revision} }
	type responses = []WatchResponse

	for name, test := range map[string]struct {
		responses            responses
		cancelled, compacted int64
		violated             Guarantee
	}{
		"whole":                     {responses: responses{progress(4), events(a5), progress(6), events(b7, a7, a9), progress(9)}},
		"not finished":              {responses: responses{events(a5)}},
		"previous value compacted":  {responses: responses{events(a5, Event{KV: a7.KV}, b7)}, compacted: 7},
		"cancelled by a compaction": {responses: responses{events(a5)}, cancelled: 8, compacted: 8},
		"cancelled without one":     {cancelled: 8, violated: WatchResumable},
		"event before the start":    {responses: responses{events(Event{KV: KV{Key: "a", Modified: 4}}, a5)}, violated: WatchResumable},
		"gap":                       {responses: responses{events(a5, a9)}, violated: WatchReliable},
		"repeat":                    {responses: responses{events(a5), events(a5)}, violated: WatchUnique},
		"half a revision":           {responses: responses{events(a5, a7, a9)}, violated: WatchAtomic},
		"surplus at the end":        {responses: responses{events(a5, a7, b7, a9, unselected)}, violated: WatchSelection},
		"previous value missing":    {responses: responses{events(a5, Event{KV: a7.KV}, b7)}, compacted: 6, violated: WatchPrevious},
		"previous value unexpected": {responses: responses{events(Event{KV: a5.KV, Previous: b7.KV})}, violated: WatchPrevious},
		"progress ahead of events":  {responses: responses{progress(5)}, violated: WatchProgress},
		"progress before the start": {responses: responses{progress(3)}, violated: WatchProgressMonotonic},
		"progress behind an event":  {responses: responses{events(a5), progress(4)}, violated: WatchProgressMonotonic},
	} {
		t.Run(name, func(t *testing.T) {
			violations := CheckWatch(Watch{StartRevision: 5, Responses: test.responses, CompactRevision: test.cancelled}, []Event{a5, a7, b7, a9}, test.compacted)
			if actual := cmp.Or(cmp.Or(violations...), &Violation{}).Guarantee; actual != test.violated {
				t.Errorf("expected the first violation to be of %q, actual %v", test.violated, violations)
			}
		})
	}
}
