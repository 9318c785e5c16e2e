package data

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRangesSpecs() {
	Describe("A range", func() {
		It("holds the keys from its start up to but not including its end, in byte order", ID("data.range.bounds"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			for _, key := range []string{"b", "a\xff", "aa", "a", "B", "a\x00"} {
				putKey(ctx, kv, key, "")
			}
			read := func(key string, options ...clientv3.OpOption) []string {
				return formatPairs(Must(kv.Get(ctx, key, options...)).Kvs)
			}
			Expect(read("a")).To(HaveExactElements("a="), "one key")
			Expect(read("ab")).To(BeEmpty(), "an absent key")
			Expect(read("B", clientv3.WithRange("aa"))).To(HaveExactElements("B=", "a=", "a\x00="), "from B up to aa")
			Expect(read("a", clientv3.WithPrefix())).To(HaveExactElements("a=", "a\x00=", "aa=", "a\xff="), "the prefix a")
			Expect(read("a", clientv3.WithRange("a"))).To(BeEmpty(), "a range that ends at its start")
			Expect(read("b", clientv3.WithRange("a"))).To(BeEmpty(), "a range that ends before its start")
		})

		It("is sorted and filtered before it is limited, and counts every key", ID("data.range.options"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			var revisions []int64
			for _, key := range []string{"b", "c", "a", "a", "c", "c"} {
				revisions = append(revisions, putKey(ctx, kv, key, map[string]string{"a": "2", "b": "3", "c": "1"}[key]))
			}
			type options = []clientv3.OpOption
			sorted := func(by clientv3.SortTarget, order clientv3.SortOrder) options {
				return options{clientv3.WithSort(by, order)}
			}
			for _, c := range []struct {
				name     string
				options  options
				expected []string
			}{
				{"by key, descending", sorted(clientv3.SortByKey, clientv3.SortDescend), []string{"c=1", "b=3", "a=2"}},
				{"by value", sorted(clientv3.SortByValue, clientv3.SortAscend), []string{"c=1", "a=2", "b=3"}},
				{"by version", sorted(clientv3.SortByVersion, clientv3.SortAscend), []string{"b=3", "a=2", "c=1"}},
				{"by creation", sorted(clientv3.SortByCreateRevision, clientv3.SortAscend), []string{"b=3", "c=1", "a=2"}},
				{"by last change, descending", sorted(clientv3.SortByModRevision, clientv3.SortDescend), []string{"c=1", "a=2", "b=3"}},
				{"changed at or after a's last put", options{clientv3.WithMinModRev(revisions[3])}, []string{"a=2", "c=1"}},
				{"changed at or before a's last put", options{clientv3.WithMaxModRev(revisions[3])}, []string{"a=2", "b=3"}},
				{"created at or after c", options{clientv3.WithMinCreateRev(revisions[1])}, []string{"a=2", "c=1"}},
				{"created at or before c", options{clientv3.WithMaxCreateRev(revisions[1])}, []string{"b=3", "c=1"}},
				{"keys only", options{clientv3.WithKeysOnly()}, []string{"a=", "b=", "c="}},
				{"count only", options{clientv3.WithCountOnly()}, []string{}},
			} {
				for _, limit := range []int{1, 3} {
					response := Must(kv.Get(ctx, "", append(c.options, clientv3.WithPrefix(), clientv3.WithLimit(int64(limit)))...))
					Expect(formatPairs(response.Kvs)).To(Equal(c.expected[:min(limit, len(c.expected))]), "%s, with limit %d", c.name, limit)
					Expect(response.More).To(Equal(limit < len(c.expected)), "whether more remain: %s, with limit %d", c.name, limit)
					Expect(response.Count).To(BeEquivalentTo(3), "the count: %s, with limit %d", c.name, limit)
				}
			}
		})

		// Not ClientSide: known defects apply only to a subject whose version is known.
		It("of keys only omits the values, and nothing else", ID("data.range.keys-only"), func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			putKey(ctx, kv, "k", "1")
			putKey(ctx, kv, "k", "2", clientv3.WithLease(grantLease(ctx, store.Client, longTTL)))
			before := getExistingKey(ctx, kv, "k")
			Must(kv.Delete(ctx, "k"))
			putKey(ctx, kv, "k", "3", clientv3.WithLease(grantLease(ctx, store.Client, longTTL)))
			current, lacksLease := getExistingKey(ctx, kv, "k"), false
			for _, stored := range []*mvccpb.KeyValue{before, current} {
				for _, target := range []clientv3.SortTarget{clientv3.SortByKey, clientv3.SortByValue} {
					options := []clientv3.OpOption{clientv3.WithKeysOnly(), clientv3.WithSort(target, clientv3.SortAscend)}
					if stored == before {
						options = append(options, clientv3.WithRev(before.ModRevision))
					}
					inTxn := Must(commitTxn(ctx, kv, clientv3.OpGet("k", options...))).Responses[0].GetResponseRange()
					for _, actual := range [][]*mvccpb.KeyValue{Must(kv.Get(ctx, "k", options...)).Kvs, inTxn.GetKvs()} {
						Expect(actual).To(HaveLen(1), "the keys of a keys-only range")
						expected := proto.CloneOf(stored)
						// The known defect is in reads from the index, which cannot sort by value.
						if expected.Value = nil; actual[0].Lease == 0 && target != clientv3.SortByValue {
							expected.Lease, lacksLease = 0, true
						}
						Expect(proto.Equal(actual[0], expected)).To(BeTrue(), "a keys-only range returned {%v}, expected {%v}", actual[0], expected)
					}
				}
			}
			if lacksLease {
				FailWithCode(keysOnlyLeaseCode, "a keys-only range returned lease 0 for a key that has a lease")
			}
		})

		It("read in pages at one revision shows that revision, whatever is written meanwhile", ID("data.range.pages"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			revision := putNumberedKeys(ctx, kv, "k", 20)
			expected, actual := listAllPairs(ctx, kv), []string{}
			Expect(expected).To(HaveLen(20))
			for from, more := "k", true; more; {
				page := Must(kv.Get(ctx, from, clientv3.WithRange("l"), clientv3.WithRev(revision), clientv3.WithLimit(7)))
				Expect(page.Count).To(BeEquivalentTo(20-len(actual)), "the count of the page from %q at revision %d", from, revision)
				Expect(page.Kvs).NotTo(BeEmpty(), "the page from %q at revision %d", from, revision)
				actual = append(actual, formatPairs(page.Kvs)...)
				from, more = string(page.Kvs[len(page.Kvs)-1].Key)+"\x00", page.More
				Must(kv.Delete(ctx, "k", clientv3.WithPrefix()))
				putKey(ctx, kv, from, "later")
			}
			Expect(actual).To(Equal(expected), "the pages at revision %d", revision)
		})

		It("shows any past revision, and refuses a future one", ID("data.range.revisions"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			first, second := putKey(ctx, kv, "k", "1"), putKey(ctx, kv, "k", "2")
			deleted := Must(kv.Delete(ctx, "k")).Header.Revision
			last := putKey(ctx, kv, "k", "3")
			for revision, expected := range map[int64][]string{first: {"k=1"}, second: {"k=2"}, deleted: {}, last: {"k=3"}, 0: {"k=3"}, -1: {"k=3"}} {
				response := Must(kv.Get(ctx, "k", clientv3.WithRev(revision)))
				Expect(formatPairs(response.Kvs)).To(Equal(expected), "the key at revision %d", revision)
				Expect(response.Header.Revision).To(BeNumerically(">=", last), "the header must give the store's revision, not the one read")
			}
			Expect(GetError(kv.Get(ctx, "k", clientv3.WithRev(last+1<<40)))).To(FailWith(rpctypes.ErrFutureRev))
		})

		It("that ends in a zero byte reaches every key from its start on", ID("data.range.open-ended"), Disposable, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			// No key of a real user sorts after these.
			last := "\xff\xff\xff" + store.Prefix
			for _, key := range []string{last + "a", last + "b", "\xff\xff\xff\xff"} {
				putKey(ctx, store.Client, key, "v")
			}
			Expect(formatPairs(Must(store.Client.Get(ctx, last+"b", clientv3.WithFromKey())).Kvs)).To(HaveExactElements(last+"b=v", "\xff\xff\xff\xff=v"))
			Expect(Must(store.Client.Delete(ctx, last+"b", clientv3.WithFromKey())).Deleted).To(BeEquivalentTo(2), "the number of keys deleted")
			Expect(Must(store.Client.Delete(ctx, last+"a")).Deleted).To(BeEquivalentTo(1), "the key before the start must remain")
		})

		// Go's client leaves an empty field out, but other encoders send it.
		It("whose end is sent but empty is a single key", ID("data.range.empty-end"), Disposable, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			Must(commitTxn(ctx, kv, clientv3.OpPut("a", "1"), clientv3.OpPut("b", "2")))
			raw, key := pb.NewKVClient(store.Dial()), []byte(store.Prefix+"a")

			if actual := Must(raw.Range(ctx, withEmptyEnd(&pb.RangeRequest{Key: key}))); len(actual.Kvs) != 1 {
				Fail(fmt.Sprintf("a range with an empty end must give one key, but gave %q", formatPairs(actual.Kvs)))
			}
			comparison := withEmptyEnd(&pb.Compare{Key: key, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte("1")}})
			read := newRawRange(&pb.RangeRequest{Key: key})
			Expect(Must(raw.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{comparison}, Success: []*pb.RequestOp{read}})).Succeeded).
				To(BeTrue(), "a comparison with an empty end must look at one key")
			Must(raw.DeleteRange(ctx, withEmptyEnd(&pb.DeleteRangeRequest{Key: key})))
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("b=2"), "after a delete with an empty end")
		})

		It("gives the same answer when it is streamed", ID("data.range.stream"), ClientSide, func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.RangeStream)
			store, kv := connectStore(ctx)
			old := putNumberedKeys(ctx, kv, "k", 100)
			Must(kv.Delete(ctx, "k05", clientv3.WithPrefix()))
			raw := pb.NewKVClient(store.Dial())
			for _, request := range []*pb.RangeRequest{
				{}, {Limit: 1}, {Limit: 10}, {Limit: 31}, {Limit: 90}, {Revision: old}, {KeysOnly: true, Limit: 45}, {CountOnly: true},
			} {
				request.Key, request.RangeEnd = []byte(store.Prefix+"k"), []byte(store.Prefix+"l")
				merged := mergeChunks(Must(readRangeStream(ctx, raw, request)))
				Expect(merged.Header.GetRevision()).To(BeNumerically(">", old), "the revision of the stream for {%v}", request)
				unary := Must(raw.Range(ctx, request))
				if merged.Header, unary.Header = nil, nil; !proto.Equal(merged, unary) {
					Fail(fmt.Sprintf("for {%v} the stream gave %q (count %d, more %t), but a range gave %q (count %d, more %t)",
						request, formatPairs(merged.Kvs), merged.Count, merged.More, formatPairs(unary.Kvs), unary.Count, unary.More))
				}
			}
		})

		It("with an unknown sort target does not bring the member down", ID("data.range.unknown-sort"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			m := c.Member(0)
			Must(commitTxn(ctx, m.Client(), newPutOps("k", 2)...))
			m.AllowCrash()
			_, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), SortTarget: 99})
			if status.Code(err) == codes.Unavailable {
				message := "a range with an unknown sort target brought the member down: " + Must(m.AwaitExit(ctx)).Error()
				if strings.Contains(message, "nil pointer dereference") {
					FailWithCode(unknownSortCrashCode, "%s", message)
				}
				Fail(message)
			}
			Expect(err).To(FailWith(rpctypes.ErrInvalidSortOption))
			Expect(m.AwaitReady(ctx)).To(Succeed())
		})
	})
}

func withEmptyEnd[M proto.Message](request M) M {
	message := request.ProtoReflect()
	field := message.Descriptor().Fields().ByName("range_end").Number()
	message.SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), nil))
	return request
}
