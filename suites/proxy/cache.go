package proxy

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var serializable = clientv3.WithSerializable()

// keyRange is a key and a range end in the API's form.
type keyRange struct{ key, end string }

const openEnd = "\x00"

func (r keyRange) containsKey(key string) bool {
	return key == r.key || key > r.key && (r.end == openEnd || key < r.end)
}

// cachedRanges are the ranges that each invalidationCase reads. Their bounds lie on both sides of the keys "c" and "d".
var cachedRanges = []keyRange{{"b", ""}, {"c", ""}, {"d", ""}, {"e", ""}, {"a", "c"}, {"c", "d"}, {"b", "f"}, {"d", "e"}, {"e", "g"}, {"b", openEnd}}

// invalidationCase is a request through the proxy that affects the keys in written.
type invalidationCase struct {
	name    string
	op      clientv3.Op
	written keyRange
	// staleCode is the code for an entry that the request leaves stale. The default is a plain assertion.
	staleCode string
}

func listInvalidationCases() []invalidationCase {
	put, deleteRange := clientv3.OpPut("c", "proxied"), clientv3.OpDelete("c", clientv3.WithRange("e"))
	newTxn := func(ops ...clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, ops, nil) }
	isAbsent := []clientv3.Cmp{clientv3.Compare(clientv3.Version("c"), "=", 0)}
	return []invalidationCase{
		{name: "a put", op: put, written: keyRange{"c", ""}},
		{name: "a delete", op: clientv3.OpDelete("c"), written: keyRange{"c", ""}},
		{name: "a range's deletion", op: deleteRange, written: keyRange{"c", "e"}},
		{name: "a transaction's put", op: newTxn(clientv3.OpGet("z"), put), written: keyRange{"c", ""}},
		{name: "a transaction's deletion", op: newTxn(deleteRange), written: keyRange{"c", "e"}},
		{name: "a comparison", op: clientv3.OpTxn(isAbsent, nil, nil), written: keyRange{"c", ""}},
		{
			name: "a transaction's failure branch", written: keyRange{"c", "e"},
			op: clientv3.OpTxn(isAbsent, []clientv3.Op{clientv3.OpPut("b", "proxied")}, []clientv3.Op{clientv3.OpPut("d", "proxied")}),
		},
		{name: "a nested transaction's put", op: newTxn(newTxn(put)), written: keyRange{"c", ""}, staleCode: nestedTxnCacheCode},
		{name: "an open-ended deletion", op: clientv3.OpDelete("c", clientv3.WithFromKey()), written: keyRange{"c", openEnd}, staleCode: openEndCacheCode},
	}
}

// checkInvalidation caches each range, changes every key behind the proxy, and sends the request. An entry that
// survives then shows the old values.
func (test invalidationCase) checkInvalidation(ctx context.Context, proxied, direct clientv3.KV) {
	GinkgoHelper()
	keys := []string{"a", "b", "c", "d", "e", "f"}
	putAll := func(value string) {
		var ops []clientv3.Op
		for _, key := range keys {
			ops = append(ops, clientv3.OpPut(key, value))
		}
		Must(direct.Txn(ctx).Then(ops...).Commit())
	}
	putAll("old")
	cached := map[keyRange]string{}
	for _, r := range cachedRanges {
		cached[r] = readPairs(ctx, proxied, r.key, clientv3.WithRange(r.end))
	}
	putAll("new")
	Must(proxied.Do(ctx, test.op))
	for _, r := range cachedRanges {
		overlaps := false
		for _, key := range keys {
			overlaps = overlaps || r.containsKey(key) && test.written.containsKey(key)
		}
		actual := readPairs(ctx, proxied, r.key, clientv3.WithRange(r.end), serializable)
		description := fmt.Sprintf("a serializable read from %q to %q after %s through the proxy", r.key, r.end, test.name)
		code := test.staleCode
		if code == "" && r.end == openEnd {
			code = openEndCacheCode
		}
		switch {
		case !overlaps && test.staleCode == "":
			Expect(actual).To(Equal(cached[r]), "%s, which must stay cached", description)
		case !overlaps:
		case actual == cached[r] && code != "":
			env.RecordFinding(NewViolation(code, fmt.Errorf("%s returned the cached keys", description)))
		default:
			Expect(actual).To(Equal(readPairs(ctx, direct, r.key, clientv3.WithRange(r.end))), description)
		}
	}
}

