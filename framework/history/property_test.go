package history

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// simulation is a correct store under the real workload's requests. Calls overlap, a fifth of the answers are lost,
// lost calls land late or never, leases expire, and other writers move the revision.
type simulation struct {
	History
	random              *rand.Rand
	store               kvmodel.Store
	now                 time.Duration
	revision, compacted int64
	expiries            map[int64]time.Duration
	short               []int64 // the leases that will expire, oldest first
	log                 []WatchResponse
}

func simulateHistory(seed int64, clients, calls int) *History {
	s := &simulation{BaseRevision: 5, revision: 5, random: rand.New(rand.NewPCG(uint64(seed), 99)), expiries: map[int64]time.Duration{}}
	workload := Workload{Seed: seed, Prefix: "/", Compaction: seed%2 == 0, Expiry: true}
	var generators []*requestGenerator
	for client := range clients {
		generators = append(generators, newRequestGenerator(workload, client))
	}
	var late []Request
	for range calls {
		s.now += 10 * time.Millisecond
		s.runBackgroundWrites()
		if len(late) > 0 && s.random.IntN(10) == 0 {
			i := s.random.IntN(len(late))
			s.applyRequest(late[i])
			late = slices.Delete(late, i, i+1)
		}
		g := generators[s.random.IntN(clients)]
		overlap := time.Duration(clients) * 10 * time.Millisecond
		op := Operation{Client: g.client, Request: g.generateRequest(s.revision), Outcome: Unknown,
			Call: s.now - time.Duration(s.random.Int64N(int64(overlap))), Return: s.now + time.Duration(s.random.Int64N(int64(overlap)))}
		switch s.random.IntN(15) {
		case 0:
		case 1:
			late = append(late, op.Request)
		case 2:
			s.applyRequest(op.Request)
		default:
			op.Result, op.Outcome = s.applyRequest(op.Request)
		}
		g.observeOperation(op)
		s.Operations = append(s.Operations, op)
	}
	s.log = append(s.log, WatchResponse{ReceiveTime: s.now, Progress: s.revision})
	for member := range 2 {
		name := fmt.Sprint("m", member)
		s.Watches = append(s.Watches, Watch{Member: name, StartRevision: s.BaseRevision + 1, Responses: slices.Clone(s.log)})
		s.FinalStates = append(s.FinalStates, FinalMemberState{Member: name, Revision: s.revision, KVs: s.store.ReadRange("", kvmodel.Unbounded, s.revision), Hash: &KeySpaceHash{Compacted: s.compacted}})
	}
	return &s.History
}

func (s *simulation) runBackgroundWrites() {
	if s.random.IntN(8) == 0 {
		s.revision++
	}
	if len(s.short) > 0 && s.expiries[s.short[0]] <= s.now {
		s.applyRequest(Request{Kind: kvmodel.Revoke, Lease: s.short[0]})
		s.short = s.short[1:]
	}
}

func (s *simulation) applyRequest(request Request) (Result, Outcome) {
	if _, alive := s.expiries[request.Lease]; request.Lease != 0 && !alive {
		return Result{}, LeaseNotFound
	}
	if request.Revision > 0 && request.Revision < s.compacted {
		return Result{}, Compacted
	}
	switch request.Kind {
	case kvmodel.Grant:
		id := 1 + s.random.Int64N(1<<60)
		s.expiries[id] = s.now + time.Duration(request.TTL)*time.Second
		if request.TTL == shortTTL {
			s.short = append(s.short, id)
		}
		return Result{Revision: s.revision, Lease: id}, Acknowledged
	case kvmodel.Revoke:
		delete(s.expiries, request.Lease)
		var change []KV
		for _, kv := range s.store.ReadRange("", kvmodel.Unbounded, s.revision) {
			if kv.Lease == request.Lease {
				change = append(change, KV{Key: kv.Key, Modified: s.revision + 1})
			}
		}
		s.commitChanges(change)
		return Result{Revision: s.revision}, Acknowledged
	case kvmodel.Compact:
		s.compacted = request.Revision
	}
	at := s.revision
	if request.Serializable {
		at = max(1, at-s.random.Int64N(30))
	}
	result, change := s.store.Execute(&request, at, nil)
	s.commitChanges(change)
	return result, Acknowledged
}

