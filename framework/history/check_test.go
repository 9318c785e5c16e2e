package history

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// The operations of the sample history, by index.
const (
	putA = iota
	getA
	putBoth
	grant
	putLeased
	staleList
	swapA
	pastList
	lostPut
	revoke
	lateDelete
	list
	putLast
)

// newSampleHistory is a correct history written out in full, so that it does not depend on the model. Revisions 13 and 17
// belong to other writers.
func newSampleHistory() *History {
	a1, a2, a3 := newKV("a", "1", 11, 11, 1, 0), newKV("a", "2", 11, 12, 2, 0), newKV("a", "5", 11, 15, 3, 0)
	b, c, z := newKV("b", "3", 12, 12, 1, 0), newKV("c", "4", 14, 14, 1, 7), newKV("z", "7", 19, 19, 1, 0)
	put := func(key, value string) Request { return Request{Kind: kvmodel.Put, Key: key, Value: value} }
	all := Request{Kind: kvmodel.Range, Key: "a", End: "~"}
	h := &History{BaseRevision: 10, Operations: []Operation{
		putA: {Request: put("a", "1"), Result: Result{Revision: 11}},
		getA: {Request: Request{Kind: kvmodel.Range, Key: "a"}, Result: Result{Revision: 11, Count: 1, KVs: []KV{a1}}},
		putBoth: {Request: Request{Kind: kvmodel.Txn, Then: []Request{put("b", "3"), put("a", "2"), {Kind: kvmodel.Range, Key: "a"}}},
			Result: Result{Revision: 12, Succeeded: true, Results: []Result{{}, {}, {Count: 1, KVs: []KV{a2}}}}},
		grant:     {Request: Request{Kind: kvmodel.Grant, TTL: 60}, Result: Result{Revision: 13, Lease: 7}},
		putLeased: {Request: Request{Kind: kvmodel.Put, Key: "c", Value: "4", Lease: 7}, Result: Result{Revision: 14}},
		staleList: {Request: Request{Kind: kvmodel.Range, Key: "a", End: "~", Serializable: true}, Result: Result{Revision: 11, Count: 1, KVs: []KV{a1}}},
		swapA: {Request: Request{Kind: kvmodel.Txn, If: []kvmodel.Compare{newModRevisionCompare("a", 12)}, Then: []Request{put("a", "5")}},
			Result: Result{Revision: 15, Succeeded: true, Results: []Result{{}}}},
		pastList:   {Request: Request{Kind: kvmodel.Range, Key: "a", End: "~", Revision: 12, Limit: 1}, Result: Result{Revision: 15, Count: 2, More: true, KVs: []KV{a2}}},
		lostPut:    {Request: put("b", "6"), Outcome: Unknown},
		revoke:     {Request: Request{Kind: kvmodel.Revoke, Lease: 7}, Result: Result{Revision: 16}},
		lateDelete: {Request: Request{Kind: kvmodel.Delete, Key: "b"}, Outcome: Unknown},
		list:       {Request: all, Result: Result{Revision: 18, Count: 1, KVs: []KV{a3}}},
		putLast:    {Request: put("z", "7"), Result: Result{Revision: 19}},
	}}
	for i := range h.Operations {
		op := &h.Operations[i]
		op.Member, op.Call, op.Return = "m0", time.Duration(10*i), time.Duration(10*i+5)
		if op.Outcome == "" {
			op.Outcome = Acknowledged
		}
	}
	for _, member := range []string{"m0", "m1"} {
		h.Watches = append(h.Watches, Watch{Member: member, StartRevision: 11, Responses: []WatchResponse{
			{ReceiveTime: 200, Events: []Event{{KV: a1}}},
			{ReceiveTime: 201, Events: []Event{{KV: b}, {KV: a2, Previous: a1}}},
			{ReceiveTime: 202, Progress: 13},
			{ReceiveTime: 203, Events: []Event{{KV: c}, {KV: a3, Previous: a2}}},
			{ReceiveTime: 204, Events: []Event{{KV: KV{Key: "c", Modified: 16}, Previous: c}}},
			{ReceiveTime: 205, Events: []Event{{KV: KV{Key: "b", Modified: 18}, Previous: b}}},
			{ReceiveTime: 206, Events: []Event{{KV: z}}},
		}})
		h.FinalStates = append(h.FinalStates, FinalMemberState{Member: member, Revision: 19, KVs: []KV{a3, z}, Hash: &KeySpaceHash{Sum: 99, Compacted: -1}})
	}
	return h
}

