package history

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

const (
	// longTTL is longer than any run, so such a lease ends only when it is revoked.
	longTTL  = 24 * 60 * 60
	shortTTL = 2
)

// requestGenerator generates one client's requests. The seed determines its choices, and the responses supply
// revisions and lease ids.
type requestGenerator struct {
	Workload
	client     int
	random     *rand.Rand
	valueCount int
	// modRevisions caches the last modification revision that the client read for each key, as an API server does.
	modRevisions map[string]int64
	revision     int64
	lease        int64
}

func newRequestGenerator(w Workload, client int) *requestGenerator {
	return &requestGenerator{Workload: w, client: client, random: rand.New(rand.NewPCG(uint64(w.Seed), uint64(client))), modRevisions: map[string]int64{}}
}

// generateRequest returns the next request. It never compacts above coveredRevision, so the timeline loses no event.
func (g *requestGenerator) generateRequest(coveredRevision int64) Request {
	key, other := g.chooseTwoKeys()
	get := Request{Kind: kvmodel.Range, Key: key}
	unchanged := []kvmodel.Compare{newModRevisionCompare(key, g.modRevisions[key])}
	switch choice := g.random.IntN(100); {
	case choice < 20:
		return g.generatePut(key)
	case choice < 38: // how Kubernetes creates and updates
		return Request{Kind: kvmodel.Txn, If: unchanged, Then: []Request{g.generatePut(key)}, Else: []Request{get}}
	case choice < 42: // how Kubernetes deletes
		return Request{Kind: kvmodel.Txn, If: unchanged, Then: []Request{{Kind: kvmodel.Delete, Key: key}}, Else: []Request{get}}
	case choice < 47:
		return Request{Kind: kvmodel.Delete, Key: key, Previous: true}
	case choice < 53:
		return Request{Kind: kvmodel.Txn, Then: []Request{get, g.generatePut(key), g.generatePut(other), get}}
	case choice < 56: // the put is outside the range, and its value identifies this call
		rangeDelete := Request{Kind: kvmodel.Delete, Key: min(key, other), End: max(key, other), Previous: true}
		return Request{Kind: kvmodel.Txn, If: unchanged, Then: []Request{rangeDelete, g.generatePut(rangeDelete.End)}, Else: []Request{g.generatePut(other), g.newListRequest()}}
	case choice < 66:
		return g.generateLeaseRequest(key)
	case choice < 68 && g.Compaction:
		return Request{Kind: kvmodel.Compact, Revision: max(1, coveredRevision-g.random.Int64N(8))}
	case choice < 78:
		return get
	case choice < 81:
		return Request{Kind: kvmodel.Txn, If: unchanged, Then: []Request{{Kind: kvmodel.Range, Key: other}}, Else: []Request{get}}
	}
	list := g.newListRequest()
	switch g.random.IntN(3) {
	case 0:
		list.Serializable = true
	case 1:
		list.Revision = max(1, g.revision-g.random.Int64N(20))
	}
	list.Limit = g.random.Int64N(2) * 4
	return list
}

func (g *requestGenerator) generateLeaseRequest(key string) Request {
	choice := g.random.IntN(4)
	switch {
	case g.lease == 0 && g.Expiry && choice < 2:
		return Request{Kind: kvmodel.Grant, TTL: shortTTL}
	case g.lease == 0:
		return Request{Kind: kvmodel.Grant, TTL: longTTL}
	case choice == 0:
		return Request{Kind: kvmodel.Revoke, Lease: g.lease}
	}
	put := g.generatePut(key)
	put.Lease = g.lease
	return put
}

func (g *requestGenerator) generatePut(key string) Request {
	g.valueCount++
	return Request{Kind: kvmodel.Put, Key: key, Value: fmt.Sprintf("%d.%d", g.client, g.valueCount), Previous: g.valueCount%2 == 0}
}

// chooseTwoKeys returns two different keys from a small set, so that clients contend.
func (g *requestGenerator) chooseTwoKeys() (string, string) {
	const keys = 12
	first := g.random.IntN(keys)
	second := (first + 1 + g.random.IntN(3)) % keys
	return fmt.Sprintf("%s%02d", g.Prefix, first), fmt.Sprintf("%s%02d", g.Prefix, second)
}

// generateDelay returns a random interval between calls, whose mean gives the client its share of the rate.
func (g *requestGenerator) generateDelay() time.Duration {
	if g.Rate == Unthrottled {
		return 0
	}
	return time.Duration((0.5 + g.random.Float64()) * float64(g.Clients) / float64(g.Rate) * float64(time.Second))
}

func (g *requestGenerator) observeOperation(op Operation) {
	switch {
	case op.Outcome == LeaseNotFound, op.Outcome == Acknowledged && op.Request.Kind == kvmodel.Revoke:
		g.lease = 0
	case op.Outcome == Acknowledged && op.Request.Kind == kvmodel.Grant:
		g.lease = op.Result.Lease
	}
	if op.Outcome != Acknowledged {
		return
	}
	g.revision = max(g.revision, op.Result.Revision)
	for step, result := range op.Request.ExecutedSteps(&op.Result) {
		switch step.Kind {
		case kvmodel.Put:
			g.modRevisions[step.Key] = op.Result.Revision
		case kvmodel.Delete:
			delete(g.modRevisions, step.Key)
		case kvmodel.Range:
			delete(g.modRevisions, step.Key)
			for _, kv := range result.KVs {
				g.modRevisions[kv.Key] = kv.Modified
			}
		}
	}
}