func registerCacheSpecs() {
	Describe("The gRPC proxy's cache", func() {
		It("answers a repeated serializable read, and never a linearizable or a different one", ID("proxy.cache.hits"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, nil)
			kv := p.newClient()
			putKey(ctx, m.Client(), "key", "1")
			Expect(readPairs(ctx, kv, "key", serializable)).To(Equal("key=1"))
			putKey(ctx, m.Client(), "key", "2")
			Expect(readPairs(ctx, p.newClient(), "key", serializable)).To(Equal("key=1"), "another client's repetition of the read")
			Expect(readPairs(ctx, kv, "key", serializable, clientv3.WithLimit(1))).To(Equal("key=2"), "a read with another option")
			Expect(readPairs(ctx, kv, "key")).To(Equal("key=2"), "a linearizable read")
			putKey(ctx, m.Client(), "key", "3")
			Expect(readPairs(ctx, kv, "key", serializable)).To(Equal("key=2"), "a serializable read after a linearizable one")
			p.expectMetrics(ctx, map[string]float64{"cache_hits_total": 2, "cache_misses_total": 2, "cache_keys_total": 2})

			By("reading in a transaction")
			Must(kv.Txn(ctx).Then(clientv3.OpGet("key")).Commit())
			putKey(ctx, m.Client(), "key", "4")
			Expect(readPairs(ctx, kv, "key", serializable)).To(Equal("key=3"), "a serializable read after a transaction's read")

			By("writing the key, which invalidates both of its entries")
			putKey(ctx, kv, "key", "5")
			p.expectMetrics(ctx, map[string]float64{"cache_keys_total": 0})
			Expect(readPairs(ctx, kv, "key", serializable, clientv3.WithLimit(1))).To(Equal("key=5"))
			Expect(readPairs(ctx, kv, "key", serializable)).To(Equal("key=5"))

			By("changing the number of entries with a deletion and with a transaction")
			Must(kv.Delete(ctx, "key"))
			p.expectMetrics(ctx, map[string]float64{"cache_keys_total": 0})
			Must(kv.Txn(ctx).Then(clientv3.OpGet("key")).Commit())
			p.expectMetrics(ctx, map[string]float64{"cache_keys_total": 1, "cache_hits_total": 3, "cache_misses_total": 4})
		})

		It("drops exactly the entries that a write through the proxy overlaps", ID("proxy.cache.invalidation"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, nil)
			kv := p.newClient()
			for _, test := range listInvalidationCases() {
				By(test.name)
				test.checkInvalidation(ctx, kv, m.Client())
			}
		})

		It("keeps a read of a past revision until a compaction through the proxy passes it", ID("proxy.cache.history"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, nil)
			kv := p.newClient()
			first, second := putKey(ctx, kv, "key", "1"), putKey(ctx, kv, "key", "2")
			expectHistory := func(revision int64, expected string) {
				GinkgoHelper()
				Expect(readPairs(ctx, kv, "key", serializable, clientv3.WithRev(revision))).To(Equal(expected), "revision %d", revision)
			}
			expectHistory(first, "key=1")
			expectHistory(second, "key=2")
			third := putKey(ctx, kv, "key", "3")
			expectHistory(0, "key=3")

			By("requesting a compaction that the member refuses")
			Expect(GetError(kv.Compact(ctx, third+1))).To(FailWith(rpctypes.ErrFutureRev))
			expectHistory(first, "key=1")

			By("compacting, and killing the member so that only the cache can answer")
			Must(kv.Compact(ctx, second))
			Expect(m.Kill()).To(Succeed())
			Expect(GetError(kv.Get(ctx, "key", serializable, clientv3.WithRev(first)))).To(FailWith(rpctypes.ErrCompacted))
			expectHistory(second, "key=2")
			expectHistory(0, "key=3")
		})

		It("drops a compacted revision's entry, and goes on caching current reads", ID("proxy.cache.after-compaction"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, nil)
			kv := p.newClient()
			first := putKey(ctx, kv, "key", "1")
			Expect(readPairs(ctx, kv, "key", serializable, clientv3.WithRev(first))).To(Equal("key=1"))
			Must(kv.Compact(ctx, putKey(ctx, kv, "key", "2")))
			Expect(GetError(kv.Get(ctx, "key", serializable, clientv3.WithRev(first)))).To(FailWith(rpctypes.ErrCompacted))
			Must(kv.Compact(ctx, putKey(ctx, m.Client(), "key", "3")))
			p.expectMetrics(ctx, map[string]float64{"cache_keys_total": 0, "cache_hits_total": 1, "cache_misses_total": 1})

			Expect(readPairs(ctx, kv, "key", serializable)).To(Equal("key=3"))
			putKey(ctx, m.Client(), "key", "4")
			actual := readPairs(ctx, kv, "key", serializable)
			if actual == "key=4" {
				FailWithCode(cacheDisabledCode, "after a compaction through the proxy, a repeated serializable read was not served from the cache")
			}
			Expect(actual).To(Equal("key=3"), "a repeated serializable read")
		})

		It("holds at most 2,048 entries, and evicts the least recently used", ID("proxy.cache.eviction"), ReleaseOnly, func(ctx SpecContext) {
			const capacity = 2048
			p, m := startProxiedMember(ctx, nil)
			kv := p.newClient()
			for _, key := range []string{"used", "unused"} {
				readPairs(ctx, kv, key, serializable)
				putKey(ctx, m.Client(), key, "v")
			}
			readPairs(ctx, kv, "used", serializable)
			var group errgroup.Group
			group.SetLimit(64)
			for i := range capacity - 1 {
				group.Go(func() error { return GetError(kv.Get(ctx, fmt.Sprint("filler/", i), serializable)) })
			}
			Expect(group.Wait()).To(Succeed())
			p.expectMetrics(ctx, map[string]float64{"cache_keys_total": capacity})
			Expect(readPairs(ctx, kv, "used", serializable)).To(BeEmpty(), "an entry that was read again must stay cached")
			Expect(readPairs(ctx, kv, "unused", serializable)).To(Equal("unused=v"), "the oldest entry must be evicted")
		})
	})
}
