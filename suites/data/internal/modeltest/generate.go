package modeltest

import (
	"math"
	"math/rand/v2"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

var (
	// keyNames are in byte order, and lie on both sides of the bounds of each other's prefix ranges.
	keyNames = []string{"", "\x00", "a", "a\x00", "a\x00\x00", "a/", "a/b", "aa", "a\xff", "b", "é", "\xff", "\xff\xff"}
	values   = []string{"", "\x00", "1", "10", "2", "\xff\xfe"}
)

// Generator generates requests.
type Generator struct {
	// Rand makes every choice.
	Rand *rand.Rand
	// Checker supplies the current keys, revisions and leases.
	Checker *Checker
	// Prefix is the prefix of every key and range.
	Prefix string
	// RevokedLease is the id of a lease that no longer exists.
	RevokedLease int64
	// HistoricalReadsInTxns lets transactions read at other revisions. Before 3.7, a transaction that is rejected for
	// that makes members diverge, so set it only for a single member without other clients. The default is false.
	HistoricalReadsInTxns bool
}

// GenerateRequest returns the next request.
func (g Generator) GenerateRequest() kvmodel.Request {
	switch choice := g.Rand.IntN(20); {
	case choice < 8:
		return g.generateRange(true)
	case choice < 13:
		return g.generatePut(chooseOne(g, keyNames...))
	case choice < 14:
		return g.generateDelete(g.generateKeyRange())
	default:
		// A transaction may not write a key twice, so it deletes below pivot, and puts each name from pivot on at most once.
		pivot := 1 + g.Rand.IntN(len(keyNames)/2)
		unusedNames := slices.Clone(keyNames[pivot:])
		g.Rand.Shuffle(len(unusedNames), func(i, j int) { unusedNames[i], unusedNames[j] = unusedNames[j], unusedNames[i] })
		return g.generateTxn(3, pivot, &unusedNames)
	}
}

func chooseOne[T any](g Generator, choices ...T) T { return choices[g.Rand.IntN(len(choices))] }

// chooseBool returns true with the probability 1/n.
func (g Generator) chooseBool(n int) bool { return g.Rand.IntN(n) == 0 }

func (g Generator) chooseKey() string { return g.Prefix + chooseOne(g, keyNames...) }

// generateKeyRange returns one key, a prefix, all keys, or an interval that may be empty or inverted.
func (g Generator) generateKeyRange() (key, end string) {
	if g.chooseBool(4) {
		return g.Prefix, clientv3.GetPrefixRangeEnd(g.Prefix)
	}
	key = g.chooseKey()
	return key, chooseOne(g, "", clientv3.GetPrefixRangeEnd(key), g.chooseKey())
}

// chooseRevision returns the revision of a recent write, or the one before it.
func (g Generator) chooseRevision() int64 {
	revisions := g.Checker.writeRevisions
	if len(revisions) == 0 {
		return g.Checker.Revision
	}
	return chooseOne(g, revisions[max(0, len(revisions)-20):]...) - g.Rand.Int64N(2)
}

func (g Generator) generateRange(mayBeHistorical bool) kvmodel.Request {
	o := &kvmodel.RangeOptions{
		KeysOnly: g.chooseBool(5), CountOnly: g.chooseBool(10), SortOrder: chooseOne(g, 0, 0, 1, -1),
		SortTarget: chooseOne(g, kvmodel.FieldKey, kvmodel.FieldVersion, kvmodel.FieldCreated, kvmodel.FieldModified, kvmodel.FieldValue),
	}
	for _, bound := range []*int64{&o.MinModified, &o.MaxModified, &o.MinCreated, &o.MaxCreated} {
		if g.chooseBool(8) {
			*bound = g.chooseRevision()
		}
	}
	r := kvmodel.Request{Kind: kvmodel.Range, Options: o, Limit: chooseOne[int64](g, 0, 0, 0, 1, 2, 5, math.MaxInt64-1)}
	r.Key, r.End = g.generateKeyRange()
	if mayBeHistorical && g.chooseBool(3) {
		r.Revision = chooseOne(g, g.chooseRevision(), g.chooseRevision(), g.chooseRevision(), g.Checker.Revision, g.Checker.CompactRevision, math.MaxInt64)
	}
	return r
}

func (g Generator) generatePut(name string) kvmodel.Request {
	r := kvmodel.Request{Kind: kvmodel.Put, Key: g.Prefix + name, Previous: g.chooseBool(2), IgnoreValue: g.chooseBool(12), IgnoreLease: g.chooseBool(12)}
	if !r.IgnoreValue {
		r.Value = chooseOne(g, values...)
	}
	if !r.IgnoreLease && g.chooseBool(3) {
		r.Lease = chooseOne(g, slices.Concat(g.Checker.Leases, g.Checker.Leases, []int64{g.RevokedLease})...)
	}
	return r
}

func (g Generator) generateDelete(key, end string) kvmodel.Request {
	return kvmodel.Request{Kind: kvmodel.Delete, Key: key, End: end, Previous: g.chooseBool(2)}
}

func (g Generator) generateTxn(depth, pivot int, unusedNames *[]string) kvmodel.Request {
	r := kvmodel.Request{Kind: kvmodel.Txn}
	for range g.Rand.IntN(3) {
		r.If = append(r.If, g.generateCompare())
	}
	for _, branch := range []*[]kvmodel.Request{&r.Then, &r.Else} {
		for range 1 + g.Rand.IntN(3) {
			*branch = append(*branch, g.generateStep(depth, pivot, unusedNames))
		}
	}
	return r
}

func (g Generator) generateStep(depth, pivot int, unusedNames *[]string) kvmodel.Request {
	switch choice := g.Rand.IntN(10); {
	case choice < 3 && len(*unusedNames) > 0:
		name := (*unusedNames)[0]
		*unusedNames = (*unusedNames)[1:]
		return g.generatePut(name)
	case choice == 3:
		first := g.Rand.IntN(pivot)
		return g.generateDelete(g.Prefix+keyNames[first], chooseOne(g, "", g.Prefix+keyNames[first+1], g.Prefix+keyNames[pivot]))
	case choice >= 8 && depth > 1:
		return g.generateTxn(depth-1, pivot, unusedNames)
	default:
		return g.generateRange(g.HistoricalReadsInTxns)
	}
}

// generateCompare uses operands within 1 of the stored key's fields, so that it detects off-by-one errors.
func (g Generator) generateCompare() kvmodel.Compare {
	key, end := g.chooseKey(), ""
	if g.chooseBool(4) {
		key, end = g.generateKeyRange()
	}
	kv, offset := g.Checker.store.GetKey(key, g.Checker.Revision), chooseOne[int64](g, 0, 0, -1, 1)
	return kvmodel.Compare{
		Key: key, Value: chooseOne(g, kv.Value, chooseOne(g, values...)),
		Created: kv.Created + offset, Modified: kv.Modified + offset, Version: kv.Version + offset, Lease: kv.Lease + offset,
		End:      end,
		Target:   chooseOne(g, kvmodel.FieldModified, kvmodel.FieldCreated, kvmodel.FieldVersion, kvmodel.FieldValue, kvmodel.FieldLease),
		Operator: chooseOne(g, kvmodel.Equal, kvmodel.Greater, kvmodel.Less, kvmodel.NotEqual),
	}
}
