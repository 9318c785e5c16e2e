package data

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerKeysSpecs() {
	Describe("A key", func() {
		It("carries its creation, last change and version, which a delete resets", ID("data.key.metadata"), ClientSide, Smoke, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			formatMetadata := func() string {
				k := getExistingKey(ctx, kv, "k")
				return fmt.Sprintf("created %d, changed %d, version %d", k.CreateRevision, k.ModRevision, k.Version)
			}
			created := putKey(ctx, kv, "k", "v")
			Expect(formatMetadata()).To(Equal(fmt.Sprintf("created %d, changed %[1]d, version 1", created)))

			changed := putKey(ctx, kv, "k", "v")
			Expect(changed).To(BeNumerically(">", created), "a put of the same value must get a new revision")
			Expect(formatMetadata()).To(Equal(fmt.Sprintf("created %d, changed %d, version 2", created, changed)))

			Must(kv.Delete(ctx, "k"))
			recreated := putKey(ctx, kv, "k", "v")
			Expect(formatMetadata()).To(Equal(fmt.Sprintf("created %d, changed %[1]d, version 1", recreated)))
		})

		It("and its value may hold any bytes, and the value may be empty or large", ID("data.key.any-bytes"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			allBytes := make([]byte, 256)
			for i := range allBytes {
				allBytes[i] = byte(i)
			}
			for key, value := range map[string]string{
				"empty": "", string(allBytes): string(allBytes), strings.Repeat("long", 10000): "v", "large": strings.Repeat(string(allBytes), 1024),
			} {
				putKey(ctx, kv, key, value)
				actual := getExistingKey(ctx, kv, key)
				if string(actual.Key) != key || string(actual.Value) != value {
					Fail(fmt.Sprintf("%.40q (%d bytes) was written with %.40q (%d bytes), but reads back as %.40q with %.40q (%d bytes)",
						key, len(key), value, len(value), actual.Key, actual.Value, len(actual.Value)))
				}
			}
		})
	})

	Describe("A put", func() {
		It("returns the previous value, or keeps the value or the lease, when asked", ID("data.put.options"), ClientSide, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			lease := grantLease(ctx, store.Client, longTTL)
			Expect(Must(kv.Put(ctx, "k", "1", clientv3.WithPrevKV())).PrevKv).To(BeNil(), "a new key has no previous value")
			Expect(Must(kv.Put(ctx, "k", "2", clientv3.WithPrevKV())).PrevKv.GetValue()).To(BeEquivalentTo("1"), "the previous value")
			Expect(Must(kv.Put(ctx, "k", "3")).PrevKv).To(BeNil(), "no previous value was asked for")

			putKey(ctx, kv, "k", "", clientv3.WithIgnoreValue(), clientv3.WithLease(lease))
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("k=3"), "after a put with ignore_value")
			putKey(ctx, kv, "k", "4", clientv3.WithIgnoreLease())
			Expect(getExistingKey(ctx, kv, "k").Lease).To(BeEquivalentTo(lease), "the lease after a put with ignore_lease")

			Expect(GetError(kv.Put(ctx, "absent", "", clientv3.WithIgnoreValue()))).To(FailWith(rpctypes.ErrKeyNotFound))
			Expect(GetError(kv.Put(ctx, "absent", "v", clientv3.WithIgnoreLease()))).To(FailWith(rpctypes.ErrKeyNotFound))
			Expect(GetError(kv.Put(ctx, "k", "v", clientv3.WithIgnoreValue()))).To(FailWith(rpctypes.ErrGRPCValueProvided))
			Expect(GetError(kv.Put(ctx, "k", "v", clientv3.WithIgnoreLease(), clientv3.WithLease(lease)))).To(FailWith(rpctypes.ErrGRPCLeaseProvided))
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("k=4"), "after the refused puts")
		})
	})

	Describe("A delete", func() {
		It("removes exactly its range in one revision, and reports what it removed", ID("data.delete.range"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			for _, key := range []string{"a", "b", "b/1", "c"} {
				putKey(ctx, kv, key, "v")
			}
			response := Must(kv.Delete(ctx, "b", clientv3.WithRange("c"), clientv3.WithPrevKV()))
			Expect(response.Deleted).To(BeEquivalentTo(2), "the number of keys deleted from b up to c")
			Expect(formatPairs(response.PrevKvs)).To(HaveExactElements("b=v", "b/1=v"))
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("a=v", "c=v"))
			Expect(listAllPairs(ctx, kv, clientv3.WithRev(response.Header.Revision-1))).To(And(HaveLen(4), HaveExactElements("a=v", "b=v", "b/1=v", "c=v")), "the keys one revision before the delete")
			Expect(Must(kv.Delete(ctx, "b")).Deleted).To(BeZero(), "the number of keys deleted the second time")
		})
	})

	Describe("A request", func() {
		// Disposable: a store that treats the empty key as a range bound would delete other clients' keys.
		It("with no key is refused", ID("data.request.empty-key"), Disposable, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			for name, op := range map[string]clientv3.Op{"range": clientv3.OpGet(""), "put": clientv3.OpPut("", "v"), "delete": clientv3.OpDelete("")} {
				Expect(GetError(store.Client.Do(ctx, op))).To(FailWith(rpctypes.ErrEmptyKey), "a %s", name)
				Expect(GetError(commitTxn(ctx, store.Client, newNestedTxn(op)))).To(FailWith(rpctypes.ErrEmptyKey), "a %s in a nested transaction", name)
			}
			comparison := store.Client.Txn(ctx).If(clientv3.Compare(clientv3.Version(""), "=", 0))
			Expect(GetError(comparison.Commit())).To(FailWith(rpctypes.ErrEmptyKey), "a comparison")
		})
	})
}