// appendOperation appends an operation that follows all the others.
func (h *History) appendOperation(request Request, outcome Outcome, result Result) {
	call := h.Operations[len(h.Operations)-1].Return + 5
	h.Operations = append(h.Operations, Operation{Call: call, Return: call + 5, Request: request, Outcome: outcome, Result: result})
}

func (h *History) deleteOperation(i int) { h.Operations = slices.Delete(h.Operations, i, i+1) }

func (h *History) editWatches(edit func(*Watch)) {
	for i := range h.Watches {
		edit(&h.Watches[i])
	}
}

func (w *Watch) deleteResponse(i int) { w.Responses = slices.Delete(w.Responses, i, i+1) }

func TestCheckRejects(t *testing.T) {
	for name, test := range map[string]struct {
		guarantee Guarantee
		revision  int64
		mutate    func(h *History)
	}{
		"a read of a value never written": {Linearizable, 11, func(h *History) { h.Operations[getA].Result.KVs[0].Value = "x" }},
		"a read that misses a key":        {Linearizable, 18, func(h *History) { h.Operations[list].Result.KVs = nil }},
		"a wrong count":                   {Linearizable, 18, func(h *History) { h.Operations[list].Result.Count = 2 }},
		"a swap from a stale revision":    {Linearizable, 15, func(h *History) { h.Operations[swapA].Request.If[0].Modified = 11 }},
		"a txn blind to its own put":      {Linearizable, 12, func(h *History) { h.Operations[putBoth].Result.Results[2].KVs[0].Value = "1" }},
		"a delete that misses a key": {Linearizable, 19, func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Delete, Key: "a"}, Acknowledged, Result{Revision: 19})
		}},

		"a stale read": {Monotonic, 11, func(h *History) {
			h.appendOperation(h.Operations[getA].Request, Acknowledged, h.Operations[getA].Result)
		}},
		"a write seen before its call": {Monotonic, 11, func(h *History) { h.Operations[putA].Call, h.Operations[putA].Return = 16, 17 }},
		"a revision below the base":    {Monotonic, 9, func(h *History) { h.Operations[getA].Call, h.Operations[getA].Result = 0, Result{Revision: 9} }},
		"a known revision called later": {Monotonic, 19, func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Range, Key: "a", Revision: 19}, FutureRevision, Result{})
		}},

		"a stale read during a transition to one voter": {LoneVoterReads, 11, (*History).addLastVoterStaleRead},
		"a stale read after a transition to one voter": {Monotonic, 11, func(h *History) {
			h.addLastVoterStaleRead()
			h.Operations[revoke].Alone, h.Operations[lostPut].Alone, h.Operations[pastList].Alone, h.Operations[swapA].Alone = true, true, true, true
		}},
		"a stale read before a transition to one voter": {Monotonic, 11, func(h *History) {
			h.addLastVoterStaleRead()
			h.Operations[staleList].Request.Serializable = false
		}},
		"a wrong read during a transition to one voter": {Linearizable, 11, func(h *History) {
			h.addLastVoterStaleRead()
			h.Operations[list].Result.Count = 2
		}},
		"a stale last voter and a lost key": {Durable, 19, func(h *History) {
			h.addLastVoterStaleRead()
			h.FinalStates[1].KVs = h.FinalStates[1].KVs[1:]
		}},

		"a revision given out twice": {Durable, 19, func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Put, Key: "a", Value: "8"}, Acknowledged, Result{Revision: 19})
		}},
		"a member that ends early": {Durable, 19, func(h *History) { h.FinalStates[1].Revision = 18 }},
		"a member that lost a key": {Durable, 19, func(h *History) { h.FinalStates[1].KVs = h.FinalStates[1].KVs[1:] }},
		"a deleted key that returns": {Durable, 19, func(h *History) {
			h.FinalStates[1].KVs = slices.Insert(h.FinalStates[1].KVs, 1, newKV("b", "3", 12, 12, 1, 0))
		}},
		"a write replaced by another": {Durable, 14, func(h *History) { h.Operations[putLeased].Request.Value = "x" }},
		"a write that left no trace": {Durable, 17, func(h *History) {
			h.Operations[lateDelete].Request, h.Operations[lateDelete].Outcome = Request{Kind: kvmodel.Put, Key: "d", Value: "x"}, Acknowledged
			h.Operations[lateDelete].Result.Revision = 17
		}},

		"a change that nobody asked for": {ChangesRequested, 18, func(h *History) { h.deleteOperation(lateDelete) }},
		"a refused call that took effect": {ChangesRequested, 14, func(h *History) {
			h.Operations[putLeased].Outcome, h.Operations[putLeased].Result = LeaseNotFound, Result{}
		}},
		"an effect before its call": {ChangesRequested, 18, func(h *History) { h.Operations[lateDelete].Call, h.Operations[lateDelete].Return = 116, 117 }},
		"a deletion applied twice": {ChangesRequested, 21, func(h *History) {
			h.editWatches(func(w *Watch) {
				w.Responses = append(w.Responses, WatchResponse{ReceiveTime: 300, Events: []Event{{KV: newKV("b", "6", 20, 20, 1, 0)}, {KV: KV{Key: "b", Modified: 21}}}})
			})
		}},
		"a call applied twice": {ChangesRequested, 21, func(h *History) {
			h.editWatches(func(w *Watch) {
				w.Responses = append(w.Responses, WatchResponse{ReceiveTime: 300, Events: []Event{{KV: newKV("b", "6", 20, 20, 1, 0)}, {KV: newKV("b", "6", 20, 21, 2, 0)}}})
			})
		}},

		"a lease that ends early": {LeaseLifetime, 16, func(h *History) { h.deleteOperation(revoke) }},
		"a forgotten lease": {LeaseLifetime, 13, func(h *History) {
			h.Operations[lostPut].Request.Lease, h.Operations[lostPut].Outcome = 7, LeaseNotFound
		}},
		"a key that outlives its lease": {LeaseLifetime, 16, func(h *History) { h.editWatches(func(w *Watch) { w.deleteResponse(4) }) }},
		"a put on a revoked lease": {LeaseLifetime, 16, func(h *History) {
			h.Operations[putLast].Request.Lease = 7
			h.editWatches(func(w *Watch) { w.Responses[6].Events[0].KV.Lease = 7 })
		}},

		"a serializable read of a mixed state": {HistoricalReads, 12, func(h *History) { h.Operations[staleList].Result.Revision = 12 }},
		"a read at another revision":           {HistoricalReads, 15, func(h *History) { h.Operations[pastList].Request.Revision = 11 }},
		"a page that hides the next":           {HistoricalReads, 15, func(h *History) { h.Operations[pastList].Result.More = false }},
		"a refusal without a compaction":       {HistoricalReads, 12, func(h *History) { h.appendOperation(h.Operations[pastList].Request, Compacted, Result{}) }},
		"a read behind a compaction": {HistoricalReads, 11, func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Compact, Revision: 12}, Acknowledged, Result{Revision: 19})
			h.appendOperation(Request{Kind: kvmodel.Range, Key: "b", Revision: 11}, Acknowledged, Result{Revision: 19})
		}},

		"a read of a future revision": {HistoricalReads, 19, func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Range, Key: "b", Revision: 25}, Acknowledged, Result{Revision: 19})
		}},
		"a current read rejected as compacted": {Linearizable, 10, func(h *History) { h.appendOperation(h.Operations[getA].Request, Compacted, Result{}) }},
		"a put rejected for no lease":          {Linearizable, 10, func(h *History) { h.Operations[lostPut].Outcome = LeaseNotFound }},
		"progress below a delivered event":     {WatchProgressMonotonic, 11, func(h *History) { h.Watches[1].Responses[2].Progress = 11 }},

		"events out of order":                          {WatchOrdered, 14, func(h *History) { slices.Reverse(h.Watches[1].Responses[3].Events) }},
		"a repeated event":                             {WatchUnique, 11, func(h *History) { h.Watches[1].Responses[2] = h.Watches[1].Responses[0] }},
		"a gap in one watch":                           {WatchReliable, 16, func(h *History) { h.Watches[0].deleteResponse(4) }},
		"a gap in every watch":                         {WatchReliable, 11, func(h *History) { h.editWatches(func(w *Watch) { w.deleteResponse(0) }) }},
		"half a transaction":                           {WatchAtomic, 12, func(h *History) { h.Watches[0].Responses[1].Events = h.Watches[0].Responses[1].Events[:1] }},
		"a wrong previous value":                       {WatchPrevious, 15, func(h *History) { h.Watches[1].Responses[3].Events[1].Previous.Value = "1" }},
		"no previous value":                            {WatchPrevious, 16, func(h *History) { h.Watches[1].Responses[4].Events[0].Previous = KV{} }},
		"one watch lacks its first previous values":    {WatchFirstPrevious, 12, func(h *History) { h.Watches[1].clearInitialPreviousValues() }},
		"all watches lack their first previous values": {WatchFirstPrevious, 12, func(h *History) { h.editWatches((*Watch).clearInitialPreviousValues) }},
		"no previous value after the creation": {WatchPrevious, 12, func(h *History) {
			h.Watches[1].clearInitialPreviousValues()
			h.Watches[1].CreationRevision = 11
		}},
		"a split transaction": {WatchAtomic, 12, func(h *History) {
			r := h.Watches[1].Responses
			r[1].Events, r[2] = r[1].Events[:1], WatchResponse{ReceiveTime: 202, Events: r[1].Events[1:]}
		}},
		"progress before events":       {WatchProgress, 14, func(h *History) { h.Watches[1].Responses[2].Progress = 14 }},
		"progress in place of events":  {WatchProgress, 19, func(h *History) { h.Watches[1].Responses[6] = WatchResponse{ReceiveTime: 206, Progress: 19} }},
		"an event before the start":    {WatchResumable, 11, func(h *History) { h.Watches[1].StartRevision = 12 }},
		"a cancellation without cause": {WatchResumable, 11, func(h *History) { h.Watches[1].CompactRevision = 15 }},
		"a refusal at the compaction": {WatchResumable, 15, func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Compact, Revision: 15}, Unknown, Result{})
			h.Watches = append(h.Watches, Watch{StartRevision: 15, CompactRevision: 15})
		}},

		"members with different events": {MembersConsistent, 19, func(h *History) { h.Watches[1].Responses[6].Events[0].KV.Version = 2 }},
		"members with different hashes": {MembersConsistent, 19, func(h *History) { h.FinalStates[1].Hash.Sum++ }},
		"mutate in an unfinished history": {Linearizable, 18, func(h *History) {
			h.Unfinished, h.FinalStates, h.Operations[list].Result.Count = "no end", nil, 2
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newSampleHistory()
			test.mutate(h)
			err := Check(t.Context(), h)
			if v, _ := errors.AsType[*Violation](err); v == nil || v.Guarantee != test.guarantee || v.Revision != test.revision {
				t.Fatalf("expected %q at revision %d, actual %v", test.guarantee, test.revision, err)
			}
			if err := h.Save(t.TempDir(), err); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestListViolationsReportsEveryFault(t *testing.T) {
	faults := map[Guarantee]func(*History){
		Linearizable:       func(h *History) { h.Operations[getA].Result.Count = 2 },
		HistoricalReads:    func(h *History) { h.Operations[pastList].Result.More = false },
		Durable:            func(h *History) { h.FinalStates[1].KVs = h.FinalStates[1].KVs[1:] },
		MembersConsistent:  func(h *History) { h.FinalStates[1].Hash.Sum++ },
		WatchUnique:        func(h *History) { h.Watches[0].Responses[2] = h.Watches[0].Responses[0] },
		WatchReliable:      func(h *History) { h.Watches[0].Responses[4] = WatchResponse{Progress: 15} },
		WatchPrevious:      func(h *History) { h.Watches[1].Responses[5].Events[0].Previous = KV{} },
		WatchFirstPrevious: func(h *History) { h.Watches[1].clearInitialPreviousValues() },
		LoneVoterReads:     (*History).addLastVoterStaleRead,
	}
	guarantees := slices.Sorted(maps.Keys(faults))
	for subset := range 1 << len(guarantees) {
		h := newSampleHistory()
		var expected, actual []Guarantee
		for i, guarantee := range guarantees {
			if subset&(1<<i) != 0 {
				faults[guarantee](h)
				expected = append(expected, guarantee)
			}
		}
		violations, err := ListViolations(t.Context(), h)
		require.NoError(t, err)
		for _, violation := range violations {
			require.NotEmpty(t, violation.Code())
			actual = append(actual, violation.Guarantee)
		}
		require.ElementsMatch(t, expected, actual, "%v", violations)
	}
}

func TestCheckJoinsViolationsAndUndecided(t *testing.T) {
	for guarantee, mutate := range map[Guarantee]func(*History){
		Linearizable:   func(h *History) { h.Operations[getA].Result.Count = 2 },
		LoneVoterReads: (*History).addLastVoterStaleRead,
	} {
		h := newSampleHistory()
		mutate(h)
		h.FinalStates = nil
		err := Check(t.Context(), h)
		require.ErrorIs(t, err, ErrUndecided)
		var violation *Violation
		require.ErrorAs(t, err, &violation)
		require.Equal(t, guarantee, violation.Guarantee)
	}
}

func TestRacesReportTheirRate(t *testing.T) {
	h := newSampleHistory()
	h.addLastVoterStaleRead()
	h.Watches[1].clearInitialPreviousValues()
	violations, _ := ListViolations(t.Context(), h)
	rates := map[string][2]int{}
	for _, violation := range violations {
		rates[violation.Code()] = [2]int{violation.Occurrences, violation.Trials}
	}
	require.Equal(t, map[string][2]int{"last-voter-stale-read": {1, 10}, "first-event-without-previous": {1, 2}}, rates)
	for _, defect := range defects.ListShared() {
		require.Contains(t, rates, defect.Code)
	}
}

func TestViolationsAreBoundedPerGuarantee(t *testing.T) {
	h := simulateHistory(1, 6, 2000)
	for i := range h.Operations {
		h.Operations[i].Result.More = true
	}
	h.FinalStates[1].Hash.Sum++
	violations, _ := ListViolations(t.Context(), h)
	counts := map[Guarantee]int{}
	for _, violation := range violations {
		counts[violation.Guarantee]++
	}
	require.Equal(t, map[Guarantee]int{Linearizable: 3, HistoricalReads: 3, MembersConsistent: 1}, counts)
}

func newKV(key, value string, created, modified, version, lease int64) KV {
	return KV{Key: key, Value: value, Created: created, Modified: modified, Version: version, Lease: lease}
}

func TestCheckAccepts(t *testing.T) {
	for name, edit := range map[string]func(h *History){
		"the sample": func(*History) {},
		"a clock too coarse to order anything": func(h *History) {
			for i := range h.Operations {
				h.Operations[i].Call, h.Operations[i].Return = 0, 0
			}
		},
		"an unknown call that lands long after it returned": func(h *History) { h.Operations[lateDelete].Call, h.Operations[lateDelete].Return = 0, 1 },
		"a revocation of unknown outcome":                   func(h *History) { h.Operations[revoke].Outcome, h.Operations[revoke].Result = Unknown, Result{} },
		"a lease that expires": func(h *History) {
			h.deleteOperation(revoke)
			for i := revoke; i < len(h.Operations); i++ {
				h.Operations[i].Call += time.Minute
				h.Operations[i].Return += time.Minute
			}
			h.editWatches(func(w *Watch) {
				for i := range w.Responses {
					w.Responses[i].ReceiveTime += time.Minute
				}
			})
		},
		"a previous value lost to someone else's compaction": func(h *History) {
			h.Watches[1].Responses[4].Events[0].Previous = KV{}
			h.FinalStates[0].Hash.Compacted, h.FinalStates[1].Hash.Compacted = 16, 16
		},
		"refusals behind a compaction of unknown outcome": func(h *History) {
			h.appendOperation(Request{Kind: kvmodel.Compact, Revision: 15}, Unknown, Result{})
			h.appendOperation(h.Operations[pastList].Request, Compacted, Result{})
			h.Watches = append(h.Watches, Watch{StartRevision: 14, CompactRevision: 15})
		},
		"a record pieced together from two watches": func(h *History) {
			h.Watches[0].Responses = h.Watches[0].Responses[:3]
			h.Watches[1].StartRevision, h.Watches[1].Responses = 14, h.Watches[1].Responses[3:]
		},
		"a range deletion of unknown outcome": func(h *History) { h.Operations[lateDelete].Request.End = "d" },
		"a learner without a hash":            func(h *History) { h.FinalStates[1].Hash = nil },
	} {
		t.Run(name, func(t *testing.T) {
			h := newSampleHistory()
			edit(h)
			if err := Check(t.Context(), h); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestCheckIsUndecided(t *testing.T) {
	for reason, edit := range map[string]func(h *History){
		"only 0 writes":         func(h *History) { *h = History{} },
		"only 4 writes":         func(h *History) { h.Operations[putA].Outcome, h.Operations[putA].Result = Unknown, Result{} },
		"m2 is down":            func(h *History) { h.Unfinished = "m2 is down" },
		"no member's end state": func(h *History) { h.FinalStates = nil },
		"up to 18 of 19":        func(h *History) { h.editWatches(func(w *Watch) { w.deleteResponse(6) }) },
		"up to 10 of 19":        func(h *History) { h.editWatches(func(w *Watch) { w.StartRevision = 12; w.deleteResponse(0) }) },
		"different compaction":  func(h *History) { h.FinalStates[1].Hash = &KeySpaceHash{Sum: 1, Compacted: 12} },
	} {
		t.Run(reason, func(t *testing.T) {
			h := newSampleHistory()
			edit(h)
			if err := Check(t.Context(), h); !errors.Is(err, ErrUndecided) || !strings.Contains(err.Error(), reason) {
				t.Fatalf("unexpected result: %v", err)
			}
		})
	}
	t.Run("out of time", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := Check(ctx, newSampleHistory()); !errors.Is(err, ErrUndecided) {
			t.Fatalf("unexpected result: %v", err)
		}
	})
}

func TestSaveWritesJSONAndVisualization(t *testing.T) {
	h, directory := newSampleHistory(), filepath.Join(t.TempDir(), "new")
	h.Operations[getA].Result.KVs[0].Value = "</script>odd"
	if err := h.Save(directory, Check(t.Context(), h)); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(filepath.Join(directory, "history.json"))
	var loaded History
	if err := json.Unmarshal(data, &loaded); err != nil || !reflect.DeepEqual(&loaded, h) {
		t.Errorf("the loaded history differs from the saved one: %v", err)
	}
	page, _ := os.ReadFile(filepath.Join(directory, "history.html"))
	if !strings.Contains(string(page), `x3c/script\u003eodd`) {
		t.Error("history.html must contain the value with '<' escaped")
	}
}

// clearInitialPreviousValues takes the previous values off a watch's first responses.
func (w *Watch) clearInitialPreviousValues() {
	w.CreationRevision = 12
	for _, response := range w.Responses[:3] {
		for i := range response.Events {
			response.Events[i].Previous = KV{}
		}
	}
}

// addLastVoterStaleRead leaves one voter for the last three operations, whose list then shows the first write alone.
func (h *History) addLastVoterStaleRead() {
	for i := lateDelete; i <= putLast; i++ {
		h.Operations[i].Alone = true
	}
	h.Operations[list].Result = h.Operations[staleList].Result
}