func (s *simulation) commitChanges(change []KV) {
	if len(change) > 0 {
		response := WatchResponse{ReceiveTime: s.now}
		for _, kv := range change {
			response.Events = append(response.Events, Event{KV: kv, Previous: s.store.GetKey(kv.Key, s.revision)})
		}
		s.log = append(s.log, response)
		s.store.Record(change...)
		s.revision++
	}
}

func TestCheckAcceptsCorrectStore(t *testing.T) {
	for seed := range int64(60) {
		if err := Check(t.Context(), simulateHistory(seed, 1+int(seed*seed%100), 800)); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestCheckDetectsEveryMutation(t *testing.T) {
	pick := func(h *History, random *rand.Rand, matches func(*Operation) bool) *Operation {
		for {
			if op := &h.Operations[random.IntN(len(h.Operations))]; op.Outcome == Acknowledged && matches(op) {
				return op
			}
		}
	}
	hasKeys := func(op *Operation) bool { return len(op.Result.KVs) > 0 }
	isPut := func(op *Operation) bool { return op.Request.Kind == kvmodel.Put }
	response := func(h *History, random *rand.Rand) int { return random.IntN(len(h.Watches[0].Responses) - 2) }
	for name, mutate := range map[string]func(*History, *rand.Rand){
		"a value":     func(h *History, r *rand.Rand) { pick(h, r, hasKeys).Result.KVs[0].Value += "x" },
		"a version":   func(h *History, r *rand.Rand) { pick(h, r, hasKeys).Result.KVs[0].Version++ },
		"a lost key":  func(h *History, r *rand.Rand) { op := pick(h, r, hasKeys); op.Result.KVs = op.Result.KVs[1:] },
		"a revision":  func(h *History, r *rand.Rand) { pick(h, r, isPut).Result.Revision-- },
		"a lost call": func(h *History, r *rand.Rand) { *pick(h, r, isPut) = Operation{Outcome: Unknown} },
		"a branch": func(h *History, r *rand.Rand) {
			op := pick(h, r, func(op *Operation) bool { return op.Request.Kind == kvmodel.Txn })
			op.Result.Succeeded = !op.Result.Succeeded
		},
		"a stale answer": func(h *History, r *rand.Rand) {
			op := pick(h, r, func(op *Operation) bool { return !op.Request.Serializable && op.Call < time.Second })
			op.Call, op.Return = time.Hour, time.Hour
		},
		"a lost response": func(h *History, r *rand.Rand) { h.Watches[r.IntN(2)].deleteResponse(response(h, r)) },
		"swapped responses": func(h *History, r *rand.Rand) {
			i := response(h, r)
			slices.Reverse(h.Watches[r.IntN(2)].Responses[i : i+2])
		},
		"a write that no watch shows": func(h *History, r *rand.Rand) {
			revision := pick(h, r, isPut).Result.Revision
			h.editWatches(func(w *Watch) {
				w.deleteResponse(slices.IndexFunc(w.Responses, func(response WatchResponse) bool { return response.getLastRevision() == revision }))
			})
		},
	} {
		for seed := range int64(20) {
			h := simulateHistory(seed, 6, 300)
			mutate(h, rand.New(rand.NewPCG(uint64(seed), 1)))
			err := Check(t.Context(), h)
			if _, caught := errors.AsType[*Violation](err); !caught {
				t.Errorf("%s, seed %d: expected a violation, actual %v", name, seed, err)
			}
		}
	}
}

func TestSeedDeterminesRequests(t *testing.T) {
	requests := func(seed int64) (text string) {
		for _, op := range simulateHistory(seed, 3, 50).Operations {
			text += op.Request.String()
		}
		return text
	}
	if first := requests(1); first != requests(1) || first == requests(3) {
		t.Error("requests must follow the seed and nothing else")
	}
}

func BenchmarkCheck(b *testing.B) {
	for _, calls := range []int{1_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(calls), func(b *testing.B) {
			h := simulateHistory(2, 100, calls)
			b.ReportAllocs()
			for b.Loop() {
				if err := Check(b.Context(), h); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
