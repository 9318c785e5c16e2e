package data

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/kvmodel"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// wrapInEachBranch returns transactions that have ops in either branch, directly or nested, by the path to ops.
func wrapInEachBranch(ops ...*pb.RequestOp) map[string]*pb.TxnRequest {
	txns := map[string]*pb.TxnRequest{}
	for path, inner := range map[string][]*pb.RequestOp{
		"":         ops,
		".success": {newRawNestedTxn(&pb.TxnRequest{Success: ops})},
		".failure": {newRawNestedTxn(&pb.TxnRequest{Failure: ops})},
	} {
		txns["success"+path], txns["failure"+path] = &pb.TxnRequest{Success: inner}, &pb.TxnRequest{Failure: inner}
	}
	return txns
}

func registerValidationSpecs() {
	Describe("A transaction", func() {
		It("with a malformed operation is refused, in whichever branch that is", ID("data.txn.malformed"), func(ctx SpecContext) {
			m := startCluster(ctx, framework.Config{}).Member(0)
			kv, key, revision := pb.NewKVClient(m.Conn()), []byte("k"), putKey(ctx, m.Client(), "k", "v")
			expectRefused := func(name string, expected error, ops ...*pb.RequestOp) {
				GinkgoHelper()
				for path, txn := range wrapInEachBranch(ops...) {
					Expect(GetError(kv.Txn(ctx, txn))).To(FailWith(expected), "%s in %s", name, path)
				}
			}
			put := newRawPut(&pb.PutRequest{Key: key})
			expectRefused("a range without a key", rpctypes.ErrEmptyKey, put, newRawRange(&pb.RangeRequest{}))
			expectRefused("a put without a key", rpctypes.ErrEmptyKey, put, newRawPut(&pb.PutRequest{}))
			expectRefused("a delete without a key", rpctypes.ErrEmptyKey, put, newRawDelete(&pb.DeleteRangeRequest{}))
			expectRefused("a comparison without a key", rpctypes.ErrEmptyKey, put, newRawNestedTxn(&pb.TxnRequest{Compare: []*pb.Compare{{Key: key}, {}}}))
			expectRefused("an operation without a request", rpctypes.ErrKeyNotFound, put, &pb.RequestOp{})
			expectRefused("a value with ignore_value", rpctypes.ErrValueProvided, newRawPut(&pb.PutRequest{Key: key, Value: key, IgnoreValue: true}))
			expectRefused("a lease with ignore_lease", rpctypes.ErrLeaseProvided, newRawPut(&pb.PutRequest{Key: key, Lease: 1, IgnoreLease: true}))
			expectRefused("two puts of a key", rpctypes.ErrDuplicateKey, put, put)
			expectRefused("a put and a delete of a key", rpctypes.ErrDuplicateKey, put, newRawDelete(&pb.DeleteRangeRequest{Key: key}))
			if m.Version().Has(fixtures.SortValidation) {
				for _, request := range []*pb.RangeRequest{{Key: key, SortOrder: 99}, {Key: key, SortTarget: 99}} {
					expectRefused("the range {"+request.String()+"}", rpctypes.ErrInvalidSortOption, put, newRawRange(request))
					Expect(GetError(kv.Range(ctx, request))).To(FailWith(rpctypes.ErrInvalidSortOption), "the range {%v}", request)
				}
			}
			Expect(putKey(ctx, m.Client(), "k", "v")).To(Equal(revision+1), "the revision of the first write after the refused transactions")
		})

		It("shares its limit on operations with those nested in it", ID("data.limits.nested-txn-ops"), func(ctx SpecContext) {
			const limit, outerCount = 8, 3
			kv := pb.NewKVClient(startCluster(ctx, framework.Config{Settings: settings.Values{"max-txn-ops": strconv.Itoa(limit)}}).Member(0).Conn())
			reads := slices.Repeat([]*pb.RequestOp{newRawRange(&pb.RangeRequest{Key: []byte("k")})}, limit)
			comparisons := slices.Repeat([]*pb.Compare{{Key: []byte("k")}}, limit)
			for _, innerCount := range []int{limit - outerCount, limit - outerCount + 1} {
				for innerName, inner := range map[string]*pb.TxnRequest{
					"compare": {Compare: comparisons[:innerCount]}, "success": {Success: reads[:innerCount]}, "failure": {Failure: reads[:innerCount]},
				} {
					nested := []*pb.RequestOp{newRawNestedTxn(inner)}
					for outerName, outer := range map[string]*pb.TxnRequest{
						"compare": {Compare: comparisons[:outerCount], Success: nested},
						"success": {Success: reads[:outerCount], Failure: nested},
						"failure": {Failure: reads[:outerCount], Success: nested},
					} {
						expected := Succeed()
						if outerCount+innerCount > limit {
							expected = FailWith(rpctypes.ErrTooManyOps)
						}
						Expect(GetError(kv.Txn(ctx, outer))).To(expected, "%d entries in %s and %d in a nested %s, under --max-txn-ops=%d", outerCount, outerName, innerCount, innerName, limit)
					}
				}
			}
		})

		It("with deeply nested siblings validates and runs exactly the chosen branches", ID("data.txn.nested-siblings"), func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			t, kv := newModelTestRun(ctx, store), pb.NewKVClient(store.Dial())
			invalidPut := kvmodel.Request{Kind: kvmodel.Put, Lease: t.RevokedLease}
			for range 30 {
				request := generateTxnTree(t.Rand, store.Prefix, 4, invalidPut)
				response, err := kvmodel.SendRequest(ctx, kv, request)
				Expect(t.Checker.CheckResponse(request, response, err)).To(Succeed())
			}
		})
	})

	It("The readable revisions are exactly those from the last compaction to the newest", ID("data.range.revision-bounds"), func(ctx SpecContext) {
		kv := startCluster(ctx, framework.Config{}).Client()
		putKey(ctx, kv, "k", "1")
		oldest, newest := putKey(ctx, kv, "k", "2"), putKey(ctx, kv, "k", "3")
		Expect(GetError(kv.Compact(ctx, newest+1))).To(FailWith(rpctypes.ErrFutureRev), "a compaction at the next revision")
		Must(kv.Compact(ctx, oldest))
		for revision, expected := range map[int64]OmegaMatcher{
			oldest - 1: FailWith(rpctypes.ErrCompacted), oldest: Succeed(), newest: Succeed(), newest + 1: FailWith(rpctypes.ErrFutureRev),
		} {
			for name, option := range map[string]clientv3.OpOption{"values": clientv3.WithPrefix(), "keys": clientv3.WithKeysOnly(), "a count": clientv3.WithCountOnly()} {
				read := clientv3.OpGet("k", clientv3.WithRev(revision), option)
				for position, op := range map[string]clientv3.Op{
					"by itself": read, "in a transaction": newNestedTxn(read), "after a delete": newNestedTxn(clientv3.OpDelete("absent"), read),
				} {
					Expect(GetError(kv.Do(ctx, op))).To(expected, "a read of %s %s at revision %d, when revisions %d to %d exist", name, position, revision, oldest, newest)
				}
			}
		}
	})
}

// generateTxnTree returns a transaction of the given depth, with two nested ones in the branch that is taken. The other
// branch has invalidPut. All keys are distinct, and start with prefix.
func generateTxnTree(random *rand.Rand, prefix string, depth int, invalidPut kvmodel.Request) kvmodel.Request {
	taken := []kvmodel.Request{{Kind: kvmodel.Put, Key: prefix + "taken"}}
	if depth > 1 {
		for index := range 2 {
			taken = append(taken, generateTxnTree(random, fmt.Sprint(prefix, index), 1+random.IntN(depth-1), invalidPut))
		}
	}
	invalidPut.Key = prefix + "untaken"
	txn := kvmodel.Request{Kind: kvmodel.Txn, Then: taken, Else: []kvmodel.Request{invalidPut}}
	if random.IntN(2) == 0 {
		txn.If = []kvmodel.Compare{{Key: prefix + "absent", Version: 1, Target: kvmodel.FieldVersion, Operator: kvmodel.Equal}}
		txn.Then, txn.Else = txn.Else, txn.Then
	}
	return txn
}
